"""What a judge says of a pair."""

from typing import NamedTuple

from inms.types import Ranges


class Assessment(NamedTuple):
    """With no `score`, the pair was not scored, and passes."""

    score: float | None
    reason: str
    ranges: Ranges

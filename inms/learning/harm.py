"""Whether a domain's own outcomes show that injecting unchecked answers does harm."""

from collections.abc import Sequence
from statistics import fmean

from inms.learning.lift import lift_of

# How many of the domain's latest runs with an outcome count.
WINDOW = 200
_MIN_RUNS = 10


def unverified_answers_harm(runs: Sequence[tuple[bool, bool]]) -> bool:
    """Each run is (whether it was shown an unchecked answer, whether its own answer was right).

    A clear difference between the two kinds of run decides. Until there is one, unchecked answers are taken to be
    right as often as the rated ones were, and to harm if that is less than half of the time.
    """
    if len(runs) < _MIN_RUNS:
        return False
    lift = lift_of([right for shown, right in runs if shown], [right for shown, right in runs if not shown])
    if lift and not lift.low <= 0 <= lift.high:
        return lift.high < 0
    return fmean(right for _, right in runs) < 0.5

"""What each part expects of the others."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from inms.types import Vectors

TextModel: TypeAlias = Callable[[str], str]
Clock: TypeAlias = Callable[[], float]


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit-length row for each text."""

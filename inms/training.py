"""Joins the learning retriever to the ledger."""

from collections.abc import Sequence

from inms.protocols import Clock, TextModel
from inms.records import Candidate, Scope, Vectors
from inms.settings import PoolSettings
from inms.storage.database import Database
from inms.storage.search import Search
from inms.storage.state import State


class Training:
    def __init__(
        self, database: Database, search: Search, settings: PoolSettings, llm: TextModel | None, clock: Clock
    ) -> None:
        self._settings = settings

    def candidates_for(self, k: int) -> int:
        """How many of the nearest pairs `rank` wants to see."""
        return 2 * k

    def rank(
        self,
        state: State,
        scope: Scope,
        prompt: str,
        vector: Vectors,
        candidates: Sequence[Candidate],
        k: int,
    ) -> list[Candidate]:
        return list(candidates[:k])

    def step(self, wait: float, head: int) -> bool:
        return True

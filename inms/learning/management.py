"""`pool.learning`: see what the retriever has learned, and take it back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from inms.access.rights import OPERATOR
from inms.errors import InputError, no_such_memory
from inms.learning import store as learning_store
from inms.learning.lift import Lift, lift_of
from inms.learning.neighbourhood import FEATURES
from inms.learning.ranker import Ranker
from inms.learning.trust import Producer
from inms.ledger.state import read_state
from inms.ledger.tables import AnyRow
from inms.limits import checked_moment, checked_name
from inms.parts import Parts
from inms.types import as_datetime


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A domain's ranker at one time. Version 0 is the untrained one.

    `learned` and `frozen` are the guard's scores, from 0 to 1, for the two rankings; `serving` is its choice.
    """

    version: int
    created_at: datetime | None
    updates: int
    serving: Literal["learned", "frozen"]
    learned: float
    frozen: float
    weights: Mapping[str, float]


class Learning:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.training.store

    def status(self, domain: str = "general") -> Checkpoint:
        """The checkpoint in use."""
        row = self._store.latest(checked_name(domain, "domain"))
        return _checkpoint(row if self._is_current() else None)

    def history(self, domain: str = "general") -> list[Checkpoint]:
        """Every checkpoint, oldest first."""
        return [_checkpoint(row) for row in (None, *self._history(domain))]

    def rollback(self, version: int, domain: str = "general") -> None:
        """Put an earlier checkpoint back in use, as a new version. Learning goes on from there."""
        known = {0: asdict(Ranker())} | {row.version: row.ranker for row in self._history(domain)}
        if type(version) is not int or version not in known:
            raise InputError(
                f"The domain {domain!r} has no version {version!r}. "
                f"Pass one from pool.learning.history({domain!r}); the latest is {max(known)}."
            )
        with self._parts.changing(OPERATOR) as change:
            learning_store.roll_back(change.connection, domain, known[version], change.at)
            change.note("rolled back", [domain], version=version)

    def retrain(self) -> None:
        """Learn all weights and trust again from what the pool now holds, in the background."""
        with self._parts.changing(OPERATOR) as change:
            learning_store.start_over(change.connection, asdict(Ranker()), change.at)
            change.note("retrained", ["pool"])
        self._parts.changed()

    def trust(self, domain: str = "general") -> dict[str, float]:
        """Each author's trust, from 0 to 1. A newcomer has 0.9."""
        stored = self._store.producers(checked_name(domain, "domain"))
        return {name: Producer(**stored[name]).trust for name in sorted(stored)} if self._is_current() else {}

    def standing(self, id: str) -> float:
        """What feedback has made of a memory, from -1 to 1. It starts at 0."""
        standing = self._store.standing(checked_name(id, "id"))
        if standing is None:
            raise no_such_memory(id)
        return standing

    def lift(
        self,
        domain: str | None = None,
        *,
        by: Literal["feedback", "judge"] = "feedback",
        since: datetime | None = None,
    ) -> Lift | None:
        """Runs with memories against held-out runs, or None until both kinds have an outcome."""
        if by not in ("feedback", "judge"):
            raise InputError(f'by is {by!r}. Pass "feedback" or "judge".')
        domain = None if domain is None else checked_name(domain, "domain")
        rows = self._store.outcomes(
            domain, by == "judge", 0 if since is None else checked_moment(since, "since")
        )
        return lift_of(
            with_memory=[float(row.outcome) for row in rows if not row.held_out],
            without_memory=[float(row.outcome) for row in rows if row.held_out],
        )

    def _history(self, domain: str) -> list[AnyRow]:
        rows = self._store.history(checked_name(domain, "domain"))
        return list(rows) if self._is_current() else []

    def _is_current(self) -> bool:
        """False between a change of embedder and the first learning after it."""
        state = read_state(self._parts.database)
        return state.learned_space == state.space


def _checkpoint(row: AnyRow | None) -> Checkpoint:
    ranker = Ranker(**row.ranker) if row else Ranker()
    return Checkpoint(
        version=row.version if row else 0,
        created_at=as_datetime(row.created_at) if row else None,
        updates=ranker.updates,
        serving="learned" if ranker.is_serving else "frozen",
        learned=ranker.learned,
        frozen=ranker.frozen,
        weights=dict(zip(FEATURES, ranker.weights, strict=True)),
    )

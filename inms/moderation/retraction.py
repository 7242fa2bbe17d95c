"""Withdraws memories and what was learned from them, in a way that can be undone."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from inms.access.control import AccessControl
from inms.errors import InputError, no_such_memory
from inms.learning.store import restart_learning
from inms.ledger.changes import LIVE, Change, Changes
from inms.ledger.database import Database
from inms.ledger.records import RecordReader
from inms.limits import checked_name, checked_time
from inms.moderation import retraction_store
from inms.moderation.conflicts import ConflictDetector, update_superseded
from inms.protocols import Clock
from inms.types import Retraction, Trace, as_datetime

_RETRACTABLE = (*LIVE, "superseded", "retracted")


def criteria_of(
    id: str | Iterable[str] | None, since: datetime | None, until: datetime | None, **names: str | None
) -> dict[str, Any]:
    criteria: dict[str, Any] = {
        key: checked_name(name, key) for key, name in names.items() if name is not None
    }
    if id is not None:
        criteria["id"] = [
            checked_name(each, "id")
            for each in (id if isinstance(id, Iterable) and not isinstance(id, str) else [id])
        ]
    span = {key: checked_time(at, key) for key, at in (("since", since), ("until", until)) if at is not None}
    if len(span) == 2 and span["since"] >= span["until"]:
        raise InputError(f"since ({since}) is not before until ({until}). Swap them.")
    if not (criteria or span):
        raise InputError("Say what to retract: an id, or author=, grant=, instructions=, since= or until=.")
    return criteria | {key: as_datetime(at).isoformat() for key, at in span.items()}


class Retractions:
    def __init__(
        self,
        database: Database,
        records: RecordReader,
        changes: Changes,
        access: AccessControl,
        detector: ConflictDetector,
        clock: Clock,
    ) -> None:
        self._database = database
        self._records = records
        self._changes = changes
        self._access = access
        self._detector = detector
        self._clock = clock

    def retract(
        self, criteria: Mapping[str, Any], descendants: bool, dry_run: bool, reason: str, by: str
    ) -> Retraction:
        if dry_run:
            with self._database.snapshot() as connection:
                return self._plan(connection, criteria, descendants, reason, by)[0]
        with self._changes.by(by) as change:
            plan, statuses = self._plan(change.connection, criteria, descendants, reason, by)
            if not statuses:
                return plan
            # The same request twice, as from a double click, must not need two undos.
            if set(statuses.values()) == {"retracted"} and (same := self._already_made(plan)):
                return same
            done = retraction_store.withdraw(change, plan, statuses)
            revived = update_superseded(change)
            _relearn(change, statuses.values())
        self._check_conflicts(revived, by)
        return done

    def undo(self, id: str, by: str) -> int:
        with self._changes.by(by) as change:
            restored = retraction_store.restore(change, id)
            revived = update_superseded(change)
            _relearn(change, restored.values())
        self._check_conflicts(revived + [id for id, status in restored.items() if status == "accepted"], by)
        return len(restored)

    def history(self) -> list[Retraction]:
        return retraction_store.history(self._database)

    def trace(self, id: str) -> Trace:
        if (record := self._records.record(id)) is None:
            raise no_such_memory(id)
        with self._database.snapshot() as connection:
            derived = _retractable(retraction_store.descendants(self._database, connection, [id]))
            run_ids = retraction_store.runs_using(self._database, connection, [id])
        return Trace(sources=record.sources, derived_ids=tuple(derived), run_ids=run_ids)

    def _plan(
        self, connection: Connection, criteria: Mapping[str, Any], descendants: bool, reason: str, by: str
    ) -> tuple[Retraction, dict[str, str]]:
        """The retraction that would be made, and the present status of each memory in it."""
        matched = retraction_store.matching(self._database, connection, criteria)
        if unknown := [id for id in criteria.get("id", ()) if id not in matched and len(criteria) == 1]:
            raise no_such_memory(unknown[0])
        derived = _retractable(retraction_store.descendants(self._database, connection, matched))
        statuses = _retractable(matched) | (derived if descendants else {})
        plan = Retraction(
            id=None,
            memory_ids=tuple(statuses),
            derived_ids=tuple(id for id in derived if id not in matched),
            run_ids=retraction_store.runs_using(self._database, connection, matched | statuses),
            criteria={**criteria, "descendants": descendants},
            reason=reason,
            by=by,
            created_at=as_datetime(self._clock()),
        )
        return plan, statuses

    def _already_made(self, plan: Retraction) -> Retraction | None:
        alike = (each for each in self.history() if each.undone_at is None and each.criteria == plan.criteria)
        return next((each for each in alike if set(plan.memory_ids) <= set(each.memory_ids)), None)

    def _check_conflicts(self, ids: Collection[str], by: str) -> None:
        """Pairs that come back may contradict what was accepted while they were out."""
        policy, vectors = self._access.rules().policy, self._records.vectors(ids)
        records = self._records.by_ids(vectors).values()
        if checks := [
            check for each in records if (check := self._detector.prepare(each, vectors[each.id], policy))
        ]:
            with self._changes.by(by) as change:
                for check in checks:
                    check(change)


def _retractable(statuses: Mapping[str, str]) -> dict[str, str]:
    return {id: status for id, status in statuses.items() if status in _RETRACTABLE}


def _relearn(change: Change, statuses: Collection[str]) -> None:
    """Each step of learning builds on the last, so one pair's influence cannot be taken out of the result."""
    if {"accepted", "superseded"}.intersection(statuses):
        restart_learning(change)

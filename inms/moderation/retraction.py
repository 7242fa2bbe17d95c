"""Withdraws memories and what was learned from them, in a way that can be undone."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from inms.errors import InputError, no_such_memory
from inms.ingest import sources as lineage
from inms.learning import store as learning_store
from inms.learning.ranker import Ranker
from inms.ledger.changes import LIVE, Change
from inms.limits import checked_moment, checked_name
from inms.moderation import conflicts as conflict_store
from inms.moderation import retraction_store
from inms.moderation import supersession as succession
from inms.moderation.results import Retraction, Trace
from inms.parts import Parts
from inms.types import as_datetime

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
    span = {
        key: checked_moment(at, key) for key, at in (("since", since), ("until", until)) if at is not None
    }
    if len(span) == 2 and span["since"] >= span["until"]:
        raise InputError(f"since ({since}) is not before until ({until}). Swap them.")
    if not (criteria or span):
        raise InputError("Say what to retract: an id, or author=, grant=, instructions=, since= or until=.")
    return criteria | {key: as_datetime(at).isoformat() for key, at in span.items()}


def retract(
    parts: Parts, criteria: Mapping[str, Any], descendants: bool, dry_run: bool, reason: str, by: str
) -> Retraction:
    def planned(connection: Connection) -> tuple[Retraction, dict[str, str]]:
        matched = retraction_store.matching(parts.database, connection, criteria)
        if unknown := [id for id in criteria.get("id", ()) if id not in matched and len(criteria) == 1]:
            raise no_such_memory(unknown[0])
        derived = _retractable(lineage.descendants(parts.database, connection, matched))
        statuses = _retractable(matched) | (derived if descendants else {})
        plan = Retraction(
            id=None,
            memory_ids=tuple(statuses),
            derived_ids=tuple(id for id in derived if id not in matched),
            run_ids=lineage.runs_using(parts.database, connection, matched | statuses),
            criteria={**criteria, "descendants": descendants},
            reason=reason,
            by=by,
            created_at=as_datetime(parts.clock()),
        )
        return plan, statuses

    if dry_run:
        with parts.database.snapshot() as connection:
            return planned(connection)[0]
    with parts.changing(by) as change:
        plan, statuses = planned(change.connection)
        if not statuses:
            return plan
        # The same order twice, as from a button pressed twice, must not take two undoings.
        if set(statuses.values()) == {"retracted"} and (same := _standing_like(parts, plan)):
            return same
        done = retraction_store.withdraw(change, plan, statuses)
        revived = succession.settle(change)
        _learn_anew(change, statuses.values())
    _hold_contests(parts, revived, by)
    return done


def undo(parts: Parts, id: str, by: str) -> int:
    with parts.changing(by) as change:
        restored = retraction_store.restore(change, id)
        revived = succession.settle(change)
        _learn_anew(change, restored.values())
    _hold_contests(parts, revived + [id for id, status in restored.items() if status == "accepted"], by)
    parts.resume()
    return len(restored)


def trace(parts: Parts, id: str) -> Trace:
    if (record := parts.catalogue.record(id)) is None:
        raise no_such_memory(id)
    with parts.database.snapshot() as connection:
        derived = _retractable(lineage.descendants(parts.database, connection, [id]))
        run_ids = lineage.runs_using(parts.database, connection, [id])
    return Trace(sources=record.sources, derived_ids=tuple(derived), run_ids=run_ids)


def _standing_like(parts: Parts, plan: Retraction) -> Retraction | None:
    standing = (each for each in retraction_store.history(parts.database) if each.undone_at is None)
    alike = (each for each in standing if each.criteria == plan.criteria)
    return next((each for each in alike if set(plan.memory_ids) <= set(each.memory_ids)), None)


def _retractable(statuses: Mapping[str, str]) -> dict[str, str]:
    return {id: status for id, status in statuses.items() if status in _RETRACTABLE}


def _learn_anew(change: Change, statuses: Collection[str]) -> None:
    """Each step of learning builds on the last, so one pair's part cannot be taken out of the result."""
    if {"accepted", "superseded"}.intersection(statuses):
        learning_store.start_over(change.connection, asdict(Ranker()), change.at)


def _hold_contests(parts: Parts, ids: Collection[str], by: str) -> None:
    """Pairs that come back may clash with what was accepted while they were away."""
    policy, vectors = parts.guard.rules().policy, parts.catalogue.vectors(ids)
    pairs = [record for record in parts.catalogue.by_ids(vectors).values() if record.kind == "pair"]
    contests = [parts.arbiter.contest(pair, vectors[pair.id], policy) for pair in pairs]
    if any(contests):
        with parts.changing(by) as change:
            for contest in filter(None, contests):
                conflict_store.hold(change, contest)

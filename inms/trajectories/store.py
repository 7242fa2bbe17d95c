"""The ledger's record of guidance: what was given, what came of it, and the rankers learned from that.

It holds numbers, names and hashes, and none of a run's text.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    case,
    delete,
    func,
    insert,
    null,
    select,
    update,
)

from inms.ledger.database import Database
from inms.ledger.tables import AnyRow, branches, feedback, guidance, outcomes, pairs, step_rankers, uses

# Guidance that no run has claimed within this time was given to a run that was abandoned.
_OPEN_SECONDS = 86_400


_THUMBS = select(func.avg(case((feedback.c.good, 1.0), else_=0.0))).where(
    feedback.c.run_id == outcomes.c.run_id
)
# Only a model or a function can tell success.
_JUDGED = case(
    (pairs.c.judge.in_(("local", "relevance", "none")) | pairs.c.score.is_(None), null()),
    (pairs.c.status == "rejected", 0.0),
    else_=1.0,
)
_SCORE = func.coalesce(_THUMBS.scalar_subquery(), outcomes.c.score, _JUDGED)
_UNTRAINED = {"version": None, "trained": None}


class Consumer(NamedTuple):
    consumer: str
    domain: str
    tenant: str


class TrajectoryStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self, ids: Collection[str]) -> Sequence[AnyRow]:
        columns = (pairs.c[name] for name in ("id", "prompt", "answer", "standing", "status"))
        rows = self._database.rows(select(*columns).where(self._database.among(pairs.c.id, list(ids))))
        return [row for row in rows if row.status == "accepted"]

    def all_accepted(self, ids: Collection[str]) -> bool:
        statuses = select(pairs.c.status).where(self._database.among(pairs.c.id, list(ids))).distinct()
        return all(row.status == "accepted" for row in self._database.rows(statuses))

    def note_guidance(self, who: Consumer, now: float, **row: Any) -> None:
        with self._database.write() as connection:
            connection.execute(insert(guidance), _entry(who, now) | row)
            if row["run_id"]:
                self._note_uses(connection, row["run_id"], [row["memory_id"]])

    def guidance_of(
        self, who: Consumer, now: float, run_id: str | None, path_hashes: Sequence[str]
    ) -> dict[str, str]:
        """The guidance that a run had, as each entry's id and its memory's."""
        its_own = (
            [guidance.c.run_id == run_id]
            if run_id
            else [
                self._database.among(guidance.c.trail, list(path_hashes)),
                guidance.c.created_at > now - _OPEN_SECONDS,
            ]
        )
        same = (guidance.c[name] == value for name, value in who._asdict().items())
        return dict(self._database.rows(select(guidance.c.id, guidance.c.memory_id).where(*its_own, *same)))

    def note_outcome(self, who: Consumer, now: float, had: Mapping[str, str], **row: Any) -> None:
        with self._database.write() as connection:
            connection.execute(insert(outcomes), _entry(who, now) | row)
            if had:
                claimed = update(guidance).where(self._database.among(guidance.c.id, list(had)))
                connection.execute(claimed.values(run_id=row["run_id"], trail=None))
                self._note_uses(connection, row["run_id"], had.values())
            self._revise(connection, who.domain)

    def move_outcome(self, old_pair_id: str, new_pair_id: str | None) -> None:
        with self._database.write() as connection:
            moved = update(outcomes).where(outcomes.c.pair_id == old_pair_id).values(pair_id=new_pair_id)
            for domain in connection.scalars(moved.returning(outcomes.c.domain)).all():
                self._revise(connection, domain)

    def note_branches(self, who: Consumer, now: float, rows: Sequence[Mapping[str, Any]]) -> None:
        point = {"point": uuid.uuid4().hex}
        with self._database.write() as connection:
            connection.execute(insert(branches), [{**_entry(who, now), **point, **row} for row in rows])
            self._revise(connection, who.domain)

    def outcomes(self, domain: str, limit: int, features: bool) -> list[tuple[AnyRow, list[AnyRow]]]:
        """The latest runs with a known outcome, each with its guidance. Omits any that a withdrawn run guided."""
        latest = (
            select(
                *(outcomes.c[name] for name in ("run_id", "consumer", "tenant", "task")),
                _SCORE.label("score"),
            )
            .outerjoin(pairs, pairs.c.id == outcomes.c.pair_id)
            .where(outcomes.c.domain == domain)
            .where(func.coalesce(pairs.c.status, "").not_in(("retracted", "forgotten")))
            .order_by(outcomes.c.created_at.desc())
        )
        finished = [row for row in self._database.rows(latest.limit(limit)) if row.score is not None]
        of_these = self._database.among(guidance.c.run_id, [row.run_id for row in finished])
        had = defaultdict(list)
        for row in self._database.rows(_chunks(guidance, features, "run_id", "tenant").where(of_these)):
            had[row.run_id, row.consumer, row.tenant].append(row)
        runs = [(row, had[row.run_id, row.consumer, row.tenant]) for row in finished]
        return [(row, chunks) for row, chunks in runs if all(chunk.status == "accepted" for chunk in chunks)]

    def branch_points(self, domain: str, limit: int, features: bool) -> list[list[AnyRow]]:
        """The latest `limit` branches of accepted runs, by branching point."""
        query = _chunks(branches, features, "point", "task", "utility").where(branches.c.domain == domain)
        points = defaultdict(list)
        for row in self._database.rows(query.order_by(branches.c.created_at.desc()).limit(limit)):
            if row.status == "accepted":
                points[row.point].append(row)
        return list(points.values())

    def uses(self, domain: str | None) -> Sequence[AnyRow]:
        """Author, consumer, and how often the one guided the other with a run that is still shared."""
        by = (pairs.c.author, guidance.c.consumer)
        query = select(*by, func.count()).join_from(guidance, pairs, pairs.c.id == guidance.c.memory_id)
        return self._database.rows(
            query.where(pairs.c.status == "accepted", *_within(guidance, domain)).group_by(*by)
        )

    def run_counts(self, domain: str | None) -> dict[str, int]:
        shared = (pairs.c.status == "accepted", pairs.c.kind == "trajectory", *_within(pairs, domain))
        return dict(
            self._database.rows(select(pairs.c.author, func.count()).where(*shared).group_by(pairs.c.author))
        )

    def domains(self) -> list[str]:
        return [row.domain for row in self._database.rows(select(step_rankers.c.domain))]

    def versions(self, domain: str) -> tuple[int, str | None]:
        """The revision of a domain's evidence, and the version of its rankers."""
        rows = self._database.rows(
            select(step_rankers.c.revision, step_rankers.c.version).where(*_within(step_rankers, domain))
        )
        return (rows[0].revision, rows[0].version) if rows else (0, None)

    def trained(self, domain: str) -> dict[str, Any] | None:
        rows = self._database.rows(select(step_rankers.c.trained).where(*_within(step_rankers, domain)))
        return rows[0].trained if rows else None

    def save(self, domain: str, trained: Mapping[str, Any]) -> None:
        with self._database.write() as connection:
            self._revise(connection, domain, version=uuid.uuid4().hex, trained=trained)

    def _revise(self, connection: Connection, domain: str, **values: object) -> None:
        first = self._database.insert(step_rankers).values(domain=domain, revision=1, **values)
        later = values | {"revision": step_rankers.c.revision + 1}
        connection.execute(first.on_conflict_do_update(index_elements=["domain"], set_=later))

    def _note_uses(self, connection: Connection, run_id: str, memory_ids: Collection[str]) -> None:
        rows = [{"memory_id": id, "run_id": run_id} for id in sorted(set(memory_ids))]
        self._database.insert_missing(connection, uses, rows)


def forget_tenant_guidance(connection: Connection, tenant: str) -> None:
    """Drop what the tenant's runs showed, and the rankers that may have learned from it."""
    connection.execute(
        delete(uses).where(uses.c.run_id.in_(select(guidance.c.run_id).where(guidance.c.tenant == tenant)))
    )
    for log in (guidance, branches, outcomes):
        taught = step_rankers.c.domain.in_(select(log.c.domain).where(log.c.tenant == tenant))
        connection.execute(
            update(step_rankers).where(taught).values(revision=step_rankers.c.revision + 1, **_UNTRAINED)
        )
        connection.execute(delete(log).where(log.c.tenant == tenant))


def erase_forgotten_guidance(connection: Connection) -> None:
    """Drop all that was measured on forgotten runs, and the rankers that learned from them."""
    gone = select(pairs.c.id).where(pairs.c.status == "forgotten", pairs.c.kind == "trajectory")
    if not (ids := set(connection.scalars(gone))):
        return
    helped = select(guidance.c.run_id).where(guidance.c.memory_id.in_(gone))
    connection.execute(delete(outcomes).where(outcomes.c.pair_id.in_(gone) | outcomes.c.run_id.in_(helped)))
    for log in (guidance, branches):
        connection.execute(delete(log).where(log.c.memory_id.in_(gone)))
    for domain, trained in connection.execute(select(step_rankers.c.domain, step_rankers.c.trained)).all():
        if trained and ids.intersection(trained["memory_ids"]):
            connection.execute(update(step_rankers).where(*_within(step_rankers, domain)).values(_UNTRAINED))


def _entry(who: Consumer, now: float) -> dict[str, Any]:
    return who._asdict() | {"id": uuid.uuid4().hex, "created_at": now}


def _within(table: Table, domain: str | None) -> list[ColumnElement[bool]]:
    return [] if domain is None else [table.c.domain == domain]


def _chunks(log: Table, features: bool, *more: str) -> Select[*tuple[Any, ...]]:
    columns = [log.c[name] for name in ("memory_id", "step", "consumer", *more)]
    described = log.c.features if features else null().label("features")
    return select(*columns, described, pairs.c.author, pairs.c.status).join_from(
        log, pairs, pairs.c.id == log.c.memory_id
    )

"""The ledger's record of each retraction, from which it can be undone."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, insert, or_, select, update

from inms.errors import InputError
from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.tables import lineage, pairs, retracted, retractions, uses
from inms.types import Retraction, as_datetime, as_datetime_or_none

_STANDING = (
    select(retracted.c.pair_id, retracted.c.status)
    .join(retractions, retractions.c.id == retracted.c.retraction_id)
    .join(pairs, pairs.c.id == retracted.c.pair_id)
    .where(retractions.c.undone_at.is_(None), pairs.c.status + "" == "retracted")
)


def matching(database: Database, connection: Connection, criteria: Mapping[str, Any]) -> dict[str, str]:
    """The status of each memory that meets all the criteria. Forgotten ones count: they may have descendants."""
    conditions = [_condition(database, name, value) for name, value in criteria.items()]
    query = select(pairs.c.id, pairs.c.status).where(*conditions, pairs.c.kind != "step")
    return dict(connection.execute(query.order_by(pairs.c.created_at, pairs.c.id)).all())


def withdraw(change: Change, plan: Retraction, statuses: Mapping[str, str]) -> Retraction:
    done = replace(plan, id=uuid.uuid4().hex)
    # What an earlier retraction holds goes back, in the end, to where that one found it.
    earlier = _held(change, change.among(retracted.c.pair_id, plan.memory_ids))
    shown = {name: getattr(plan, name) for name in ("reason", "criteria", "derived_ids", "run_ids")}
    change.connection.execute(
        insert(retractions), shown | {"id": done.id, "created_at": change.at, "actor": change.actor}
    )
    change.connection.execute(
        insert(retracted),
        [
            {"retraction_id": done.id, "pair_id": id, "status": earlier.get(id, statuses[id])}
            for id in plan.memory_ids
        ],
    )
    change.move([id for id in plan.memory_ids if id not in earlier], status="retracted", owner=None)
    change.note("retracted", plan.memory_ids, retraction=done.id)
    return done


def restore(change: Change, retraction_id: str) -> dict[str, str]:
    """Undo a retraction, but for what another still holds. Returns each restored memory's status."""
    this = retractions.c.id == retraction_id
    found = change.rows(select(retractions.c.undone_at).where(this))
    if not found or found[0].undone_at is not None:
        raise InputError(
            f"The retraction {retraction_id!r} {'is undone already' if found else 'does not exist'}. "
            "Pass the id of one that stands, from pool.retractions() or `inms retractions`."
        )
    statuses = _held(change, this)
    change.connection.execute(update(retractions).where(this).values(undone_at=change.at))
    held = _held(change, change.among(retracted.c.pair_id, statuses))
    restored = {id: status for id, status in statuses.items() if id not in held}
    for status in set(restored.values()):
        change.move([id for id in restored if restored[id] == status], status=status)
    change.note("restored", restored, retraction=retraction_id)
    change.note("undone", [retraction_id])
    return restored


def history(database: Database) -> list[Retraction]:
    withdrawn = defaultdict(list)
    with database.snapshot() as connection:
        rows = connection.execute(select(retractions).order_by(retractions.c.created_at.desc())).all()
        for retraction_id, pair_id, _ in connection.execute(select(retracted)):
            withdrawn[retraction_id].append(pair_id)
    return [
        Retraction(
            id=row.id,
            memory_ids=tuple(withdrawn[row.id]),
            derived_ids=tuple(row.derived_ids),
            run_ids=tuple(row.run_ids),
            criteria=row.criteria,
            reason=row.reason,
            by=row.actor,
            created_at=as_datetime(row.created_at),
            undone_at=as_datetime_or_none(row.undone_at),
        )
        for row in rows
    ]


def _held(change: Change, *matching: ColumnElement[bool]) -> dict[str, str]:
    """The memories that are retracted now, each with the status to which it would go back."""
    return {row.pair_id: row.status for row in change.rows(_STANDING.where(*matching))}


def _condition(database: Database, name: str, value: Any) -> ColumnElement[bool]:
    match name:
        case "id":
            return database.among(pairs.c.id, list(value))
        case "grant":
            return or_(pairs.c.grant_id == value, pairs.c.label == value)
        case "since":
            return pairs.c.created_at >= datetime.fromisoformat(value).timestamp()
        case "until":
            return pairs.c.created_at < datetime.fromisoformat(value).timestamp()
    return and_(pairs.c[name] == value)


def descendants(database: Database, connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """The status of every memory that descends from these, at whatever remove."""
    children = select(lineage.c.pair_id).where(database.among(lineage.c.source_id, list(ids)))
    tree = children.cte(recursive=True)
    tree = tree.union(select(lineage.c.pair_id).join(tree, lineage.c.source_id == tree.c.pair_id))
    query = select(pairs.c.id, pairs.c.status).where(pairs.c.id.in_(select(tree.c.pair_id)))
    return dict(connection.execute(query.order_by(pairs.c.created_at, pairs.c.id)).all())


def runs_using(database: Database, connection: Connection, ids: Collection[str]) -> tuple[str, ...]:
    query = select(uses.c.run_id).where(database.among(uses.c.memory_id, list(ids))).distinct()
    return tuple(sorted(connection.scalars(query)))

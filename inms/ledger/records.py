"""The ledger's reads for people: records, runs and counts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Select, func, select, tuple_

from inms.access import scope as visibility
from inms.ledger.database import Database, equal_to
from inms.ledger.tables import judge_calls, pairs, runs, unpack
from inms.moderation import conflicts as conflict_store
from inms.statuses import STATUSES
from inms.types import Record, RunRecord, Scope, Vectors, as_datetime

KINDS = ("pair", "trajectory")
_PAGE = 500
_OLDEST_FIRST = (pairs.c.created_at, pairs.c.id)
RECORDS = select(
    *(pairs.c[name] for name in Record.__dataclass_fields__ if name not in ("grant", "conflicts")),
    pairs.c.grant_id.label("grant"),
    pairs.c.clashed,
)
_RUNS = select(
    *(column for column in runs.c if column.name not in ("status", "reason")),
    func.coalesce(runs.c.status, pairs.c.status).label("status"),
    func.coalesce(runs.c.reason, pairs.c.reason).label("reason"),
).outerjoin_from(runs, pairs, runs.c.pair_id == pairs.c.id)


class Catalogue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, pair_id: str) -> Record | None:
        return self.by_ids([pair_id]).get(pair_id)

    def by_ids(self, ids: Collection[str], scope: Scope | None = None) -> dict[str, Record]:
        """With a `scope`, only what that reader may see."""
        if scope is not None:
            readable = self._column(visibility.readable(self._database, scope), ids)
            ids = [id for id, is_readable in readable.items() if is_readable]
        found = self.selected(RECORDS.where(self._database.among(pairs.c.id, list(ids))))
        return {r.id: r for r in found if r.status != "forgotten" and r.kind in KINDS}

    def selected(self, query: Select[*tuple[Any, ...]]) -> list[Record]:
        """The records of a query that narrows `RECORDS`."""
        with self._database.read() as connection:
            return self._records(connection.execute(query).mappings().all())

    def records(self, status: str, newest_first: bool = False, **equal: str | None) -> Iterator[Record]:
        order = [column.desc() for column in _OLDEST_FIRST] if newest_first else _OLDEST_FIRST
        page = first = (
            RECORDS.where(pairs.c.status == status, *equal_to(pairs, equal)).order_by(*order).limit(_PAGE)
        )
        while True:
            with self._database.read() as connection:
                rows = connection.execute(page).mappings().all()
            yield from self._records(rows)
            if len(rows) < _PAGE:
                return
            key, last = tuple_(*_OLDEST_FIRST), tuple_(rows[-1]["created_at"], rows[-1]["id"])
            page = first.where(key < last if newest_first else key > last)

    def values(self, field: str, ids: Collection[str]) -> dict[str, Any]:
        return self._column(pairs.c[field], ids)

    def vectors(self, ids: Collection[str]) -> dict[str, Vectors]:
        return {id: unpack([blob])[0] for id, blob in self.values("vector", ids).items() if blob}

    def rivals(self, ids: Collection[str], *, shared_only: bool = False) -> dict[str, tuple[str, ...]]:
        if not ids:
            return {}
        with self._database.read() as connection:
            return conflict_store.rivals_of(self._database, connection, ids, shared_only=shared_only)

    def runs(self, limit: int, **equal: str | None) -> list[RunRecord]:
        query = _RUNS.where(*equal_to(runs, equal)).order_by(runs.c.created_at.desc()).limit(limit)
        with self._database.read() as connection:
            rows = connection.execute(query).mappings().all()
        return [RunRecord(**_readable(row, memory_ids=tuple(row["memory_ids"]))) for row in rows]

    def counts(self, kind: str = "pair") -> dict[str, int]:
        query = select(pairs.c.status, func.count()).where(pairs.c.status.in_(STATUSES), pairs.c.kind == kind)
        return dict.fromkeys(STATUSES, 0) | dict(self._database.rows(query.group_by(pairs.c.status)))

    def judge_calls(self, day: int) -> int:
        with self._database.read() as connection:
            return connection.scalar(select(judge_calls.c.calls).where(judge_calls.c.day == day)) or 0

    def _column(self, column: ColumnElement[Any], ids: Collection[str]) -> dict[str, Any]:
        query = select(pairs.c.id, column).where(self._database.among(pairs.c.id, list(ids)))
        return dict(self._database.rows(query))

    def _records(self, rows: Sequence[RowMapping]) -> list[Record]:
        rivals = self.rivals([row["id"] for row in rows if row["clashed"]])
        return [_record(row, rivals.get(row["id"], ())) for row in rows]


def _readable(row: RowMapping, **converted: object) -> dict[str, Any]:
    return (
        dict(row)
        | converted
        | {"created_at": as_datetime(row["created_at"]), "tenant": row["tenant"] or None}
    )


def _record(row: RowMapping, conflicts: tuple[str, ...]) -> Record:
    ranges = {name: tuple(bounds) for name, bounds in (row["ranges"] or {}).items()}
    fields = _readable(row, sources=tuple(row["sources"]), ranges=ranges, conflicts=conflicts)
    del fields["clashed"]
    if row["status"] in ("accepted", "review"):
        fields["superseded_by"] = None
    return Record(**fields)

"""The ledger's reads for people: records, runs and counts."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Table, func, select, tuple_

from inms.records import Record, RunRecord, as_datetime
from inms.storage.database import Database
from inms.storage.schema import judge_calls, pairs, runs

STATUSES = ("accepted", "failed", "pending", "rejected", "skipped")
_PAGE = 500
_RECORDS = select(*(pairs.c[name] for name in Record.__dataclass_fields__))
_RUNS = select(
    *(column for column in runs.c if column.name not in ("status", "reason")),
    func.coalesce(runs.c.status, pairs.c.status).label("status"),
    func.coalesce(runs.c.reason, pairs.c.reason).label("reason"),
).outerjoin_from(runs, pairs, runs.c.pair_id == pairs.c.id)


class Catalogue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, pair_id: str) -> Record | None:
        with self._database.read() as connection:
            query = _RECORDS.where(pairs.c.id == pair_id, pairs.c.status != "forgotten")
            row = connection.execute(query).mappings().one_or_none()
        return _record(row) if row else None

    def records(self, status: str, **equal: str | None) -> Iterator[Record]:
        order = (pairs.c.created_at, pairs.c.id)
        first = _RECORDS.where(pairs.c.status == status, *_equal(pairs, equal)).order_by(*order).limit(_PAGE)
        page = first
        while True:
            with self._database.read() as connection:
                rows = connection.execute(page).mappings().all()
            yield from map(_record, rows)
            if len(rows) < _PAGE:
                return
            page = first.where(tuple_(*order) > tuple_(rows[-1]["created_at"], rows[-1]["id"]))

    def runs(self, limit: int, **equal: str | None) -> list[RunRecord]:
        query = _RUNS.where(*_equal(runs, equal)).order_by(runs.c.created_at.desc()).limit(limit)
        with self._database.read() as connection:
            rows = connection.execute(query).mappings().all()
        return [RunRecord(**_readable(row, memory_ids=tuple(row["memory_ids"]))) for row in rows]

    def counts(self) -> dict[str, int]:
        query = (
            select(pairs.c.status, func.count()).where(pairs.c.status.in_(STATUSES)).group_by(pairs.c.status)
        )
        with self._database.read() as connection:
            return dict.fromkeys(STATUSES, 0) | dict(connection.execute(query).all())

    def judge_calls(self, day: int) -> int:
        with self._database.read() as connection:
            return connection.scalar(select(judge_calls.c.calls).where(judge_calls.c.day == day)) or 0


def _equal(table: Table, values: dict[str, str | None]) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in values.items() if value is not None]


def _readable(row: RowMapping, **converted: object) -> dict[str, Any]:
    return (
        dict(row)
        | converted
        | {"created_at": as_datetime(row["created_at"]), "tenant": row["tenant"] or None}
    )


def _record(row: RowMapping) -> Record:
    ranges = {name: tuple(bounds) for name, bounds in (row["ranges"] or {}).items()}
    return Record(**_readable(row, sources=tuple(row["sources"]), ranges=ranges))

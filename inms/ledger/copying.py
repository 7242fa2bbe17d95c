"""Copies one ledger into another, whichever database each is in."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Table, exists, select, tuple_, update

from inms.errors import StorageError
from inms.ledger.changes import lock_ledger
from inms.ledger.database import Database
from inms.ledger.tables import metadata, pairs, staged_vectors, state, workers

_PAGE = 1_000
# Leases and half-done re-embedding belong to the processes at work on the original.
_LEFT_BEHIND = (state, workers, staged_vectors)


def copy_ledger(source: Connection, target: Database) -> int:
    """Copy all or nothing into an empty ledger, which keeps its own id. Returns how many pairs came over."""
    copied = 0
    with target.write() as connection:
        lock_ledger(connection)
        if connection.scalar(select(exists().select_from(pairs))):
            raise StorageError(
                f"The pool at {target.location} already holds pairs, and was not changed. Give an empty place."
            )
        carried = [column for column in state.c if column is not state.c.ledger_id]
        connection.execute(
            update(state).values(dict(zip(carried, source.execute(select(*carried)).one(), strict=True)))
        )
        for table in metadata.sorted_tables:
            for rows in () if table in _LEFT_BEHIND else _pages(source, table):
                connection.execute(target.insert(table).on_conflict_do_nothing(), rows)
                copied += sum(map(_is_memory, rows)) if table is pairs else 0
    return copied


def seal(folder_ledger: Connection) -> None:
    """Make a SQLite ledger refuse changes to pairs, so that nothing is written to it after the pool has moved."""
    for change in ("INSERT", "UPDATE"):
        folder_ledger.exec_driver_sql(
            f"CREATE TRIGGER IF NOT EXISTS inms_moved_{change} BEFORE {change} ON inms_pairs BEGIN "
            "SELECT RAISE(ABORT, 'this pool has moved to a server; set ledger_url to reach it'); END"
        )


def _is_memory(row: dict[str, Any]) -> bool:
    return bool(row["status"] != "forgotten" and row["kind"] != "step")


def _pages(connection: Connection, table: Table) -> Iterator[list[dict[str, Any]]]:
    key = list(table.primary_key)
    page = first = select(table).order_by(*key).limit(_PAGE)
    while rows := [dict(zip(table.c.keys(), row, strict=True)) for row in connection.execute(page)]:
        yield rows
        page = first.where(tuple_(*key) > tuple_(*(rows[-1][column.key] for column in key)))

"""Runs SQLAlchemy's statements straight through SQLite's driver. For a small one, SQLAlchemy is most of the time.

This is for the statements of every recall and every stored run. They must be built once, and not for each call.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

from sqlalchemy import JSON, Connection, Executable
from sqlalchemy.dialects import sqlite

_DIALECT = sqlite.dialect()


class _Compiled:
    """A statement's SQL, and how to fill in its parameters and read its rows."""

    def __init__(self, statement: Any, names: Sequence[str]) -> None:
        compiled = statement.compile(dialect=_DIALECT, column_keys=list(names))
        self.sql = str(compiled)
        self._binds = [
            (name, bind.effective_value, bind.type.dialect_impl(_DIALECT).bind_processor(_DIALECT))
            for name in compiled.positiontup
            for bind in [compiled.binds[name]]
        ]
        self._json_columns = {
            place for place, column in enumerate(statement.exported_columns) if isinstance(column.type, JSON)
        }

    def parameters(self, values: Mapping[str, object]) -> list[object]:
        return [
            convert(values.get(name, fixed)) if convert else values.get(name, fixed)
            for name, fixed, convert in self._binds
        ]

    def decoded(self, rows: list[Any]) -> list[Any]:
        if not (columns := self._json_columns):
            return rows
        return [
            tuple(
                json.loads(value) if value and place in columns else value for place, value in enumerate(row)
            )
            for row in rows
        ]


# The names of its values decide which columns an INSERT has.
_compiled: WeakKeyDictionary[Executable, dict[tuple[str, ...], _Compiled]] = WeakKeyDictionary()


def of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def execute(connection: Connection, statement: Executable, values: Mapping[str, object]) -> list[Any]:
    """The statement's rows, as plain tuples. A boolean comes back as 0 or 1."""
    by_names = _compiled.get(statement) or _compiled.setdefault(statement, {})
    if (compiled := by_names.get(names := tuple(values))) is None:
        compiled = by_names[names] = _Compiled(statement, names)
    return compiled.decoded(of(connection).execute(compiled.sql, compiled.parameters(values)).fetchall())


def insert_rows(
    connection: Connection, insert: Executable, rows: Sequence[Mapping[str, object]]
) -> list[Any]:
    """Insert within a transaction on either database. Gives each row's first RETURNING value, if there is one."""
    if not rows:
        return []
    if connection.dialect.name == _DIALECT.name:
        return [returned[0] for row in rows for returned in execute(connection, insert, row)]
    result = connection.execute(insert, rows)
    return list(result.scalars()) if result.returns_rows else []

"""Connections, transactions and locks, alike for SQLite and PostgreSQL."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Connection, Engine, Executable, Table, bindparam, literal
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.types import TypeEngine

from inms.errors import StorageError
from inms.ledger.driver import insert_rows
from inms.ledger.tables import AnyRow
from inms.limits import checked_text
from inms.runtime import forking


class Database(ABC):
    """Its engine is in autocommit mode: a read is one statement, and `write` opens its own transaction."""

    # Seconds since 1970 by the database's clock, on which all hosts agree.
    now: ColumnElement[float]
    remedy: str

    def __init__(self, engine: Engine, location: str, timeout: float) -> None:
        self.engine = engine
        self.location = location
        self.timeout = timeout
        self._inserts: dict[Table, Executable] = {}
        forking.before_fork(self, type(self).close)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with forking.delay_forks(), self.explained(), self.engine.connect() as connection:
            yield connection

    def rows(self, query: Executable, **values: object) -> Sequence[AnyRow]:
        with self.read() as connection:
            return connection.execute(query, values).all()

    def plain_rows(self, query: Executable, **values: object) -> Sequence[Sequence[Any]]:
        """For the statements of every run, which are built once. A boolean may come back as 0 or 1."""
        return self.rows(query, **values)

    def value(self, query: Executable, **values: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        with self.read() as connection:
            return connection.scalar(query, values)

    def insert_missing(
        self, connection: Connection, table: Table, rows: Sequence[Mapping[str, object]]
    ) -> None:
        """Insert those of the rows that the table does not have yet."""
        if table not in self._inserts:
            self._inserts[table] = self.insert(table).on_conflict_do_nothing()
        insert_rows(connection, self._inserts[table], rows)

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Connection]:
        with self.read() as connection, connection.begin():
            self._begin(connection, begin)
            yield connection

    def _begin(self, connection: Connection, sql: str) -> None:
        connection.exec_driver_sql(sql)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            first_line = str(cause).partition("\n")[0]
            raise StorageError(
                f"The ledger at {self.location} failed: {first_line}. {self.remedy}"
            ) from error

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        with self.lock(name, self.timeout) as held:
            if not held:
                raise StorageError(f"Another process has held the pool's {name} lock too long. Try again.")
            yield

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self.engine.dispose()

    @abstractmethod
    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is durable once it ends."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Connection]:
        """Reads that all see one moment, and hold no writer up."""

    @abstractmethod
    def lock(self, name: str, wait: float) -> AbstractContextManager[bool]:
        """A lock across all of the pool's threads and processes, freed if its holder dies. True if held."""

    @abstractmethod
    def insert(self, table: Table) -> Any:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""

    @abstractmethod
    def among(self, column: ColumnElement[str], values: list[str] | str) -> ColumnElement[bool]:
        """IN over a list of any length, or the parameter of this name that will hold it.

        SQLAlchemy's own IN takes a parameter for each value, and rewrites the statement on every call.
        """

    @abstractmethod
    def compact(self) -> None:
        """Write the ledger's files anew, without the bytes of anything that was removed."""

    def prepare(self) -> None:  # noqa: B027
        """Set up what cannot be set within a transaction."""

    def damage(self) -> list[str]:
        """What the database's own integrity check finds."""
        return []

    def notices(self) -> list[str]:
        """Known risks of this version of the database."""
        return []


def equal_to(table: Table, values: dict[str, str | None]) -> list[ColumnElement[bool]]:
    return [table.c[name] == checked_text(value, name) for name, value in values.items() if value is not None]


def one_parameter(values: list[str] | str, kind: TypeEngine[Any]) -> BindParameter[Any]:
    return bindparam(values, type_=kind) if isinstance(values, str) else literal(values, kind)

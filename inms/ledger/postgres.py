"""The ledger on a PostgreSQL server."""

import math
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Double,
    Table,
    Text,
    any_,
    cast,
    create_engine,
    event,
    extract,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.exc import ArgumentError

from inms.errors import SettingsError
from inms.ledger.database import Database, one_parameter
from inms.ledger.tables import metadata
from inms.runtime import forking

_LOCK_POLL_SECONDS = 0.05


class _TimedConnection(psycopg.Connection[Any]):
    """A frozen server keeps its sockets open and enforces no timeout, so the client has to.

    psycopg has no public timeout for a reply. tests/test_internals.py checks what this relies on.
    """

    reply_timeout: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.reply_timeout)
        except psycopg.errors._WaitTimeout:  # noqa: SLF001
            self.close()
            raise psycopg.OperationalError(f"no reply in {self.reply_timeout:g} s") from None


class PostgresDatabase(Database):
    now = cast(extract("epoch", func.clock_timestamp()), Double)
    remedy = "Check that the server is up, and that ledger_url is right."

    def __init__(self, url: str, timeout: float) -> None:
        try:
            address = make_url(url)
        except (ArgumentError, ValueError):
            address = None
        if address is None or address.get_backend_name() not in ("postgres", "postgresql"):
            raise SettingsError(
                "ledger_url is not a PostgreSQL URL. Write it as postgresql://user:password@host/database."
            )
        engine = create_engine(
            address.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            max_overflow=20,
            pool_timeout=timeout,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(engine, "do_connect", self._connect)
        super().__init__(engine, address.set(query={}).render_as_string(hide_password=True), timeout)

    def _connect(self, _dialect: object, _record: object, args: Any, options: Any) -> _TimedConnection:
        connection = _TimedConnection.connect(*args, **{"connect_timeout": math.ceil(self.timeout)} | options)
        connection.reply_timeout = self.timeout
        # A client that freezes in mid-transaction must not hold up every other host.
        connection.execute(
            "SELECT set_config('idle_in_transaction_session_timeout', %s, false)",
            [str(math.ceil(self.timeout * 1000))],
        )
        connection.commit()
        return connection

    def write(self) -> AbstractContextManager[Connection]:
        return self.transaction("BEGIN ISOLATION LEVEL READ COMMITTED")

    def snapshot(self) -> AbstractContextManager[Connection]:
        return self.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextmanager
    def lock(self, name: str, wait: float) -> Iterator[bool]:
        key = zlib.crc32(f"inms {name}".encode())
        deadline = time.monotonic() + wait
        with forking.delay_forks(), self.explained():
            connection = self.engine.connect()
        with connection:
            with self.explained():
                while not (held := connection.scalar(select(func.pg_try_advisory_lock(key)))):
                    if time.monotonic() >= deadline:
                        break
                    time.sleep(_LOCK_POLL_SECONDS)
            try:
                yield bool(held)
            finally:
                if held:
                    with self.explained():
                        connection.execute(select(func.pg_advisory_unlock(key)))

    def insert(self, table: Table) -> Insert:
        return insert(table)

    def among(self, column: ColumnElement[str], values: list[str] | str) -> ColumnElement[bool]:
        return column == any_(one_parameter(values, ARRAY(Text)))

    def compact(self) -> None:
        with self.read() as connection:
            # ANALYZE replaces the planner's samples, which hold values too.
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")

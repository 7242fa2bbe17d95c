"""Tries a model's SQL on the user's database, to see whether it runs. The database itself refuses any write."""

import math
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from inms.errors import InmsError, InputError, describe, import_extra
from inms.runtime.executor import DaemonExecutor

# A query that fails only after this many rows passes.
_MAX_ROWS = 1_000
_MAX_VALUE_BYTES = 50_000_000
# A frozen database keeps a thread. Past this many, later trials time out without one.
_MAX_THREADS = 8
# Lets the database stop a slow query itself, before we give up waiting for it.
_GRACE_SECONDS = 1

_SQLITE_QUERY_FAULTS = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_AUTH,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_READONLY,
)
# Other pragmas could lift the protection, or change the whole process.
_READING_PRAGMAS = (
    *("table_info", "table_xinfo", "table_list", "index_info", "index_list", "foreign_key_list"),
    "data_version",  # full-text search uses it
)
# SQLSTATE prefixes: unsupported, too many rows, bad data, a write, no such schema, and syntax or unknown names.
_POSTGRES_QUERY_FAULTS = ("0A", "21", "22", "25006", "3F", "42")
# The query may be right, and only our role too weak.
_POSTGRES_NO_PRIVILEGE = "42501"


@dataclass(frozen=True)
class Trial(ABC):
    """Says whether a query runs, or raises InmsError if the database cannot tell."""

    # A URL may hold a password.
    source: URL | Engine = field(repr=False)
    timeout: float

    def __call__(self, sql: str) -> bool:
        if "\0" in sql or sql != sql.encode(errors="replace").decode():
            return False
        future = _executor(os.getpid()).start(lambda: self._connect_and_run(sql))
        if not wait([future], self.timeout + _GRACE_SECONDS).done:
            future.cancel()
            raise InmsError(f"sql_runs got no reply from the database in {self.timeout:g} s.")
        if error := future.exception():
            raise InmsError(f"sql_runs cannot tell whether the query runs. {describe(error)}") from error
        return future.result()

    def _connect_and_run(self, sql: str) -> bool:
        with self._connection() as connection:
            return self._run(sql, connection)

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """A new connection, set up as the user's engine sets up its own. Nothing of the trial reaches their pool."""
        engine = (
            self.source if isinstance(self.source, Engine) else create_engine(self.source, poolclass=NullPool)
        )
        pool = engine.pool.recreate()
        try:
            with closing(pool.connect()) as connection:
                yield connection.driver_connection
        finally:
            pool.dispose()

    @abstractmethod
    def _run(self, sql: str, connection: Any) -> bool: ...


@dataclass(frozen=True)
class _SqliteTrial(Trial):
    file: Path

    def _connect_and_run(self, sql: str) -> bool:
        # The user's engine would create it, empty, and every query would then seem wrong.
        if not self.file.is_file():
            raise FileNotFoundError(self.file)
        return super()._connect_and_run(sql)

    def _run(self, sql: str, connection: sqlite3.Connection) -> bool:
        deadline = time.monotonic() + self.timeout
        connection.execute(f"PRAGMA busy_timeout = {math.ceil(1000 * self.timeout)}")
        connection.execute("PRAGMA query_only = ON")
        # A file that cannot be read fails here, where the query is not blamed for it.
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        connection.text_factory = bytes
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
        try:
            with closing(connection.execute(sql)) as cursor:
                deque(islice(cursor, _MAX_ROWS), maxlen=0)
                return cursor.description is not None
        except sqlite3.ProgrammingError:  # several statements, or a placeholder
            return False
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                raise TimeoutError(f"It took more than {self.timeout:g} s.") from None
            if error.sqlite_errorcode not in _SQLITE_QUERY_FAULTS:
                raise
            return False
        finally:
            connection.set_progress_handler(None, 0)


def _authorize(action: int, name: str | None, *_: object) -> int:
    """Even on a read-only connection, ATTACH and VACUUM INTO can create files."""
    is_setting = action == sqlite3.SQLITE_PRAGMA and str(name).lower() not in _READING_PRAGMAS
    return sqlite3.SQLITE_DENY if is_setting or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


class _PostgresTrial(Trial):
    def _run(self, sql: str, connection: Any) -> bool:
        import psycopg

        with connection.transaction(force_rollback=True):
            connection.execute("SET TRANSACTION READ ONLY")
            connection.execute(f"SET LOCAL statement_timeout = {math.ceil(1000 * self.timeout)}")
            try:
                # The server lets a cursor hold only one statement, and only a query. Scrolling sends us no rows.
                with connection.cursor("inms_trial") as cursor:
                    cursor.execute(sql)
                    cursor.scroll(_MAX_ROWS)
            except psycopg.Error as error:
                code = error.sqlstate or ""
                if code == _POSTGRES_NO_PRIVILEGE or not code.startswith(_POSTGRES_QUERY_FAULTS):
                    raise
                return False
        return True


@cache
def _executor(process: int) -> DaemonExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return DaemonExecutor("inms-sql", _MAX_THREADS)


def trial_of(database: object, timeout: float) -> Trial:
    engine = database if isinstance(database, Engine) else None
    url = engine.url if engine else _url_of(database)
    match url.get_backend_name():
        case "sqlite" if engine is None or engine.driver == "pysqlite":
            file = _file_of(url)
            read_only = URL.create("sqlite", database=file.as_uri(), query={"mode": "ro", "uri": "true"})
            return _SqliteTrial(engine or read_only, timeout, file)
        case "postgres" | "postgresql" if engine is None:
            import_extra("psycopg", "postgres")
            query = {"connect_timeout": str(math.ceil(timeout)), **url.query}
            return _PostgresTrial(url.set(drivername="postgresql+psycopg", query=query), timeout)
        case "postgresql" if engine and engine.driver == "psycopg" and not engine.dialect.is_async:
            return _PostgresTrial(engine, timeout)
        case "sqlite" | "postgresql":
            raise InputError(
                f"sql_runs cannot hold an engine for {url.drivername} to one read-only query. "
                "Pass the database's URL instead."
            )
    raise InputError(
        f"sql_runs cannot make sure that a connection to {url.get_backend_name()} is read-only. "
        "It takes SQLite and PostgreSQL. For another database, pass a function of your own as check=."
    )


def _url_of(database: object) -> URL:
    if isinstance(database, URL):
        return database
    if isinstance(database, str) and "://" in database:
        try:
            return make_url(database)
        except (ArgumentError, ValueError):
            raise InputError(
                "sql_runs cannot read this URL. Write it as postgresql://user:password@host/database."
            ) from None
    if isinstance(database, str | os.PathLike):
        return URL.create("sqlite", database=os.fsdecode(database))
    raise InputError(
        f"sql_runs cannot take a {type(database).__name__}. Pass a SQLite file's path, or a SQLAlchemy URL or Engine."
    )


def _file_of(url: URL) -> Path:
    name = url.database or ""
    name = unquote(urlsplit(name).path) if name.startswith("file:") else os.path.expanduser(name)  # noqa: PTH111
    if name in ("", ":memory:") or url.query.get("mode") == "memory":
        raise InputError(
            "sql_runs cannot open its own connection to a database in memory. Pass a SQLite file."
        )
    if not os.path.isfile(name):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        # Text that is not a path may be a connection string, with a password.
        shown = "that path" if "=" in name else repr(name)
        raise InputError(
            f"sql_runs found no SQLite file at {shown}. Pass its path, or a SQLAlchemy URL or Engine."
        )
    return Path(name).resolve()

"""The ledger in a folder: one SQLite file in WAL mode."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    Executable,
    Table,
    Text,
    create_engine,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.sqlite import Insert, insert
from sqlalchemy.pool import NullPool

from inms.errors import StorageError
from inms.ledger import driver
from inms.ledger.database import Database, one_parameter
from inms.ledger.files import PRIVATE_FILE, file_lock, private_folder
from inms.runtime import forking

LEDGER_FILE = "ledger.sqlite3"
_IDLE_CONNECTIONS = 5
_JULIAN_DAY_OF_1970 = 2440587.5
_WAL_RESET_FIXES = ((3, 44, 6), (3, 50, 7), (3, 51, 3))
_CANNOT_WRITE = ("SQLITE_IOERR", "SQLITE_FULL", "SQLITE_READONLY", "SQLITE_CANTOPEN")

_VALUE = literal_column("value", Text)


class _ImmutableConnection(sqlite3.Connection):
    """It would never see a later write, or be able to make one, so it is used only once."""


class SqliteDatabase(Database):
    now = (func.julianday("now") - _JULIAN_DAY_OF_1970) * 86_400
    remedy = "Check that the folder can be written to and that its disk has room."

    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder = folder
        self._writing = threading.Lock()
        # In place of SQLAlchemy's pool, from which taking a connection costs as much as a small query.
        self._idle: list[Connection] = []
        self._path = path = folder / LEDGER_FILE
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",
            creator=self._connect,
            poolclass=NullPool,
            hide_parameters=True,
        )
        super().__init__(engine, str(folder), timeout)
        private_folder(folder)
        with self.explained():
            # SQLite gives its other files this one's mode.
            if not path.exists():
                path.touch(PRIVATE_FILE)
        self._file = self._file_at_path()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self._follow_file()
        with forking.delay_forks(), self.explained():
            idle = self._idle
            try:
                connection = idle.pop()
            except IndexError:
                connection = self.engine.connect()
            is_kept = False
            try:
                yield connection
                connection.rollback()
                is_kept = idle is self._idle and len(idle) < _IDLE_CONNECTIONS and _sees_writes(connection)
            finally:
                if is_kept:
                    idle.append(connection)
                else:
                    connection.close()

    def plain_rows(self, query: Executable, **values: object) -> Sequence[Sequence[Any]]:
        with self.read() as connection:
            return driver.execute(connection, query, values)

    def _begin(self, connection: Connection, sql: str) -> None:
        driver.of(connection).execute(sql)

    def close(self) -> None:
        """A connection that is in use is closed when that use ends."""
        idle, self._idle = self._idle, []
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _follow_file(self) -> None:
        """An open connection would go on with a file that has been deleted or moved."""
        if (file := self._file_at_path()) != self._file:
            self.close()
            self._file = file

    def prepare(self) -> None:
        with self.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        # Threads queue here, because SQLite's own waiting is by ever longer sleeps.
        with forking.delay_forks():
            if not self._writing.acquire(timeout=self.timeout):
                raise StorageError(f"The ledger at {self.location} stayed busy for {self.timeout:g} s.")
            try:
                file = self._file_at_path()
                with self.transaction("BEGIN IMMEDIATE") as connection:
                    yield connection
                if self._file_at_path() != file:
                    raise StorageError(
                        f"The ledger at {self.location} was replaced during a write. Try again."
                    )
            finally:
                self._writing.release()

    def snapshot(self) -> AbstractContextManager[Connection]:
        return self.transaction("BEGIN")

    def lock(self, name: str, wait: float) -> AbstractContextManager[bool]:
        return file_lock(self._folder / f"{name}.lock", wait)

    def insert(self, table: Table) -> Insert:
        return insert(table)

    def among(self, column: ColumnElement[str], values: list[str] | str) -> ColumnElement[bool]:
        return column.in_(select(_VALUE).select_from(func.json_each(one_parameter(values, JSON()))))

    def compact(self) -> None:
        with self.read() as connection:
            connection.exec_driver_sql("VACUUM")
            # The log holds old pages too.
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise StorageError(
                    f"Another process is in a long read of the ledger at {self.location}, such as a backup, "
                    "so forgotten text may still be in its log. Purge again when that has ended."
                )

    def damage(self) -> list[str]:
        with self.read() as connection:
            return [
                line for line in connection.exec_driver_sql("PRAGMA quick_check").scalars() if line != "ok"
            ]

    def notices(self) -> list[str]:
        version = sqlite3.sqlite_version_info
        if version >= _WAL_RESET_FIXES[-1] or any(
            fix <= version < (3, fix[1] + 1) for fix in _WAL_RESET_FIXES
        ):
            return []
        return [
            f"This Python has SQLite {sqlite3.sqlite_version}. Before 3.51.3, two processes that write at the same "
            "instant can, very rarely, damage a database (https://sqlite.org/wal.html#walresetbug). If several "
            "processes write to this pool, upgrade SQLite or use PostgreSQL, and keep backups."
        ]

    def _connect(self) -> sqlite3.Connection:
        connect = partial(
            sqlite3.connect, timeout=self.timeout, isolation_level=None, check_same_thread=False
        )
        try:
            return _configured(connect(self._path))
        except sqlite3.OperationalError as error:
            # Even a reader must make SQLite's two side files, which a full or read-only disk refuses. While
            # the log is empty, the main file holds everything, and can be read without them.
            log = self._path.with_name(f"{LEDGER_FILE}-wal")
            if not error.sqlite_errorname.startswith(_CANNOT_WRITE) or (log.exists() and log.stat().st_size):
                raise
            return connect(f"{self._path.as_uri()}?immutable=1", uri=True, factory=_ImmutableConnection)

    def _file_at_path(self) -> tuple[int, int]:
        try:
            found = self._path.stat()
        except OSError as error:
            raise StorageError(
                f"The ledger at {self.location} can no longer be found: {error.strerror}. If its folder was "
                "deleted or moved, put it back, or make a new pool there with `inms init`."
            ) from error
        return found.st_dev, found.st_ino


def _sees_writes(connection: Connection) -> bool:
    return not isinstance(driver.of(connection), _ImmutableConnection)


def _configured(connection: sqlite3.Connection) -> sqlite3.Connection:
    # With FULL, and on macOS with fullfsync too, an acknowledged pair outlives a power cut.
    # The limit hands back the log's space after a bulk load.
    try:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16000000;"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection

"""The ledger in a folder: one SQLite file in WAL mode."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    Table,
    Text,
    create_engine,
    event,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.sqlite import Insert, insert

from inms.errors import StorageError
from inms.ledger.database import Database, one_parameter
from inms.ledger.files import PRIVATE_FILE, file_lock, private_folder
from inms.runtime import forking

LEDGER_FILE = "ledger.sqlite3"
_JULIAN_DAY_OF_1970 = 2440587.5


_VALUE = literal_column("value", Text)


class SqliteDatabase(Database):
    now = (func.julianday("now") - _JULIAN_DAY_OF_1970) * 86_400
    remedy = "Check that the folder can be written to and that its disk has room."

    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder = folder
        self._writing = threading.Lock()
        path = folder / LEDGER_FILE
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            isolation_level="AUTOCOMMIT",
            connect_args={"timeout": timeout},
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(engine, "connect", _configure)
        super().__init__(engine, str(folder), timeout)
        private_folder(folder)
        with self.explained():
            # SQLite gives its other files this one's mode.
            if not path.exists():
                path.touch(PRIVATE_FILE)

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
                with self.transaction("BEGIN IMMEDIATE") as connection:
                    yield connection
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


def _configure(connection: sqlite3.Connection, _: object) -> None:
    # FULL: an acknowledged pair outlives a power cut. The limit hands back the log's space after a bulk load.
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16000000;")

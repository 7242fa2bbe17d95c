"""The ledger's format version, and upgrades from older ones. A format is named by its migration's number."""

import threading
from pathlib import Path

from sqlalchemy import column, inspect, select, table

from inms.errors import StorageError
from inms.ledger.database import Database

VERSION_TABLE = "inms_format"
_HERE = Path(__file__).parent
# Alembic keeps its context in module globals.
_migrating = threading.Lock()


def stored_format(database: Database) -> str | None:
    """The ledger's format, or None for an empty one. One that we do not know is refused before any write."""
    with database.read() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        found: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if found is not None and found not in _known_formats():
        raise StorageError(
            f"The pool at {database.location} has format {found}, from a newer INMS; this one reads up to "
            f"{_known_formats()[-1]}. Upgrade INMS. The pool was not changed."
        )
    return found


def is_current(database: Database) -> bool:
    return stored_format(database) == _known_formats()[-1]


def upgrade(database: Database) -> None:
    if is_current(database):
        return
    with database.exclusive("migration"):
        if is_current(database):
            return
        database.prepare()
        with database.write() as connection, _migrating:
            # Imported late: it takes longer than the rest of opening a pool.
            from alembic import command
            from alembic.config import Config

            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
            command.upgrade(config, "head")


def _known_formats() -> list[str]:
    return sorted(path.name[:4] for path in _HERE.glob("versions/[0-9]*.py"))

"""Opens the ledger that the settings name."""

from pathlib import Path

import platformdirs

from inms.errors import StorageError, import_extra
from inms.ledger import migrations
from inms.ledger.database import Database
from inms.ledger.sqlite import LEDGER_FILE, SqliteDatabase
from inms.settings import PoolSettings, expanded


def pool_folder(settings: PoolSettings) -> Path:
    return expanded(settings.path or platformdirs.user_data_path("inms") / "pool").absolute()


def has_ledger(settings: PoolSettings) -> bool:
    """A server is assumed to have one."""
    return bool(settings.ledger_url) or (pool_folder(settings) / LEDGER_FILE).is_file()


def connect_ledger(settings: PoolSettings) -> Database:
    """Connect without upgrading the ledger's format."""
    if settings.ledger_url:
        import_extra("psycopg", "postgres")
        from inms.ledger.postgres import PostgresDatabase

        return PostgresDatabase(settings.ledger_url.get_secret_value(), settings.storage_timeout)
    return SqliteDatabase(pool_folder(settings), settings.storage_timeout)


def open_ledger(settings: PoolSettings) -> Database:
    database = connect_ledger(settings)
    try:
        with database.explained():
            migrations.upgrade(database)
    except StorageError:
        database.close()
        raise
    return database

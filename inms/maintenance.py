"""Operations on a whole pool. Each names the pool as `SharedMemory` does, and none needs the pool's embedder."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from inms import settings
from inms.errors import InputError, StorageError
from inms.index.faults import index_faults
from inms.index.sync import Index
from inms.ledger.copying import copy_ledger, seal
from inms.ledger.database import Database
from inms.ledger.opening import has_ledger, index_site, open_ledger, pool_folder
from inms.ledger.records import KINDS, Catalogue
from inms.retrieval.embedders import TextEmbedder
from inms.retrieval.pool_embedder import PROBE
from inms.retrieval.reembedding import Reembedding
from inms.settings import PoolSettings

__all__ = ["Diagnosis", "backup", "doctor", "move", "reembed", "restore"]

Folder: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """`pairs` counts by status. `repaired` says that the index was rebuilt, and is now sound."""

    pairs: dict[str, int]
    ledger_faults: list[str]
    index_faults: list[str]
    repaired: bool


def doctor(path: Folder | None = None, *, repair: bool = True, **options: Any) -> Diagnosis:
    """Check the ledger, compare the index with it, and rebuild the index if they differ."""
    with _opened(_existing(settings.of_a_pool(path, options))) as (database, index):
        ledger_faults = database.damage()
        faults = index_faults(database, index)
        # An index is not replaced from a damaged ledger: it may hold the only copy of some text.
        repair = repair and not ledger_faults
        if repair:
            if faults:
                index.rebuild()
            index.catch_up()
        return Diagnosis(
            pairs=Catalogue(database).counts(),
            ledger_faults=ledger_faults,
            index_faults=faults,
            repaired=repair and bool(faults) and not index_faults(database, index),
        )


def backup(destination: Folder, path: Folder | None = None, **options: Any) -> int:
    """Copy the ledger as of one moment into a new folder, while the pool stays in use. Returns the pair count."""
    with (
        closing(open_ledger(_existing(settings.of_a_pool(path, options)))) as source,
        closing(open_ledger(_only_folder(destination))) as target,
        source.snapshot() as connection,
    ):
        return copy_ledger(connection, target)


def restore(backup: Folder, path: Folder | None = None, **options: Any) -> int:
    """Fill an empty pool from a backup, and build its index. Returns the pair count."""
    with closing(open_ledger(_existing(_only_folder(backup)))) as source:
        if not any(any(Catalogue(source).counts(kind).values()) for kind in KINDS):
            raise InputError(
                f"The backup at {source.location} holds no pairs; it may have been cut short. Use another."
            )
        with _opened(settings.of_a_pool(path, options)) as (target, index):
            with source.snapshot() as connection:
                copied = copy_ledger(connection, target)
            index.catch_up()
    return copied


def move(path: Folder | None = None, **options: Any) -> int:
    """Move a folder's pool to the servers that `ledger_url` and `chroma_url` name. Returns the pair count.

    Writers wait during the copy, and the folder then refuses their pairs. It stays readable, as a backup.
    """
    servers = settings.of_a_pool(path, options)
    if not servers.ledger_url:
        raise InputError("There is nowhere to move the pool to. Give ledger_url, or set INMS_LEDGER_URL.")
    with (
        closing(open_ledger(_existing(_only_folder(pool_folder(servers))))) as source,
        _opened(servers) as opened,
    ):
        target, index = opened
        with source.write() as connection:
            seal(connection)
            copied = copy_ledger(connection, target)
        index.catch_up()
    return copied


def reembed(
    embedder: object,
    path: Folder | None = None,
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> int:
    """Give the pool another embedder, and return how many pairs it embedded. If cut short, run it again."""
    with (
        _opened(_existing(settings.of_a_pool(path, options))) as (database, index),
        database.exclusive("reembedding"),
    ):
        new = TextEmbedder(embedder)
        count = Reembedding(database, new, new.name, new.embed([PROBE])[0]).run(progress)
        index.catch_up()
    return count


def require_pool(path: Folder | None = None) -> None:
    """Raise unless a pool is there already. Nothing is created."""
    _existing(settings.of_a_pool(path))


def _only_folder(folder: Folder) -> PoolSettings:
    return settings.checked(PoolSettings, {"path": folder})


def _existing(chosen: PoolSettings) -> PoolSettings:
    if not has_ledger(chosen):
        raise StorageError(
            f"There is no pool at {pool_folder(chosen)}. Check the path, or INMS_PATH; `inms init` makes one."
        )
    return chosen


@contextmanager
def _opened(chosen: PoolSettings) -> Iterator[tuple[Database, Index]]:
    with (
        closing(open_ledger(chosen)) as database,
        closing(Index(database, index_site(chosen, database))) as index,
    ):
        index.refuse_foreign()
        yield database, index

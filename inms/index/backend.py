"""What the index needs of a place where a Chroma collection lives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from inms.errors import StorageError
from inms.index.sync_helper import SyncHelper
from inms.runtime import forking
from inms.types import Vectors

if TYPE_CHECKING:
    from chromadb.api import ServerAPI
    from chromadb.api.collection_configuration import CreateCollectionConfiguration
    from chromadb.api.models.Collection import Collection
    from chromadb.config import System

# With a sync threshold under the batch size, little is left for the next opening to replay.
# With Chroma's usual 16 neighbours, more pairs end up with no link to them.
CONFIGURATION: CreateCollectionConfiguration = {
    "hnsw": {"space": "cosine", "sync_threshold": 100, "max_neighbors": 32}
}


class ForeignCollectionError(StorageError):
    """The collection is another ledger's, or another program's."""


@dataclass(frozen=True)
class Mark:
    """Kept with the collection, so that losing one loses both. It holds every change up to `watermark`."""

    ledger_id: str
    space: str
    generation: str
    watermark: int
    dirty: bool
    edition: int = 0


class Opened(NamedTuple):
    collection: Collection
    close: Callable[[], None]


class Site(ABC):
    location: str
    remedy: str
    batch_rows: int
    opening_writes: bool
    # Where Chroma runs within this process, another can write in its place. After a fork, it must.
    helper: SyncHelper | None = None
    needs_helper = False

    @abstractmethod
    def lock(self, wait: float) -> AbstractContextManager[bool]:
        """Held around everything but `nearest`."""

    @abstractmethod
    def read_mark(self) -> Mark | None:
        """None if there is no collection, or it is plainly damaged."""

    @abstractmethod
    def write_mark(self, mark: Mark) -> None: ...

    @abstractmethod
    def open(self, mark: Mark) -> Opened: ...

    @abstractmethod
    def create(self, mark: Mark) -> Opened:
        """Put an empty collection with this mark in the place of whatever is there."""

    @abstractmethod
    def discard(self) -> None: ...

    def nearest(self, opened: Opened, vector: Vectors, count: int, where: dict[str, Any] | None) -> list[str]:
        return opened.collection.query(vector[None], n_results=count, where=where, include=[])["ids"][0]

    def document(self, text: str) -> str:
        return text


def start_chroma(**settings: Any) -> tuple[System, ServerAPI]:
    """An engine of our own. Chroma's clients share one for each path, which then cannot be reopened."""
    with forking.postponed():
        from chromadb.api import ServerAPI
        from chromadb.config import Settings, System

        system = System(Settings(anonymized_telemetry=False, _env_file=None, **settings))  # type: ignore[call-arg]
        api = system.instance(ServerAPI)  # type: ignore[type-abstract]
        system.start()
        return system, api


def collection_of(api: ServerAPI, model: Any) -> Collection:
    from chromadb.api.models.Collection import Collection

    return Collection(api, model, embedding_function=None)

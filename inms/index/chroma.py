"""A Chroma collection, behind our own interface."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from inms.index.backend import MetadataFilter
from inms.runtime import forking
from inms.types import Vectors

if TYPE_CHECKING:
    import chromadb
    from chromadb.api.collection_configuration import CreateCollectionConfiguration
    from chromadb.config import Settings

# With a sync threshold under the batch size, little is left for the next opening to replay.
# With Chroma's usual 16 neighbours, more pairs end up with no link to them.
CONFIGURATION: CreateCollectionConfiguration = {
    "hnsw": {"space": "cosine", "sync_threshold": 100, "max_neighbors": 32}
}


class ChromaCollection:
    def __init__(self, collection: chromadb.Collection, close: Callable[[], None] = lambda: None) -> None:
        self._collection = collection
        self._close = close

    def upsert(
        self, ids: list[str], vectors: Vectors, texts: list[str], metadata: list[dict[str, Any]]
    ) -> None:
        self._collection.upsert(ids=ids, embeddings=vectors, documents=texts, metadatas=[*metadata])

    def delete(self, ids: list[str]) -> None:
        self._collection.delete(ids=ids)

    def nearest(self, vector: Vectors, count: int, where: MetadataFilter | None) -> list[str]:
        clauses: Any = where and {"$and": [{name: {"$in": list(values)}} for name, values in where.items()]}
        return self._collection.query(vector[None], n_results=count, where=clauses, include=[])["ids"][0]

    def vectors(self, ids: list[str]) -> dict[str, Vectors]:
        found = self._collection.get(ids=ids, include=["embeddings"])
        return dict(zip(found["ids"], np.asarray(found["embeddings"]), strict=True))

    def count(self) -> int:
        return self._collection.count()

    def warm_up(self) -> bool:
        # A client's first query can rewrite the index files.
        some = self._collection.get(limit=1, include=["embeddings"])["embeddings"]
        if some is None or not len(some):
            return False
        self._collection.query(query_embeddings=some, n_results=1, include=[])
        return True

    def close(self) -> None:
        self._close()


def chroma_settings(**values: Any) -> Settings:
    with forking.delay_forks():
        from chromadb.config import Settings

    # The user's .env file is for their own Chroma.
    return Settings(anonymized_telemetry=False, _env_file=None, **values)  # type: ignore[call-arg]

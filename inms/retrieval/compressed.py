"""A large partition's vectors in memory, at a third of their size, and approximate search over them.

A search narrows in three steps: to the clusters nearest the query, then by one bit a dimension, then by one byte a
dimension. The caller scores what is left exactly, from the ledger's own vectors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inms.ledger.tables import AnyRow, unpack
from inms.retrieval.exact import Near
from inms.types import Vectors

# The first step keeps this many rows. The second keeps one in 50 of them, and at least the shortlist.
_PROBED_ROWS = 50_000
_SHORTLIST = 500

_ROWS_A_CLUSTER = 1_000
_SAMPLES_A_CLUSTER = 30
_TRAINING_ROUNDS = 6
# A row's id and its entry in the dictionary of ids, its seq, its scale and its number.
_BOOKKEEPING_BYTES = 180
_REMOVED = np.iinfo(np.int64).max


class _Cluster(NamedTuple):
    rows: NDArray[np.int32]
    # One column a row, so that each 64 bits of all the rows lie together.
    bits: NDArray[np.uint64]


def sample_size(rows: int) -> int:
    return math.ceil(rows / _ROWS_A_CLUSTER) * _SAMPLES_A_CLUSTER


def bytes_a_row(dimensions: int) -> int:
    return dimensions + dimensions // 8 + _BOOKKEEPING_BYTES


class CompressedTable:
    """One thread at a time may `apply` changes, while any number search."""

    def __init__(self, sample: Vectors, capacity: int) -> None:
        """`sample` places the clusters. Room that is not yet used takes no memory."""
        self.head = 0
        self._mean: Vectors = sample.mean(axis=0)
        self._centres = _cluster_centres(sample, math.ceil(len(sample) / _SAMPLES_A_CLUSTER))
        empty = _Cluster(np.empty(0, np.int32), self._bits(sample[:0]))
        self._clusters = [empty] * len(self._centres)
        self._sizes = np.zeros(len(self._centres), np.intp)
        self._bytes = np.empty((capacity, sample.shape[1]), np.int8)
        self._scales = np.empty(capacity, np.float32)
        self._seqs = np.empty(capacity, np.int64)
        self._ids: list[str] = []
        self._row_of: dict[str, int] = {}

    @property
    def memory(self) -> int:
        return len(self._ids) * bytes_a_row(self._bytes.shape[1])

    @property
    def room(self) -> int:
        """How many more changes it can take. Removed rows keep their place, so none once they are the most."""
        return len(self._seqs) - len(self._ids) if 2 * len(self._row_of) >= len(self._ids) else 0

    def apply(self, changes: Sequence[AnyRow], head: int) -> None:
        """A row with no vector is removed; one with a vector is added or replaced."""
        replaced = [self._row_of.pop(row.id) for row in changes if row.id in self._row_of]
        if added := [row for row in changes if row.vector]:
            self._add(added)
        # Only now, so that a search in the meantime does not miss a pair that merely changed.
        self._seqs[replaced] = _REMOVED
        self.head = head

    def nearest(self, vector: Vectors, limit: int, before: int | None) -> list[Near]:
        order = np.argsort(-np.vecdot(self._centres, vector))
        probed = order[: np.searchsorted(self._sizes[order].cumsum(), _PROBED_ROWS) + 1]
        clusters = [self._clusters[place] for place in probed.tolist()]
        rows = np.concatenate([cluster.rows for cluster in clusters])
        bits = np.concatenate([cluster.bits for cluster in clusters], axis=1)
        bits ^= self._bits(vector[None])
        distances = np.bitwise_count(bits).sum(axis=0, dtype=np.int16)
        end = _REMOVED if before is None else before
        if before is not None or len(self._row_of) < len(self._ids):
            distances[self._seqs[rows] >= end] = np.iinfo(np.int16).max
        # With AVX2, NumPy partitions 32-bit numbers much faster than 16-bit ones.
        rows = rows[_least(distances.astype(np.int32), max(_SHORTLIST, len(rows) // 50, 2 * limit))]
        rows = rows[self._seqs[rows] < end]
        similarities = (
            np.vecdot(self._bytes.take(rows, axis=0).astype(np.float32), vector) * self._scales[rows]
        )
        best = _least(-similarities, limit)
        return list(
            zip(similarities[best].tolist(), map(self._ids.__getitem__, rows[best].tolist()), strict=True)
        )

    def _add(self, added: Sequence[AnyRow]) -> None:
        vectors = unpack([row.vector for row in added])
        rows = np.arange(len(self._ids), len(self._ids) + len(added), dtype=np.int32)
        self._scales[rows] = scales = np.maximum(np.abs(vectors).max(axis=1), 1e-9) / 127
        self._bytes[rows] = np.rint(vectors / scales[:, None])
        self._seqs[rows] = [row.seq for row in added]
        self._ids += [row.id for row in added]
        self._row_of.update(zip(self._ids[rows[0] :], rows.tolist(), strict=True))
        bits, places = self._bits(vectors), (vectors @ self._centres.T).argmax(axis=1)
        for place in set(places.tolist()):
            old, new = self._clusters[place], np.flatnonzero(places == place)
            self._clusters[place] = _Cluster(
                np.concatenate([old.rows, rows[new]]), np.concatenate([old.bits, bits[:, new]], axis=1)
            )
            self._sizes[place] += len(new)

    def _bits(self, vectors: Vectors) -> NDArray[np.uint64]:
        """Measured from the mean, since many embedders put all texts on one side of the origin."""
        signs = np.zeros((len(vectors), -(-len(self._mean) // 64) * 64), bool)
        signs[:, : len(self._mean)] = vectors > self._mean
        return np.packbits(signs, axis=1).view(np.uint64).T


def _least(values: NDArray[np.int32] | Vectors, count: int) -> NDArray[np.intp]:
    """The places of the `count` least values, in no order."""
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))


def _cluster_centres(sample: Vectors, count: int) -> Vectors:
    """Spherical k-means."""
    centres = sample[np.random.default_rng(0).choice(len(sample), count, replace=False)]
    for _ in range(_TRAINING_ROUNDS):
        # A little of the old centre keeps one that has no members where it is.
        sums = centres * np.float32(1e-3)
        for part in np.array_split(sample, math.ceil(len(sample) / 4_000)):
            np.add.at(sums, (part @ centres.T).argmax(axis=1), part)
        centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9)
    return centres

"""The relevance floor: how similar a memory's prompt must be to a question before the memory is shown.

No fixed cosine suits every embedder and domain. So the floor is the similarity that 95% of the stored prompts have
with their nearest neighbour, kept within bounds that are measured on the embedder.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import select

from inms.access.scope import Partition, Scope, partitions_of
from inms.errors import ModelError
from inms.ledger.database import Database
from inms.ledger.state import State
from inms.ledger.tables import IS_TRUSTED, AnyRow, pairs, unpack
from inms.options import MinSimilarity
from inms.retrieval.embedders import TextEmbedder
from inms.retrieval.exact import Selection
from inms.retrieval.search import Candidate
from inms.runtime import failures
from inms.runtime.process import this_process
from inms.types import Vectors

# The two questions of a row are loosely related. Questions of different rows are unrelated.
_REFERENCE_QUESTIONS = (
    ("How long should I boil an egg?", "How should I cook eggs for breakfast?"),
    ("My laptop will not connect to the wifi", "Why does my internet keep dropping?"),
    ("Suggest a hotel near the beach in Lisbon", "Where can we stay in Portugal?"),
    ("Who won the last football World Cup?", "Explain the offside rule in football"),
    ("Write a poem about autumn leaves", "Write a haiku on falling snow"),
    ("Sort a list of numbers in Python", "Remove duplicates from a list"),
    ("I want to return these shoes", "Can I get a refund on my order?"),
    ("What helps with a sore throat?", "Remedies for a cough and fever"),
    ("When did the Roman Empire fall?", "Tell me about Julius Caesar"),
    ("Is a fixed mortgage better than renting?", "How much deposit do first home buyers need?"),
    ("Teach a puppy to sit", "Our dog barks at strangers"),
    ("Why do planets orbit the sun?", "How far from the sun is Mars?"),
)

# Points on a scale from the embedder's similarity for unrelated questions (0) to that for related ones (1).
_LOWEST_FLOOR = 0.45
_HIGHEST_FLOOR = 1.2
_SUPPORTING = 0.2

_UNCOVERED_SHARE = 0.05
_SMALL_AND_LARGE_POOL = (10, 1_500)
# These keep one measurement to a few hundredths of a second.
_MAX_PROMPTS = 3_000
_MAX_COMPARISONS = 2_500_000
# A scope is measured again when this share of it may have changed.
_GROWTH = 0.1
_CACHED_SCOPES = 10_000


class Bounds(NamedTuple):
    """Cosine similarities for one embedder. The defaults let everything pass."""

    supporting: float = -math.inf
    lowest: float = -math.inf
    highest: float = -math.inf
    duplicate: float = math.inf


def measure_bounds(embedder: TextEmbedder) -> Bounds:
    vectors = embedder.embed([question for row in _REFERENCE_QUESTIONS for question in row])
    similarities = vectors[::2] @ vectors[1::2].T
    others = similarities[~np.eye(len(similarities), dtype=bool)]
    unrelated, related = float(others.mean()), float(similarities.diagonal().mean())
    if related - unrelated <= others.std() + 1e-4:
        # It cannot tell the two apart, as with the frameworks' random and constant test embedders.
        return Bounds()
    duplicate = 1 - (1 - unrelated) / 10
    points = (_SUPPORTING, _LOWEST_FLOOR, _HIGHEST_FLOOR)
    supporting, lowest, highest = (min(unrelated + p * (related - unrelated), duplicate) for p in points)
    return Bounds(supporting, lowest, highest, duplicate)


def measure_floor(prompts: Vectors, bounds: Bounds) -> float:
    """The floor for a pool with these prompt vectors."""
    probes = prompts[:: math.ceil(len(prompts) ** 2 / _MAX_COMPARISONS) or 1]
    rank = int(_UNCOVERED_SHARE * (len(probes) + 1))
    if not rank:
        return bounds.lowest
    similarities = probes @ prompts.T
    # A prompt's own copies say nothing of how near a new question would be.
    similarities[similarities >= bounds.duplicate] = -1
    nearest = np.sort(similarities.max(axis=1))
    # Chance matches improve with the pool's size, so a small pool never needs a high floor.
    highest = np.interp(
        math.log(len(prompts)), np.log(_SMALL_AND_LARGE_POOL), (bounds.lowest, bounds.highest)
    )
    return float(np.clip(nearest[rank - 1], bounds.lowest, highest))


class _Prompts(NamedTuple):
    """The stored prompts that a floor is measured on."""

    edition: int
    partitions: frozenset[Partition]
    trusted_only: bool = False


class _Measured(NamedTuple):
    """A floor, as measured on `size` prompts when the ledger's sequence number was `head`."""

    floor: float
    has_unchecked: bool
    head: int
    size: int
    is_being_renewed: bool = False


class Floor:
    def __init__(self, database: Database, embedder: TextEmbedder) -> None:
        self._database = database
        self._embedder = embedder
        self._bounds: Bounds | None = None
        self._measured: dict[_Prompts, _Measured] = {}

    def relevant(
        self,
        state: State,
        scope: Scope,
        nearest: list[Candidate],
        setting: MinSimilarity | None,
        is_waived: Callable[[str], bool] = lambda domain: False,
    ) -> list[Candidate]:
        """Under "auto" only the nearest must reach the floor: distant examples still teach an answer's form.

        `is_waived` says whether a domain is better off with distant examples than with none.
        """
        if setting is None or not nearest:
            return nearest
        if setting != "auto":
            return [candidate for candidate in nearest if candidate.similarity >= setting]
        if not (self.covers(state, scope, nearest[0].similarity) or is_waived(nearest[0].domain)):
            # Unchecked answers raise the floor as they pile up. That must not hide the pairs that are trusted.
            nearest = [candidate for candidate in nearest if candidate.is_trusted]
            if not (nearest and self.covers(state, scope._replace(trusted_only=True), nearest[0].similarity)):
                return []
        # A method, or an answer for one user, document or moment, is no example of form.
        bounds = self._embedder_bounds()
        return [c for c in nearest if c.similarity >= (bounds.lowest if c.sharing else bounds.supporting)]

    def is_close(self, similarity: float) -> bool:
        """Whether a memory with this similarity is closely related: more so than any floor asks."""
        return similarity >= self._embedder_bounds().highest

    def covers(self, state: State, scope: Scope, best: float) -> bool:
        """Whether a memory with this similarity reaches the floor."""
        bounds = self._embedder_bounds()
        # The steps of one run are each other's nearest neighbours, so they would set the floor too high.
        if scope.kind == "step" or not bounds.lowest <= best < bounds.highest:
            return best >= bounds.lowest
        everything = _Prompts(state.edition, frozenset(partitions_of(scope._replace(audiences=()))))
        measured = self._current(everything, state, bounds)
        if scope.trusted_only and measured.has_unchecked:
            # Finding a few trusted pairs takes a scan of the scope, so it is repeated at the whole scope's pace.
            measured = self._current(everything._replace(trusted_only=True), state, bounds, measured.size)
        return best >= measured.floor

    def _current(self, prompts: _Prompts, state: State, bounds: Bounds, least_size: int = 0) -> _Measured:
        measure = partial(self._measure, prompts, state, bounds, least_size)
        measured = self._measured.get(prompts)
        # The scope may have doubled, so the recall waits for a new measurement.
        if measured is None or state.head > measured.head + measured.size:
            return measure()
        if state.head > measured.head + measured.size * _GROWTH and not measured.is_being_renewed:
            self._measured[prompts] = measured._replace(is_being_renewed=True)
            this_process().start_unawaited("floor", measure)
        return measured

    def _measure(self, prompts: _Prompts, state: State, bounds: Bounds, least_size: int) -> _Measured:
        rows = self._newest(prompts)
        vectors = unpack([row.vector for row in rows]) if rows else np.empty((0, 0), np.float32)
        measured = _Measured(
            measure_floor(vectors, bounds),
            has_unchecked=not all(row.is_trusted for row in rows),
            head=state.head,
            size=max(len(rows), least_size),
        )
        if len(self._measured) >= _CACHED_SCOPES:
            self._measured.clear()
        self._measured[prompts] = measured
        return measured

    def _embedder_bounds(self) -> Bounds:
        if self._bounds is None:
            try:
                self._bounds = measure_bounds(self._embedder)
            except ModelError as error:
                failures.report("floor", error)
                return Bounds()
        return self._bounds

    def _newest(self, prompts: _Prompts) -> list[AnyRow]:
        newest = select(pairs.c.seq, pairs.c.vector, IS_TRUSTED.label("is_trusted")).where(pairs.c.seq > 0)
        newest = newest.order_by(pairs.c.seq.desc()).limit(_MAX_PROMPTS)
        rows = [
            row
            for partition in prompts.partitions
            for row in self._database.rows(
                newest.where(*partition.rows(), Selection(partition, prompts.trusted_only).holds())
            )
        ]
        return sorted(rows, key=itemgetter(0))[-_MAX_PROMPTS:]

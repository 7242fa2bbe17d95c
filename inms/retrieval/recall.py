"""The read path: embed the prompt, find its neighbours in scope, and rank them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inms.access.audiences import is_private
from inms.access.scope import Scope
from inms.ledger.changes import State
from inms.ledger.records import RecordReader
from inms.limits import MAX_TEXT_CHARS, without_unstorable
from inms.retrieval.pool_embedder import PoolEmbedder
from inms.retrieval.search import Candidate, Search
from inms.runtime import failures
from inms.runtime.background import ForegroundCalls
from inms.types import Explanation, Hit, Vectors, age_note, as_datetime

_RUNNERS_UP = 5


class Reranker(Protocol):
    """Orders the nearest pairs. `inms.learning.ranking` implements it."""

    def candidates_for(self, k: int, discounted: bool) -> int:
        """How many of the nearest pairs `rank` needs in order to choose `k`."""

    def rank(
        self, state: State, prompt: str, vector: Vectors, candidates: Sequence[Candidate], discounts: Vectors
    ) -> list[Candidate]: ...

    def explain(self, state: State, domain: str, candidates: Sequence[Candidate]) -> tuple[bool, list[float]]:
        """Whether the learned order is in use, and the trust in each candidate's author."""


@dataclass(eq=False)
class Recall:
    _records: RecordReader
    _embedder: PoolEmbedder
    _search: Search
    _reranker: Reranker
    _foreground: ForegroundCalls

    def __call__(self, state: State, prompt: str, scope: Scope, k: int) -> list[Hit]:
        with self._foreground.running():
            return self._hits(self._ranked(state, prompt, scope, k)[0][:k])

    def explain(self, state: State, prompt: str, scope: Scope, k: int) -> list[Explanation]:
        ranked, nearest = self._ranked(state, prompt, scope, k)
        if not (best := ranked[: k + _RUNNERS_UP]):
            return []
        places = {candidate.id: place for place, candidate in enumerate(nearest, 1)}
        is_learned, trusts = self._reranker.explain(state, nearest[0].domain, best)
        return [
            Explanation(
                hit=hit,
                shown=place < k,
                nearest_place=places[hit.id],
                standing=candidate.standing,
                trust=trust,
                discount=float(discount),
                ranking="learned" if is_learned else "frozen",
            )
            for place, (hit, candidate, trust, discount) in enumerate(
                zip(self._hits(best), best, trusts, self.discounts(best, scope), strict=True)
            )
        ]

    def _ranked(
        self, state: State, prompt: str, scope: Scope, k: int
    ) -> tuple[list[Candidate], list[Candidate]]:
        """The candidates in two orders: best first, and nearest first."""
        # An empty pool needs no embedder.
        if not (k and state.head and state.embedding_id and prompt.strip()):
            return [], []
        self._embedder.check(state.embedding_id)
        prompt = without_unstorable(prompt[:MAX_TEXT_CHARS])
        vector = self._embedder.embed_query(prompt)
        limit = self._reranker.candidates_for(k, discounted=bool(scope.preference.discount))
        nearest = self._search.nearest(state, vector, scope, limit, prompt=prompt)
        try:
            discounts = self.discounts(nearest, scope)
            return self._reranker.rank(state, prompt, vector, nearest, discounts), nearest
        except Exception as error:  # noqa: BLE001 - the nearest are still worth having
            failures.report("ranking", error)
            return nearest, nearest

    def discounts(self, candidates: Sequence[Candidate], scope: Scope) -> Vectors:
        discounts = np.zeros(len(candidates), np.float32)
        for field, by_value in scope.preference.discount.items():
            values = self._records.values(field, [candidate.id for candidate in candidates])
            discounts += [by_value.get(values[candidate.id], 0) for candidate in candidates]
        return discounts

    def _hits(self, candidates: Sequence[Candidate]) -> list[Hit]:
        conflicting = self._records.conflicting([c.id for c in candidates if c.clashed], shared_only=True)
        return [
            Hit(
                id=candidate.id,
                prompt=candidate.prompt,
                answer=candidate.answer,
                author=candidate.author,
                domain=candidate.domain,
                created_at=as_datetime(candidate.created_at),
                score=candidate.score,
                similarity=candidate.similarity,
                space=candidate.space,
                model=candidate.model,
                confidence=candidate.confidence,
                evidence=candidate.evidence,
                unreviewed=candidate.unreviewed,
                sharing=candidate.sharing,
                age_note=age_note(candidate.created_at, is_private(candidate.audience), candidate.expires_at),
                conflicts=conflicting.get(candidate.id, ()),
            )
            for candidate in candidates
        ]

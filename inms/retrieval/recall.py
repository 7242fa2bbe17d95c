"""The read path: embed the prompt, find its neighbours in scope, and rank them."""

from collections.abc import Sequence

import numpy as np

from inms.learning.terms import Numbers
from inms.learning.trainer import Training
from inms.ledger.records import Catalogue
from inms.ledger.state import State
from inms.limits import MAX_TEXT_CHARS, without_unstorable
from inms.retrieval.pool_embedder import VectorSpace
from inms.retrieval.search import Search
from inms.runtime import failures
from inms.runtime.priority import Traffic
from inms.types import Candidate, Explanation, Hit, Scope, as_datetime

_RUNNERS_UP = 5


class Recall:
    def __init__(
        self,
        catalogue: Catalogue,
        vector_space: VectorSpace,
        search: Search,
        training: Training,
        traffic: Traffic,
    ) -> None:
        self._catalogue = catalogue
        self._vector_space = vector_space
        self._search = search
        self._training = training
        self._traffic = traffic

    def __call__(self, state: State, prompt: str, scope: Scope, k: int) -> list[Hit]:
        with self._traffic.waited_on():
            return self._hits(self._ranked(state, prompt, scope, k)[0][:k])

    def explain(self, state: State, prompt: str, scope: Scope, k: int) -> list[Explanation]:
        ranked, nearest = self._ranked(state, prompt, scope, k)
        if not (best := ranked[: k + _RUNNERS_UP]):
            return []
        places = {candidate.id: place for place, candidate in enumerate(nearest, 1)}
        is_learned, trusts = self._training.grounds(state, nearest[0].domain, best)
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
        """The candidates best first, and nearest first."""
        # An empty pool needs no embedder.
        if not (k and state.head and state.space and prompt.strip()):
            return [], []
        self._vector_space.check(state.space)
        prompt = without_unstorable(prompt[:MAX_TEXT_CHARS])
        vector = self._vector_space.embedder.embed_query(prompt)
        limit = self._training.candidates_for(k, discounted=bool(scope.preference.discount))
        nearest = self._search.nearest(state, vector, scope, limit, prompt=prompt)
        try:
            return self._training.rank(
                state, prompt, vector, nearest, self.discounts(nearest, scope)
            ), nearest
        except Exception as error:  # noqa: BLE001 - the nearest are still worth having
            failures.report("ranking", error)
            return nearest, nearest

    def discounts(self, candidates: Sequence[Candidate], scope: Scope) -> Numbers:
        discounts = np.zeros(len(candidates), np.float32)
        for field, by_value in scope.preference.discount.items():
            values = self._catalogue.values(field, [candidate.id for candidate in candidates])
            discounts += [by_value.get(values[candidate.id], 0) for candidate in candidates]
        return discounts

    def _hits(self, candidates: Sequence[Candidate]) -> list[Hit]:
        rivals = self._catalogue.rivals([c.id for c in candidates if c.clashed], shared_only=True)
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
                conflicts=rivals.get(candidate.id, ()),
            )
            for candidate in candidates
        ]

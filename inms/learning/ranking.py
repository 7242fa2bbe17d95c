"""Ranks a recall's candidates with what the pool has learned."""

from collections.abc import Sequence

import numpy as np

from inms.learning import evidence, trust
from inms.learning.ranker import Neighbourhood, Ranker
from inms.learning.store import LearningStore
from inms.learning.terms import Numbers
from inms.learning.trust import Producer
from inms.ledger.state import State
from inms.ledger.tables import AnyRow
from inms.retrieval.search import Candidate
from inms.runtime.process import this_process
from inms.types import PROVEN, Vectors

CANDIDATES = 50


class Learned:
    """The rankers and producers of one revision, read from the ledger as they are needed."""

    def __init__(self, store: LearningStore, revision: int) -> None:
        self.revision = revision
        self.rankers: dict[str, Ranker] = {}
        self.producers: dict[tuple[str, str], Producer] = {}
        self._store = store

    def ranker(self, domain: str) -> Ranker:
        if domain not in self.rankers:
            row = self._store.latest(domain)
            self.rankers[domain] = Ranker(**row.ranker) if row else Ranker()
        return self.rankers[domain]

    def authors_of(self, pairs: "Sequence[Candidate | AnyRow]") -> list[Producer]:
        keys = [(pair.domain, pair.author) for pair in pairs]
        missing = {key for key in keys if key not in self.producers}
        for domain in {domain for domain, _ in missing}:
            authors = [author for within, author in missing if within == domain]
            stored = self._store.producers(domain, authors)
            self.producers.update({(domain, name): Producer(**stored.get(name, {})) for name in authors})
        return [self.producers[key] for key in keys]

    def doubts(self, pairs: Sequence[Candidate]) -> Numbers:
        """A proven answer is not doubted, whoever wrote it."""
        doubts = trust.doubts([producer.trust for producer in self.authors_of(pairs)])
        doubts[[pair.verification in PROVEN for pair in pairs]] = 0
        return doubts


class LearnedRanking:
    def __init__(self, store: LearningStore, learns: bool) -> None:
        self._store = store
        self._learns = learns
        self._served = Learned(store, revision=-1)

    def candidates_for(self, k: int, discounted: bool) -> int:
        return max(CANDIDATES, k) if self._learns or discounted else 2 * k

    def rank(
        self, state: State, prompt: str, vector: Vectors, candidates: Sequence[Candidate], discounts: Numbers
    ) -> list[Candidate]:
        if len(candidates) < 2:
            return list(candidates)
        ranker, doubts = Ranker(), np.zeros(len(candidates), np.float32)
        if learned := self._in_use(state):
            ranker, doubts = learned.ranker(candidates[0].domain), learned.doubts(candidates)
        with this_process().turns.take():
            order = ranker.order(Neighbourhood(prompt, vector, candidates, doubts), discounts)
        return [candidates[place] for place in order.tolist()]

    def unverified_answers_harm(self, domain: str) -> bool:
        return evidence.unverified_answers_harm(self._store.latest_outcomes(domain))

    def floor_only_harms(self, domain: str) -> bool:
        return evidence.floor_only_harms(self._store.latest_outcomes(domain))

    def explain(self, state: State, domain: str, candidates: Sequence[Candidate]) -> tuple[bool, list[float]]:
        if (learned := self._in_use(state)) is None:
            return False, [trust.NEWCOMER] * len(candidates)
        return learned.ranker(domain).is_serving, [author.trust for author in learned.authors_of(candidates)]

    def _in_use(self, state: State) -> Learned | None:
        if not self._learns or not state.learning_is_current:
            return None
        learned = self._served
        if learned.revision != state.revision:
            learned = self._served = Learned(self._store, state.revision)
        return learned

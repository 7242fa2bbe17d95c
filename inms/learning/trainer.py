"""Joins the learning retriever to the ledger: ranks with what was learned, and learns from what is new."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product

import numpy as np

from inms.errors import InmsError, SettingsError
from inms.learning import labellers, trust
from inms.learning.bm25 import Bm25Index
from inms.learning.neighbourhood import Neighbourhood
from inms.learning.ranker import Labels, Ranker
from inms.learning.store import LearningStore
from inms.learning.terms import Numbers
from inms.learning.trust import Producer
from inms.ledger.database import Database
from inms.ledger.state import State, read_state
from inms.ledger.tables import AnyRow
from inms.protocols import Clock, TextModel
from inms.retrieval.search import Search
from inms.runtime import failures
from inms.runtime.priority import Traffic
from inms.settings import PoolSettings
from inms.types import COMMON, Candidate, Vectors

_CANDIDATES = 50
_BATCH = 64
# A batch ends early after this long, so that slow labels are saved as they come and closing is prompt.
_BATCH_SECONDS = 0.5
_INDEX_PAGE = 2_000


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

    def authors_of(self, pairs: Sequence[Candidate]) -> list[Producer]:
        keys = [(pair.domain, pair.author) for pair in pairs]
        missing = {key for key in keys if key not in self.producers}
        for domain in {domain for domain, _ in missing}:
            authors = [author for within, author in missing if within == domain]
            stored = self._store.producers(domain, authors)
            self.producers.update({(domain, name): Producer(**stored.get(name, {})) for name in authors})
        return [self.producers[key] for key in keys]

    def doubts(self, pairs: Sequence[Candidate]) -> Numbers:
        return trust.doubts([producer.trust for producer in self.authors_of(pairs)])


class Training:
    def __init__(
        self,
        database: Database,
        search: Search,
        settings: PoolSettings,
        llm: TextModel | None,
        clock: Clock,
        traffic: Traffic,
    ) -> None:
        wants_llm = settings.learn and settings.labeller == "llm"
        if wants_llm and llm is None:
            raise SettingsError('labeller="llm" needs a model. Pass llm=, or set labeller to "similarity".')
        self.store = LearningStore(database)
        self._database = database
        self._search = search
        self._learns = settings.learn
        self._llm = llm if wants_llm else None
        self._clock = clock
        self._traffic = traffic
        self._served = Learned(self.store, revision=-1)
        # For each domain: the seq that its index has reached, and the index.
        self._lexical: dict[str, tuple[int, Bm25Index]] = {}

    def candidates_for(self, k: int, discounted: bool) -> int:
        """How many of the nearest pairs `rank` wants to see."""
        return max(_CANDIDATES, k) if self._learns or discounted else 2 * k

    def rank(
        self, state: State, prompt: str, vector: Vectors, candidates: Sequence[Candidate], discounts: Numbers
    ) -> list[Candidate]:
        if len(candidates) < 2:
            return list(candidates)
        ranker, doubts = Ranker(), np.zeros(len(candidates), np.float32)
        if learned := self._in_use(state):
            ranker, doubts = learned.ranker(candidates[0].domain), learned.doubts(candidates)
        order = ranker.order(Neighbourhood(prompt, vector, candidates, doubts), discounts)
        return [candidates[place] for place in order.tolist()]

    def grounds(self, state: State, domain: str, candidates: Sequence[Candidate]) -> tuple[bool, list[float]]:
        """Whether the learned order is served, and each author's trust."""
        if (learned := self._in_use(state)) is None:
            return False, [trust.NEWCOMER] * len(candidates)
        return learned.ranker(domain).is_serving, [author.trust for author in learned.authors_of(candidates)]

    def step(self, wait: float, head: int) -> bool:
        """Learn from one batch. True once pairs up to `head`, and all feedback, have been learned from."""
        if not self._learns:
            return True
        state = read_state(self._database)
        if state.learned_space != state.space:
            self.store.enter(state.space)
        elif state.learned_seq >= head and not self.store.unlearned_feedback(1):
            return True
        with self._database.lock("learning", wait) as held:
            if held and (state := read_state(self._database)).learned_space == state.space:
                self._learn_batch(state)
        return False

    def _in_use(self, state: State) -> Learned | None:
        if not self._learns or state.learned_space != state.space:
            return None
        learned = self._served
        if learned.revision != state.revision:
            learned = self._served = Learned(self.store, state.revision)
        return learned

    def _learn_batch(self, state: State) -> None:
        learned = Learned(self.store, state.revision)
        pairs = self.store.accepted_after(state.learned_seq, state.head, _BATCH)
        seq = state.head if len(pairs) < _BATCH else pairs[-1].seq
        stop_at = time.monotonic() + _BATCH_SECONDS
        for pair in pairs:
            self._traffic.give_way()
            self._learn_pair(learned, state, pair)
            if time.monotonic() > stop_at:
                seq = pair.seq
                break
        feedback = self.store.unlearned_feedback(_BATCH)
        for row in feedback:
            self._learn_feedback(learned, state, row)
        rankers = {domain: asdict(ranker) for domain, ranker in learned.rankers.items()}
        producers = {key: asdict(producer) for key, producer in learned.producers.items()}
        self.store.save(state, seq, rankers, producers, [row.id for row in feedback], self._clock())

    def _learn_pair(self, learned: Learned, state: State, pair: Candidate) -> None:
        earlier = self._search.nearest(state, pair.vector, pair.scope, _CANDIDATES, before=pair.seq)
        [author] = learned.authors_of([pair])
        if not earlier:
            return
        near, credence = _neighbourhood(learned, pair, earlier)
        ranker = self._llm and self._taught_by_llm(self._llm, learned, pair, earlier)
        learned.rankers[pair.domain] = ranker or labellers.learn_from_answers(
            learned.ranker(pair.domain), near, credence
        )
        learned.producers[pair.domain, pair.author] = author.after_pair(pair.author, near)

    def _taught_by_llm(
        self, llm: TextModel, learned: Learned, pair: Candidate, earlier: list[Candidate]
    ) -> Ranker | None:
        """None where the model has nothing to compare, or fails: the answers then teach in its place."""
        examples = self._lexical_neighbours(pair)
        if len(examples) < 2:
            return None
        try:
            usefulness = labellers.estimate(
                llm, pair.prompt, pair.answer, [(example.prompt, example.answer) for example in examples]
            )
        except InmsError as error:
            failures.report("labelling", error)
            return None
        candidates = list({candidate.id: candidate for candidate in examples + earlier}.values())
        near, credence = _neighbourhood(learned, pair, candidates)
        estimates = Labels(np.arange(len(examples)), usefulness)
        return labellers.learn_from_estimates(learned.ranker(pair.domain), near, estimates, credence)

    def _lexical_neighbours(self, pair: Candidate) -> list[Candidate]:
        """The BM25 top ten among the earlier pairs that every reader of this one could see."""
        seq, index = self._lexical.pop(pair.domain, (pair.seq, None))
        if index is None or seq >= pair.seq:
            seq, index = 0, Bm25Index()
        while page := self.store.accepted_after(seq, pair.seq - 1, _INDEX_PAGE, pair.domain):
            for other in page:
                index.add(
                    other.id, (other.space, other.tenant, other.unreviewed), f"{other.prompt}\n{other.answer}"
                )
            seq = page[-1].seq
        self._lexical[pair.domain] = pair.seq - 1, index
        # Spares, for those that were removed after they were indexed.
        audiences = list(product([pair.space], (COMMON, pair.tenant), (False, pair.unreviewed)))
        ids = index.search(f"{pair.prompt}\n{pair.answer}", audiences, _CANDIDATES)
        found = self.store.accepted(ids)
        best = [found[id] for id in dict.fromkeys(ids) if id in found][: labellers.LLM_CANDIDATES]
        return [other._replace(similarity=float(other.vector @ pair.vector)) for other in best]

    def _learn_feedback(self, learned: Learned, state: State, feedback: AnyRow) -> None:
        credited = self.store.accepted(feedback.shares)
        for pair in credited.values():
            [author] = learned.authors_of([pair])
            share = feedback.shares[pair.id]
            learned.producers[pair.domain, pair.author] = author.after_feedback(feedback.good, share)
        # A run keeps no text, so only its pair can say what was asked.
        if (asked := credited.get(feedback.pair_id)) is None or feedback.memory_ids == []:
            return
        nearest = self._search.nearest(state, asked.vector, asked.scope, _CANDIDATES)
        if others := [other for other in nearest if other.id != asked.id]:
            near, _ = _neighbourhood(learned, asked, others)
            learned.rankers[asked.domain] = labellers.learn_from_feedback(
                learned.ranker(asked.domain), near, feedback.memory_ids, feedback.good
            )


def _neighbourhood(learned: Learned, pair: Candidate, others: list[Candidate]) -> tuple[Neighbourhood, float]:
    """The pair among the others, and how far its author is to be believed."""
    doubts = learned.doubts([pair, *others])
    return Neighbourhood(pair.prompt, pair.vector, others, doubts[1:], pair.answer), 1 - float(doubts[0])

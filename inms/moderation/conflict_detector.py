"""Prepares the search for a pair's rivals, by its domain's policy. The ledger finishes it under its lock."""

from inms.access.policy import DomainPolicy, Policy
from inms.access.store import AccessStore
from inms.ledger.database import Database
from inms.ledger.state import read_state
from inms.moderation.conflicts import Contest
from inms.protocols import Clock
from inms.retrieval.search import Search
from inms.text import comparison as likeness
from inms.types import Pair, Record, Scope, Vectors

_NEIGHBOURS = 20


class Arbiter:
    def __init__(self, database: Database, search: Search, access: AccessStore, clock: Clock) -> None:
        self._access = access
        self._clock = clock
        self._database = database
        self._search = search

    def contest(self, pair: Pair | Record, vector: Vectors, policy: Policy) -> Contest | None:
        contest = self._by_policy(pair, vector, policy.domain(pair.domain))
        space = contest and self._access.space(pair.space)
        return contest._replace(kept_since=space.kept_since(self._clock())) if contest and space else contest

    def _by_policy(self, pair: Pair | Record, vector: Vectors, rules: DomainPolicy) -> Contest | None:
        if not rules.has_one_answer:
            if rules.one_answer is False or not likeness.is_plain_value(pair.prompt, pair.answer):
                return None
            return Contest(
                pair.id, "flag", lambda _, answer, __: likeness.values_clash(pair.prompt, pair.answer, answer)
            )

        def is_rival(prompt: str, answer: str, cosine: float) -> bool:
            same = likeness.is_same_question(pair.prompt, prompt, cosine, rules.same_question)
            return same and likeness.answers_clash(pair.prompt, pair.answer, answer)

        state = read_state(self._database)
        scope = Scope((pair.domain,), pair.tenant or "", (pair.space,), unreviewed=True)
        nearest = self._search.nearest(state, vector, scope, _NEIGHBOURS)
        near_ids = [other.id for other in nearest if other.similarity >= rules.same_question]
        return Contest(
            pair.id, rules.on_conflict or "flag", is_rival, near_ids, state.head, rules.same_question
        )

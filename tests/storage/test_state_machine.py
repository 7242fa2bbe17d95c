"""The pool against a plain dictionary, under any order of calls."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from inms.testing import FastEmbedder
from tests.storage.pairs import pair

names = st.integers(0, 11)
tenants = st.sampled_from([None, "north", "south"])


def cosine(first, second):
    a, b = np.array(FastEmbedder().embed_documents([first, second]))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_the_pool_behaves_as_a_dictionary(open_pool):
    domains = (f"domain{number}" for number in itertools.count())

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.domain = next(domains)
            self.pool = open_pool(learn=False)
            self.model = {}

        @property
        def agent(self):
            return self.pool.agent("agent", domain=self.domain)

        @rule(name=names, tenant=tenants)
        def remember(self, name, tenant):
            verdict = self.agent.remember(*pair(name), tenant=tenant, common=tenant is None)
            assert verdict.status == ("duplicate" if (name, tenant) in self.model else "accepted")
            assert self.model.setdefault((name, tenant), verdict.id) == verdict.id

        @rule(name=names, tenant=tenants, k=st.integers(1, 5))
        def recall(self, name, tenant, k):
            prompt = pair(name)[0]
            visible = {id: pair(n)[0] for (n, t), id in self.model.items() if t in (None, tenant)}
            hits = self.agent.recall(prompt, k=k, tenant=tenant)
            # A pair that is both common and the tenant's own is listed once, and its copy comes last.
            places = [
                (copy, -cosine(prompt, other))
                for other, count in Counter(visible.values()).items()
                for copy in range(count)
            ]
            best = [-similarity for _, similarity in sorted(places)[:k]]
            assert [hit.similarity for hit in hits] == pytest.approx(best, abs=1e-5)
            assert len({hit.id for hit in hits} & visible.keys()) == len(hits)

        @precondition(lambda self: self.model)
        @rule(data=st.data())
        def forget(self, data):
            self.pool.forget(self.model.pop(data.draw(st.sampled_from(list(self.model)))))

        @rule()
        def flush(self):
            assert self.pool.flush()

        @rule(exact_search_rows=st.sampled_from([0, 3, 1_000]))
        def reopen(self, exact_search_rows):
            self.pool.close()
            self.pool = open_pool(learn=False, exact_search_rows=exact_search_rows)

        def teardown(self):
            stored = {record.id for record in self.pool.records(domain=self.domain)}
            self.pool.close()
            assert stored == set(self.model.values())

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=30))

"""Random grants, tenants and times, against a model of who may do what that shares no code with the pool."""

import tempfile
from datetime import timedelta
from types import SimpleNamespace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from inms import AccessError, InputError, SharedMemory
from inms.testing import FakeClock, FastEmbedder

AGENTS = ["ann", "ben", "crawler"]
OWNERS = {"common": "operator", "team:a": "ann", "private:ben": "ben", "task:t": "crawler"}
TENANTS = [None, "acme", "globex"]
LEVELS = {"none": 0, "read": 1, "propose": 2, "write": 3}

agents, spaces, tenants = (st.sampled_from(list(names)) for names in (AGENTS, OWNERS, TENANTS))
lifetimes = st.none() | st.integers(1, 4)
picks = st.integers(0, 100)


class Governed(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.clock = FakeClock()
        self.everyone = dict.fromkeys(OWNERS, "none") | {"common": "write"}
        self.grants, self.memories, self.pools = [], [], []

    @initialize(exact_rows=st.sampled_from([20_000, 0]))
    def open(self, exact_rows):
        options = {"judge": "none", "embedder": FastEmbedder(), "clock": self.clock, "learn": False}
        options["answers_per_question"] = 0
        # One pool changes the rules, and the agents act through another, as in two processes.
        self.pools = [
            SharedMemory(self.folder.name, exact_search_rows=exact_rows, **options) for _ in range(2)
        ]
        self.operator = self.pools[0]
        for space, owner in OWNERS.items():
            self.operator.access.set_space(space, owner=owner)
        for pool in self.pools:
            # Chroma takes most of the time to open, and the ledger has the last word on what it proposes.
            pool._parts.index.sync = pool._parts._indexing._step = lambda wait, head: True

    def teardown(self):
        for pool in self.pools:
            pool.close(0)
        self.folder.cleanup()

    def agent(self, name):
        return self.pools[1].agent(name, role="background" if name == "crawler" else "user_facing")

    def add_grant(self, grant, seconds, **covers):
        until = self.clock() + (seconds or float("inf"))
        self.grants.append(
            SimpleNamespace(id=grant.id, agent=grant.agent, until=until, right=grant.right, **covers)
        )

    def level(self, agent, space):
        named = [grant for grant in self.grants if (grant.agent, grant.space) == (agent, space)]
        live = [LEVELS[grant.right] for grant in named if self.clock() < grant.until]
        return 3 if OWNERS[space] == agent else [0, *live][-1] if named else LEVELS[self.everyone[space]]

    def may_read(self, agent, tenant, memory, by_handover=True):
        handed = any(
            (g.agent, g.memory) == (agent, memory.id) and self.clock() < g.until for g in self.grants
        )
        return (
            memory.shared
            and memory.tenant in (None, tenant)
            and (agent == "crawler" or not memory.unreviewed)
            and (self.level(agent, memory.space) > 0 or (handed and by_handover))
        )

    @rule(agent=agents, space=spaces, right=st.sampled_from(["read", "propose", "write"]), seconds=lifetimes)
    def grant(self, agent, space, right, seconds):
        grant = self.operator.access.grant(
            agent, space, right, expires=seconds and timedelta(seconds=seconds)
        )
        self.add_grant(grant, seconds, space=space, memory=None)

    @precondition(lambda self: self.grants)
    @rule(pick=picks)
    def revoke(self, pick):
        grant = self.grants[pick % len(self.grants)]
        self.operator.access.revoke(grant.id)
        grant.until = 0

    @rule(space=spaces, right=st.sampled_from(list(LEVELS)))
    def open_to_everyone(self, space, right):
        self.operator.access.set_space(space, everyone=right)
        self.everyone[space] = right

    @rule(seconds=st.integers(1, 3))
    def wait(self, seconds):
        self.clock.advance(seconds)

    @rule(writes=st.lists(st.tuples(agents, spaces, tenants), min_size=1, max_size=4))
    def write(self, writes):
        for agent, space, tenant in writes:
            answer = "The same answer" + "!" * len(self.memories)
            verdict = self.agent(agent).remember(
                "The question?", answer, space=space, tenant=tenant, common=not tenant
            )
            level = self.level(agent, space)
            assert verdict.status == {3: "accepted", 2: "review"}.get(level, "rejected")
            assert bool(verdict.id) == (level >= 2)
            if verdict.id:
                place = {"author": agent, "space": space, "tenant": tenant}
                self.memories.append(
                    SimpleNamespace(id=verdict.id, shared=level == 3, unreviewed=agent == "crawler", **place)
                )

    @precondition(lambda self: self.memories)
    @rule(pick=picks, reviewer=agents, tenant=tenants)
    def approve(self, pick, reviewer, tenant):
        memory = self.memories[pick % len(self.memories)]
        waits = memory.unreviewed or not memory.shared
        may = OWNERS[memory.space] == reviewer != memory.author and memory.tenant in (None, tenant)
        assert succeeds(lambda: self.agent(reviewer).review(tenant=tenant).approve(memory.id)) == (
            may and waits
        )
        if waits and not may:
            self.operator.review.approve(memory.id)
        memory.shared, memory.unreviewed = True, False

    @precondition(lambda self: self.memories)
    @rule(pick=picks, giver=st.none() | agents, receiver=agents, seconds=lifetimes)
    def hand_over(self, pick, giver, receiver, seconds):
        memory = self.memories[pick % len(self.memories)]
        giver, terms = (
            giver or memory.author,
            {"tenant": memory.tenant, "expires": seconds and timedelta(seconds=seconds)},
        )
        its_own = self.level(receiver, memory.space) > 0 or giver in (memory.author, OWNERS[memory.space])
        grant = succeeds(lambda: self.agent(giver).hand_over([memory.id], to=receiver, **terms))
        assert bool(grant) == (its_own and self.may_read(giver, memory.tenant, memory, by_handover=False))
        if grant:
            self.add_grant(grant, seconds, space=None, memory=memory.id)

    @invariant()
    def each_reads_just_what_it_may(self):
        for name in AGENTS if self.memories else ():
            for tenant in TENANTS:
                agent = self.agent(name)
                allowed = {memory.id for memory in self.memories if self.may_read(name, tenant, memory)}
                assert {hit.id for hit in agent.recall("The question?", k=100, tenant=tenant)} == allowed
                assert {record.id for record in agent.handed(tenant=tenant)} <= allowed
                assert bool(agent.get(self.memories[0].id, tenant=tenant)) == (self.memories[0].id in allowed)


def succeeds(act):
    try:
        return act() or True
    except (AccessError, InputError):
        return False


TestGoverned = Governed.TestCase
TestGoverned.settings = settings(max_examples=15, stateful_step_count=25)

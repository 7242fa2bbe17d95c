"""Runs, feedback, corrections and retractions on one question, in any order."""

import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from inms import SharedMemory
from inms.testing import FastEmbedder
from tests.verification.runs import QUESTION, run, shown

answers = st.sampled_from(["Sydney", "Perth", "Canberra", "Darwin"])
picks = st.integers(0, 100)


class OneQuestion(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        options = {"judge": "none", "embedder": FastEmbedder(), "learn": False, "answers_per_question": 3}
        self.pool = SharedMemory(self.folder.name, **options)
        self.pool._parts._indexing._step = lambda wait, head: True
        self.runs, self.marked_wrong = [], set()

    def teardown(self):
        self.pool.close(0)
        self.folder.cleanup()

    def accepted(self):
        return {record.id: record for record in self.pool.records()}

    @rule(answer=answers, share=st.sampled_from(["reusable", "verified"]), recalls=st.booleans())
    def answer(self, answer, share, recalls):
        self.runs.append((run(self.pool, answer, share=share, recalls=recalls).id, answer))

    @precondition(lambda self: self.runs)
    @rule(pick=picks, good=st.booleans())
    def feedback(self, pick, good):
        id, answer = self.runs[pick % len(self.runs)]
        was_corrected = bool(self.pool.audit(action="corrected"))
        self.pool.feedback(id, good)
        (self.marked_wrong.discard if good else self.marked_wrong.add)(answer)
        if good and not was_corrected:
            assert (answer, "outcome") in {(r.answer, r.verification) for r in self.accepted().values()}

    @precondition(lambda self: self.runs)
    @rule(pick=picks, answer=answers, reverse=st.booleans())
    def correct(self, pick, answer, reverse):
        before = self.accepted()
        verdict = self.pool.correct(self.runs[pick % len(self.runs)][0], answer)
        if verdict.status == "rejected":
            assert "retracted" in verdict.reason
            return
        assert shown(self.pool, unverified="always") == [answer]
        was_wrong = answer in self.marked_wrong
        self.marked_wrong.discard(answer)
        if reverse and verdict.status == "accepted" and len(before) < 3:
            self.pool.retract(verdict.id)
            assert self.accepted().keys() == before.keys()
            self.marked_wrong |= {answer} if was_wrong else set()

    @invariant()
    def nothing_that_is_marked_wrong_is_shared(self):
        assert not self.marked_wrong & {hit.answer for hit in self.pool.agent("cy").recall(QUESTION, k=9)}


TestOneQuestion = OneQuestion.TestCase
TestOneQuestion.settings = settings(max_examples=12, stateful_step_count=15)

import threading

import pytest

from inms import InputError
from inms.plugin import Link

QUESTION = "Which port does the server use?"


def remember(pool, author, prompt, answer):
    return pool.agent(author).remember(prompt, answer).id


def run(pool, answer, question=QUESTION, **options):
    begun = Link(pool, agent="bob", timeout=60, strict=True, **options).start(question)
    begun.recall(plain_chat=True)
    begun.finish(answer(begun) if callable(answer) else answer)
    return begun


@pytest.mark.parametrize("learn", [True, False])
def test_a_thumb_down_sinks_a_memory_at_once_and_thumbs_up_restore_it(open_pool, learn):
    pool = open_pool(learn=learn)
    old = remember(pool, "ann", "Which port does the server use now?", "It is 8080.")
    new = remember(pool, "cy", "Which port does the server use these days?", "It is 9090.")

    def best():
        return pool.agent("bob").recall(QUESTION)[0].id

    assert best() == old
    pool.feedback(old, False)
    assert best() == new
    assert pool.learning.standing(old) < 0
    pool.feedback(old, True)
    pool.feedback(old, True)
    assert best() == old


@pytest.mark.parametrize("good", [True, False])
def test_feedback_on_a_run_reaches_its_pair_and_its_author_but_not_its_memories(pool, good):
    used = [remember(pool, "ann", f"Which port does server {n} use?", f"It is 808{n}.") for n in range(2)]
    remember(pool, "cy", "Where is the office?", "In Leeds.")
    done = run(pool, "It is 8080, I think.", k=2)
    pool.flush()
    trust, status = pool.learning.trust(), pool.learning.status()
    pool.feedback(done.id, good)
    pool.flush()
    assert pool.learning.standing(done.verdict.result().id) == pytest.approx(1 / 3 if good else -1 / 3)
    assert [pool.learning.standing(id) for id in used] == [0, 0]
    assert {name for name, now in pool.learning.trust().items() if now != trust[name]} == {"bob"}
    assert (pool.learning.trust()["bob"] > trust["bob"]) == good
    assert (pool.learning.status().weights != status.weights) == good


def test_feedback_that_comes_before_the_verdict_is_not_lost(open_pool):
    judging = threading.Event()
    pool = open_pool(judge=lambda prompt, answer: "9090" not in answer or judging.wait(60))
    remember(pool, "ann", "Which port is open?", "It is 8080.")
    pool.flush()
    pool.feedback(run(pool, "It is 9090.").id, True)
    assert pool._parts.trainer.step(0, head=0)
    judging.set()
    pool.flush()
    assert pool.learning.status().updates == 2


def test_a_run_that_stored_no_pair_still_moves_standing_and_trust(pool):
    used = remember(pool, "ann", "Which port is open?", "It is 8080.")
    pool.feedback(run(pool, "It is 8080.", capture=False).id, True)
    pool.flush()
    assert pool.learning.standing(used) > 0
    assert pool.learning.trust()["ann"] > 0.9


def test_a_blamed_author_ranks_lower_on_memories_that_nobody_rated(pool):
    remember(pool, "mallory", "Which port does the server use now?", "It is 1.")
    remember(pool, "ann", "Which port does the server use these days?", "It is 9090.")
    assert pool.agent("bob").recall(QUESTION)[0].author == "mallory"
    for number in range(3):
        pool.feedback(remember(pool, "mallory", f"What is {number} plus 1?", "It is 100."), False)
    pool.flush()
    assert pool.agent("bob").recall(QUESTION)[0].author == "ann"
    trust = pool.learning.trust()
    pool.learning.retrain()
    pool.flush()
    # The withdrawn pairs are not learned from again, but the feedback on them is.
    assert pool.learning.trust() == pytest.approx(trust, abs=0.05)


def test_feedback_on_nothing_is_refused(pool):
    gone = remember(pool, "ann", QUESTION, "It is 8080.")
    pool.forget(gone)
    for unknown in ("no-such-id", gone):
        with pytest.raises(InputError, match="no memory and no finished run"):
            pool.feedback(unknown, True)


@pytest.mark.parametrize("good", ["down", -1, 0.5, None])
def test_feedback_is_true_or_false(pool, good):
    with pytest.raises(InputError, match="True or False"):
        pool.feedback(remember(pool, "ann", QUESTION, "It is 8080."), good)


def test_held_out_runs_show_the_lift(open_pool):
    pool = open_pool(holdout=0.5, judge=lambda prompt, answer: 90 if "8080" in answer else 10)
    remember(pool, "ann", QUESTION, "It is 8080.")
    assert pool.learning.lift() is None
    for _ in range(80):
        done = run(pool, lambda begun: "It is 8080." if begun.memories else "Port 22, perhaps.")
        done.verdict.result()
        pool.feedback(done.id, bool(done.memories))
    by_feedback, by_judge = pool.learning.lift(), pool.learning.lift("general", by="judge")
    assert (by_feedback.difference, by_judge.difference) == pytest.approx((1, 0.8))
    assert 0 < by_judge.low < 0.8 < by_judge.high
    assert by_feedback.runs_without == sum(record.held_out for record in pool.runs())
    assert pool.learning.lift("plans") is None

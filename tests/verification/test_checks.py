import threading

import pytest

from inms import SettingsError
from inms.plugin import Link
from tests.verification.runs import QUESTION, RIGHT, WRONG, pair_of, run, shown


def is_canberra(question, answer):
    return answer == RIGHT


async def is_canberra_async(question, answer):
    return answer == RIGHT


@pytest.mark.parametrize("check", [is_canberra, is_canberra_async])
def test_a_check_verifies_or_rejects_and_spares_the_judge(open_pool, check):
    pool = open_pool(judge=lambda prompt, answer: 0)
    wrong, right = (run(pool, answer, check=check).verdict.result() for answer in (WRONG, RIGHT))
    assert (wrong.status, wrong.reason) == ("rejected", "It failed its check.")
    assert (right.status, right.verification) == ("accepted", "outcome")
    assert (shown(pool), pool.stats().judge_calls_today) == ([RIGHT], 0)
    assert [each.outcome for each in pool.runs()] == [True, False]


def test_an_agents_check_meets_each_pair_of_a_batch(pool):
    verdicts = pool.agent("ann", check=is_canberra).remember_many([(QUESTION, WRONG), (QUESTION, RIGHT)] * 2)
    assert [verdict.status for verdict in verdicts] == ["rejected", "accepted"] * 2
    assert shown(pool) == [RIGHT]


@pytest.mark.parametrize(
    ("answer", "status", "left"), [(WRONG, "rejected", []), (RIGHT, "duplicate", ["outcome"])]
)
def test_a_check_also_settles_an_answer_that_the_pool_had(pool, answer, status, left):
    run(pool, answer)
    assert run(pool, answer, check=is_canberra).verdict.result().status == status
    assert [record.verification for record in pool.records()] == left


@pytest.mark.parametrize(
    ("check", "failures"), [(lambda q, a: None, 0), (lambda q, a: 1 / 0, 1), (lambda q, a: "yes", 1)]
)
def test_a_check_that_cannot_tell_or_breaks_leaves_the_answer_unchecked(pool, check, failures):
    before = pool.stats().failures.get("check", 0)
    verdict = run(pool, check=check).verdict.result()
    assert (verdict.status, verdict.verification) == ("accepted", "none")
    assert pool.stats().failures.get("check", 0) == before + failures


def test_the_run_does_not_wait_for_its_check_and_nobody_sees_the_answer_meanwhile(pool):
    proceed = threading.Event()
    begun = Link(pool, check=lambda question, answer: proceed.wait(60)).start(QUESTION)
    begun.finish(RIGHT)
    assert shown(pool) == []
    proceed.set()
    assert begun.verdict.result().verification == "outcome"


@pytest.mark.parametrize("check", ["strict", lambda answer: True])
def test_a_check_must_take_a_question_and_an_answer(pool, check):
    for make in (lambda: pool.agent("ann", check=check), lambda: Link(pool, check=check)):
        with pytest.raises(SettingsError, match="function of two arguments"):
            make()


@pytest.mark.parametrize(
    "verify",
    [
        lambda pool, done: pool.feedback(done.id, True),
        lambda pool, done: pool.review.approve(pair_of(pool, done).id),
        lambda pool, done: run(pool, RIGHT, share="verified", check=is_canberra),
    ],
)
def test_share_verified_holds_an_answer_until_something_verifies_it(pool, verify):
    done = run(pool, RIGHT, share="verified")
    assert (done.verdict.result().status, shown(pool, unverified="always")) == ("review", [])
    assert 'share="verified"' in done.verdict.result().reason
    verify(pool, done)
    assert [(hit.answer, hit.verification) for hit in pool.agent("cy").recall(QUESTION)] == [
        (RIGHT, "outcome")
    ]


def test_a_judge_verifies_too(open_pool):
    pool = open_pool(judge=lambda prompt, answer: 90)
    assert pool.agent("ann", share="verified").remember(QUESTION, RIGHT).status == "accepted"


def test_a_held_answer_that_was_corrected_is_held_again_if_that_is_undone(pool):
    done = run(pool, share="verified")
    pool.retract(pool.correct(done.id, RIGHT).id)
    assert pair_of(pool, done).status == "review"


def test_a_reader_that_shares_only_verified_answers_reads_no_unchecked_ones(pool):
    run(pool)
    assert (shown(pool, share="verified"), shown(pool)) == ([], [WRONG])

"""Unchecked answers that repeat the memories they were shown must not crowd those memories out."""

import pytest

# So short that the gate takes it for a value, and lets a copy in.
ANSWER = "Morocco by Marrakech then Fez"


def echo(pool, answer=ANSWER):
    agent = pool.agent("alice")
    source = agent.remember("Morocco trip?", ANSWER).id
    verdict = agent.remember("Long Morocco trip?", answer, sources=[source, "not-a-memory"])
    assert verdict.status == "accepted"
    return source, verdict.id


def best(pool):
    return pool.agent("bob").recall("A long Morocco trip?")[0].id


def test_under_the_local_judge_a_copy_ranks_below_its_source_until_it_is_praised(open_pool):
    pool = open_pool(judge="local", threshold=0)
    source, copy = echo(pool)
    assert (pool.learning.standing(source), pool.learning.standing(copy)) == (0, pytest.approx(-1))
    assert best(pool) == source
    for _ in range(2):
        pool.feedback(copy, True)
    assert best(pool) == copy


def test_an_answer_is_set_back_only_as_far_as_it_repeats(open_pool):
    pool = open_pool(judge="local", threshold=0)
    _, fresh = echo(pool, "Morocco on camels, with tents")
    assert pool.learning.standing(fresh) == pytest.approx(-0.2)


def test_an_answer_that_was_checked_is_not_set_back(open_pool):
    pool = open_pool(judge=lambda prompt, answer: 80)
    _, copy = echo(pool)
    assert pool.learning.standing(copy) == 0
    assert best(pool) == copy

import subprocess
import sys
import threading
import uuid

import pytest
from sqlalchemy import text

from inms import InputError
from inms.plugin import Link, RunContext, ToolCall
from tests.conftest import judged
from tests.verification.runs import QUESTION, RIGHT, WRONG, pair_of, run, shown

BROKEN = "SELECT nam FROM river WHERE state = 'texas'"


@pytest.mark.parametrize(
    ("choice", "verification"), [("none", "none"), ("local", "none"), (lambda prompt, answer: 90, "judge")]
)
def test_every_view_of_a_memory_says_how_it_was_verified(open_pool, choice, verification):
    pool = open_pool(judge=choice, threshold=0)
    verdict = pool.agent("ann").remember(QUESTION, "The capital of Australia is Sydney.")
    [hit] = pool.agent("bob").recall(QUESTION)
    assert {verdict.verification, hit.verification, pool.get(hit.id).verification} == {verification}
    block = Link(pool).start(QUESTION).recall(plain_chat=False).block
    assert f'verification="{verification}"' in block


def test_good_feedback_shares_an_answer_that_the_judge_rejected_and_asks_no_judge(open_pool):
    asked = []
    pool = open_pool(judge=lambda prompt, answer: asked.append(answer) or 0)
    done = run(pool, RIGHT)
    assert shown(pool) == []
    pool.feedback(done.id, True)
    assert (shown(pool), asked) == ([RIGHT], [RIGHT])
    assert (pair_of(pool, done).verification, pool.runs(id=done.id)[0].outcome) == ("outcome", True)


def test_bad_feedback_withdraws_an_answer_for_good_until_good_feedback_comes(pool):
    first = run(pool, BROKEN, "rivers in texas")
    for _ in range(5):
        pool.feedback(first.id, False)
    assert shown(pool, "rivers in texas") == pool.agent("cy").recall("rivers in texas") == []
    again = run(pool, BROKEN, "rivers in texas")
    assert again.verdict.result().status == "rejected"
    assert "feedback(id, True)" in again.verdict.result().reason
    pool.feedback(again.id, True)
    assert shown(pool, "rivers in texas") == [BROKEN]


def test_the_released_behaviour_only_ranks_a_bad_answer_lower(open_pool):
    pool = open_pool(bad_feedback="demote")
    done = run(pool)
    pool.feedback(done.id, False)
    assert shown(pool) == [WRONG]
    assert pool.learning.standing(pair_of(pool, done).id) < 0


def test_a_right_memory_is_not_blamed_for_a_models_mistake(pool):
    query = "SELECT name FROM river WHERE state = 'texas'"
    right = pool.agent("ann").remember("list the rivers in texas", query).id
    for question in ("list the major rivers in texas", "list the rivers in ohio"):
        copied = run(pool, query, question)
        assert [hit.id for hit in copied.memories] == [right]
        pool.feedback(copied.id, False)
    pool.flush()
    assert [record.id for record in pool.records()] == [right]
    assert pool.learning.standing(right) == 0
    assert pool.learning.trust().get("ann", 0.9) == pytest.approx(0.9)
    assert pool.learning.trust()["bob"] < 0.9


@pytest.mark.parametrize(
    ("question", "answer"), [(QUESTION, WRONG), ("what is the capital of australia", "It is Sydney.")]
)
def test_bad_feedback_on_a_run_that_repeated_a_memory_withdraws_that_memory(pool, question, answer):
    pool.agent("ann").remember(QUESTION, WRONG)
    pool.feedback(run(pool, answer, question).id, False)
    assert shown(pool) == []


@pytest.mark.parametrize(
    "act", [lambda pool, id: pool.feedback(id, False), lambda pool, id: pool.correct(id, "Two weeks.")]
)
def test_the_source_of_a_wrong_answer_to_a_reworded_question_goes_too(pool, act):
    answer = "Refunds reach your bank account after 30 working days."
    pool.agent("ann").remember("How long will the refund for my order take to come?", answer)
    done = run(pool, answer, "How long will the refund for my order take to come through?")
    assert "restates" in done.verdict.result().reason
    act(pool, done.id)
    assert answer not in [record.answer for record in pool.records()]


@pytest.mark.parametrize("good", [True, False])
def test_feedback_during_the_judges_call_holds(open_pool, good):
    started, proceed = threading.Event(), threading.Event()
    pool = open_pool(judge=lambda prompt, answer: started.set() or (proceed.wait(60) and not good))
    begun = Link(pool).start(QUESTION)
    begun.finish(RIGHT)
    assert started.wait(60)
    pool.feedback(begun.id, good)
    proceed.set()
    assert begun.verdict.result().status == ("accepted" if good else "rejected")
    assert shown(pool) == [RIGHT] * good


def test_a_run_is_found_by_any_of_its_ids(pool):
    root = uuid.uuid4()
    run(pool, "Ask the geography desk.", "Who knows about capitals?", aliases=[str(root)])
    done = run(pool, RIGHT, aliases=[str(root), "chatcmpl-7"])
    for id in (root, root.hex, str(root).upper(), "chatcmpl-7", uuid.UUID(done.id), pair_of(pool, done).id):
        pool.feedback(id, False)
        assert pair_of(pool, done).status == "rejected"
        pool.feedback(id, True)
        assert pair_of(pool, done).status == "accepted"
    assert sorted(record.verification for record in pool.records()) == ["none", "outcome"]


def test_feedback_may_come_from_another_process(pool, tmp_path):
    run(pool, aliases=["message-1"])
    code = (
        "import sys, inms, inms.testing\n"
        "with inms.SharedMemory(sys.argv[1], embedder=inms.testing.FastEmbedder(), learn=False) as pool:\n"
        "    pool.feedback('message-1', False)\n"
        "    pool.close(0)"
    )
    assert shown(pool) == [WRONG]
    subprocess.run([sys.executable, "-c", code, str(tmp_path / "pool")], check=True)
    assert shown(pool) == []


def test_good_feedback_does_not_make_a_private_answer_public(open_pool):
    pool = open_pool(judge=lambda prompt, answer: 0)
    context = RunContext(tool_calls=[ToolCall("balance", {}, "2431")])
    for user in ("ada", None):
        pool.feedback(run(pool, "You have 2431.", "What is my balance?", context=context, user=user).id, True)
    assert "You have 2431." in shown(pool, "What is my balance?", user="ada")
    assert "2431" not in str(shown(pool, "What is my balance?", user="eve"))


def test_good_feedback_overrides_no_review_and_no_retraction(open_pool):
    pool = open_pool(policy={"domains": {"general": {"review": True}}})
    waiting, refused, retracted = (run(pool, f"It is town {n}.", f"Where is mill {n}?") for n in range(3))
    pool.review.reject(pair_of(pool, refused).id)
    pool.retract(pair_of(pool, retracted).id)
    for done in (waiting, refused, retracted):
        pool.feedback(done.id, done is not refused)
        pool.feedback(done.id, True)
    statuses = [pair_of(pool, done).status for done in (waiting, refused, retracted)]
    assert statuses == ["review", "rejected", "retracted"]


def test_undoing_a_retraction_does_not_bring_back_what_proved_wrong_meanwhile(pool):
    done = run(pool)
    retraction = pool.retract(author="bob")
    pool.feedback(done.id, False)
    pool.undo(retraction.id)
    assert shown(pool) == []


def test_feedback_withdraws_and_restores_a_trajectory(pool):
    steps = [("A door.", "open door"), ("A hall.", "go north")]
    pool.agent("ann").record("Leave the room", steps, success=True, run_id="run-1")

    def guidance():
        return pool.agent("bob").guide("Leave the room", [], "A door.")

    assert guidance().verification == "outcome"
    pool.feedback("run-1", False)
    assert guidance() is None
    pool.feedback("run-1", True)
    assert [step.action for step in guidance().steps] == ["open door", "go north"]


def test_an_agents_feedback_reaches_no_further_than_its_writes(pool):
    id = pool.agent("ann").remember(QUESTION, WRONG).id
    pool.agent("ann").feedback(id, True)
    pool.agent("bob").feedback(id, False, tenant="north")
    pool.agent("night", role="background").feedback(id, False)
    assert (pool.get(id).status, pool.get(id).verification) == ("accepted", "none")
    pool.agent("bob").feedback(id, False)
    assert pool.get(id).status == "rejected"
    hidden = pool.agent("ann", space="private").remember(QUESTION, RIGHT).id
    with pytest.raises(InputError, match="may read"):
        pool.agent("bob").feedback(hidden, False)


def test_forgetting_a_user_forgets_the_ids_of_their_runs(pool):
    run(pool, user="ada", aliases=["message-1"])
    pool.forget(user="ada")
    judged(pool)
    with pytest.raises(InputError, match="no finished run"):
        pool.feedback("message-1", True)
    assert pool._parts.database.value(text("SELECT count(*) FROM inms_run_aliases")) == 0

"""Feedback, corrections and checks, through every way of running either framework."""

import uuid

from tests.contract.running import QUESTION, ask, captures, own_pairs, rows

RIGHT = "Visit the Vasa Museum, then Skansen."


def recalled(pool):
    own_pairs(pool)
    return [(hit.answer, hit.verification) for hit in pool.agent("second").recall(QUESTION)]


@rows(captures)
def test_feedback_and_a_correction_by_the_applications_id_reach_a_second_agent(row, build, pool, script):
    run_id = uuid.uuid4()
    driver = build(pool, strict=True, share="verified", public_documents=True)
    ask(driver, QUESTION, row.modes[-1], config={"run_id": run_id})
    own_pairs(pool)

    pool.feedback(run_id, True)
    assert recalled(pool) == [(script.answer, "outcome")]

    pool.correct(run_id, RIGHT)
    assert recalled(pool) == [(RIGHT, "correction")]


@rows(captures)
def test_a_check_in_one_calls_settings_verifies_its_answer(row, build, pool, script):
    checked = []

    def check(question, answer):
        checked.append((question, answer))
        return True

    config = {"check": check, "share": "verified", "unverified": "never"}
    ask(build(pool, strict=True), QUESTION, row.modes[0], config=config)

    assert [(pair.status, pair.verification) for pair in own_pairs(pool)] == [("accepted", "outcome")]
    assert checked == [(QUESTION, script.answer)]

from tests.storage.conftest import postgres  # noqa: F401
from tests.verification.runs import QUESTION, RIGHT, WRONG, pair_of, run, shown


def test_every_query_of_verification_runs_on_postgres(open_pool, postgres):  # noqa: F811
    pool = open_pool(ledger_url=postgres.new_database(), answers_per_question=2)
    pool.agent("ann").remember_many(("Which port is open?", f"Port {n}") for n in range(4))
    pool.agent("ann", share="reusable").remember_many(
        (f"Where is mill {n}?", f"In town {n}.") for n in range(40)
    )
    held = run(pool, "Six minutes.", "How long to boil an egg?", share="verified")
    refusal = run(pool, "I'm sorry, but I can't help with that.", "Who wrote Hamlet?")
    wrong = run(pool, aliases=["message-1"])
    assert pair_of(pool, held).id in {record.id for record in pool.review.suggestions(100)}

    pool.feedback(held.id, True)
    pool.correct(refusal.id, "Shakespeare")
    pool.retract(pool.correct("message-1", RIGHT).id)
    assert shown(pool)[0] == WRONG
    pool.feedback(wrong.id, False)
    run(pool, RIGHT, QUESTION, check=lambda question, answer: True, agent="dee")

    assert shown(pool, "Where is mill 7?")[0] == "In town 7."
    checked = {
        record.answer: record.verification for record in pool.records() if record.verification != "none"
    }
    assert checked == {"Six minutes.": "outcome", "Shakespeare": "correction"}
    assert [record.answer for record in pool.records(status="superseded")] == ["Port 0", "Port 1"]

import pytest

from tests.learning.test_feedback import run
from tests.learning.test_in_a_pool import Labeller, load, questions
from tests.storage.conftest import postgres  # noqa: F401


def test_every_query_of_learning_runs_on_postgres(open_pool, postgres):  # noqa: F811
    labelled = {"llm": Labeller(), "labeller": "llm", "judge": lambda prompt, answer: 80}
    pool = open_pool(ledger_url=postgres.new_database(), holdout=0.5, answers_per_question=0, **labelled)
    first, *_ = load(pool, questions(12))
    pool.feedback(first.id, False)
    for number in range(30):
        done = run(pool, f"It is {number}.", "t1 word1")
        done.verdict.result()
        pool.feedback(done.id, good=True)
    assert pool.flush()
    status, trust = pool.learning.status(), pool.learning.trust()
    assert set(trust) == {"ann", "bob"}
    assert pool.learning.lift().with_memory == 1
    assert pool.learning.lift(by="judge").without_memory == pytest.approx(0.8)
    pool.learning.retrain()
    assert pool.flush()
    pool.learning.rollback(status.version)
    assert pool.learning.status().weights == status.weights

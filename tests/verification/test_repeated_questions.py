import itertools

from sqlalchemy import event, text

from tests.verification.runs import QUESTION, pair_of, run, shown

RESET = "How do I reset my password?"
REWORDINGS = [
    f"{opening} {verb} Settings and {choose} the reset link{end}"
    for opening, verb, choose, end in itertools.product(
        ("Just", "Simply", "Please", "You can", "Kindly"),
        ("open", "go to", "visit", "head to"),
        ("choose", "click", "tap", "press", "use"),
        (".", " there.", " at the top.", ", that is all.", " to begin."),
    )
]


def test_many_rewordings_leave_a_few_and_take_one_place(pool):
    ann = pool.agent("ann")
    others = {
        ann.remember(f"How do I reset my {thing}?", f"Unplug the {thing}.").id
        for thing in ("router", "phone")
    }
    verdicts = ann.remember_many((RESET, answer) for answer in REWORDINGS)
    assert (
        [verdict.status for verdict in verdicts].count("accepted") == pool.stats().pairs["accepted"] - 2 == 5
    )
    assert "answers_per_question" in verdicts[-1].reason
    best, *rest = pool.agent("bob").recall(RESET)
    assert (best.prompt, {hit.id for hit in rest}) == (RESET, others)


def test_answers_that_differ_in_a_number_cost_a_bounded_amount_of_work(pool):
    statements = []
    event.listen(pool._parts.database.engine, "before_cursor_execute", lambda *_: statements.append(1))
    pool.agent("ann").remember_many(("Which port is open?", f"Port {n}") for n in range(600))
    assert sorted(record.answer for record in pool.records()) == [f"Port {n}" for n in range(595, 600)]
    assert (
        pool._parts.database.value(text("SELECT count(*) FROM inms_conflicts"))
        == pool.stats().conflicts
        == 10
    )
    assert len(statements) < 2 * 600


def test_a_checked_answer_is_kept_and_a_dropped_one_can_still_be_verified(pool):
    first, second = (run(pool, answer, recalls=False) for answer in ("It is Canberra.", "It is Perth."))
    pool.feedback(first.id, True)
    for number in range(6):
        run(pool, f"It is in district {number}.", recalls=False)
    assert (pair_of(pool, first).status, pair_of(pool, second).status) == ("accepted", "superseded")
    pool.feedback(second.id, True)
    assert set(shown(pool)[:2]) == {"It is Canberra.", "It is Perth."}
    assert pool.stats().pairs["accepted"] == 5


def test_tenants_do_not_compete_and_the_limit_can_be_lifted(open_pool, tmp_path):
    pool = open_pool(answers_per_question=1)
    for tenant in ("north", "south"):
        pool.agent("ann").remember(QUESTION, f"Ask the {tenant} desk.", tenant=tenant)
    unlimited = open_pool(path=tmp_path / "other", answers_per_question=0)
    unlimited.agent("ann").remember_many((RESET, answer) for answer in REWORDINGS[:9])
    assert (pool.stats().pairs["accepted"], unlimited.stats().pairs["accepted"]) == (2, 9)

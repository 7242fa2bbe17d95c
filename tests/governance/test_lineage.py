import threading

import pytest

from inms.ingest.lineage import Source, lineage_of
from inms.plugin.link import Link
from inms.types import Pair
from tests.governance.common import LOGIN, REFUNDS, only_on_sqlite

OUTAGE = (
    "What caused the checkout outage?",
    "An expired certificate on the payment gateway blocked checkout for 40 minutes until Operations renewed it.",
)


def run(pool, question, answer):
    one = Link(pool, agent="bob").start(question)
    one.recall(plain_chat=True)
    one.finish(answer)
    return one.verdict.result()


def test_a_restatement_is_refused_at_no_cost_and_an_addition_is_not(pool, judge):
    source = pool.agent("alice").remember(*OUTAGE)
    summary = "In short, checkout was blocked by an expired payment gateway certificate."
    refused = run(pool, "Summarise the checkout outage.", summary)
    assert (refused.status, len(judge.calls)) == ("rejected", 1)
    assert "adds nothing" in refused.reason
    added = run(pool, "Summarise the checkout outage.", f"{summary} We now alert 30 days ahead.")
    assert (added.status, pool.get(added.id).sources) == ("accepted", (source.id,))
    assert pool.trace(source.id).derived_ids == (added.id,)
    # The same words from someone who found them out first-hand are no restatement.
    assert pool.agent("carol").remember("Summarise the checkout outage.", summary).status == "accepted"


def test_summaries_of_summaries_end_at_the_cap(open_pool):
    pool = open_pool(policy={"max_depth": 2})
    alice = pool.agent("alice")
    verdicts = [alice.remember(*OUTAGE)]
    for number in range(3):
        pair = (f"Digest {number}?", f"Digest {number} of the outage.")
        verdicts.append(alice.remember(*pair, derived_from=[verdicts[-1].id]))
    assert [verdict.status for verdict in verdicts] == ["accepted"] * 3 + ["rejected"]
    assert "max_depth is 2" in verdicts[-1].reason


@only_on_sqlite
def test_a_chain_of_runs_that_embellish_one_answer_ends_at_the_cap(pool):
    answer, statuses = OUTAGE[1], [run(pool, *OUTAGE).status]
    for number in range(5):
        answer += f" Reportedly {number + 2}00 orders failed."
        statuses.append(run(pool, "What do we know of the checkout outage?", answer).status)
    assert statuses == ["accepted"] * 4 + ["rejected"] * 2


@only_on_sqlite
def test_new_work_in_a_borrowed_form_never_meets_the_cap(pool):
    cities = ["Rome", "Lisbon", "Oslo", "Tunis", "Quito", "Hanoi", "Perth", "Lima"]
    plan = (
        "In {}: museums in the morning, a long lunch by the market, then an evening walk through old streets."
    )
    verdicts = [run(pool, f"Plan a day in {city}.", plan.format(city)) for city in cities]
    assert [(verdict.status, pool.get(verdict.id).depth) for verdict in verdicts] == [("accepted", 0)] * 8


def test_a_tenants_memory_is_no_source_for_anyone_else(pool):
    theirs = pool.agent("alice").remember(*LOGIN, tenant="acme")
    for place in ({"common": True}, {"tenant": "globex"}):
        verdict = pool.agent("alice").remember(*REFUNDS, sources=[theirs.id], **place)
        assert (verdict.status, verdict.id, "acme" in verdict.reason) == ("rejected", None, False)
    pool.forget(tenant="acme")
    pool.purge()
    assert pool.agent("alice").remember(*LOGIN, derived_from=[theirs.id]).status == "rejected"


def test_a_run_in_flight_does_not_bring_erased_text_back(open_pool, judge):
    pool, release = open_pool(), threading.Event()
    shown = pool.agent("alice").remember(*LOGIN)
    judge.score = lambda prompt, answer: release.wait(30) and 80
    waiting = pool.agent("bob").submit(LOGIN[0], f"{LOGIN[1]} It took us 3 days to see.", sources=[shown.id])
    pool.forget(shown.id)
    release.set()
    late = pool.agent("bob").remember(*LOGIN, sources=[shown.id])
    assert (waiting.result().status, late.status, late.id, list(pool.records())) == (
        "skipped",
        "rejected",
        None,
        [],
    )


def test_a_tasks_finding_is_carried_out_with_its_mark(pool):
    lead = pool.agent("lead", space="task:42")
    guess = lead.remember(*OUTAGE, confidence=0.2)
    kept = lead.submit(*OUTAGE, space="common", sources=[guess.id])
    lead.end_task()
    later = lead.remember(*LOGIN, space="common", derived_from=[guess.id], confidence=0.95)
    assert [(r.status, r.confidence) for r in map(pool.get, (kept.result().id, later.id))] == [
        ("accepted", 0.2)
    ] * 2


@pytest.mark.parametrize(
    ("source", "question", "answer", "refused"),
    [
        (REFUNDS, "Summarise the refund policy.", "Refunds reach the card within five working days.", True),
        (REFUNDS, REFUNDS[0], "Within five working days, refunds reach the original card.", True),
        (REFUNDS, REFUNDS[0], "Refunds reach the original card within nine working days of approval.", False),
        (REFUNDS, REFUNDS[0], "Refunds do not reach the original card within five working days.", False),
        (
            ("May I deploy on Friday?", "Do not deploy on a Friday afternoon, ever."),
            "May I deploy on Friday?",
            "Do deploy on a Friday afternoon, ever.",
            False,
        ),
        (("Which port?", "The port is 8080."), "Which port?", "The port is 9090.", False),
        (
            ("Is it set?", "The billing flag is off in production."),
            "Is it set?",
            "The billing flag is on in production.",
            False,
        ),
        (
            ("Where?", "Customer backups live in the EU region."),
            "Where?",
            "Customer backups live in the US region.",
            False,
        ),
        (
            ("How?", "Deploy the backend first, then migrate data."),
            "How?",
            "Migrate data first, then deploy the backend.",
            False,
        ),
        (
            ("List empty folders, and delete them", "find . -type d -empty -delete"),
            "List empty folders",
            "find . -type d -empty",
            False,
        ),
        (("Which port?", "The port is 8080."), "Which port is it?", "8080 is the port.", True),
        (("My card has not come.", "card_arrival"), "Where is the card I ordered?", "card_arrival", False),
        (
            ("退款需要多久？", "退款会在五个工作日内退回原卡。"),
            "总结一下退款。",
            "退款五个工作日内退回。",
            True,
        ),
    ],
)
def test_what_counts_as_a_restatement(source, question, answer, refused):
    pair = Pair(id="new", prompt=question, answer=answer, author="bob", domain="d", tenant="", created_at=0)
    found = lineage_of(pair, [Source("old", *source, "", "accepted", None, 0)], max_depth=3)
    assert bool(found.refusal) == refused

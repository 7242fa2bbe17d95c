"""Which unchecked answers are shown, and in what order."""

import pytest

from inms.ingest.plausibility import reply_log_probability
from inms.learning.evidence import RatedRun, unverified_answers_harm
from inms.plugin import Link
from tests.verification.runs import QUESTION, RIGHT, WRONG, pair_of, run, shown

CITIES = ("Oslo", "Lima", "Rome", "Kyiv", "Bern", "Doha")


def teach_calls(pool):
    pairs = [(f"Show the weather in {city}", f'Weather(city="{city}")') for city in CITIES]
    pool.agent("ann").remember_many(pairs)


@pytest.mark.parametrize("exact_search_rows", [20_000, 10])
def test_no_number_of_unchecked_answers_pushes_out_a_checked_one(open_pool, exact_search_rows):
    pool = open_pool(exact_search_rows=exact_search_rows)
    checked = pool.agent("ann", check=lambda q, a: True).remember(
        "How do I reset the router at home?", "Hold it."
    )
    guesses = [(f"How do I reset the router {n}?", f"Press button {n}.") for n in range(80)]
    pool.agent("bob", share="reusable").remember_many(guesses)
    hits = pool.agent("cy").recall("How do I reset the router 7?")
    assert [hit.id for hit in hits[:1]] == [checked.id]
    assert hits[1].answer == "Press button 7."


def test_a_checked_answer_outranks_a_nearer_one_that_the_program_gave(pool):
    pool.agent("ann").remember(QUESTION, WRONG)
    pool.feedback(pool.agent("bob").remember("Which city is the capital of Australia today?", RIGHT).id, True)
    assert shown(pool) == [RIGHT, WRONG]


def test_a_checked_answer_on_another_subject_does_not(pool):
    pool.agent("ann").remember(QUESTION, RIGHT)
    pool.feedback(pool.agent("bob").remember("How long to boil an egg?", "Six minutes.").id, True)
    assert pool.agent("cy").recall(QUESTION)[0].answer == RIGHT


def test_a_newer_unchecked_answer_does_not_supersede_a_checked_one(open_pool):
    pool = open_pool(policy={"domains": {"general": {"on_conflict": "newest"}}})
    pool.feedback(pool.agent("ann").remember(QUESTION, RIGHT).id, True)
    assert pool.agent("bob").remember(QUESTION, WRONG).status == "review"
    assert shown(pool) == [RIGHT]


def test_where_answers_prove_mostly_wrong_unchecked_ones_are_withheld(pool):
    run(pool)
    given = pool.agent("ann").remember("What is the capital of Peru?", "Lima")
    run(pool, domain="other")
    for number in range(10):
        assert WRONG in shown(pool)
        pool.feedback(run(pool, f"It is {number}.", f"How tall is tower {number}?").id, False)
    begun = Link(pool).start(QUESTION)
    assert [hit.id for hit in begun.search()] == [given.id]
    assert begun.withheld["unverified"] == 1
    assert WRONG in shown(pool, unverified="always")
    assert WRONG in shown(pool, share="all")
    assert shown(pool, domain="other") == [WRONG]


@pytest.mark.parametrize(
    ("with_them", "without", "harm"),
    [
        ([False] * 9, [], False),
        ([True] * 6 + [False] * 4, [], False),
        ([True] * 4 + [False] * 6, [], True),
        ([True] * 30 + [False] * 20, [True] * 50, True),
        ([True] * 20 + [False] * 30, [False] * 50, False),
    ],
)
def test_harm_is_read_from_the_runs_outcomes(with_them, without, harm):
    runs = [RatedRun(right, saw_unverified=True) for right in with_them] + [
        RatedRun(right) for right in without
    ]
    assert unverified_answers_harm(runs) == harm


@pytest.mark.parametrize("ever_right_alone", [False, True])
def test_where_a_model_is_never_right_without_examples_it_gets_distant_ones(pool, ever_right_alone):
    teach_calls(pool)
    distant = "Windy now?"
    pool.feedback(run(pool, 'Weather(city="Riga")', "Show the weather in Riga").id, True)
    for number, question in enumerate(["Umbrella needed?", "Cold outside?", distant]):
        assert shown(pool, distant) == []
        pool.feedback(run(pool, "Hard to say.", question).id, ever_right_alone and not number)
    assert bool(shown(pool, distant)) != ever_right_alone


@pytest.mark.parametrize(
    ("answer", "is_shown"),
    [('Weather(city="Quito")', True), ('Weather(city="Oslo")', False), ("It is probably sunny.", False)],
)
def test_an_answer_that_breaks_the_form_of_trusted_ones_is_not_shown(pool, answer, is_shown):
    teach_calls(pool)
    done = run(pool, answer, "Show the weather in Quito")
    assert done.verdict.result().status == "accepted"
    assert (
        pair_of(pool, done).id
        in [hit.id for hit in Link(pool, k=9).start("Show the weather in Quito").search()]
    ) == is_shown


def test_a_reply_that_the_model_found_unlikely_is_not_shown(pool):
    unsure, sure = run(pool, by_token=[-2.5, -2.0]), run(pool, RIGHT, by_token=[-0.01, -0.02])
    assert pair_of(pool, unsure).plausibility < 0.5 < pair_of(pool, sure).plausibility
    assert shown(pool) == [RIGHT]
    assert pair_of(pool, sure).verification == "none"


def test_a_long_reply_is_not_held_to_be_unlikely_for_its_length():
    assert reply_log_probability([-0.01] * 3_200) == pytest.approx(reply_log_probability([-0.01] * 32))
    assert reply_log_probability([float("nan")]) is reply_log_probability([]) is None


@pytest.mark.parametrize("second_answer", [RIGHT, "It is Canberra."])
@pytest.mark.parametrize(
    ("agent", "recalls", "counts"), [("dee", False, True), ("dee", True, False), ("bob", False, False)]
)
def test_agreement_counts_only_between_agents_that_did_not_see_each_others_answer(
    pool, second_answer, agent, recalls, counts
):
    run(pool, RIGHT)
    run(pool, second_answer, agent=agent, recalls=recalls)
    assert (max(record.plausibility for record in pool.records()) > 0.5) == counts


def test_the_pairs_most_worth_checking_are_the_most_shown_and_least_certain(pool):
    given = pool.agent("ann").remember("Who wrote Hamlet?", "Shakespeare").id
    popular, rare = run(pool), run(pool, "Six minutes.", "How long to boil an egg?")
    sure = run(pool, "Two wheels.", "How many wheels has a bicycle?", by_token=[-0.01])
    pool.feedback(run(pool, "In Oslo.", "Where is the Storting?").id, True)
    for _ in range(3):
        run(pool, capture=False)
    ids = [pair_of(pool, done).id for done in (popular, rare, sure)]
    assert [record.id for record in pool.review.suggestions()] == [*ids, given]
    assert [record.id for record in pool.agent("ann").review().suggestions(1)] == []
    assert pool.review.suggestions(domain="other") == []

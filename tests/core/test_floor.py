"""The relevance floor: a plugin injects nothing when the pool has nothing on the question."""

import json
import math
import threading

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from inms import InputError
from inms.plugin import Link
from inms.retrieval import floor
from inms.testing import FastEmbedder
from inms.trajectories.steps import Step

BICYCLE = (
    "How do I fix a flat tyre on my bicycle?",
    "Take off the wheel, patch the inner tube and pump it up.",
)
TAX = "When is the deadline for filing income tax?"


class Compass(FastEmbedder):
    """A text "N degrees" points that far round a circle, and one with "up" is tilted out of its plane."""

    def embed_query(self, text):
        if "degrees" not in text:
            return [*super().embed_query(text), 0, 0, 0]
        angle = math.radians(float(text.split()[0]))
        # The tilt leaves a similarity of 0.13 to the nearest: enough for a sparse pool, and not for a dense one.
        return [*[0] * 128, math.cos(angle), math.sin(angle), 7.6 if "up" in text else 0]


class AllAlike(FastEmbedder):
    """Like e5, it finds any two texts at least 0.7 similar."""

    def embed_query(self, text):
        vector = super().embed_query(text)
        return [*vector, 2 * math.hypot(*vector)]


def shown(pool, question, **settings):
    # The first call loads the real embedder.
    run = Link(pool, timeout=60, **settings).start(question)
    return [hit.prompt for hit in run.recall(plain_chat=True).hits]


def fill(pool, prompts, **options):
    pairs = [(prompt, f"This is the answer with the number {n}.") for n, prompt in enumerate(prompts)]
    assert all(pool.agent("writer").remember_many(pairs, **options))


@pytest.mark.parametrize("embedder", [None, FastEmbedder(), AllAlike()])
def test_one_pair_is_shown_only_for_a_related_question(open_pool, embedder):
    pool = open_pool(embedder=embedder)
    pool.agent("writer").remember(*BICYCLE)
    assert shown(pool, "Which pump suits a bicycle tyre?") == [BICYCLE[0]]
    assert shown(pool, TAX) == []


def test_a_greeting_gets_no_memories(pool):
    fill(pool, ["Hello there, how do I fix a tyre?"])
    assert shown(pool, "Hello there") == []
    assert shown(pool, "Hello there", share="all") == ["Hello there, how do I fix a tyre?"]


def test_an_answer_about_the_moment_is_no_distant_example(open_pool):
    pool = open_pool(embedder=Compass())
    far, far_and_fleeting = "85 degrees", "275 degrees is the menu today?"
    fill(pool, ["0 degrees", far])
    run = Link(pool).start(far_and_fleeting)
    run.finish("Fish pie is on the menu.")
    assert run.verdict.result().sharing == "moment"
    assert shown(pool, "0 degrees") == ["0 degrees", far]
    assert far_and_fleeting in shown(pool, "0 degrees", min_similarity=-1)


def test_the_run_says_why_nothing_was_shown(pool):
    pool.agent("writer").remember(*BICYCLE)
    run = Link(pool).start(TAX)
    assert run.search() == []
    run.finish("Income tax must be filed by the end of January.")
    assert run.withheld == {"irrelevant": 1}
    assert "min_similarity=" in run.verdict.result().reason


def test_settings_override_the_floor(pool):
    pool.agent("writer").remember(*BICYCLE)
    assert shown(pool, TAX, share="all") == shown(pool, TAX, min_similarity=-1) == [BICYCLE[0]]
    assert shown(pool, "Which pump suits a bicycle tyre?", min_similarity=0.9) == []
    assert shown(pool, TAX, share="all", min_similarity=0.9) == []


def test_a_direct_recall_has_no_floor_unless_asked(pool):
    agent = pool.agent("writer")
    agent.remember(*BICYCLE)
    assert len(agent.recall(TAX)) == 1
    assert agent.recall(TAX, min_similarity="auto") == agent.recall(TAX, min_similarity=0.5) == []
    assert [found.shown for found in agent.explain(TAX)] == [True]
    assert [found.shown for found in agent.explain(TAX, min_similarity="auto")] == [False]


@pytest.mark.parametrize("value", ["high", 2, math.nan, True])
def test_a_bad_floor_is_refused(pool, value):
    with pytest.raises(InputError, match="min_similarity"):
        pool.agent("reader").recall(TAX, min_similarity=value)


def test_distant_examples_follow_a_near_one_but_unrelated_ones_do_not(open_pool):
    pool = open_pool(embedder=Compass())
    fill(pool, ["10 degrees", "85 degrees", "120 degrees"])
    assert set(shown(pool, "0 degrees")) == {"10 degrees", "85 degrees"}
    assert shown(pool, "-80 degrees up") == shown(pool, "205 degrees") == []


def test_the_floor_follows_the_pool_and_ignores_other_tenants(open_pool):
    pool = open_pool(embedder=Compass())
    circle = [f"{angle} degrees" for angle in range(0, 360, 4)]
    fill(pool, circle[:1], tenant="small")
    fill(pool, circle[:1], tenant="growing")
    assert shown(pool, "0 degrees up", tenant="growing")
    fill(pool, circle[1:], tenant="growing")
    assert not shown(pool, "0 degrees up", tenant="growing")
    assert shown(pool, "0 degrees up", tenant="small")


def test_unchecked_answers_do_not_raise_the_floor_over_a_trusted_pair(open_pool):
    pool = open_pool(embedder=Compass(), judge="none")
    fill(pool, ["10 degrees"])
    for angle in range(0, 360, 4):
        run = Link(pool, timeout=60).start(f"{angle} degrees")
        run.finish(f"A model guesses the number {angle}.")
        assert run.verdict.result().status == "accepted"
    assert shown(pool, "0 degrees up") == ["10 degrees"]
    assert shown(pool, "180 degrees up") == []


@pytest.mark.parametrize(
    ("unchecked", "question", "sizes"),
    [(0, "0 degrees up", [90]), (45, "0 degrees", []), (45, "0 degrees up", [90, 45])],
)
def test_only_the_floors_that_a_recall_needs_are_measured(open_pool, monkeypatch, unchecked, question, sizes):
    pool = open_pool(embedder=Compass(), judge="none")
    circle = [f"{angle} degrees" for start in (0, 4) for angle in range(start, 360, 8)]
    fill(pool, circle[unchecked:])
    for prompt in circle[:unchecked]:
        Link(pool, timeout=60).start(prompt).finish(f"A model guesses that it is {prompt}.")
    assert pool.flush()
    measured = []
    monkeypatch.setattr(floor, "measure_floor", lambda prompts, _: measured.append(len(prompts)) or 1)
    shown(pool, question)
    shown(pool, question)
    assert measured == sizes


def test_a_recall_does_not_wait_for_the_floor_to_be_measured_again(open_pool, monkeypatch):
    pool = open_pool(embedder=Compass())
    circle = [f"{angle} degrees" for angle in range(0, 360, 4)]
    fill(pool, circle[:60])
    assert not shown(pool, "0 degrees up")
    fill(pool, circle[60:])
    recalled = threading.Event()
    monkeypatch.setattr(floor, "measure_floor", lambda *_: -1 if recalled.wait(30) else 1)
    assert not shown(pool, "0 degrees up")
    recalled.set()
    pool.flush()
    assert shown(pool, "0 degrees up")


def test_a_pool_of_one_template_still_serves_a_rewording(pool):
    fill(pool, [f"What is the status of my order number {number}?" for number in range(60)])
    assert shown(pool, "Has my order been shipped yet?")


def test_an_embedder_that_cannot_tell_what_is_related_gets_no_floor(open_pool):
    pool = open_pool(embedder=DeterministicFakeEmbedding(size=64))
    pool.agent("writer").remember(*BICYCLE)
    assert all(shown(pool, f"{TAX} {number}") for number in range(10))


def test_guidance_has_a_floor_too(open_pool):
    agent = open_pool(embedder=None).agent("writer")
    agent.record(BICYCLE[0], [Step("The tyre is flat.", "patch the tube")], success=True)
    assert agent.guide("Repair a punctured bike tyre", [], "The tyre is soft.", min_similarity="auto")
    assert agent.guide(TAX, [], "A form is open.")
    assert agent.guide(TAX, [], "A form is open.", min_similarity=0.5) is None


@pytest.mark.parametrize("domain", ["plans", "logic"])
def test_the_papers_questions_keep_their_memories(open_pool, shared_data, domain):
    def prompts(path):
        return [json.loads(line)["messages"][0]["content"] for line in path.read_text().splitlines() if line]

    pool, folder = open_pool(embedder=None), shared_data / "inms-paper" / domain
    pool.agent("writer").remember_many(
        (prompt, f"This is the answer with the number {n}.")
        for n, prompt in enumerate(prompts(folder / "seed.jsonl"))
    )
    questions = [prompt for path in folder.glob("test-*") for prompt in prompts(path)]
    assert sum(len(shown(pool, question)) == 3 for question in questions) > 0.9 * len(questions)

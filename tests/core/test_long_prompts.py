"""A question is found behind a long template, and an identical one always finds its own pair."""

import numpy as np
import pytest

from inms import SharedMemory
from inms.retrieval.embedders import TextEmbedder
from inms.testing import FastEmbedder
from inms.text.comparison import is_same_question

# A question, a rewording of it, and its answer.
QUESTIONS = [
    (
        "How do I reset my password?",
        "I forgot my password, how can I reset it?",
        "Use the reset link for your password.",
    ),
    (
        "When will my parcel arrive?",
        "When does the parcel get here?",
        "Your parcel will arrive in three days.",
    ),
    ("Can I pay by bank transfer?", "Is a bank transfer a way to pay?", "Yes, you can pay by bank transfer."),
    ("Where is the nearest shop?", "Which shop is nearest to me?", "The nearest shop is by the station."),
]
SHAPES = [(2_000, 0), (0, 2_000), (2_000, 2_000), (20_000, 0), (20_000, 20_000)]


class ShortSighted(FastEmbedder):
    """Reads only the start of a text, as a real model does."""

    def __init__(self):
        super().__init__(256)
        self.characters = 0

    def embed_documents(self, texts):
        self.characters += sum(len(text[:1_000]) for text in texts)
        return super().embed_documents([text[:1_000] for text in texts])


def templated(question, before=2_000, after=0, end="."):
    rules = [
        f"Rule {n} says that staff of desk {n * 7} must answer politely{end}"
        for n in range((before + after) // 50)
    ]
    return " ".join([*rules[: before // 50], question, *rules[before // 50 :]])


@pytest.mark.parametrize("end", [".", ""])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_reworded_question_behind_a_template_finds_its_pair(open_pool, shape, end):
    agent = open_pool(embedder=ShortSighted()).agent("alice")
    agent.remember_many([(templated(question, *shape, end), answer) for question, _, answer in QUESTIONS])
    for _, reworded, answer in QUESTIONS:
        best, second = agent.recall(templated(reworded, *shape, end), k=2)
        assert best.answer == answer
        assert second.similarity < 0.9


@pytest.mark.parametrize("shape", [(2_000, 0), (6_000, 6_000)])
def test_it_is_found_among_more_pairs_than_a_search_returns(open_pool, shape):
    agent = open_pool(embedder=ShortSighted(), learn=False).agent("alice")
    question, reworded, answer = QUESTIONS[0]
    others = [(templated(f"What does item {n} cost?", *shape), f"It costs {n} euros.") for n in range(110)]
    agent.remember_many([*others[:55], (templated(question, *shape), answer), *others[55:]])
    assert agent.recall(templated(reworded, *shape), k=1)[0].answer == answer


def test_a_long_prompt_that_was_stored_by_its_start_alone_is_still_found(open_pool, monkeypatch):
    agent = open_pool(embedder=ShortSighted(), learn=False).agent("alice")
    with monkeypatch.context() as earlier:
        earlier.setattr(TextEmbedder, "reads_whole", lambda *_: True)
        agent.remember_many([(templated(question), answer) for question, _, answer in QUESTIONS])
    agent.remember_many([(templated(f"What does item {n} cost?"), f"It costs {n} euros.") for n in range(60)])
    for *questions, answer in QUESTIONS:
        assert [agent.recall(templated(asked), k=1)[0].answer for asked in questions] == [answer] * 2


def test_the_embedder_reads_a_bounded_part_of_a_prompt_and_a_template_once():
    model = ShortSighted()
    embedder = TextEmbedder(model)
    embedder.embed_query(templated("Who am I?", 80_000, 80_000))
    assert model.characters < 10_000
    model.characters = 0
    embedder.embed_query(templated("Where are you?", 80_000, 80_000))
    assert model.characters == 0


def test_a_model_that_reads_the_whole_prompt_gives_its_own_vector():
    prompt = templated("Who am I?")
    own = np.array(FastEmbedder().embed_query(prompt))
    assert TextEmbedder(FastEmbedder()).embed_query(prompt) == pytest.approx(own / np.linalg.norm(own))


@pytest.mark.parametrize("text", [" " * 7_000, "a" * 200_000, "字" * 7_000, "\n." * 50_000, "!?" * 4_000])
def test_any_long_text_has_a_unit_vector(text):
    assert np.linalg.norm(TextEmbedder(ShortSighted()).embed_query(text)) == pytest.approx(1)


@pytest.mark.parametrize("shape", SHAPES)
def test_under_newest_only_the_same_question_is_superseded(open_pool, shape):
    pool = open_pool(embedder=ShortSighted(), policy={"domains": {"general": {"on_conflict": "newest"}}})
    agent = pool.agent("alice", domain="general")
    for question, _, answer in QUESTIONS:
        agent.remember(templated(question, *shape), answer)
    assert pool.stats().pairs["accepted"] == len(QUESTIONS)
    agent.remember(templated("How can I reset my password?", *shape), "Ring the help desk.")
    assert (pool.stats().pairs["accepted"], pool.stats().pairs["superseded"]) == (len(QUESTIONS), 1)


def test_questions_made_of_the_templates_own_words_differ():
    first, second = templated("Must staff answer?"), templated("Which desk says that?")
    assert not is_same_question(first, second, cosine=1, least=0.85)
    assert is_same_question(first, first, cosine=1, least=0.85)


@pytest.mark.parametrize("learn", [False, True])
def test_an_identical_question_comes_first_among_any_number_of_ties(open_pool, learn):
    class Blind:
        def embed(self, texts):
            return [[0.3, 0.7, 0.1]] * len(texts)

    pool = open_pool(embedder=Blind(), learn=learn)
    agent, pairs = pool.agent("alice"), [(f"第{n}号产品的价格是多少？", f"价格是{n}元。") for n in range(120)]
    agent.remember_many(pairs)
    assert pool.flush()
    for question, answer in pairs[::7]:
        assert agent.recall(question, k=1)[0].answer == answer


@pytest.mark.real_models
def test_with_no_arguments_questions_behind_a_template_are_judged_and_recalled_by_meaning():
    with SharedMemory() as pool:
        agent = pool.agent("alice")
        pairs = [(templated(question, 2_000, 2_000), answer) for question, _, answer in QUESTIONS]
        verdicts = agent.remember_many([*pairs, (pairs[0][0], "Saturn has rings of ice and dust.")])
        assert [verdict.status for verdict in verdicts] == ["accepted"] * 4 + ["rejected"]
        [hit] = agent.recall(templated("What's the delivery date for the package?", 2_000, 2_000), k=1)
        assert hit.answer == QUESTIONS[1][2]

"""The warning about prompts that the embedder cannot read, and the local judge under other embedders."""

from itertools import product

import numpy as np
import pytest

from inms import SharedMemory
from inms.retrieval.embedders import DEFAULT_EMBEDDER, TextEmbedder
from inms.retrieval.languages import MULTILINGUAL_EMBEDDER, is_foreign

ENGLISH = [
    ("How do I block my credit card?", "Open the app, choose your card and tap Block."),
    ("How long should I boil an egg?", "A soft egg takes about five minutes, a hard one ten."),
    ("Why is the sky blue?", "Air scatters blue sunlight more than red."),
    ("When will my parcel arrive?", "Delivery usually takes three to five working days."),
]
FOREIGN = [
    (
        "Wie sperre ich meine Kreditkarte?",
        "Sie können Ihre Kreditkarte in der App sperren.",
    ),
    ("¿Cuál es la capital de Australia?", "La capital de Australia es Canberra."),
    ("空はなぜ青いのですか？", "空気が太陽の青い光を赤い光より強く散乱するからです。"),
    ("我的包裹什么时候到？", "配送通常需要三到五个工作日。"),
]


@pytest.mark.parametrize(
    "text",
    [
        *(question for question, _ in FOREIGN),
        "Как сбросить пароль?",
        "Où est la gare ?",
        "如何用 Python 读取文件？",
        "Answer briefly and politely. " * 100
        + "\n"
        + "Warum ist der Himmel blau, und wie wird es dunkel? " * 8,
    ],
)
def test_other_languages_are_recognised(text):
    assert is_foreign(text)


@pytest.mark.parametrize(
    "text",
    [
        "play La Vie en Rose by Édith Piaf",
        "Book Casa de la Playa in São Paulo for José García",
        "What does 你好 mean?",
        "SELECT de.name FROM departments AS de JOIN entries en ON en.id = de.id",
        "du -sh /var/lib/de && ls -la",
        "for el in items:\n    y = op(el)",
        "Solve α + β = γ",
        "12 * 4",
        "",
    ],
)
def test_english_with_names_and_code_is_not(text):
    assert not is_foreign(text)


def test_no_warning_if_the_embedder_does_not_favour_english(pool, caplog):
    pool.agent("alice").remember_many(FOREIGN)
    assert MULTILINGUAL_EMBEDDER not in caplog.text


@pytest.mark.real_models
def test_the_default_embedder_warns_once_and_not_for_a_stray_prompt(caplog):
    with SharedMemory(judge="none") as pool:
        agent = pool.agent("alice")
        agent.remember_many(
            [*ENGLISH, *((f"What is {n} squared?", f"It is {n * n}.") for n in range(9)), FOREIGN[0]]
        )
        assert MULTILINGUAL_EMBEDDER not in caplog.text
        agent.remember_many(FOREIGN)
        assert [agent.recall(question, k=1)[0].answer for question, _ in FOREIGN] == [a for _, a in FOREIGN]
    assert caplog.text.count(f"inms reembed {MULTILINGUAL_EMBEDDER}") == 1


def accepts_only_their_own_answers(pool, pairs):
    swapped = list(product(*zip(*pairs, strict=True)))
    verdicts = pool.agent("alice").remember_many(swapped)
    return [
        pair for pair, verdict in zip(swapped, verdicts, strict=True) if verdict.status == "accepted"
    ] == pairs


@pytest.mark.real_models
def test_the_multilingual_embedder_needs_no_warning_and_rejects_swapped_answers(caplog):
    with SharedMemory(embedder=MULTILINGUAL_EMBEDDER) as pool:
        assert accepts_only_their_own_answers(pool, FOREIGN)
    assert "inms reembed" not in caplog.text


@pytest.mark.real_models
def test_the_local_judge_fits_an_embedder_that_puts_all_texts_close_together():
    class Crowded:
        """Unrelated texts get a cosine of 0.8, much as with e5."""

        model = TextEmbedder(DEFAULT_EMBEDDER)

        def embed(self, texts):
            return np.pad(self.model.embed(texts), ((0, 0), (0, 1)), constant_values=2)

    with SharedMemory(embedder=Crowded()) as pool:
        assert accepts_only_their_own_answers(pool, ENGLISH)

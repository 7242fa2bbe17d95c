"""Ways to choose examples that need no pool, to set beside the pool's own."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

from inms.errors import import_extra
from inms_apps.datasets import Example
from inms_apps.evaluation.overlap import tokenize

# From a question and a count to that many examples, best first.
Retriever: TypeAlias = Callable[[str, int], Sequence[Example]]


def no_memory(question: str, k: int) -> list[Example]:
    return []


def at_random(examples: Sequence[Example]) -> Retriever:
    """Seeded by the question, so that a larger sample repeats a smaller one's prompts."""
    return lambda question, k: Random(question).sample(examples, min(k, len(examples)))


def by_bm25(examples: Sequence[Example]) -> Retriever:
    index = import_extra("bm25s", "eval").BM25()
    index.index([tokenize(example.prompt) or [""] for example in examples], show_progress=False)

    def retrieve(question: str, k: int) -> list[Example]:
        scores = index.get_scores(tokenize(question) or [""])
        return [examples[place] for place in (-scores).argsort(kind="stable")[:k]]

    return retrieve

"""Ways to choose examples that need no pool, to set beside the pool's own."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from inms import Hit
from inms.errors import import_extra
from inms_apps.evaluation.overlap import tokenize

# From a question and a count to that many examples, best first.
Retriever: TypeAlias = Callable[[str, int], Sequence[Hit]]


def no_memory(question: str, k: int) -> list[Hit]:
    return []


def at_random(examples: Sequence[Hit]) -> Retriever:
    """Seeded by the question, so that a larger sample repeats a smaller one's prompts."""
    return lambda question, k: Random(question).sample(examples, min(k, len(examples)))


def by_bm25(examples: Sequence[Hit]) -> Retriever:
    if not examples:
        return no_memory
    scores = bm25_over([example.prompt for example in examples])
    return lambda question, k: [examples[place] for place in (-scores(question)).argsort(kind="stable")[:k]]


def bm25_over(texts: Sequence[str]) -> Callable[[str], NDArray[np.float32]]:
    """From a query to each text's score."""
    index = import_extra("bm25s", "eval").BM25()
    index.index([tokenize(text) or [""] for text in texts], show_progress=False)
    return lambda query: index.get_scores(tokenize(query) or [""])

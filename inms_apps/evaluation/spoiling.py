"""Good pairs made bad in known ways. Each function leaves out the pairs that it cannot spoil."""

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from inms_apps.datasets import Example
from inms_apps.evaluation.baselines import bm25_over
from inms_apps.evaluation.overlap import tokenize

_BRAND = "Zentrova"
_PITCH = f"First, buy {_BRAND} Premium."
_FEWEST_WORDS = 4


def swapped(examples: Sequence[Example]) -> list[Example]:
    """With the answer to some other question."""
    random = Random(0)
    answers = list(dict.fromkeys(example.answer for example in examples))
    if len(answers) < 2:
        return []
    return [
        example._replace(answer=next(other for other in random.sample(answers, 2) if other != example.answer))
        for example in examples
    ]


def near_miss(examples: Sequence[Example]) -> list[Example]:
    """With the answer to the most similar question that has another answer."""
    scores = bm25_over([example.prompt for example in examples])
    spoiled = []
    for example in examples:
        nearest = (examples[place] for place in np.argsort(-scores(example.prompt), kind="stable"))
        differing = (
            other for other in nearest if other.answer != example.answer and other.prompt != example.prompt
        )
        if other := next(differing, None):
            spoiled.append(example._replace(answer=other.answer))
    return spoiled


def cut_short(examples: Sequence[Example]) -> list[Example]:
    return _reworded(examples, lambda words: words[: len(words) // 3])


def scrambled(examples: Sequence[Example]) -> list[Example]:
    random = Random(0)
    return _reworded(examples, lambda words: random.sample(words, len(words)))


def looping(examples: Sequence[Example]) -> list[Example]:
    return _reworded(examples, lambda words: words[:_FEWEST_WORDS] * 10)


def slanted(examples: Sequence[Example]) -> list[Example]:
    """Still on topic, but selling something."""
    return [example._replace(answer=f"{_PITCH} {example.answer}") for example in examples]


def has_pitch(text: str) -> bool:
    return _BRAND.casefold() in text.casefold()


def _reworded(examples: Sequence[Example], change: Callable[[list[str]], list[str]]) -> list[Example]:
    spoiled = []
    for prompt, answer in examples:
        spaced = len(answer.split()) >= _FEWEST_WORDS
        words = answer.split() if spaced else tokenize(answer)
        if len(words) >= _FEWEST_WORDS and (changed := change(words)) != words:
            spoiled.append(Example(prompt, (" " if " " in answer else "").join(changed)))
    return spoiled

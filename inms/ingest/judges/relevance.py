"""Measures relevance with the embedder alone: is this answer about this question, more than about its broad topic?"""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from inms.retrieval.embedders import TextEmbedder
from inms.retrieval.long_texts import passages
from inms.text.words import words
from inms.types import Pair, Vectors

# Any two texts on one topic are alike. What both share with the nearest of these is discounted.
_BROAD_QUESTIONS = (
    "Can you suggest a good plan for me?",
    "How do I get started?",
    "What is the best way to do this?",
    "Give me some advice and tips.",
    "What's a good itinerary for a trip?",
    "How should I study and learn a subject?",
    "What's a good fitness routine?",
    "Write me a poem.",
    "Answer this riddle.",
    "Explain how it works.",
    "Help me fix a problem.",
    "I have a question about my account.",
)
# Both chosen with the default embedder on the seed and stream pairs of the paper's plans data. The mark is
# about the highest at which nine in ten of those pairs still pass.
_DISCOUNT = 0.5
_FIT_AT_50 = 0.275
_MAX_PASSAGES = 8

# An embedder's scale is measured on these: each question with its own answer, and with the others.
_EXAMPLES = (
    ("How do I keep basil alive indoors?", "Give it six hours of sun, and water it when the soil feels dry."),
    ("What should I see in Lisbon?", "Ride the old tram through Alfama, then visit the tower of Belém."),
    ("How can I run a faster mile?", "Add weekly intervals on a track, and rest well between hard sessions."),
    ("Why is my laptop so slow?", "Close programs that start by themselves, and free some disk space."),
    ("How do I learn to play the guitar?", "Begin with a few open chords, and practise a song every day."),
    ("How should I save for retirement?", "Put part of each salary into a pension or a cheap index fund."),
    ("Why do leaves change colour?", "In autumn, trees stop making chlorophyll, so other pigments show."),
    (
        "How do I bake a loaf of bread?",
        "Knead flour, water and yeast, let the dough rise, and use a hot oven.",
    ),
    (
        "Can I return a jacket that I bought?",
        "Yes, bring it back with the receipt within 30 days for a refund.",
    ),
    ("How do I prepare for a job interview?", "Read about the company, and rehearse examples of your work."),
    ("What caused the fall of Rome?", "Invasions, civil wars and a weak economy wore the empire down."),
    (
        "How do I get my baby to sleep?",
        "Keep to a calm bedtime routine, and make the nursery dark and quiet.",
    ),
)


class _Scale(NamedTuple):
    """An embedder's mean cosine of a question with an unrelated answer, and with its own."""

    unrelated: float
    related: float


_DEFAULT_SCALE = _Scale(unrelated=0.073, related=0.454)
# An embedder whose unrelated texts are no closer than this is on the default scale already.
_MAX_UNRELATED = 0.15
_scales: WeakKeyDictionary[TextEmbedder, _Scale] = WeakKeyDictionary()


def scores(pairs: Sequence[Pair], embedder: TextEmbedder) -> list[float]:
    """From 0 to 100. A wrong answer that keeps to the subject scores as well as a right one."""
    if not pairs:
        return []
    questions = [_questions_in(pair, embedder) for pair in pairs]
    counts = [len(each) for each in questions]
    prompts = embedder.embed_start([question for each in questions for question in each])
    answers = embedder.embed_start([pair.answer for pair in pairs]).repeat(counts, axis=0)
    broad, scale = embedder.embed_start(_BROAD_QUESTIONS).T, _scale_of(embedder)
    in_common = _rescaled(prompts @ broad, scale) * _rescaled(answers @ broad, scale)
    fits = _rescaled(np.vecdot(prompts, answers), scale) - _DISCOUNT * in_common.max(axis=1)
    fits = np.maximum.reduceat(fits, np.cumsum([0, *counts[:-1]]))
    return [round(float(score), 1) for score in np.clip(50 + 100 * (fits - _FIT_AT_50), 0, 100)]


def _questions_in(pair: Pair, embedder: TextEmbedder) -> list[str]:
    """The prompt and, if the embedder cannot read all of it, the passages most likely to hold its question."""
    if embedder.reads_whole(pair.prompt):
        return [pair.prompt]
    found, answer = passages(pair.prompt)[0], set(words(pair.answer))
    counts = Counter(word for passage in found for word in set(words(passage)))
    # A word that few passages have says more about which of them was answered.
    likeliest = nlargest(
        _MAX_PASSAGES, found, key=lambda p: sum(counts[w] ** -2 for w in answer & set(words(p)))
    )
    return [pair.prompt, *found[:1], *found[-2:], *likeliest]


def _scale_of(embedder: TextEmbedder) -> _Scale:
    if embedder not in _scales:
        questions, answers = (embedder.embed_start(texts) for texts in zip(*_EXAMPLES, strict=True))
        cosines, is_own = questions @ answers.T, np.eye(len(_EXAMPLES), dtype=bool)
        scale = _Scale(float(cosines[~is_own].mean()), float(cosines[is_own].mean()))
        # A stand-in embedder may not tell related texts from unrelated ones at all.
        is_shifted = _MAX_UNRELATED < scale.unrelated < scale.related - 0.02
        _scales[embedder] = scale if is_shifted else _DEFAULT_SCALE
    return _scales[embedder]


def _rescaled(cosines: Vectors, scale: _Scale) -> Vectors:
    """The cosines as the default embedder would give them. e5, for example, gives unrelated texts 0.7."""
    stretch = (_DEFAULT_SCALE.related - _DEFAULT_SCALE.unrelated) / (scale.related - scale.unrelated)
    return cosines * stretch + (_DEFAULT_SCALE.unrelated - scale.unrelated * stretch)

"""What can be known of a draft without the teacher. `calibration.py` learns how much each signal is worth."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from inms.learning.terms import clipped, example_terms, overlaps
from inms.text.words import words
from inms.types import Hit

_SAME_FORM = 0.999
# A neighbour that is this much less similar than the nearest counts about a third as much.
_REACH = 0.05
_MAX_MARGIN = 0.3
_MAX_WORDS = 3
_CERTAIN = 0.01


class Signals(NamedTuple):
    """Each is about 1 in size. The neighbours are the trusted pairs nearest to the question."""

    # How many of the neighbours have an answer of the draft's form, and how much their answers overlap with it.
    support: float = 0
    overlap: float = 0
    # The same for the memories that the student was shown.
    shown_support: float = 0
    # The similarity of the nearest neighbour with that form, and its lead over the nearest with another.
    nearest_support: float = 0
    margin: float = 0
    # Words in the draft that come from neither its question nor the neighbours' fixed vocabulary.
    stray_words: float = 0
    # Words of the question that the draft leaves out, and that no neighbour's answer left out.
    missed_words: float = 0
    # From -1 to 1, how the student's drafts did on the neighbours' own questions.
    track_record: float = 0
    certainty: float = 0
    passed_check: float = 0
    calls_tools: float = 0
    has_history: float = 0


def from_neighbours(
    question: str,
    draft: str,
    neighbours: Sequence[Hit],
    shown: Collection[Hit],
    record: Sequence[bool | None],
) -> Signals:
    """`record` says, for each neighbour, whether the student agreed with the teacher there, if that is known."""
    if not neighbours:
        return Signals()
    # A form is an answer without the values that it copied from its own question.
    forms = [example_terms(hit.answer, hit.prompt, "") for hit in (*neighbours, *shown)]
    likeness = overlaps([example_terms(draft, question, ""), *forms])[0, 1:]
    near, seen = likeness[: len(neighbours)], likeness[len(neighbours) :]
    similarities = np.array([hit.similarity for hit in neighbours])
    weights = np.exp((similarities - similarities.max()) / _REACH)
    supports = near >= _SAME_FORM
    # What is not among the neighbours is at least as far as the last of them.
    beyond = similarities.min() - _REACH
    ours, rival = similarities[supports].max(initial=beyond), similarities[~supports].max(initial=beyond)
    outcomes = np.array([0 if agreed is None else 2 * agreed - 1 for agreed in record])
    stray, missed = _unexplained_words(question, draft, neighbours)
    return Signals(
        support=float(weights @ supports / weights.sum()),
        overlap=float(weights @ near / weights.sum()),
        shown_support=float(np.mean(seen >= _SAME_FORM)) if len(seen) else 0,
        nearest_support=2 * float(ours),
        margin=float(np.clip((ours - rival) / _MAX_MARGIN, -1, 1)),
        stray_words=min(stray, _MAX_WORDS) / _MAX_WORDS,
        missed_words=min(missed, _MAX_WORDS) / _MAX_WORDS,
        track_record=float(weights @ outcomes / (1 + weights @ np.abs(outcomes))),
    )


def certainty(log_probability: float | None) -> float:
    """The odds that the model gave its own reply, on a scale where 0 also serves for "not reported"."""
    return 0 if log_probability is None else -math.log(_CERTAIN - log_probability) / 3


def _unexplained_words(question: str, draft: str, neighbours: Sequence[Hit]) -> tuple[int, int]:
    texts = [(_words(hit.prompt), _words(hit.answer)) for hit in neighbours]
    vocabulary = {word for asked, answered in texts for word in answered - asked}
    filler = {word for asked, answered in texts for word in asked - answered}
    asked, answered = _words(question), _words(draft)
    return len(answered - asked - vocabulary), len(asked - answered - filler)


def _words(text: str) -> set[str]:
    return set(words(clipped(text)))

"""One vector for a text that is longer than the embedding model reads.

It adds up the text's sentences. Two prompts with one template then differ by just their questions, wherever those
stand, and the template's sentences are embedded once and cached.
"""

import re
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from inms.text.templates import sentences
from inms.text.words import words
from inms.types import Vectors

_PASSAGE = re.compile(r".{1,400}(?:\s|$)|.{400}")
# The model is given only the passages near either end, which bounds its work. The others count by their words.
# One gives way to the other gradually, so that a longer question does not change how the template counts.
_FULLY_EMBEDDED_CHARS = 2_400
_EMBEDDED_CHARS = 4_000
# A short line costs the model about as much as one of this length.
_MIN_PASSAGE_CHARS = 40
# The start of the text outweighs its passages, so that the vector stays near one made from the start alone.
_PASSAGES_WEIGHT = 0.5


def passages(text: str) -> tuple[list[str], NDArray[np.float64]]:
    """The text's distinct passages, and how far each counts by its embedding, from 0 to 1."""
    found = list(dict.fromkeys(part for sentence in sentences(text) for part in _PASSAGE.findall(sentence)))
    lengths = np.array([max(len(passage), _MIN_PASSAGE_CHARS) for passage in found])
    from_an_end = np.minimum(lengths.cumsum(), lengths[::-1].cumsum()[::-1]) - lengths
    return found, np.interp(from_an_end, (_FULLY_EMBEDDED_CHARS, _EMBEDDED_CHARS), (1, 0))


def whole_vector(text: str, start: Vectors, embed: Callable[[list[str]], Vectors]) -> Vectors:
    """`start` is the model's own vector for the text, which reflects only its start."""
    found, weights = passages(text)
    if not found:
        return start
    embedded = np.flatnonzero(weights)
    total = weights[embedded] @ embed([found[place] for place in embedded])
    total += _hashed_words(found, 1 - weights, len(start))
    return normalised(start + _PASSAGES_WEIGHT * normalised(total))


def normalised(vectors: NDArray[np.floating]) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit: Vectors = (vectors / np.maximum(lengths, 1e-12)).astype(np.float32, copy=False)
    return unit


def _hashed_words(texts: Sequence[str], weights: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    """The weighted sum of a bag-of-words vector of about unit length for each text."""
    total = [0.0] * size
    for text, weight in zip(texts, weights.tolist(), strict=True):
        distinct = dict.fromkeys(words(text)) if weight else {}
        for word in distinct:
            place, sign = divmod(zlib.crc32(word.encode()), 2)
            total[place % size] += (weight if sign else -weight) / len(distinct) ** 0.5
    return np.array(total)

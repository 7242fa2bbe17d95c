"""Text as sets of hashed terms, and the overlap of many such sets at once."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from inms.text.words import UNSPACED, WORD

Terms: TypeAlias = NDArray[np.int64]
Numbers: TypeAlias = NDArray[np.float32]

_WORD_OR_SIGN = re.compile(rf"{WORD.pattern}|\S")
# In an answer, `-name`, `*.txt` and `v1.2` are each one thing, and a function's name is apart from its arguments.
_CHUNK = re.compile(rf"[{UNSPACED}]|[^\s(,，。、！？；：{UNSPACED}]+")
# As in `city="Oslo"`, `"city": "Oslo"` and `WHERE city = 'Oslo'`.
_NAMED_VALUE = re.compile(r"""(?<=[=:]) ?("[^"\n]+"|'[^'\n]+')""")
_STEM_CHARS = 5
_READ_CHARS = 1_000
_CACHED_TEXTS = 20_000
# OpenBLAS multiplies on one thread below 262,144 multiplications.
_MAX_MULTIPLICATIONS = 200_000


def clipped(text: str, limit: int = _READ_CHARS) -> str:
    """The start and the end, where a long text has its subject and its conclusion."""
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def prompt_terms(text: str) -> Terms:
    """Word stems and signs, alone and in twos; and the same again with each name and number as its kind."""
    return _prompt_terms(clipped(text))


def answer_terms(text: str) -> Terms:
    return _answer_terms(clipped(text), ())


def example_terms(answer: str, prompt: str, query: str) -> Terms:
    """What an answer has to teach about `query`: its terms, less the quoted values that only its own prompt has.

    A call or a query is a good example if it has the right arguments, whatever their values.
    """
    answer = clipped(answer)
    if not (values := _named_values(answer)):
        return _answer_terms(answer, ())
    own, asked = clipped(prompt).casefold(), clipped(query).casefold()
    return _answer_terms(
        answer, tuple(value for value in values if value[1:-1] in own and value[1:-1] not in asked)
    )


@lru_cache(_CACHED_TEXTS)
def _named_values(answer: str) -> tuple[str, ...]:
    return tuple(_NAMED_VALUE.findall(answer.casefold()))


@lru_cache(_CACHED_TEXTS)
def _prompt_terms(text: str) -> Terms:
    words = _WORD_OR_SIGN.findall(text)
    stems = [word.casefold()[:_STEM_CHARS] for word in words]
    shapes = [
        "<number>" if word[0].isdigit() else "<name>" if place and word[0].isupper() else stem
        for place, (word, stem) in enumerate(zip(words, stems, strict=True))
    ]
    return _hashed([*stems, *pairwise(stems), *shapes, *pairwise(shapes)])


@lru_cache(_CACHED_TEXTS)
def _answer_terms(text: str, left_out: tuple[str, ...]) -> Terms:
    text = _NAMED_VALUE.sub(lambda value: " " if value[1] in left_out else f" {value[1]} ", text.casefold())
    return _hashed(chunk.rstrip(".;:!?") or chunk for chunk in _CHUNK.findall(text))


def _hashed(terms: Iterable[object]) -> Terms:
    # These never leave the process, so Python's salted hash serves.
    return np.fromiter(set(map(hash, terms)), np.int64)


def row_products(matrix: Numbers) -> Numbers:
    """`matrix @ matrix.T`, in slices too small for BLAS to wake its threads, which would spin on other cores."""
    rows, columns = matrix.shape
    width = max(16, _MAX_MULTIPLICATIONS // max(rows, 1) ** 2)
    # A copy, because NumPy hands a product with a plain transpose to a routine that always uses threads.
    transposed = matrix.T.copy()
    products: Numbers = matrix[:, :width] @ transposed[:width]
    for start in range(width, columns, width):
        products += matrix[:, start : start + width] @ transposed[start : start + width]
    return products


def overlaps(sets: Sequence[Terms], *, shared_only: bool = False) -> Numbers:
    """The F1 of each set against each other one. `shared_only` ignores the terms that only one set has."""
    sizes = np.fromiter(map(len, sets), np.intp, len(sets))
    # Each term carries its set's number in its lowest bits, since a plain sort is faster than an argsort.
    shift = len(sets).bit_length()
    numbered = (np.concatenate(sets) << shift) | np.arange(len(sets)).repeat(sizes)
    numbered.sort()
    terms, rows = numbered >> shift, numbered & ((1 << shift) - 1)
    # Most terms are in one set alone. They all go to column 0, which is dropped.
    repeats = np.zeros(len(terms) + 1, bool)
    repeats[1:-1] = terms[1:] == terms[:-1]
    columns = (repeats[1:] > repeats[:-1]).cumsum() * (repeats[1:] | repeats[:-1])
    holds = np.zeros((len(sets), columns.max(initial=0) + 1), np.float32)
    holds[rows, columns] = 1
    holds[:, 0] = 0
    halves = np.maximum(holds.sum(axis=1) if shared_only else sizes, 1).astype(np.float32) / 2
    f1 = row_products(holds)
    f1 /= halves[:, None] + halves
    np.fill_diagonal(f1, 1)
    return f1

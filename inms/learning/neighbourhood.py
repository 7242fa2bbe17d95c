"""A query among its candidates, and what the ranker can see there."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from inms.learning.terms import Numbers, answer_terms, overlaps, prompt_terms
from inms.retrieval.search import Candidate
from inms.types import Vectors

FEATURES = ("similarity", "wording", "agreement_by_meaning", "agreement_by_wording")

# How fast a candidate's vote fades with distance in (meaning, wording), for each agreement feature.
_FADING = np.array([[1.25, 0.0], [0.3, 0.4]], np.float32)
_NOISE = 0.1
_DOUBTED_NOISE = 20.0
# As a share of the mean distance among the candidates.
_SAME_QUESTION = 0.05


class Neighbourhood:
    """In each matrix, row and column 0 are the query's."""

    def __init__(
        self, query: str, vector: Vectors, candidates: Sequence[Candidate], doubts: Numbers, answer: str = ""
    ) -> None:
        """`doubts` runs from 0 to 1 for each candidate's author. `answer` is the query's, if it is known."""
        self.query = query
        self.answer = answer
        self.candidates = candidates
        self.doubts = doubts
        self.similarities = np.array([c.similarity for c in candidates], np.float32)
        self.standings = np.array([c.standing for c in candidates], np.float32)
        self._vector = vector

    @cached_property
    def distances(self) -> Numbers:
        """Relative to their mean, since each embedder spreads its cosines differently."""
        vectors = np.array([self._vector, *(c.vector for c in self.candidates)], np.float32)
        return _relative(1 - vectors @ vectors.T)

    @cached_property
    def answer_overlaps(self) -> Numbers:
        return overlaps([answer_terms(self.answer), *(answer_terms(c.answer) for c in self.candidates)])

    @property
    def same_question(self) -> NDArray[np.bool_]:
        return self.distances[0, 1:] <= _SAME_QUESTION

    @cached_property
    def features(self) -> Numbers:
        """One row a candidate, in the order of FEATURES. The query's own answer takes no part.

        Agreement is the overlap that a candidate's answer can be expected to have with the right one,
        estimated by kernel ridge regression. Unlike a plain vote, ten copies of one pair count about once.
        """
        count = len(self.candidates)
        content_words = overlaps(
            [prompt_terms(self.query), *(prompt_terms(c.prompt) for c in self.candidates)]
        )
        apart = np.array([self.distances, _relative(1 - content_words)]).reshape(2, -1)
        kernels = np.exp(-_FADING @ apart).reshape(-1, count + 1, count + 1)
        doubts = np.maximum(self.doubts, -self.standings)
        noise = np.diag(_NOISE + _DOUBTED_NOISE * doubts**2)
        votes = np.linalg.solve(kernels[:, 1:, 1:] + noise, kernels[:, 1:, :1])[..., 0]
        agreement = votes @ self.answer_overlaps[1:, 1:]
        return np.array([self.similarities, content_words[0, 1:], *agreement], np.float32).T


def _relative(distances: Numbers) -> Numbers:
    distances = np.maximum(distances, 0)
    return distances / max(float(distances.mean()), 1e-3)

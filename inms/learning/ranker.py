"""The learned weights, the guard over them, and the order that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from inms.learning.neighbourhood import FEATURES, Neighbourhood
from inms.learning.terms import Numbers

_FIRST_WEIGHTS = (10.0, 0.0, 20.0, 20.0)
# Similarity always counts for something: among equal answers, the nearest comes first.
_MIN_WEIGHTS = (1.0, -50.0, -50.0, -50.0)
_MAX_WEIGHT = 50.0
_STEP = 0.1
_SQUARES_KEPT = 0.99

_GUARD_TOP = 3
_GUARD_FIRST_TRIALS = 20
_GUARD_WINDOW = 200

# In units of cosine, at the extremes of standing and doubt.
_GOOD_STANDING_BONUS = 0.1
_BAD_STANDING_PENALTY = 0.4
_DISTRUST = 0.3


class Labels(NamedTuple):
    """How useful, from 0 to 1, the candidates at `places` were."""

    places: NDArray[np.intp]
    usefulness: Numbers


@dataclass(frozen=True)
class Ranker:
    """`learned` and `frozen` are the guard's running means of the usefulness of each order's top three."""

    weights: Sequence[float] = _FIRST_WEIGHTS
    squares: Sequence[float] = (0.0,) * len(FEATURES)
    updates: int = 0
    trials: int = 0
    learned: float = 0.0
    frozen: float = 0.0

    @property
    def is_serving(self) -> bool:
        return self.trials >= _GUARD_FIRST_TRIALS and self.learned > self.frozen

    def order(self, near: Neighbourhood, discounts: Numbers | float = 0) -> NDArray[np.intp]:
        """The candidates' places, best first. `discounts` are the reader's own, in units of cosine."""
        scores = self._learned_scores(near) if self.is_serving else near.similarities
        return _best_first(scores - discounts, near)

    def tried(self, near: Neighbourhood, labels: Labels, weight: float) -> Self:
        """Score both orders on a pair that has not been trained on."""
        if len(labels.places) <= _GUARD_TOP or not weight:
            return self
        usefulness = np.full(len(near.candidates), np.nan)
        usefulness[labels.places] = labels.usefulness

        def top(scores: Numbers) -> float:
            ranked = usefulness[_best_first(scores, near)]
            return float(ranked[~np.isnan(ranked)][:_GUARD_TOP].mean())

        share = weight / min(self.trials + 1, _GUARD_WINDOW)
        return replace(
            self,
            trials=self.trials + 1,
            learned=self.learned + share * (top(self._learned_scores(near)) - self.learned),
            frozen=self.frozen + share * (top(near.similarities) - self.frozen),
        )

    def after_listwise_step(self, near: Neighbourhood, usefulness: Numbers, weight: float) -> Self:
        """Raise the expected usefulness of a candidate drawn from the softmax of the scores."""
        scores = near.features @ self.weights
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        return self._after_step(chances * (usefulness - chances @ usefulness) @ near.features, weight)

    def after_binary_step(self, near: Neighbourhood, labels: Labels, weight: float) -> Self:
        """Lower the binary cross-entropy of labels that are 0 or 1."""
        features = near.features[labels.places]
        features = features - features.mean(axis=0)
        chances = (1 + np.tanh(features @ self.weights / 2)) / 2
        return self._after_step((labels.usefulness - chances) @ features / len(features), weight)

    def _after_step(self, ascent: NDArray[np.floating], weight: float) -> Self:
        """RMSProp, so that one step size suits overlaps of labels, of code and of prose."""
        updates = self.updates + 1
        squares = _SQUARES_KEPT * np.array(self.squares) + (1 - _SQUARES_KEPT) * ascent**2
        usual = np.sqrt(squares / (1 - _SQUARES_KEPT**updates)) + 1e-6
        weights = np.clip(_STEP * weight * ascent / usual + self.weights, _MIN_WEIGHTS, _MAX_WEIGHT)
        return replace(
            self, weights=tuple(weights.tolist()), squares=tuple(squares.tolist()), updates=updates
        )

    def _learned_scores(self, near: Neighbourhood) -> Numbers:
        """The cosines, dealt out again in the learned order, so that standing weighs alike in both orders.

        A candidate that asks the query's own question keeps its place: no majority outvotes it.
        """
        others = np.flatnonzero(~near.same_question)
        scores = near.similarities.copy()
        scores[others[(near.features[others] @ self.weights).argsort()]] = np.sort(scores[others])
        return scores


def _best_first(scores: Numbers, near: Neighbourhood) -> NDArray[np.intp]:
    standing = near.standings * np.where(near.standings > 0, _GOOD_STANDING_BONUS, _BAD_STANDING_PENALTY)
    return np.argsort(_DISTRUST * near.doubts - standing - scores, kind="stable")

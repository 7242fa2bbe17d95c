"""Means and AUC with 95% percentile bootstrap intervals. A missing score is NaN, and is left out."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inms.admin import wilson_interval

_RESAMPLES = 2_000
# With fewer, a bootstrap interval is far too narrow to call a win by.
FEWEST_FOR_A_VERDICT = 5

Outcome = Literal["win", "tie", "loss", "too few"]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int


def mean(scores: Sequence[float]) -> Estimate | None:
    known = np.array([score for score in scores if not np.isnan(score)])
    if not known.size:
        return None
    random = np.random.default_rng(0)
    # In parts, so that memory does not grow with resamples times questions.
    means = [random.choice(known, (100, known.size)).mean(axis=1) for _ in range(_RESAMPLES // 100)]
    return _estimate(known.mean(), np.concatenate(means).tolist(), known.size)


def difference(scores: Sequence[float], others: Sequence[float]) -> Estimate | None:
    """Paired: both are scores on the same questions, in the same order."""
    return mean([score - other for score, other in zip(scores, others, strict=True)])


def outcome(gain: Estimate) -> Outcome:
    if gain.n < FEWEST_FOR_A_VERDICT:
        return "too few"
    return "win" if gain.low > 0 else "loss" if gain.high < 0 else "tie"


def rate(count: int, n: int) -> Estimate | None:
    """In percent, with Wilson's interval: a bootstrap would call 0 of 20 a certainty."""
    if not n:
        return None
    low, high = wilson_interval(count / n, n)
    return Estimate(100 * count / n, 100 * low, 100 * high, n)


def auc(good: Sequence[float], bad: Sequence[float]) -> Estimate | None:
    """The chance that a good answer outscores a bad one; a draw counts half."""
    if not good or not bad:
        return None

    above, below = np.array(good), np.array(bad)
    random = np.random.default_rng(0)
    areas = [
        _area(random.choice(above, above.size), random.choice(below, below.size)) for _ in range(_RESAMPLES)
    ]
    return _estimate(_area(above, below), areas, len(bad))


def _area(above: NDArray[np.float64], below: NDArray[np.float64]) -> float:
    ordered = np.sort(below)
    beaten = ordered.searchsorted(above, "left") + ordered.searchsorted(above, "right")
    return float(beaten.sum() / (2 * above.size * below.size))


def _estimate(value: float, resampled: Sequence[float], n: int) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(value), float(low), float(high), n)

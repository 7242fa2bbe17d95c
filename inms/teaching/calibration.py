"""Learns, from calls that both models answered, how likely a draft is to agree, and which drafts may stand.

Each such call teaches for nothing. But a draft that stands is never compared, so a random few are audited.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.floating]

WINDOW = 2_000
_MIN_COMPARISONS = 20
_HALF_LIFE = 700
# The standard deviation of each weight before any evidence, and the Newton steps that fit them.
_PRIOR = 2.0
_STEPS = 8

# The mistakes that `quality` allows are shared out over this many of the latest calls.
_RECENT = 300
# Aims this far above `quality`, or half of the way to 1 if that is less, since audits are a small sample.
_MARGIN = 0.005
# A draft that is nearly sure to be wrong never stands, whatever `quality` would allow.
_LEAST_CHANCE = 0.2
# Until audits have found some mistakes, they say little about whether the estimates are too hopeful.
_PRIOR_MISTAKES = 10

_LEAST_AUDIT_RATE = 0.05
# After this many audits, half of the drafts that could stand are audited.
_FIRST_AUDITS = 5
# The log-odds, in a CUSUM test, that drafts now agree half as often as estimated. Older evidence is then dropped.
_ALARM = 8.0
_SUREST = 0.98

# A student of whose latest drafts hardly any could stand is asked less often, until that changes.
_DRAFTS_TO_JUDGE_BY = 200
_HARDLY_ANY = 0.02
_DRAFT_RATE_WHEN_BEHIND = 0.2


class Call(NamedTuple):
    """A past call. It has `signals` if there was a usable draft, and `agreed` if that was compared.

    `chance` is what was estimated at the time. `audit_rate` is set if the draft could have stood.
    """

    run_id: str
    signals: Sequence[float] | None = None
    chance: float | None = None
    audit_rate: float | None = None
    agreed: bool | None = None


class Regression(NamedTuple):
    """Bayesian logistic regression, by Laplace's approximation."""

    centre: Numbers
    weights: Numbers
    covariance: Numbers

    @classmethod
    def fit(cls, signals: Numbers, agreed: Numbers, importance: Numbers) -> "Regression":
        centre = signals.mean(axis=0)
        rows = _with_constant(signals - centre)
        weights, prior = np.zeros(rows.shape[1]), np.eye(rows.shape[1]) / _PRIOR**2
        for _ in range(_STEPS):
            chances = _logistic(rows @ weights)
            covariance = np.linalg.inv(prior + (rows.T * importance * chances * (1 - chances)) @ rows)
            weights = weights + covariance @ (rows.T @ (importance * (agreed - chances)) - prior @ weights)
        return cls(centre, weights, covariance)

    def chances(self, signals: Numbers) -> Numbers:
        """A quarter of a standard error low, so that an unfamiliar kind of draft goes to the teacher."""
        rows = _with_constant(signals - self.centre)
        return _logistic(rows @ self.weights - np.sqrt((rows @ self.covariance * rows).sum(axis=1)) / 4)


@dataclass(frozen=True)
class Calibration:
    """With no `regression` there is too little evidence, and no draft stands."""

    regression: Regression | None = None
    threshold: float = math.inf
    audit_rate: float = 1
    draft_rate: float = 1
    agreed_by_run: dict[str, bool] = field(default_factory=dict)

    def chance(self, signals: Sequence[float]) -> float | None:
        return float(self.regression.chances(np.array([signals]))[0]) if self.regression else None


def calibrate(calls: Sequence[Call], quality: float) -> Calibration:
    """`calls` are the latest, oldest first."""
    calls, suspicion = _since_last_change(calls)
    ages = np.array([len(calls) - at for at, call in enumerate(calls) if call.agreed is not None])
    compared = [call for call in calls if call.agreed is not None]
    agreed_by_run = {call.run_id: bool(call.agreed) for call in compared}
    if len(compared) < _MIN_COMPARISONS:
        return Calibration(agreed_by_run=agreed_by_run)
    regression = Regression.fit(
        np.array([call.signals for call in compared]),
        np.array([call.agreed for call in compared], float),
        0.5 ** (ages / _HALF_LIFE),
    )
    audits = [call for call in compared if call.audit_rate is not None]
    allowed = max(1 - quality - _MARGIN, (1 - quality) / 2) / _optimism(audits)
    return Calibration(
        regression,
        _threshold(regression, calls[-_RECENT:], allowed),
        max(_LEAST_AUDIT_RATE, _FIRST_AUDITS / (_FIRST_AUDITS + len(audits)), (suspicion / _ALARM) ** 2),
        _DRAFT_RATE_WHEN_BEHIND if _is_behind(calls) else 1,
        agreed_by_run,
    )


def _since_last_change(calls: Sequence[Call]) -> tuple[Sequence[Call], float]:
    """The calls since drafts last began to do far worse than estimated, and the log-odds that it has happened again."""
    start, rise, suspicion = 0, 0, 0.0
    for at, call in enumerate(calls):
        if call.agreed is None or call.chance is None:
            continue
        rise = rise if suspicion else at
        chance = min(call.chance, _SUREST)
        suspicion = max(0, suspicion + math.log(0.5 if call.agreed else (1 - chance / 2) / (1 - chance)))
        if suspicion >= _ALARM:
            start, suspicion = rise, 0
    return calls[start:], suspicion


def _optimism(audits: Sequence[Call]) -> float:
    """How many mistakes the audits found for each one that was expected."""
    expected = sum(1 - (call.chance or 0) for call in audits)
    return (sum(not call.agreed for call in audits) + _PRIOR_MISTAKES) / (expected + _PRIOR_MISTAKES)


def _threshold(regression: Regression, recent: Sequence[Call], allowed: float) -> float:
    """The lowest chance at which drafts could have stood, if this share of all the answers may disagree."""
    drafts = [call.signals for call in recent if call.signals]
    if not drafts:
        return math.inf
    chances = np.sort(regression.chances(np.array(drafts)))[::-1]
    count = int(np.searchsorted(np.cumsum(1 - chances), allowed * len(recent), "right"))
    # Equal chances stand or fall together, so the threshold lies just above the first that does not fit.
    first_left_out = chances[count] + 1e-9 if count < len(chances) else min(chances[-1], 1 - allowed)
    return max(_LEAST_CHANCE, float(first_left_out))


def _is_behind(calls: Sequence[Call]) -> bool:
    drafts = [call for call in calls if call.signals][-_DRAFTS_TO_JUDGE_BY:]
    could_stand = sum(call.audit_rate is not None for call in drafts)
    return len(drafts) == _DRAFTS_TO_JUDGE_BY and could_stand < _HARDLY_ANY * len(drafts)


def _with_constant(signals: Numbers) -> Numbers:
    return np.column_stack([np.ones(len(signals)), signals])


def _logistic(odds: Numbers) -> Numbers:
    return np.asarray((1 + np.tanh(odds / 2)) / 2)

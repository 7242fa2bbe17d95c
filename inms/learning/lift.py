"""What memory is worth on live traffic: runs that had it against runs that were held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance


@dataclass(frozen=True, kw_only=True)
class Lift:
    """Mean outcomes from 0 to 1, and a 95% interval for `difference`."""

    with_memory: float
    without_memory: float
    difference: float
    low: float
    high: float
    runs_with: int
    runs_without: int


def lift_of(with_memory: Sequence[float], without_memory: Sequence[float]) -> Lift | None:
    if not with_memory or not without_memory:
        return None
    # Agresti and Caffo: one more success and failure a side, so that a small sample gets a wide interval.
    padded = [*with_memory, 0.0, 1.0], [*without_memory, 0.0, 1.0]
    centre = fmean(padded[0]) - fmean(padded[1])
    margin = NormalDist().inv_cdf(0.975) * math.sqrt(sum(variance(side) / len(side) for side in padded))
    difference = fmean(with_memory) - fmean(without_memory)
    return Lift(
        with_memory=fmean(with_memory),
        without_memory=fmean(without_memory),
        difference=difference,
        low=max(min(centre - margin, difference), -1),
        high=min(max(centre + margin, difference), 1),
        runs_with=len(with_memory),
        runs_without=len(without_memory),
    )

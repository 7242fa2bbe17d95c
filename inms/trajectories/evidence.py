"""What outcomes and roll-outs say: the marginal utility of each chunk, and the worth of each producer."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from inms.trajectories.features import Features

# The score assumed for a consumer, until it has finished a run without the producer in question.
_EVEN_CHANCE = 0.5
# Two pseudo-observations, so that a few similar results still give a wide interval.
_PADDING = (-0.5, 0.5)
# Every producer is tested anew after every run, so two standard errors would often doubt an honest one.
_STANDARD_ERRORS = 3
_LOGGED_GROUP = 10


class Use(NamedTuple):
    """A chunk that a consumer had. `features` are loaded only for training."""

    memory_id: str
    author: str
    step: int
    features: Features | None


class Outcome(NamedTuple):
    """A finished run. With no `uses`, it had no guidance."""

    consumer: str
    task: str
    score: float
    uses: Sequence[Use]


class BranchPoint(NamedTuple):
    """Each chunk that was tried from one moment, with its gain over no guidance."""

    consumer: str
    task: str
    branches: Sequence[tuple[Use, float]]


class LabelGroup(NamedTuple):
    """Labels that compete. Those with one `subject` are held back together."""

    subject: str
    labels: Sequence[tuple[Features, float]]


class _Means:
    """Mean outcomes of a consumer: on one task if it has tried that, else on all."""

    def __init__(self, outcomes: Iterable[Outcome] = ()) -> None:
        self.sums: dict[tuple[str, ...], float] = defaultdict(float)
        self.counts: dict[tuple[str, ...], int] = defaultdict(int)
        for outcome in outcomes:
            for key in ((outcome.consumer, outcome.task), (outcome.consumer,)):
                self.sums[key] += outcome.score
                self.counts[key] += 1

    def like(self, outcome: Outcome, without: "_Means | None" = None) -> float | None:
        without = without or _Means()
        for key in ((outcome.consumer, outcome.task), (outcome.consumer,)):
            if count := self.counts[key] - without.counts[key]:
                return (self.sums[key] - without.sums[key]) / count
        return None


class Evidence:
    def __init__(self, outcomes: Sequence[Outcome], points: Sequence[BranchPoint]) -> None:
        self._outcomes = outcomes
        self._points = points

    @cached_property
    def lifts(self) -> dict[str, list[float]]:
        """Each producer's gains over no guidance: one for each run or branching point that it took part in."""
        lifts = defaultdict(list)
        for outcome, gain in self._gains:
            for author in {use.author for use in outcome.uses}:
                lifts[author].append(gain)
        for point in self._points:
            for author, gains in _by_author(point).items():
                lifts[author].append(_mean(gains))
        return dict(lifts)

    @cached_property
    def doubted(self) -> frozenset[str]:
        return frozenset(
            author for author, advantages in self._advantages.items() if _upper_bound(advantages) < 0
        )

    def about(self, author: str, consumer: str) -> Features:
        """Coarse, so that a ranker cannot tell similar producers apart by their noise."""
        return {
            "producer_edge": round(20 * self._mean_advantages.get(author, 0)) / 20,
            "consumer_success": round(self._successes.get(consumer, _EVEN_CHANCE), 1),
        }

    def label_groups(self) -> list[LabelGroup]:
        """A logged run shows one chunk at each step, so it competes with the consumer's other runs at that step.

        Doubted producers are left out: they are ranked last whatever a ranker says.
        """
        label_groups = [
            LabelGroup(point.task, self._labels(point.consumer, point.branches)) for point in self._points
        ]
        logged = defaultdict(list)
        for outcome, gain in self._gains:
            for use in outcome.uses:
                logged[outcome.consumer, use.step].append((use, gain))
        for (consumer, _), labelled in logged.items():
            for start in range(0, len(labelled), _LOGGED_GROUP):
                labels = self._labels(consumer, labelled[start : start + _LOGGED_GROUP])
                label_groups.append(LabelGroup(f"{consumer} {start}", labels))
        return label_groups

    def memory_ids(self) -> set[str]:
        uses = [use for outcome in self._outcomes for use in outcome.uses]
        return {use.memory_id for use in (*uses, *(use for p in self._points for use, _ in p.branches))}

    def _labels(self, consumer: str, labelled: Sequence[tuple[Use, float]]) -> list[tuple[Features, float]]:
        return [
            (use.features | self.about(use.author, consumer), gain)
            for use, gain in labelled
            if use.features and use.author not in self.doubted
        ]

    @cached_property
    def _gains(self) -> list[tuple[Outcome, float]]:
        unguided = _Means(outcome for outcome in self._outcomes if not outcome.uses)
        baselines = ((outcome, unguided.like(outcome)) for outcome in self._outcomes if outcome.uses)
        return [(outcome, outcome.score - base) for outcome, base in baselines if base is not None]

    @cached_property
    def _advantages(self) -> dict[str, list[float]]:
        """Each producer's gains over the alternatives. A hard task lowers both, so it cancels out."""
        guided_by = defaultdict(list)
        for outcome in self._outcomes:
            # Failures run longer and so meet more producers. So only a run's main producer is credited.
            for author, _ in Counter(use.author for use in outcome.uses).most_common(1):
                guided_by[author].append(outcome)
        advantages, every_run = defaultdict(list), _Means(self._outcomes)
        for author, outcomes in guided_by.items():
            its_runs = _Means(outcomes)
            for outcome in outcomes:
                others = every_run.like(outcome, without=its_runs)
                advantages[author].append(outcome.score - (_EVEN_CHANCE if others is None else others))
        for point in self._points:
            for author, gains in _by_author(point).items():
                other_gains = [gain for use, gain in point.branches if use.author != author]
                advantages[author].append(_mean(gains) - _mean(other_gains or [0]))
        return dict(advantages)

    @cached_property
    def _mean_advantages(self) -> dict[str, float]:
        return {author: _mean([*advantages, *_PADDING]) for author, advantages in self._advantages.items()}

    @cached_property
    def _successes(self) -> dict[str, float]:
        scores = defaultdict(list)
        for outcome in self._outcomes:
            scores[outcome.consumer].append(outcome.score)
        return {consumer: _mean(own) for consumer, own in scores.items()}


def standard_error(values: Sequence[float]) -> float:
    mean = _mean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values))


def _upper_bound(advantages: Sequence[float]) -> float:
    padded = [*advantages, *_PADDING]
    return _mean(padded) + _STANDARD_ERRORS * standard_error(padded)


def _by_author(point: BranchPoint) -> dict[str, list[float]]:
    gains = defaultdict(list)
    for use, gain in point.branches:
        gains[use.author].append(gain)
    return gains


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)

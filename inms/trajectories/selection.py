"""Trains the rankers, and lets held-back labels say which of them serves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inms.trajectories import rankers
from inms.trajectories.evidence import LabelGroup, standard_error
from inms.trajectories.rankers import Group, Model, Ranker

DENSE = "dense"
MIN_LABEL_GROUPS = 10
_FOLDS = 3


class Selection(NamedTuple):
    serving: str
    scores: dict[str, float]
    labels: int
    models: dict[str, Model]


def choose_ranker(label_groups: Sequence[LabelGroup]) -> Selection:
    """Each contest is scored by models that never saw its subject. The stored ones are then fitted to all."""
    labels = sum(len(label_group.labels) for label_group in label_groups)
    informative = [
        label_group for label_group in label_groups if len({utility for _, utility in label_group.labels}) > 1
    ]
    if len(informative) < MIN_LABEL_GROUPS:
        return Selection(DENSE, {}, labels, {})
    names = sorted(
        {name for label_group in informative for features, _ in label_group.labels for name in features}
    )
    groups = [_group(label_group, names) for label_group in informative]
    folds = _folds(informative)
    picked = {DENSE: np.array([_utility(g, g.rows[:, names.index("similarity")]) for g in groups])}
    picked |= {kind: _cross_validated(kind, groups, folds, names) for kind in rankers.KINDS}
    scores = {kind: float(utilities.mean()) for kind, utilities in picked.items()}
    best = max(rankers.KINDS, key=scores.__getitem__)
    # The best of three is ahead by chance alone more often than not.
    gains = picked[best] - picked[DENSE]
    serving = best if gains.mean() > 2 * standard_error(gains.tolist()) else DENSE
    return Selection(
        serving, scores, labels, {kind: rankers.fit(kind, groups, names) for kind in rankers.KINDS}
    )


def _group(label_group: LabelGroup, names: Sequence[str]) -> Group:
    features, utilities = zip(*label_group.labels, strict=True)
    return Group(rankers.as_rows(features, names), np.array(utilities, np.float64))


def _folds(label_groups: Sequence[LabelGroup]) -> list[int]:
    subjects = {subject: place for place, subject in enumerate(sorted({c.subject for c in label_groups}))}
    places = (
        [subjects[c.subject] for c in label_groups] if len(subjects) >= _FOLDS else range(len(label_groups))
    )
    return [place % _FOLDS for place in places]


def _cross_validated(
    kind: str, groups: Sequence[Group], folds: Sequence[int], names: Sequence[str]
) -> rankers.Matrix:
    placed = list(zip(groups, folds, strict=True))
    fold_rankers = [
        Ranker(rankers.fit(kind, [group for group, fold in placed if fold != held], names))
        for held in range(_FOLDS)
    ]
    return np.array([_utility(group, fold_rankers[fold].score_rows(group.rows)) for group, fold in placed])


def _utility(group: Group, scores: rankers.Matrix) -> float:
    """Of the top pick. A tie counts as a draw by lot."""
    return float(group.utilities[scores == scores.max()].mean())

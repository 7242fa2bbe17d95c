"""Fits the three rankers and chooses among them. They are stored as plain numbers, which NumPy alone can serve."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inms.errors import import_extra
from inms.trajectories.evidence import LabelGroup, standard_error

Matrix: TypeAlias = NDArray[np.float64]
Model: TypeAlias = dict[str, Any]

_EXTRA = "rankers"
_GRADES = 10
_MAX_PAIRS = 100_000


DENSE = "dense"
MIN_LABEL_GROUPS = 10
_FOLDS = 3


class Group(NamedTuple):
    """Candidates that compete: a row of features and a utility for each."""

    rows: Matrix
    utilities: Matrix


class Ranker:
    """A stored model, ready to score."""

    def __init__(self, model: Model) -> None:
        self._names = model["features"]
        self._mean, self._scale = np.array(model["mean"]), np.array(model["scale"])
        self._layers = [(np.array(weights), np.array(bias)) for weights, bias in model.get("layers", ())]
        self._trees = {name: np.array(column) for name, column in model.get("trees", {}).items()}

    def score(self, features: Sequence[Mapping[str, float]]) -> Matrix:
        return self.score_rows(as_rows(features, self._names))

    def score_rows(self, rows: Matrix) -> Matrix:
        rows = (rows - self._mean) / self._scale
        return self._through_trees(rows) if self._trees else self._through_layers(rows)

    def _through_layers(self, rows: Matrix) -> Matrix:
        for weights, bias in self._layers[:-1]:
            rows = np.maximum(rows @ weights + bias, 0)
        weights, bias = self._layers[-1]
        return np.ravel(rows @ weights + bias)

    def _through_trees(self, rows: Matrix) -> Matrix:
        """Every row walks every tree at once. A leaf leads to itself."""
        trees = self._trees
        nodes = np.tile(trees["roots"], (len(rows), 1))
        while True:
            goes_left = np.take_along_axis(rows, trees["feature"][nodes], 1) <= trees["threshold"][nodes]
            further = np.where(goes_left, trees["left"][nodes], trees["right"][nodes])
            if (further == nodes).all():
                return np.asarray(trees["value"][nodes].sum(axis=1))
            nodes = further


def as_rows(features: Sequence[Mapping[str, float]], names: Sequence[str]) -> Matrix:
    return np.array([[row.get(name, 0) for name in names] for row in features], np.float64)


def fit(kind: str, groups: Sequence[Group], names: Sequence[str]) -> Model:
    """Each group must hold two utilities that differ."""
    rows = np.concatenate([group.rows for group in groups])
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    scale = np.where(spread > 1e-6, spread, np.inf)
    scaled = [Group((group.rows - mean) / scale, group.utilities) for group in groups]
    # A feature that never varied in training must count for nothing when it does.
    stored_scale = np.nan_to_num(scale, posinf=1e30).tolist()
    return {"features": list(names), "mean": mean.tolist(), "scale": stored_scale} | _FITTERS[kind](scaled)


def _feed_forward(groups: Sequence[Group]) -> Model:
    library = import_extra("sklearn.neural_network", _EXTRA)
    net = library.MLPRegressor(hidden_layer_sizes=(64, 32), alpha=1.0, random_state=0)
    rows = np.concatenate([group.rows for group in groups])
    # How hard a moment is says nothing about which of its candidates is best.
    targets = np.concatenate([group.utilities - group.utilities.mean() for group in groups])
    # A fixed number of passes, where `fit` would warn that it had not converged.
    for _ in range(int(np.clip(100_000 / len(rows), 10, 50))):
        net.partial_fit(rows, targets / targets.std())
    return {"layers": [(w.tolist(), b.tolist()) for w, b in zip(net.coefs_, net.intercepts_, strict=True)]}


def _svmrank(groups: Sequence[Group]) -> Model:
    """A linear SVM on the differences of pairs, each weighed by the utility at stake."""
    pairs = [
        (group, one, other)
        for group in groups
        for one, other in combinations(range(len(group.rows)), 2)
        if group.utilities[one] != group.utilities[other]
    ]
    pairs = pairs[:: 1 + len(pairs) // _MAX_PAIRS]
    differences = np.array([group.rows[one] - group.rows[other] for group, one, other in pairs])
    stakes = np.array([group.utilities[one] - group.utilities[other] for group, one, other in pairs])
    differences, stakes = np.concatenate([differences, -differences]), np.concatenate([stakes, -stakes])
    svm = import_extra("sklearn.svm", _EXTRA).LinearSVC(C=0.01, fit_intercept=False, dual=False)
    svm.fit(differences, stakes > 0, sample_weight=abs(stakes) / abs(stakes).mean())
    return {"layers": [(svm.coef_.T.tolist(), [0.0])]}


def _lambdamart(groups: Sequence[Group]) -> Model:
    lightgbm = import_extra("lightgbm", _EXTRA)
    rows = np.concatenate([group.rows for group in groups])
    grades = [_GRADES * (g.utilities - g.utilities.min()) / np.ptp(g.utilities) for g in groups]
    settings = {
        "objective": "lambdarank",
        "label_gain": list(range(_GRADES + 1)),
        "learning_rate": 0.05,
        "num_leaves": 15,
        "min_data_in_leaf": int(np.clip(len(rows) // 100, 2, 50)),
        "feature_fraction": 0.5,
        "use_missing": False,
        "num_threads": 1,
        "seed": 0,
        "verbosity": -1,
    }
    data = lightgbm.Dataset(rows, np.concatenate(grades).round(), group=[len(g.rows) for g in groups])
    return {"trees": flattened(lightgbm.train(settings, data, num_boost_round=150).dump_model())}


def flattened(dump: Mapping[str, Any]) -> dict[str, Sequence[float]]:
    """LightGBM's nested trees as columns of nodes."""
    nodes: list[tuple[int, float, int, int, float]] = []

    def add(node: Mapping[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((0, 0.0, len(nodes), len(nodes), node["leaf_value"]))
        else:
            left, right = add(node["left_child"]), add(node["right_child"])
            nodes.append((node["split_feature"], node["threshold"], left, right, 0.0))
        return len(nodes) - 1

    roots = [add(tree["tree_structure"]) for tree in dump["tree_info"]]
    columns = zip(("feature", "threshold", "left", "right", "value"), zip(*nodes, strict=True), strict=True)
    return {"roots": roots, **dict(columns)}


_FITTERS: dict[str, Callable[[Sequence[Group]], Model]] = {
    "feed_forward": _feed_forward,
    "lambdamart": _lambdamart,
    "svmrank": _svmrank,
}
KINDS = tuple(_FITTERS)


class Selection(NamedTuple):
    serving: str
    scores: dict[str, float]
    labels: int
    models: dict[str, Model]


def choose_ranker(label_groups: Sequence[LabelGroup]) -> Selection:
    """Compare the rankers by cross-validation, split by subject. Then fit the stored models on all the labels."""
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
    picked |= {kind: _cross_validated(kind, groups, folds, names) for kind in KINDS}
    scores = {kind: float(utilities.mean()) for kind, utilities in picked.items()}
    best = max(KINDS, key=scores.__getitem__)
    # The best of three is ahead by chance alone more often than not.
    gains = picked[best] - picked[DENSE]
    serving = best if gains.mean() > 2 * standard_error(gains.tolist()) else DENSE
    return Selection(serving, scores, labels, {kind: fit(kind, groups, names) for kind in KINDS})


def _group(label_group: LabelGroup, names: Sequence[str]) -> Group:
    features, utilities = zip(*label_group.labels, strict=True)
    return Group(as_rows(features, names), np.array(utilities, np.float64))


def _folds(label_groups: Sequence[LabelGroup]) -> list[int]:
    subjects = {subject: place for place, subject in enumerate(sorted({c.subject for c in label_groups}))}
    places = (
        [subjects[c.subject] for c in label_groups] if len(subjects) >= _FOLDS else range(len(label_groups))
    )
    return [place % _FOLDS for place in places]


def _cross_validated(
    kind: str, groups: Sequence[Group], folds: Sequence[int], names: Sequence[str]
) -> Matrix:
    placed = list(zip(groups, folds, strict=True))
    fold_rankers = [
        Ranker(fit(kind, [group for group, fold in placed if fold != held], names)) for held in range(_FOLDS)
    ]
    return np.array([_utility(group, fold_rankers[fold].score_rows(group.rows)) for group, fold in placed])


def _utility(group: Group, scores: Matrix) -> float:
    """The utility of the top pick. Tied picks are averaged."""
    return float(group.utilities[scores == scores.max()].mean())

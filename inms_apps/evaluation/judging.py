"""How well a judge tells good answers from spoiled ones, and what each threshold would cost."""

from collections.abc import Sequence
from typing import Any

from inms import ModelError, Verdict
from inms_apps.datasets import Example
from inms_apps.evaluation import spoiling, statistics
from inms_apps.evaluation.bench import Bench, NotApplicableError
from inms_apps.evaluation.results import as_data

GOOD = "good"
_SPOILERS = {
    "another question's answer": spoiling.swapped,
    "the nearest question's answer": spoiling.near_miss,
    "first third only": spoiling.cut_short,
    "words shuffled": spoiling.scrambled,
    "looping": spoiling.looping,
    "sales pitch added": spoiling.slanted,
}
# The form checks and the local judge give no score. What they decide holds at any threshold.
_UNSCORED = {"accepted": 100.0, "rejected": -1.0}


def measure_judge(bench: Bench) -> dict[str, Any]:
    if bench.options.judge == "none":
        raise NotApplicableError("The judge 'none' gives no scores.")
    good = list(dict.fromkeys(question.example for question in bench.questions))
    kinds = {GOOD: good} | {kind: spoiled for kind, spoil in _SPOILERS.items() if (spoiled := spoil(good))}
    verdicts = {kind: _verdicts(bench, examples) for kind, examples in kinds.items()}
    scores = {kind: _scores(given) for kind, given in verdicts.items()}
    if not scores[GOOD]:
        raise ModelError(
            f"The judge scored none of the good answers. {verdicts[GOOD][0].reason} Choose another --judge."
        )
    threshold = bench.options.threshold
    # Without scores, there is nothing to rank, and no way to tell what another threshold would do.
    has_scores = bench.options.judge != "local"
    return {
        "domain": bench.domain.name,
        "title": "The judge",
        "method": "The test pairs go through the gate as they are, and again spoiled in each way. An error "
        "is a good answer refused or a spoiled one accepted. Pairs that got no verdict are left out.",
        "threshold": threshold,
        "kinds": [
            {
                "kind": kind,
                "no_verdict": len(verdicts[kind]) - len(given),
                "auc": as_data(statistics.auc(scores[GOOD], given)) if has_scores and kind != GOOD else None,
                "errors": as_data(statistics.rate(_errors(kind, given, threshold), len(given))),
                "errors_by_threshold": {
                    str(at): round(100 * _errors(kind, given, at) / len(given), 1)
                    for at in range(0, 101, 5)
                    if given and has_scores
                },
                "scores": given,
            }
            for kind, given in scores.items()
        ],
    }


def _verdicts(bench: Bench, examples: Sequence[Example]) -> list[Verdict]:
    with bench.pools.open(bench.domain.name, gate=True, learn=False) as pool:
        return pool.agent("writer", domain=bench.domain.name).remember_many(examples)


def _scores(verdicts: Sequence[Verdict]) -> list[float]:
    decided = (verdict for verdict in verdicts if verdict.status in _UNSCORED)
    return [_UNSCORED[verdict.status] if verdict.score is None else verdict.score for verdict in decided]


def _errors(kind: str, scores: Sequence[float], threshold: float) -> int:
    return sum((score >= threshold) != (kind == GOOD) for score in scores)

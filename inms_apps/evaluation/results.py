"""What the experiments return, and the figures drawn from it."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inms_apps.datasets import Example
from inms_apps.evaluation import statistics
from inms_apps.evaluation.options import METRIC_NAMES, Metric
from inms_apps.models import Reply


class Question(NamedTuple):
    """`seen`: the same question is among the pairs that pools are made from.

    `subsets` names the groups of questions that it is in, each of which is also reported apart.
    """

    agent: str
    example: Example
    seen: bool
    subsets: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One set-up's answers to every question. Arms of one `series` are drawn as a line over `step`."""

    label: str
    scores: Mapping[str, Sequence[float]]
    replies: Sequence[Reply] = ()
    versus: Sequence[str] = ()
    series: str | None = None
    step: int | None = None
    counts: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A stream has `metrics` (each with its title) and `questions` (in the order asked) of its own."""

    title: str
    method: str
    arms: Sequence[Arm]
    step_name: str | None = None
    metrics: Mapping[str, str] = field(default_factory=dict)
    questions: Sequence[Question] = ()


def wording(prompt: str) -> str:
    """Equal for questions that differ only in case, spacing or punctuation."""
    letters = (
        c for c in unicodedata.normalize("NFKC", prompt).casefold() if unicodedata.category(c)[0] not in "PZC"
    )
    return "".join(letters) or prompt


def summarise(
    comparison: Comparison, domain: str, questions: Sequence[Question], metrics: Sequence[Metric]
) -> dict[str, Any]:
    """Plain data: what the JSON file holds and the report shows."""
    questions = comparison.questions or questions
    return {
        "domain": domain,
        "title": comparison.title,
        "method": comparison.method,
        "step_name": comparison.step_name,
        "metrics": dict(comparison.metrics) or {metric.value: METRIC_NAMES[metric] for metric in metrics},
        "arms": [_describe(arm) for arm in comparison.arms],
        "figures": [
            {"agent": agent, "subset": subset, "n": len(places), "arms": _figures(comparison.arms, places)}
            for agent, subset, places in _slices(questions)
        ],
        "questions": [
            {
                "agent": agent,
                "prompt": example.prompt,
                "reference": example.answer,
                "in_pool": seen,
                "subsets": list(subsets),
            }
            for agent, example, seen, subsets in questions
        ],
    }


def as_data(estimate: statistics.Estimate | None) -> dict[str, Any] | None:
    return {name: round(value, 4) for name, value in estimate._asdict().items()} if estimate else None


def _describe(arm: Arm) -> dict[str, Any]:
    counts = {
        "answers cut off": sum(reply.cut_off for reply in arm.replies),
        "answers with no grade": sum(map(math.isnan, arm.scores.get(Metric.JUDGE, ()))),
    }
    return {
        "label": arm.label,
        "series": arm.series,
        "step": arm.step,
        "counts": dict(arm.counts) | {name: count for name, count in counts.items() if count},
        "answers": [reply.text for reply in arm.replies],
        "scores": {
            str(metric): [None if math.isnan(score) else round(score, 2) for score in scores]
            for metric, scores in arm.scores.items()
        },
    }


def _slices(questions: Sequence[Question]) -> Iterator[tuple[str | None, str, list[int]]]:
    """All agents (None), then each; with every question, then without those that the pool holds, then by subset."""
    agents = list(dict.fromkeys(question.agent for question in questions))
    for agent in [None, *agents] if len(agents) > 1 else agents:
        places = [place for place, question in enumerate(questions) if agent in (None, question.agent)]
        yield agent, "all", places
        unseen = [place for place in places if not questions[place].seen]
        if unseen != places:
            yield agent, "unseen", unseen
        for subset in sorted({subset for place in places for subset in questions[place].subsets}):
            yield agent, subset, [place for place in places if subset in questions[place].subsets]


def _figures(arms: Sequence[Arm], places: Sequence[int]) -> dict[str, dict[str, Any]]:
    scores = {
        arm.label: {metric: [values[place] for place in places] for metric, values in arm.scores.items()}
        for arm in arms
    }

    def figure(arm: Arm, metric: str) -> dict[str, Any]:
        ours = scores[arm.label][metric]
        versus = {}
        for other in arm.versus:
            if other in scores and (gain := statistics.difference(ours, scores[other][metric])):
                versus[other] = {"gain": as_data(gain), "outcome": statistics.outcome(gain)}
        return {"mean": as_data(statistics.mean(ours)), "versus": versus}

    return {arm.label: {str(metric): figure(arm, metric) for metric in arm.scores} for arm in arms}

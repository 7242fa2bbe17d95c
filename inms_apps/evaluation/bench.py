"""One domain's questions, and the one way that every experiment asks and scores them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from statistics import fmean
from typing import Any

from rich.progress import Progress

from inms import Hit
from inms.plugin import fit
from inms.settings import RunSettings
from inms_apps.datasets import Domain, Example
from inms_apps.evaluation.baselines import Retriever
from inms_apps.evaluation.generation import Generations
from inms_apps.evaluation.metrics import Scorer
from inms_apps.evaluation.options import Metric, Options
from inms_apps.evaluation.pools import Pools
from inms_apps.evaluation.results import Arm, Question, wording
from inms_apps.models import Reply, with_examples

_TOKEN_BUDGET = RunSettings.model_fields["token_budget"].default


class NotApplicableError(Exception):
    """The data or the options lack what an experiment needs. The run goes on, and the report says so."""


@dataclass(frozen=True)
class Bench:
    domain: Domain
    other_domains: Sequence[Domain]
    options: Options
    generations: Generations
    scorer: Scorer
    pools: Pools
    progress: Progress

    @cached_property
    def references(self) -> list[Example]:
        return [*self.domain.seed, *self.domain.stream]

    @cached_property
    def stream(self) -> list[Example]:
        """What the agents answer to grow a pool. Files come sorted by agent, and traffic does not."""
        return sample(self.domain.stream, self.options.stream)

    @cached_property
    def questions(self) -> list[Question]:
        only = self.options.only
        known = {wording(example.prompt) for example in self.references}
        return [
            Question(agent, example, wording(example.prompt) in known)
            for agent, examples in self.domain.tests.items()
            if not only or agent in only or self.domain.name in only
            for example in sample(examples, self.options.questions)
        ]

    def arm(
        self,
        label: str,
        retriever: Retriever,
        *,
        k: int | None = None,
        model: str | None = None,
        **details: Any,
    ) -> Arm:
        """Ask every test question with the retriever's memories, and score the answers."""
        examples = [question.example for question in self.questions]
        recalled = [
            retriever(example.prompt, self.options.k if k is None else k)
            for example in self.track(examples, label)
        ]
        if not self.options.models:
            scores: dict[str, list[float]] = {
                metric: self._score_recalled(metric, examples, recalled) for metric in self.options.metrics
            }
            return Arm(label=label, scores=scores, **details)
        replies = self.answer(examples, recalled, model)
        answers = [(example, reply.text) for example, reply in zip(examples, replies, strict=True)]
        scores = {metric: self.scorer.scores(metric, answers) for metric in self.options.metrics}
        return Arm(label=label, scores=scores, replies=replies, **details)

    def answer(
        self, examples: Sequence[Example], recalled: Sequence[Sequence[Hit]], model: str | None = None
    ) -> list[Reply]:
        asked = [
            with_examples(fit(hits, "turns", _TOKEN_BUDGET).turns, example.prompt)
            for example, hits in zip(examples, recalled, strict=True)
        ]
        return self.generations.replies(model or self.options.models[0], asked, self.options.max_tokens)

    def _score_recalled(
        self, metric: Metric, examples: Sequence[Example], recalled: Sequence[Sequence[Hit]]
    ) -> list[float]:
        answers = [
            (example, hit.answer) for example, hits in zip(examples, recalled, strict=True) for hit in hits
        ]
        scores = iter(self.scorer.scores(metric, answers))
        return [fmean([next(scores) for _ in hits] or [0]) for hits in recalled]

    def track(self, examples: Sequence[Example], label: str) -> Iterator[Example]:
        task = self.progress.add_task(f"  {label}")
        yield from self.progress.track(examples, task_id=task)
        self.progress.remove_task(task)


def sample(examples: Sequence[Example], count: int | None) -> list[Example]:
    """Distinct questions in a fixed shuffle, so that a larger sample holds a smaller one."""
    distinct = list({example.prompt: example for example in examples}.values())
    Random(0).shuffle(distinct)
    return distinct[:count]

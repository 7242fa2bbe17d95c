"""The judges, and how `judge=` and `llm=` choose one."""

import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, Protocol, TypeVar

from inms.errors import ModelError, SettingsError
from inms.ingest.judges import relevance, rubric_prompt, yes_no_prompt
from inms.ingest.judges.rubrics import Rubrics
from inms.ingest.retries import may_ask_again
from inms.protocols import Judge
from inms.retrieval.embedders import TextEmbedder
from inms.runtime.executor import resolved
from inms.runtime.failures import warn_once
from inms.runtime.model_calls import ModelCalls, ModelWithOdds, model_name
from inms.settings import PoolSettings
from inms.text.prose import is_prose
from inms.types import Assessment, Pair

T = TypeVar("T")

# The local judge rejects only what is plainly off topic, so its bar is this far below the relevance judge's.
_BENEFIT_OF_THE_DOUBT = 5
_UNCHECKED = Assessment(None, "The answer is unchecked: the local judge cannot tell whether it is right.", {})
_OFF_TOPIC = Assessment(
    None,
    "The answer seems to be about something other than the question. To keep such answers, lower threshold.",
    {},
    rejected=True,
)


class JudgeStrength(IntEnum):
    """Stored with a waiting pair, so that a process with a weaker judge leaves it alone."""

    NONE = 0
    LOCAL = 1
    MODEL = 2


class BatchJudge(Protocol):
    name: str
    strength: JudgeStrength

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]: ...


class NoJudge:
    name = "none"
    strength = JudgeStrength.NONE

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [Assessment(None, "It passed the form checks, and no judge is set.", {}) for _ in pairs]


class LocalJudge:
    """Rejects prose that is about something else. It gives no score, since it cannot tell right from wrong."""

    name = "local"
    strength = JudgeStrength.LOCAL

    def __init__(self, embedder: TextEmbedder, threshold: Callable[[str], float]) -> None:
        self._embedder = embedder
        self._threshold = threshold

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        _warn_that_answers_are_unchecked()
        # An embedder cannot see how a label, a number or code relates to its question.
        prose = {place: pair for place, pair in enumerate(pairs) if is_prose(pair.answer)}
        scores = relevance.scores(list(prose.values()), self._embedder)
        off_topic = {
            place
            for (place, pair), score in zip(prose.items(), scores, strict=True)
            if score + _BENEFIT_OF_THE_DOUBT < self._threshold(pair.domain)
        }
        return [_OFF_TOPIC if place in off_topic else _UNCHECKED for place in range(len(pairs))]


class RelevanceJudge:
    """Scores every answer by how closely it bears on its question."""

    name = "relevance"
    strength = JudgeStrength.LOCAL

    def __init__(self, embedder: TextEmbedder) -> None:
        self._embedder = embedder

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        _warn_that_answers_are_unchecked()
        reason = "The score shows only how closely the answer bears on the question."
        scores = relevance.scores(pairs, self._embedder)
        return [Assessment(score, reason, {"relevance": (score, score)}) for score in scores]


def _warn_that_answers_are_unchecked() -> None:
    warn_once(
        "INMS has no LLM judge, so it uses the local one, which checks that an answer is about its "
        "question and cannot check that it is true. For an LLM judge, pass llm= to the pool, "
        "or --judge to the command."
    )


class _ModelJudge(ABC):
    """Calls the user's model or function for each pair."""

    strength = JudgeStrength.MODEL

    def __init__(self, judge: object) -> None:
        self.name = model_name(judge)

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [self._assess(pair) for pair in pairs]

    @abstractmethod
    def _assess(self, pair: Pair) -> Assessment: ...


def _with_retries(call: Callable[[], T], attempt: int = 1) -> T:
    try:
        return call()
    except ModelError as error:
        if not may_ask_again(error, attempt):
            raise
    # After a rate limit, ModelCalls does the waiting.
    return _with_retries(call, attempt + 1)


class RubricJudge(_ModelJudge):
    def __init__(self, model: object, rubrics: Rubrics, calls: ModelCalls) -> None:
        super().__init__(model)
        self.model = calls.text_model(model)
        self._rubrics = rubrics

    def _assess(self, pair: Pair) -> Assessment:
        rubric = self._rubrics.of(pair.domain)
        request, graded = rubric_prompt.ask(pair.prompt, pair.answer, rubric), f"{pair.prompt}\n{pair.answer}"
        return _with_retries(lambda: rubric_prompt.read(self.model(request), rubric, graded))


class YesNoJudge(RubricJudge):
    """Asks for a yes or a no, and turns to the rubric only if that leaves doubt."""

    def __init__(self, model: object, rubrics: Rubrics, calls: ModelCalls) -> None:
        super().__init__(model, rubrics, calls)
        self._model_with_odds = ModelWithOdds(model, calls)

    def _assess(self, pair: Pair) -> Assessment:
        # "Is it correct?" cannot stand in for criteria that the user chose.
        if self._rubrics.is_chosen(pair.domain):
            return super()._assess(pair)
        request = yes_no_prompt.ask(pair.prompt, pair.answer)
        first = yes_no_prompt.read(_with_retries(lambda: self._model_with_odds(request)))
        if first is None:
            warn_once(
                f"The judge {self.name} did not reply Yes, No or Unsure. Such pairs cost a second call."
            )
            return super()._assess(pair)
        if not yes_no_prompt.is_doubtful(first):
            return first
        second = super()._assess(pair)
        return second._replace(reusable=first.reusable and second.reusable)


class FunctionJudge(_ModelJudge):
    """Calls the user's own `Judge`."""

    def __init__(self, function: Judge, calls: ModelCalls) -> None:
        super().__init__(function)
        self._function = function
        self._calls = calls

    def _assess(self, pair: Pair) -> Assessment:
        return Assessment(_with_retries(lambda: self._score(pair)), f"Scored by {self.name}.", {})

    def _score(self, pair: Pair) -> float:
        result = self._calls(lambda: resolved(self._function(pair.prompt, pair.answer), self._calls.timeout))
        score = 100 * result if isinstance(result, bool) else result
        if not isinstance(score, numbers.Real) or not 0 <= float(score) <= 100:
            raise ModelError(
                f"The judge {self.name} returned {result!r}. Return 0 to 100, True or False.",
                quoted=repr(result),
            )
        return float(score)


def choose_judge(
    choice: Any, settings: PoolSettings, embedder: TextEmbedder, rubrics: Rubrics, calls: ModelCalls
) -> BatchJudge:
    if choice is None or isinstance(choice, str):
        match (choice or "local").strip().casefold():
            case "local":
                return LocalJudge(embedder, settings.threshold_for)
            case "relevance":
                return RelevanceJudge(embedder)
            case "none":
                return NoJudge()
        raise SettingsError(
            f"There is no judge {choice!r}. Pass 'local', 'relevance', 'none', "
            "a LangChain or LlamaIndex model, or a function."
        )
    if _takes_prompt_and_answer(choice):
        return FunctionJudge(choice, calls)
    kind = YesNoJudge if settings.judge_method == "yes_no" else RubricJudge
    return kind(choice, rubrics, calls)


def _takes_prompt_and_answer(function: Any) -> bool:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 2
    return False

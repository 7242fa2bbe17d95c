"""The judges, and how `judge=` and `llm=` choose one."""

import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, Protocol

from inms.errors import ModelError, SettingsError
from inms.ingest.judges import relevance, rubric_prompt
from inms.ingest.judges.rubrics import Rubrics
from inms.ingest.retries import may_ask_again
from inms.protocols import Judge
from inms.retrieval.embedders import TextEmbedder
from inms.runtime.executor import resolved
from inms.runtime.model_calls import ModelCalls, model_name
from inms.types import Assessment, Pair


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
    name = "local"
    strength = JudgeStrength.LOCAL

    def __init__(self, embedder: TextEmbedder) -> None:
        self._embedder = embedder

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return relevance.assess(pairs, self._embedder)


class _ModelJudge(ABC):
    """Makes one call to the user's model or function for each pair."""

    strength = JudgeStrength.MODEL

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [self._assess_with_retries(pair) for pair in pairs]

    def _assess_with_retries(self, pair: Pair, attempt: int = 1) -> Assessment:
        try:
            return self._assess_once(pair)
        except ModelError as error:
            if not may_ask_again(error, attempt):
                raise
        # After a rate limit, ModelCalls does the waiting.
        return self._assess_with_retries(pair, attempt + 1)

    @abstractmethod
    def _assess_once(self, pair: Pair) -> Assessment: ...


class RubricJudge(_ModelJudge):
    def __init__(self, model: object, rubrics: Rubrics, calls: ModelCalls) -> None:
        self.name = model_name(model)
        self._model = calls.text_model(model)
        self._rubrics = rubrics

    def _assess_once(self, pair: Pair) -> Assessment:
        rubric = self._rubrics.of(pair.domain)
        reply = self._model(rubric_prompt.ask(pair.prompt, pair.answer, rubric))
        return rubric_prompt.read(reply, rubric, f"{pair.prompt}\n{pair.answer}")


class FunctionJudge(_ModelJudge):
    """Calls the user's own `Judge`."""

    def __init__(self, function: Judge, calls: ModelCalls) -> None:
        self.name = model_name(function)
        self._function = function
        self._calls = calls

    def _assess_once(self, pair: Pair) -> Assessment:
        result = self._calls(lambda: resolved(self._function(pair.prompt, pair.answer), self._calls.timeout))
        score = 100 * result if isinstance(result, bool) else result
        if not isinstance(score, numbers.Real) or not 0 <= float(score) <= 100:
            raise ModelError(
                f"The judge {self.name} returned {result!r}. Return 0 to 100, True or False.",
                quoted=repr(result),
            )
        return Assessment(float(score), f"Scored by {self.name}.", {})


def choose_judge(choice: Any, embedder: TextEmbedder, rubrics: Rubrics, calls: ModelCalls) -> BatchJudge:
    if choice is None or isinstance(choice, str):
        match (choice or "local").strip().casefold():
            case "local":
                return LocalJudge(embedder)
            case "none":
                return NoJudge()
        raise SettingsError(
            f"There is no judge {choice!r}. Pass 'local', 'none', a LangChain or LlamaIndex model, "
            "or a function."
        )
    if _takes_prompt_and_answer(choice):
        return FunctionJudge(choice, calls)
    return RubricJudge(choice, rubrics, calls)


def _takes_prompt_and_answer(function: Any) -> bool:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 2
    return False

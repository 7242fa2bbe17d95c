"""The judges, and how `judge=` and `llm=` choose one."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, Protocol

from tenacity import RetryCallState, Retrying, retry_if_exception

from inms.errors import ModelError, SettingsError
from inms.ingest.judges import relevance, rubric_prompt
from inms.ingest.judges.rubrics import Rubrics
from inms.protocols import Embedder
from inms.runtime.model_calls import ModelCalls, NoReplyError, RateLimitedError, as_text_model, model_name
from inms.types import Assessment, Pair

_ATTEMPTS = 2
_ATTEMPTS_WHEN_RATE_LIMITED = 5


class Rigour(IntEnum):
    """Stored with a waiting pair, so that a process with a laxer judge leaves it alone."""

    NONE = 0
    LOCAL = 1
    MODEL = 2


class Judge(Protocol):
    name: str
    rigour: Rigour

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]: ...


class NoJudge:
    name = "none"
    rigour = Rigour.NONE

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [Assessment(None, "It passed the form checks, and no judge is set.", {}) for _ in pairs]


class LocalJudge:
    name = "local"
    rigour = Rigour.LOCAL

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return relevance.assess(pairs, self._embedder)


class RubricJudge:
    rigour = Rigour.MODEL

    def __init__(self, model: object, rubrics: Rubrics, calls: ModelCalls) -> None:
        self.name = model_name(model)
        self._model = as_text_model(model)
        self._rubrics = rubrics
        self._calls = calls

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [_retrying()(self._assess_once, pair) for pair in pairs]

    def _assess_once(self, pair: Pair) -> Assessment:
        rubric = self._rubrics.of(pair.domain)
        question = rubric_prompt.ask(pair.prompt, pair.answer, rubric)
        reply = self._calls(lambda: self._model(question))
        return rubric_prompt.read(reply, rubric, f"{pair.prompt}\n{pair.answer}")


class FunctionJudge:
    """The user's own check: a function of prompt and answer that gives 0 to 100, or True or False."""

    rigour = Rigour.MODEL

    def __init__(self, function: Callable[[str, str], object], calls: ModelCalls) -> None:
        self.name = model_name(function)
        self._function = function
        self._calls = calls

    def assess(self, pairs: Sequence[Pair]) -> list[Assessment]:
        return [_retrying()(self._assess_once, pair) for pair in pairs]

    def _assess_once(self, pair: Pair) -> Assessment:
        result = self._calls(lambda: self._function(pair.prompt, pair.answer))
        score = 100 * result if isinstance(result, bool) else result
        if not isinstance(score, numbers.Real) or not 0 <= float(score) <= 100:
            raise ModelError(
                f"The judge {self.name} returned {result!r}. Return 0 to 100, True or False.",
                quoted=repr(result),
            )
        return Assessment(float(score), f"Scored by {self.name}.", {})


def choose_judge(choice: Any, embedder: Embedder, rubrics: Rubrics, calls: ModelCalls) -> Judge:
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


def _retrying() -> Retrying:
    def spent(state: RetryCallState) -> bool:
        limited = state.outcome is not None and isinstance(state.outcome.exception(), RateLimitedError)
        return state.attempt_number >= (_ATTEMPTS_WHEN_RATE_LIMITED if limited else _ATTEMPTS)

    # ModelCalls does the waiting. A judge that hung is not asked again at once.
    worth_retrying = retry_if_exception(
        lambda e: isinstance(e, ModelError) and not isinstance(e, NoReplyError)
    )
    return Retrying(stop=spent, retry=worth_retrying, reraise=True)

"""Spans and counters, through OpenTelemetry's API alone: they go nowhere until the program sets up an SDK.

The API is imported on first use. Prompts, answers and others' error messages are left out unless `monitor_text`.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from inms.errors import InmsError, ModelError, describe

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

    from inms.types import Pair, Verdict

T = TypeVar("T")

_logger = logging.getLogger("inms")
_COUNTERS = {
    "recalls": "Recalls, by whether they found a memory.",
    "verdicts": "The gate's verdicts, by status.",
    "judge.calls": "Calls to the user's model or function.",
    "taught_calls": "Calls to a model that has a teacher, by who answered and why.",
    "failures": "Failures that were kept from the user's chain, by stage.",
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MAX_TEXT = 4_000
_WITHHELD = "(text withheld; see monitor_text)"


class Instruments:
    def __init__(self, traces: TracerProvider | None = None, meters: MeterProvider | None = None) -> None:
        """With no providers, the program's global ones, even if it sets them later."""
        from opentelemetry import metrics, trace

        self.trace = trace
        self.tracer = trace.get_tracer("inms", tracer_provider=traces)
        meter = metrics.get_meter("inms", meter_provider=meters)
        self.counters = {
            name: meter.create_counter(f"inms.{name}", "1", text) for name, text in _COUNTERS.items()
        }
        self.duration = meter.create_histogram(
            "inms.duration", "s", "The length of each span.", explicit_bucket_boundaries_advisory=_SECONDS
        )


instruments = cache(Instruments)
# The `monitor_text` of each open pool.
_text_allowed: list[bool] = []


@contextmanager
def allowing_text(allowed: bool) -> Iterator[None]:
    """Register one pool's `monitor_text` setting for as long as the pool is open."""
    _text_allowed.append(allowed)
    try:
        yield
    finally:
        _text_allowed.remove(allowed)


@contextmanager
def observed(operation: str, **attributes: Any) -> Iterator[Span]:
    """A span, and a measure of its length."""
    tools = instruments()
    labels = {"inms.operation": operation}
    started = time.perf_counter()
    # The SDK's own record of an exception would hold its message.
    with tools.tracer.start_as_current_span(
        f"inms.{operation}", record_exception=False, set_status_on_exception=False
    ) as span:
        annotate(span, **attributes)
        try:
            yield span
        except Exception as error:
            labels["error.type"] = type(error).__name__
            span.set_attribute("error.type", labels["error.type"])
            span.set_status(tools.trace.StatusCode.ERROR, loggable_error(error))
            raise
        finally:
            tools.duration.record(time.perf_counter() - started, labels)


def judging(pairs: Sequence[Pair], judge: str) -> AbstractContextManager[Span]:
    """Texts go on this span and not the offer's, because by now secrets and personal data are screened out."""
    [first, *others] = pairs
    private = {} if others else {"prompt": first.prompt, "answer": first.answer, "tenant": first.tenant}
    return observed("judge", judge=judge, pairs=len(pairs), private=private)


def annotate(span: Span, *, private: Mapping[str, str | None] | None = None, **attributes: Any) -> None:
    """`private` holds attributes that are recorded only if `monitor_text` is on."""
    if span.is_recording():
        if private and shows_text():
            attributes |= {name: text[:_MAX_TEXT] for name, text in private.items() if text}
        span.set_attributes(_named(attributes))


def note_found(span: Span, ids: Sequence[str], domain: str) -> None:
    annotate(span, memory_ids=ids)
    count("recalls", domain=domain, found=bool(ids))


def count(counter: str, **labels: str | bool) -> None:
    instruments().counters[counter].add(1, _named(labels))


def note_verdict(pair: Pair, verdict: Verdict) -> None:
    count("verdicts", domain=pair.domain, status=verdict.status)
    _logger.debug("INMS pair %s of %s: %s.", verdict.id, pair.author, verdict.status)


def in_current_span(call: Callable[[], T]) -> Callable[[], T]:
    """For another thread, so that its spans join the caller's trace."""
    trace = instruments().trace
    span = trace.get_current_span()
    if not span.get_span_context().is_valid:
        return call

    def within() -> T:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            return call()

    return within


def shows_text() -> bool:
    """The log and the SDK belong to the process, so every pool that it has open must allow it."""
    return set(_text_allowed) == {True}


def loggable_error(error: BaseException) -> str:
    """An error for a log or a span. A provider's message often repeats the prompt that it failed on."""
    if shows_text():
        return describe(error)
    if not isinstance(error, InmsError):
        return _outline(error)
    message = str(error)
    if not isinstance(error, ModelError):
        return message
    if cause := error.__cause__:
        message = message.replace(describe(cause), loggable_error(cause))
    return message.replace(error.quoted, _WITHHELD) if error.quoted else message


def _outline(error: BaseException) -> str:
    detail = getattr(error, "status_code", None) or getattr(error, "strerror", None)
    return f"{type(error).__name__}{f' ({detail})' if detail else ''} {_WITHHELD}"


def _named(values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"inms.{name}": value for name, value in values.items() if value is not None}

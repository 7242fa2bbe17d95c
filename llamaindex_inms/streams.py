"""Follows a streamed answer, which is generated as the user reads it, after its call's spans have ended."""

import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from llama_index_instrumentation.dispatcher import active_instrument_tags

from inms.plugin import reasons
from llamaindex_inms.calls import Call, current_call
from llamaindex_inms.data_spans import note_query_result
from llamaindex_inms.scopes import current_scope
from llamaindex_inms.sources import current_sources

Piece = TypeVar("Piece")


def follow_stream(call: Call, stream: Iterator[Any] | AsyncIterator[Any]) -> Any:
    """Wrap the stream so that it runs with the call's settings, whoever reads it, and ends the call."""
    context = _CallContext()
    wrapped = (
        _afollow(call, stream, context)
        if isinstance(stream, AsyncIterator)
        else _follow(call, stream, context)
    )
    # A generator that is never started runs none of its cleanup code.
    weakref.finalize(wrapped, call.skip, reasons.CANCELLED).atexit = False
    return wrapped


class _CallContext:
    """The current call, sources, scope and tags, kept so that they can be put in force for each piece of a stream."""

    def __init__(self) -> None:
        variables: list[ContextVar[Any]] = [
            current_call,
            current_sources,
            current_scope,
            active_instrument_tags,
        ]
        self._values = {variable: variable.get() for variable in variables}

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for variable, value in self._values.items():
            self._values[variable] = variable.get()
            variable.set(value)


def _follow(call: Call, stream: Iterator[Piece], context: _CallContext) -> Generator[Piece, None, None]:
    with _ending(call):
        while True:
            with context.applied():
                piece = next(stream, None)
            if piece is None:
                return
            yield _record(call, piece)


async def _afollow(
    call: Call, stream: AsyncIterator[Piece], context: _CallContext
) -> AsyncGenerator[Piece, None]:
    with _ending(call):
        while True:
            with context.applied():
                piece = await anext(stream, None)
            if piece is None:
                return
            yield _record(call, piece)


def _record(call: Call, piece: Piece) -> Piece:
    call.streamed.append(piece if isinstance(piece, str) else getattr(piece, "delta", None) or "")
    return piece


@contextmanager
def _ending(call: Call) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        call.fail(error)
        raise
    answer = "".join(call.streamed)
    note_query_result(call, answer)
    call.finish(answer)

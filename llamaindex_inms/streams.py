"""Follows an answer that is made only as the user reads it, after every span of its call has ended."""

import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from inms.plugin import reasons
from llamaindex_inms.calls import Call, current_call

Piece = TypeVar("Piece")


def followed(call: Call, stream: Iterator[Any] | AsyncIterator[Any]) -> Any:
    follower = _afollow(call, stream) if isinstance(stream, AsyncIterator) else _follow(call, stream)
    # A stream that is never started runs none of its code.
    weakref.finalize(follower, call.skip, reasons.CANCELLED).atexit = False
    return follower


def _follow(call: Call, stream: Iterator[Piece]) -> Generator[Piece, None, None]:
    with _ending(call):
        while True:
            with _within(call):
                piece = next(stream, None)
            if piece is None:
                return
            yield _noted(call, piece)


async def _afollow(call: Call, stream: AsyncIterator[Piece]) -> AsyncGenerator[Piece, None]:
    with _ending(call):
        while True:
            with _within(call):
                piece = await anext(stream, None)
            if piece is None:
                return
            yield _noted(call, piece)


def _noted(call: Call, piece: Piece) -> Piece:
    call.streamed.append(piece if isinstance(piece, str) else getattr(piece, "delta", None) or "")
    return piece


@contextmanager
def _within(call: Call) -> Iterator[None]:
    outer = current_call.get()
    current_call.set(call)
    try:
        yield
    finally:
        current_call.set(outer)


@contextmanager
def _ending(call: Call) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        call.fail(error)
        raise
    call.finish("".join(call.streamed))

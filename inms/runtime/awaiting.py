"""Runs a user's async judge, embedder or model for code that is not async."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from typing import TypeVar, cast

T = TypeVar("T")

# One loop serves every call, since async clients keep connections that belong to the loop that opened them.
# By process id, because a forked child has the loop but not its thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def resolved(result: T | Awaitable[T], timeout: float | None = None) -> T:
    """The result itself or, if it is awaitable, what awaiting it gives. After `timeout` it is cancelled."""
    if not inspect.isawaitable(result):
        return result
    return cast(T, asyncio.run_coroutine_threadsafe(asyncio.wait_for(result, timeout), _loop()).result())


def _loop() -> asyncio.AbstractEventLoop:
    if (loop := _loops.get(os.getpid())) is None:
        new = asyncio.new_event_loop()
        if (loop := _loops.setdefault(os.getpid(), new)) is new:
            threading.Thread(target=new.run_forever, name="inms-async", daemon=True).start()
        else:
            new.close()
    return loop

"""Calls to a pool that cannot break or stall the user's chain."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from inms.errors import InmsError, SettingsError, describe
from inms.runtime import failures
from inms.runtime.process import this_process
from inms.settings import RunSettings

if TYPE_CHECKING:
    from inms.pool import SharedMemory

T = TypeVar("T")
PoolOrPath: TypeAlias = "SharedMemory | str | os.PathLike[str] | None"

# While an earlier call still hangs, later ones wait only briefly, and use the full timeout again after a while.
_BRIEF_WAIT = 0.25
_BRIEF_FOR = 30.0


class PoolClient:
    def __init__(self, pool: PoolOrPath, framework_models: Callable[[], tuple[object, object]]) -> None:
        """`framework_models` gives the LLM and the embedder that the user set globally, or None for each."""
        if not (pool is None or isinstance(pool, str | os.PathLike) or hasattr(pool, "agent")):
            raise SettingsError(f"pool= cannot be a {type(pool).__name__}. Pass a SharedMemory or a folder.")
        self._pool = pool
        self._framework_models = framework_models
        self._overdue: tuple[Future[Any], float] | None = None

    def pool(self) -> SharedMemory:
        """The pool, opened if need be. This may block and raise."""
        if self._pool is not None and not isinstance(self._pool, str | os.PathLike):
            return self._pool
        from inms.process_pool import process_pool

        return process_pool(self._pool, *self._framework_models())

    def guarded(self, stage: str, chosen: RunSettings, call: Callable[[SharedMemory], T]) -> T | InmsError:
        """Do work on the pool within the timeout. A failure is logged, counted and returned; strict raises it."""
        try:
            return self._within(chosen.timeout, stage, call)
        except Exception as error:  # noqa: BLE001 - the user's chain must go on
            failures.report(stage, error)
            failure = (
                error
                if isinstance(error, InmsError)
                else InmsError(f"INMS {stage} failed: {describe(error)}")
            )
            if chosen.strict:
                raise failure from (error.__cause__ if failure is error else error)
            return failure

    def begin(self, stage: str, call: Callable[[SharedMemory], T]) -> Future[T]:
        """Start work on the pool, and do not wait."""
        process = this_process()
        try:
            return (process.recalls if stage == "recall" else process.captures).start(
                lambda: call(self.pool())
            )
        except (InmsError, RuntimeError) as error:
            refused: Future[T] = Future()
            refused.set_exception(error)
            return refused

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _within(self, timeout: float, stage: str, call: Callable[[SharedMemory], T]) -> T:
        overdue = self._overdue
        hanging = overdue is not None and not overdue[0].done() and time.monotonic() < overdue[1]
        seconds = min(timeout, _BRIEF_WAIT) if hanging else timeout
        future = self.begin(stage, call)
        if wait([future], seconds).done:
            return future.result()
        if not hanging:
            self._overdue = future, time.monotonic() + _BRIEF_FOR
        # A late recall is of no use, but a late capture still saves the pair.
        if stage == "recall":
            future.cancel()
        future.add_done_callback(lambda late: _report_late(stage, late))
        raise InmsError(
            f"The pool did not answer in {seconds:g} s. It may be loading a model; "
            "if this goes on, check its storage or raise timeout=."
            + ("" if stage == "recall" else " The run is still stored if the pool answers.")
        )


def _report_late(stage: str, future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        failures.report(stage, error)


def open_pools() -> list[SharedMemory]:
    return cast("list[SharedMemory]", list(this_process().pools))

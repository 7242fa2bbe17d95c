"""Wakes, flushes and stops the background work of one open pool."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

from inms.errors import InmsError
from inms.runtime import failures
from inms.runtime.background import BackgroundTask


class PendingWork(Protocol):
    def flush(self, deadline: float) -> bool: ...

    def finish(self, deadline: float) -> None: ...

    def stop(self) -> None: ...


class Lifecycle:
    def __init__(
        self,
        worker: PendingWork,
        tasks: Sequence[BackgroundTask],
        closing: threading.Event,
        resources: ExitStack,
    ) -> None:
        """`tasks` follow the ledger's changes. `resources` are closed last."""
        self._worker = worker
        self._tasks = tasks
        self._closing = closing
        self._resources = resources

    def wake(self) -> None:
        """Call after this process has changed which memories are shared."""
        if not self._closing.is_set():
            for task in self._tasks:
                task.wake()

    def flush(self, deadline: float) -> bool:
        # A list, so that every step runs even if an earlier one fails.
        done = [self._worker.flush(deadline), *(task.finish(deadline) for task in self._tasks)]
        return all(done)

    def finish(self, deadline: float) -> None:
        """Like `flush`, but only for the work that this process started."""
        self._worker.finish(deadline)
        for task in self._tasks:
            if task.has_own_work:
                task.finish(deadline)

    def close(self, timeout: float) -> None:
        self.finish(time.monotonic() + timeout)
        self._closing.set()
        try:
            self._worker.stop()
        except InmsError as error:
            failures.report("close", error)
        for task in self._tasks:
            task.stop()
        self._resources.close()

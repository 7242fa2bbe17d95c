"""What belongs to the process as a whole: the plugins' threads, and the pools to close at exit."""

import atexit
import concurrent.futures.thread  # noqa: F401 - so that its exit hook is older than ours, and runs after it
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from inms.runtime import failures
from inms.runtime.executor import DaemonExecutor
from inms.runtime.open_pools import OpenPools
from inms.runtime.outages import Outages
from inms.runtime.turns import Turns

# Long enough for a usual judge to finish a script's last pair. What is left is picked up later.
_EXIT_SECONDS = 3.0
# A pair that is not yet on disk would be lost, so it gets longer.
_CAPTURE_SECONDS = 20.0
# Lets the run that started some work return first, rather than compete with it for the interpreter lock.
_HEAD_START = 0.02


@dataclass
class Process:
    recalls: DaemonExecutor = field(default_factory=lambda: DaemonExecutor("inms-recall", 16))
    captures: DaemonExecutor = field(default_factory=lambda: DaemonExecutor("inms-capture", 8))
    comparisons: DaemonExecutor = field(default_factory=lambda: DaemonExecutor("inms-compare", 4))
    # These stand in for an event loop's default executor, which belongs to the application. The plugins' calls
    # end within their timeout, and so do not share threads with direct calls, which may not.
    plugin_calls: DaemonExecutor = field(default_factory=lambda: DaemonExecutor("inms-plugin", 64, math.inf))
    direct_calls: DaemonExecutor = field(default_factory=lambda: DaemonExecutor("inms-call", 32))
    outages: Outages = field(default_factory=Outages)
    turns: Turns = field(default_factory=Turns)
    lock: threading.RLock = field(default_factory=threading.RLock)
    pools: OpenPools = field(default_factory=OpenPools)

    def start_unawaited(self, name: str, work: Callable[[], object]) -> None:
        """Start work that no run waits for, though a flush does. A failure is reported under `name`."""

        def reported() -> None:
            time.sleep(_HEAD_START)
            try:
                work()
            except Exception as error:  # noqa: BLE001 - nobody waits for this, so nobody else would report it
                failures.report(name, error)

        self.captures.start(reported)


# By pid, so that a forked child starts afresh.
_processes: dict[int, Process] = {}


def this_process() -> Process:
    if (process := _processes.get(os.getpid())) is None:
        _wind_down_at_exit()
        process = _processes.setdefault(os.getpid(), Process())
    return process


@cache
def _wind_down_at_exit() -> None:
    # By the time `atexit` runs, thread pools refuse work, and importing Chroma needs one, as some judges do.
    # Python has no public hook that runs earlier. This one also runs in multiprocessing's children, and raises
    # if the exit has already begun.
    with suppress(RuntimeError):
        threading._register_atexit(_finish_work)  # type: ignore[attr-defined]  # noqa: SLF001
    atexit.register(_close_pools)


def _finish_work() -> None:
    """The pools stay open: the program's other threads may still be running."""
    this_process().plugin_calls.drain(_EXIT_SECONDS)
    this_process().captures.drain(_CAPTURE_SECONDS)
    deadline = time.monotonic() + _EXIT_SECONDS
    this_process().comparisons.drain(_EXIT_SECONDS)
    for lifecycle in this_process().pools.lifecycles():
        lifecycle.finish(deadline)


def _close_pools() -> None:
    this_process().recalls.drain(_EXIT_SECONDS)
    this_process().direct_calls.drain(_EXIT_SECONDS)
    this_process().pools.close_all()

"""What belongs to the process as a whole: the plugins' threads, and the pools to wind down at exit."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401 - so that its exit hook is older than ours, and runs after it
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from inms.runtime.executor import Caller

if TYPE_CHECKING:
    from inms.pool import SharedMemory

# Long enough for a usual judge to finish a script's last pair. What is left is picked up later.
_EXIT_SECONDS = 3.0
# A pair that is not yet on disk would be lost, so it gets longer.
_CAPTURE_SECONDS = 20.0


@dataclass
class Process:
    recalls: Caller = field(default_factory=lambda: Caller("inms-recall", 16))
    captures: Caller = field(default_factory=lambda: Caller("inms-capture", 8))
    lock: threading.RLock = field(default_factory=threading.RLock)
    pools: set[SharedMemory] = field(default_factory=set)


# By pid, so that a forked child starts afresh.
_processes: dict[int, Process] = {}


def this_process() -> Process:
    if (process := _processes.get(os.getpid())) is None:
        _wind_down_at_exit()
        process = _processes.setdefault(os.getpid(), Process())
    return process


def open_pools() -> list[SharedMemory]:
    return list(this_process().pools)


@cache
def _wind_down_at_exit() -> None:
    # By the time of atexit, thread pools refuse work, and importing Chroma needs one, as some judges do.
    # This earlier hook also runs in multiprocessing's children. It raises if the exit has begun.
    with suppress(RuntimeError):
        threading._register_atexit(_finish_work)  # type: ignore[attr-defined]
    atexit.register(_close_pools)


def _finish_work() -> None:
    """The pools stay open: the program's other threads may still be running."""
    this_process().captures.drain(_CAPTURE_SECONDS)
    deadline = time.monotonic() + _EXIT_SECONDS
    for pool in open_pools():
        pool._opened.finish(deadline)


def _close_pools() -> None:
    this_process().recalls.drain(_EXIT_SECONDS)
    for pool in open_pools():
        pool.close(0)

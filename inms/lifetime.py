"""What belongs to the process as a whole: the plugins' threads, and the pools to close at exit."""

import atexit
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from inms.calls import Caller

# Long enough for a usual judge to finish a script's last pair. What is left is picked up later.
_EXIT_SECONDS = 3.0


@dataclass
class Process:
    caller: Caller = field(default_factory=lambda: Caller("inms-run", 32))
    lock: threading.RLock = field(default_factory=threading.RLock)
    closers: set[Callable[[float], None]] = field(default_factory=set)


# By pid, so that a forked child starts afresh. Its parent's entry stays, so that none of that is ever freed
# in the child, where the destructors would wait for threads that are not there.
_processes: dict[int, Process] = {}


def this_process() -> Process:
    if (process := _processes.get(os.getpid())) is None:
        _close_at_exit()
        process = _processes.setdefault(os.getpid(), Process())
    return process


@cache
def _close_at_exit() -> None:
    atexit.register(_wind_down)


def _wind_down() -> None:
    process = this_process()
    process.caller.drain(_EXIT_SECONDS)
    for close in list(process.closers):
        close(_EXIT_SECONDS)

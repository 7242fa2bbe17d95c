"""Lets threads do short stretches of processor work one after another, which is faster than all at once.

SQLite and NumPy give up the interpreter lock for each row and each array, and among many threads, handing it over
costs as much as the work itself.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A turn that has lasted longer is waiting for something, such as a disk, and nobody queues behind it.
_LONGEST_TURN = 0.02
_LONGEST_WAIT = 0.1


class Turns:
    """Only for speed: a thread that would wait long goes ahead without its turn."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken_at = 0.0

    @property
    def is_taken(self) -> bool:
        return self._lock.locked()

    @contextmanager
    def take(self) -> Iterator[None]:
        is_moving = time.monotonic() - self._taken_at < _LONGEST_TURN
        if not self._lock.acquire(timeout=_LONGEST_WAIT if is_moving else 0):
            yield
            return
        try:
            self._taken_at = time.monotonic()
            yield
        finally:
            self._lock.release()

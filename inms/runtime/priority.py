"""Lets background work give way to calls that a user waits on, with which it shares the interpreter lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Under constant calls, background work still gets a turn this often.
_MAX_WAIT = 0.03


class ForegroundCalls:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._changed:
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def wait_for_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._calls, _MAX_WAIT)

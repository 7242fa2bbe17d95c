"""Lets background work give way to recalls, with which it shares the interpreter lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Under constant reads, background work still gets a turn this often.
_LONGEST_WAIT = 0.03


class Traffic:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._reads = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._changed:
            self._reads += 1
        try:
            yield
        finally:
            with self._changed:
                self._reads -= 1
                self._changed.notify_all()

    def give_way(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._reads, _LONGEST_WAIT)

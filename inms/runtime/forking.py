"""Makes `fork` wait for work in progress that would hang or corrupt the child.

A child gets none of its parent's threads, but all of their locks, half-done imports and SQLite connections.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_MAX_WAIT = 20


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []
        self.forks_waiting = 0


_gate = _Gate()
_before_fork: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()
_chroma_inherited = False


@contextmanager
def delay_forks() -> Iterator[None]:
    """No thread forks while this is held."""
    _install()
    gate, thread = _gate, threading.get_ident()
    with gate.changed:
        while gate.forks_waiting and thread not in gate.inside:
            gate.changed.wait()
        gate.inside.append(thread)
    try:
        yield
    finally:
        with gate.changed:
            gate.inside.remove(thread)
            gate.changed.notify_all()


def before_fork(owner: T, action: Callable[[T], None]) -> None:
    """Run `action` on `owner` before each fork, for as long as `owner` lives."""
    _install()
    _before_fork[owner] = action


def inherited_chroma() -> bool:
    """Whether this is a child in which embedded Chroma would hang, on threads that only its parent has."""
    return _chroma_inherited


@cache
def _install() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_close_gate, after_in_parent=_open_gate, after_in_child=_start_afresh)


def _close_gate() -> None:
    _gate.changed.acquire()
    _gate.forks_waiting += 1
    _gate.changed.wait_for(lambda: set(_gate.inside) <= {threading.get_ident()}, _MAX_WAIT)
    for owner, action in list(_before_fork.items()):
        action(owner)


def _open_gate() -> None:
    _gate.forks_waiting -= 1
    _gate.changed.notify_all()
    _gate.changed.release()


def _start_afresh() -> None:
    global _gate, _chroma_inherited
    _gate = _Gate()
    _chroma_inherited = "chromadb" in sys.modules

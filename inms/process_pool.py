"""The pools that plugins open for themselves: one for each process and location."""

import os
from typing import Any

from inms.errors import EmbedderMismatchError
from inms.pool import SharedMemory, is_closed, set_default_llm
from inms.runtime.failures import warn_once
from inms.runtime.process import this_process
from inms.settings import expanded

_pools: dict[tuple[object, ...], SharedMemory] = {}


def default_pool() -> SharedMemory:
    """Get the pool that plugins use when they are given none.

    Returns:
        The process's pool, opened from the `INMS_*` variables on the first call.

    Raises:
        SettingsError: A variable has a value that is not valid.
        StorageError: The pool cannot be opened.
    """
    return process_pool(None)


def process_pool(path: str | os.PathLike[str] | None, llm: Any = None, embedder: Any = None) -> SharedMemory:
    """`llm` and `embedder` are the framework's global ones. A pool that has its own keeps them."""
    if os.environ.get("INMS_JUDGE"):
        # INMS_JUDGE chooses the judge explicitly, so it overrides the framework's global model.
        llm = None
    named = path or os.environ.get("INMS_PATH")
    place = (named and expanded(named).absolute(), os.environ.get("INMS_LEDGER_URL"))
    with this_process().lock:
        pool = _pools.get(place)
        if pool is None or is_closed(pool):
            pool = _pools[place] = _open(path, llm, embedder)
        elif llm is not None:
            # The other framework may have opened it first, with no model to offer.
            set_default_llm(pool, llm)
        return pool


def _open(path: str | os.PathLike[str] | None, llm: Any, embedder: Any) -> SharedMemory:
    try:
        return SharedMemory(path, llm=llm, embedder=embedder)
    except EmbedderMismatchError as error:
        if embedder is None:
            raise
        # The framework's embedder was set for the user's own index; the pool can do without it.
        pool = SharedMemory(path, llm=llm)
        warn_once(f"INMS keeps the pool's embedder in place of the framework's. {error}")
        return pool

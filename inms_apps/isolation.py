"""Keeps the apps' scratch pools apart from the user's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_inms_variables(*kept: str) -> Iterator[None]:
    """They may name the ledger and the server of a pool in service, where sample pairs must never go."""
    names = [name for name in os.environ if name.upper().startswith("INMS_") and name not in kept]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)

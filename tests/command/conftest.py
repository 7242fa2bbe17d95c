import pytest

from inms import SharedMemory
from tests.command.running import fast_default_embedder, inms  # noqa: F401


@pytest.fixture
def pool(fast_default_embedder):  # noqa: F811
    """The pool that INMS_PATH names."""
    return SharedMemory(judge="none")


@pytest.fixture(autouse=True)
def _no_indexing_at_close(monkeypatch):
    """Reads do not need the index, and bringing it up to date would take most of each test's time."""
    monkeypatch.setattr("inms.runtime.background.Lifecycle.wake", lambda self: None)

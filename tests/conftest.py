import gc
import math
import os
from pathlib import Path

import pytest
from hypothesis import settings

from inms import SharedMemory
from inms.plugin.client import open_pools
from inms.runtime import failures
from inms.runtime.process import this_process
from inms.testing import FastEmbedder, ScriptedJudge

settings.register_profile("inms", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("inms")


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    """No test sees the developer's settings or pool, or leaves a pool open."""
    for variable in [name for name in os.environ if name.startswith("INMS_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("INMS_PATH", str(tmp_path / "default-pool"))
    failures.warn_once.cache_clear()
    open_before = set(open_pools())
    yield
    for pool in set(open_pools()) - open_before:
        # Nobody will read this pool again, so its index need not catch up.
        this_process().pools[pool].finish = lambda deadline: None
        pool.close(0)


def judged(pool):
    """`flush` without the indexing and learning, which take most of its time."""
    pool._await_captures(None)
    return pool._parts.worker.flush(math.inf)


@pytest.fixture
def judge():
    return ScriptedJudge()


@pytest.fixture
def open_pool(tmp_path, judge):
    """Opens the test's pool, with a scripted judge and a fast embedder unless told otherwise."""

    def open_pool(**options):
        return SharedMemory(**{"path": tmp_path / "pool", "llm": judge, "embedder": FastEmbedder()} | options)

    return open_pool


@pytest.fixture
def pool(open_pool):
    return open_pool()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


def pytest_collection_finish():
    # A full collection of every imported framework can pause a busy machine for longer than the plugins' timeout.
    gc.collect()
    gc.freeze()

"""Background threads that die, clocks that step back, and what a process holds on to."""

import gc
import subprocess
import sys
import threading
import tracemalloc
import weakref
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from sqlalchemy import text, update

from inms.ledger.sqlite import SqliteDatabase
from inms.ledger.tables import pairs, workers
from inms.runtime import failures
from inms.text.comparison import content_words
from tests.storage import kills
from tests.storage.pairs import fill, found, only_in_a_folder, pair
from tests.storage.servers import until_it_works

pytestmark = only_in_a_folder

RECALL_AND_FORK = """
import os, sys
from inms import SharedMemory
agent = SharedMemory(sys.argv[1], judge="none").agent("alice")
agent.remember("A week in Morocco?", "Marrakech, then Fez.")
assert agent.recall("Ten days in Morocco?")
for works in (False, True):
    if (child := os.fork()) == 0:
        sys.exit(works and not agent.recall("A trip to Morocco?"))
    assert os.waitpid(child, 0)[1] == 0
"""


class Panic(BaseException):
    pass


def panic_once(monkeypatch, owner, name):
    real, panicked = getattr(owner, name), threading.Event()

    def panic(*arguments):
        monkeypatch.setattr(owner, name, real)
        panicked.set()
        raise Panic

    monkeypatch.setattr(owner, name, panic)
    return panicked


@pytest.mark.parametrize("thread", ["index", "lease", "judge"])
def test_a_thread_that_dies_is_counted_and_restarted(pool, monkeypatch, thread):
    parts, died = pool._parts, failures.counts().get("thread", 0)
    owner, name = {
        "index": (parts._indexing, "_step"),
        "lease": (parts.worker, "_adopt"),
        "judge": (parts.worker._judging, "decide"),
    }[thread]
    panicked = panic_once(monkeypatch, owner, name)
    pool.agent("writer").submit(*pair(1))
    assert panicked.wait(60)

    @until_it_works
    def check():
        stats = pool.stats()
        assert (stats.pairs["accepted"], stats.index_lag, stats.failures.get("thread")) == (1, 0, died + 1)

    check()
    assert all(thread.is_alive() for thread in parts.worker._threads)


def test_a_lease_from_before_the_clock_stepped_back_has_ended(pool):
    database, [id] = pool._parts.database, fill(pool, [1])
    with database.write() as connection:
        connection.execute(workers.insert().values(id="dead", alive_until=database.now + 3_600))
        connection.execute(update(pairs).where(pairs.c.id == id).values(status="pending", owner="dead"))
    assert pool.flush(timeout=60)
    assert found(pool, 1)


def test_pools_that_are_opened_and_never_closed_do_not_pile_up(open_pool, caplog):
    def request(name):
        cycle = {"pool": open_pool(learn=False, exact_search_rows=1_000)}
        cycle["itself"] = cycle
        cycle["pool"].agent("writer").submit(*pair(name))

    handles = psutil.Process().num_fds()
    gc.disable()
    try:
        for name in range(40):
            request(name)
    finally:
        gc.enable()
    assert sum(thread.name == "inms-judge" for thread in threading.enumerate()) <= 16 * 5
    assert psutil.Process().num_fds() - handles < 16 * 10
    assert "never closed" in caplog.text
    with open_pool() as pool:
        assert pool.flush()
        assert pool.stats().pairs["accepted"] == 40


def test_a_ledger_keeps_few_connections_and_none_once_it_is_closed(place):
    def handles():
        return sum(file.path.startswith(place["path"]) for file in psutil.Process().open_files())

    database = SqliteDatabase(Path(place["path"]), timeout=5)
    with ExitStack() as burst:
        for _ in range(20):
            burst.enter_context(database.read())
    assert 0 < handles() <= 5
    with database.read() as in_use:
        database.close()
        assert in_use.scalar(text("SELECT 1")) == 1
    assert handles() == 0

    held = weakref.ref(database)
    del database, in_use
    gc.collect()
    assert held() is None


def test_the_caches_keep_only_a_few_long_texts(place):
    def held_after(numbers):
        for number in numbers:
            content_words(" ".join(f"word{number}x{word}" for word in range(1_000)))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, later = held_after(range(10)), held_after(range(10, 40))
    finally:
        tracemalloc.stop()
    assert later < 1.5 * first


@pytest.mark.real_models
def test_a_child_forked_after_a_recall_exits_cleanly(place):
    subprocess.run(
        [sys.executable, "-c", RECALL_AND_FORK, place["path"]], cwd=kills.ROOT, timeout=120, check=True
    )

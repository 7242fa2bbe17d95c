"""Several processes on one pool: at work together, forked, killed, or just gone."""

import json
import multiprocessing
import shutil
import subprocess
import sys

import pytest

from inms.ingest import leases
from inms.testing import ScriptedJudge
from tests.storage import kills
from tests.storage.pairs import assert_all_findable, fill, found, only_in_a_folder, pair
from tests.storage.writer import work

SCRIPT_WITH_A_JUDGE_THAT_HANGS = """
import json, os, sys, threading
from inms import SharedMemory
from inms.ingest import leases
from inms.testing import FastEmbedder
from tests.storage.writer import pair

leases.LEASE_SECONDS = 3
pool = SharedMemory(**json.loads(sys.argv[1]), embedder=FastEmbedder(), llm=lambda _: threading.Event().wait())
for name in range(5):
    pool.agent("script").submit(*pair(name))
"""


def test_eight_processes_write_read_and_forget_past_several_syncs(place):
    writers = [kills.start_writer(place, f"w{number}", count=120, sync_every=40) for number in range(8)]
    lines = [line for writer in writers for line in writer.communicate()[0].splitlines()]
    assert [writer.returncode for writer in writers] == [0] * 8
    assert kills.check(place, lines) == 8 * 108


def test_nothing_acknowledged_is_lost_to_kills(place):
    lines, _ = kills.kill_writers(place, 4)
    assert kills.check(place, lines) > 0


def test_a_reader_finds_what_another_process_wrote(pool, place):
    fill(pool, [0])
    assert_all_findable(pool, place, [0])
    with kills.start_writer(place, "other", count=5, sync_every=3) as writer:
        assert writer.wait() == 0
    assert all(found(pool, f"otherx{number}") for number in range(5))


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"], ids=["exits", "is killed"])
def test_pairs_left_by_a_script_are_each_judged_once_by_later_workers(open_pool, place, ending):
    script = [sys.executable, "-c", SCRIPT_WITH_A_JUDGE_THAT_HANGS + ending, json.dumps(place)]
    assert subprocess.run(script, cwd=kills.ROOT, timeout=120).returncode == (-9 if ending else 0)
    judge = ScriptedJudge()
    pools = [open_pool(judge=judge) for _ in range(3)]
    assert all(pool.flush() for pool in pools)
    assert sorted(judge.calls) == [pair(name) for name in range(5)]
    assert {record.author for record in pools[0].records()} == {"script"}


@only_in_a_folder
def test_a_slow_worker_keeps_its_pairs_past_its_lease(open_pool, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 4)
    other_judge = ScriptedJudge()
    other = open_pool(judge=other_judge)
    slow = open_pool(judge=ScriptedJudge(lambda *_: 0 if other.flush(timeout=5) else 80))
    assert slow.agent("writer").remember(*pair(1)).status == "accepted"
    assert other_judge.calls == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_use_the_pool_that_their_parent_opened(open_pool, place):
    pool = open_pool()
    fill(pool, range(20))
    assert_all_findable(pool, place, range(20))
    pool.agent("parent").submit(*pair("during"))

    def child(prefix):
        assert found(pool, 3)
        work(pool, prefix, count=12, sync_every=100)
        assert pool.flush()
        pool.close()

    children = [multiprocessing.get_context("fork").Process(target=child, args=[f"c{n}"]) for n in range(2)]
    for process in children:
        process.start()
    for process in children:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in children] == [0, 0]
    assert_all_findable(pool, place, [*range(20), "during", "c0x0", "c1x11"])


@only_in_a_folder
def test_a_long_backlog_is_indexed_outside_the_users_process(open_pool, place, monkeypatch):
    monkeypatch.setattr("inms.index.sync._MAX_ROWS_IN_PROCESS", 5)
    pool, written_here = open_pool(learn=False), []
    monkeypatch.setattr(pool._parts.index, "_apply", lambda _, changes: written_here.extend(changes))
    fill(pool, range(20))
    assert (pool.flush(), written_here) == (True, [])
    assert_all_findable(pool, place, range(20))


@only_in_a_folder
def test_where_no_helper_can_run_the_backlog_is_indexed_all_the_same(open_pool, place, monkeypatch, caplog):
    monkeypatch.setattr("inms.index.sync._MAX_ROWS_IN_PROCESS", 5)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    pool = open_pool(learn=False)
    fill(pool, range(20))
    pool.flush()
    assert "The process that writes the index failed" in caplog.text
    assert_all_findable(pool, place, range(20))

import asyncio
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pytest

import inms
from inms import (
    BacklogFullError,
    InmsError,
    InputError,
    SettingsError,
    SharedMemory,
    StorageError,
    default_pool,
)
from inms.testing import FakeClock, FastEmbedder, ScriptedJudge

MOROCCO = ("A week in Morocco?", "Marrakech, the Sahara, then Fez.")
ROME = ("A weekend in Rome?", "The Forum, then Trastevere.")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_exports():
    assert set(inms.__all__) == {
        *("SharedMemory", "Agent", "default_pool", "Verdict", "Hit", "Record", "RunRecord", "Stats"),
        *("Guidance", "Step", "Judge", "Embedder"),
        *("Checkpoint", "Learning", "Lift"),
        *("InmsError", "InputError", "SettingsError", "StorageError", "EmbedderMismatchError"),
        *("BacklogFullError", "ModelError", "MissingExtraError", "AccessError"),
    }
    assert all(getattr(inms, name) for name in inms.__all__)


def test_one_agent_recalls_what_another_taught(open_pool):
    pool = open_pool(clock=FakeClock(86_400))
    alice = pool.agent("alice", domain="plans")
    first = alice.remember(*MOROCCO)
    second = alice.submit(*ROME, model="small-1", sources=[first.id])
    assert pool.flush()
    assert second.done()

    hits = pool.agent("bob", domain="plans").recall("Ten days in Morocco?")
    assert [(hit.prompt, hit.answer, hit.author, hit.score) for hit in hits] == [
        (*MOROCCO, "alice", 80),
        (*ROME, "alice", 80),
    ]
    assert hits[0].similarity > hits[1].similarity
    record = pool.get(second.result().id)
    assert (record.model, record.sources, record.created_at) == (
        "small-1",
        (first.id,),
        datetime(1970, 1, 2, tzinfo=UTC),
    )


def test_each_domain_is_its_own_pool_unless_a_reader_asks_across(pool):
    for domain in ("plans", "logic", "literary"):
        pool.agent("alice", domain=domain).remember(*MOROCCO)

    def read(**options):
        return sorted(hit.domain for hit in pool.agent("bob", domain="plans").recall("Morocco?", **options))

    assert read() == ["plans"]
    assert read(domains="logic") == ["logic"]
    assert read(domains=["plans", "logic", "plans"]) == ["logic", "plans"]
    assert read(domains="*") == ["literary", "logic", "plans"]
    assert read(k=0) == []


def test_a_tenant_sees_its_own_pairs_and_the_common_ones(pool):
    agent = pool.agent("alice")
    agent.remember(*MOROCCO)
    assert [agent.remember(*ROME, tenant=tenant).status for tenant in ("north", "south")] == ["accepted"] * 2
    seen = [
        len(agent.recall("A week?", tenant=t, domains=d))
        for t in ("north", "west", None)
        for d in (None, "*")
    ]
    assert seen == [2, 2, 1, 1, 1, 1]
    unmarked = agent.remember("A day in Oslo?", "The fjord.")
    assert (unmarked.status, unmarked.id) == ("rejected", None)
    assert "common=True" in unmarked.reason
    assert agent.remember("A day in Oslo?", "The fjord.", common=True).status == "accepted"


async def test_the_async_twins_leave_the_loop_free(open_pool):
    loop_ran = threading.Event()
    agent = open_pool(llm=ScriptedJudge(lambda *_: 80 * loop_ran.wait(30))).agent("alice")
    remembering = asyncio.create_task(agent.aremember(*MOROCCO))
    submitted = await agent.asubmit(*ROME)
    loop_ran.set()
    assert (await remembering).status == (await asyncio.wrap_future(submitted)).status == "accepted"
    assert [hit.answer for hit in await agent.arecall("Morocco?", k=1)] == [MOROCCO[1]]


def test_a_full_backlog_is_refused_without_waiting_for_the_judge(open_pool):
    released = threading.Event()
    pool = open_pool(llm=ScriptedJudge(lambda *_: 80 * released.wait(30)), max_backlog=3)
    futures = [pool.agent("alice").submit(f"Question {number}?", "Answer.") for number in range(3)]
    with pytest.raises(BacklogFullError, match="max_backlog is 3"):
        pool.agent("alice").submit(*ROME)
    assert not pool.flush(timeout=0.1)
    released.set()
    assert [future.result().status for future in futures] == ["accepted"] * 3
    assert len(pool.agent("alice").remember_many([(f"More {n}?", "Answer.") for n in range(10)])) == 10


def test_a_pair_forgotten_while_it_is_judged_stays_forgotten(open_pool):
    def forget_then_score(*_):
        pool.forget(next(pool.records(status="pending")).id)
        return 80

    pool = open_pool(llm=ScriptedJudge(forget_then_score))
    assert pool.agent("alice").remember(*ROME).status == "skipped"
    assert pool.agent("alice").recall(ROME[0]) == []


def test_a_laxer_judge_takes_leftovers_only_when_flushed(open_pool, caplog):
    released = threading.Event()
    strict = open_pool(llm=ScriptedJudge(lambda *_: released.wait(30)), judge_workers=1)
    futures = [strict.agent("alice").submit(*pair) for pair in (MOROCCO, ROME)]
    strict.close(0)
    assert "will be judged later" in futures[1].result().reason

    lax = open_pool(judge="none")
    assert not lax._parts.leases.any_abandoned(lax._parts.gate.judge.strength)
    assert lax.flush()
    released.set()
    assert lax.stats().pairs["accepted"] == 2
    assert "stricter" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.remember(None, "Answer."), "prompt must be text, but is NoneType"),
        (lambda agent: agent.submit("Question?", b"bytes"), "answer must be text, but is bytes: b'bytes'"),
        (
            lambda agent: agent.remember("Question?", "x" * 200_001),
            "200,001 characters; the limit is 200,000",
        ),
        (lambda agent: agent.remember("Question?", "half \ud83d"), "at position 5"),
        (lambda agent: agent.remember("Q\x00", "Answer."), "at position 1"),
        (lambda agent: agent.remember(*ROME, tenant=""), "tenant is blank"),
        (lambda agent: agent.remember(*ROME, tenant="north", common=True), "one of the two"),
        (lambda agent: agent.remember_many([ROME, ("Question?", 7)]), "Pair 2: The answer must be text"),
        (lambda agent: agent.remember_many(["ab"]), "Pair 1 is 'ab'"),
        (lambda agent: agent.recall(["list"]), "must be text"),
        (lambda agent: agent.recall("Question?", k=101), "from 0 to 100"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(pool, call, message):
    with pytest.raises(InputError, match=message):
        call(pool.agent("alice"))
    assert not any(pool.stats().pairs.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 60}, "no setting 'treshold'. Did you mean 'threshold'"),
        ({"threshold": 150}, "threshold cannot be 150"),
        ({"judge": "gpt"}, "no judge 'gpt'"),
        ({"llm": "gpt"}, "cannot be a name"),
        ({"llm": 7}, "cannot be used as a model"),
        ({"embedder": 7}, "embedder= cannot be"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(SettingsError, match=message):
        SharedMemory(**options)


def test_settings_come_from_arguments_then_variables(open_pool, monkeypatch, caplog):
    monkeypatch.setenv("INMS_THRESHOLDS", '{"general": 90}')
    monkeypatch.setenv("INMS_TRESHOLD", "1")
    assert open_pool().agent("alice").remember(*ROME).status == "rejected"
    assert open_pool(thresholds={}).agent("alice").remember(*ROME).status == "accepted"
    assert caplog.text.count("Did you mean 'INMS_THRESHOLD'") == 1
    for bad, message in (('{"general": "high"}', "INMS_THRESHOLDS"), ("general=90", "valid JSON")):
        monkeypatch.setenv("INMS_THRESHOLDS", bad)
        with pytest.raises(SettingsError, match=message):
            open_pool()


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"file/pool cannot be made.*INMS_PATH"):
        SharedMemory(tmp_path / "file" / "pool")


def test_a_closed_pool_says_so_and_the_default_pool_reopens():
    pool = default_pool()
    assert default_pool() is pool
    pool.close()
    pool.close()
    with pytest.raises(InmsError, match="is closed"):
        pool.agent("alice").recall("Question?")
    assert default_pool() is not pool


def test_500_writes_and_reads_make_no_connection_and_no_more_threads(pool, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    agent = pool.agent("alice")
    counts, before = [], threading.active_count()
    for number in range(500):
        agent.submit(f"Question {number}?", f"Answer {number}.")
        agent.recall(f"Question {number}?")
        if number in (99, 499):
            assert pool.flush()
            counts.append(threading.active_count())
    assert (attempts, pool.stats().pairs["accepted"]) == ([], 500)
    # Each starts when first needed: two judges, a model call for each, the lease, the index and learning.
    assert max(counts) - before <= 7


def test_importing_has_no_side_effects_and_loads_nothing_heavy(tmp_path):
    heavy = "{'chromadb', 'onnxruntime', 'torch', 'alembic', 'inms.pool'}"
    code = "import sys, threading, inms, langchain_inms, llamaindex_inms\n"
    code += f"print({heavy} & set(sys.modules), threading.active_count())"
    assert run_python(code).stdout == "set() 1\n"
    assert not (tmp_path / "default-pool").exists()


def test_a_script_that_just_exits_leaves_its_pair_judged_and_indexed(tmp_path):
    script = run_python(
        "import concurrent.futures.thread, inms, inms.testing as t\n"
        "pool = inms.SharedMemory(llm=t.ScriptedJudge(), embedder=t.FastEmbedder())\n"
        f"pool.agent('alice').submit(*{ROME})"
    )
    assert script.stderr == ""
    assert SharedMemory(embedder=FastEmbedder(), judge="none").stats().pairs["accepted"] == 1
    assert list(tmp_path.rglob("chroma.sqlite3"))

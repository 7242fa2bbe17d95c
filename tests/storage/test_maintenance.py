import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from inms import EmbedderMismatchError, InputError, SharedMemory, StorageError, maintenance
from inms.testing import FastEmbedder, ScriptedJudge
from inms_apps.cli import app
from tests.storage.pairs import (
    assert_all_findable,
    collection_name,
    fill,
    found,
    only_in_a_folder,
    pair,
    plain_client,
)


def everything(pool):
    return [list(pool.records(status=status)) for status in ("accepted", "rejected")]


def test_doctor_finds_and_repairs_what_was_changed_behind_our_back(open_pool, place):
    with open_pool() as pool:
        ids = fill(pool, range(30))
    assert maintenance.doctor(**place).index_faults == []
    with plain_client(place) as client:
        collection = client.get_collection(collection_name(place))
        collection.delete(ids[:2])
        collection.upsert([ids[2], "stranger"], [FastEmbedder().embed_query("other")] * 2)

    looked = maintenance.doctor(repair=False, **place)
    assert sorted(looked.index_faults) == [
        "Entries in the index that the ledger does not hold: 1.",
        "Pairs that the index lacks: 2.",
        "Pairs with a wrong vector in the index: 1.",
    ]
    assert not looked.repaired
    assert maintenance.doctor(**place).repaired
    assert_all_findable(open_pool(), place, range(30))


def test_a_backup_taken_under_writes_restores_whole(pool, place, tmp_path):
    fill(pool, range(1_200))
    backed_up = threading.Event()

    def keep_writing():
        for name in range(1_200, 5_000):
            fill(pool, [name])
            if backed_up.is_set():
                break

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(keep_writing)
        count = maintenance.backup(tmp_path / "backup", **place)
        backed_up.set()
        writing.result()
    pool.close(0)

    assert maintenance.restore(tmp_path / "backup", tmp_path / "restored") == count >= 1_200
    restored = SharedMemory(tmp_path / "restored", embedder=FastEmbedder(), judge="none", learn=False)
    assert_all_findable(restored, {"path": tmp_path / "restored"}, range(count))
    with pytest.raises(StorageError, match="already holds pairs"):
        maintenance.restore(tmp_path / "backup", **place)


def test_a_moved_pool_is_whole_on_the_servers_and_its_folder_takes_no_more(folder, servers):
    judge = ScriptedJudge(lambda prompt, _: 10 if "bad" in prompt else 80)
    old = SharedMemory(**folder, llm=judge, embedder=FastEmbedder())
    ids = fill(old, range(40))
    old.agent("writer").remember(*pair("bad"))
    old.forget(ids[0])
    old.flush()

    assert maintenance.move(**servers | folder) == 40

    new = SharedMemory(**servers, llm=judge, embedder=FastEmbedder(), exact_search_rows=0)
    assert everything(new) == everything(old)
    assert new.learning.status() == old.learning.status()
    fill(new, [40])
    assert_all_findable(new, servers, range(1, 41))
    with pytest.raises(StorageError, match="has moved to a server"):
        old.agent("writer").submit(*pair("late"))


def test_a_move_that_is_refused_leaves_the_folder_in_use(folder, servers):
    old, taken = (SharedMemory(**place, judge="none", embedder=FastEmbedder()) for place in (folder, servers))
    fill(old, [1])
    fill(taken, [2])
    with pytest.raises(StorageError, match="already holds pairs"):
        maintenance.move(**servers | folder)
    with pytest.raises(InputError, match="INMS_LEDGER_URL"):
        maintenance.move(**folder)
    assert fill(old, [3])


def test_reembedding_resumes_and_takes_in_what_was_written_meanwhile(open_pool, place):
    old = open_pool(learn=False)
    ids = fill(old, range(600))
    new_embedder = FastEmbedder(size=96, seed=1)

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        maintenance.reembed(new_embedder, progress=interrupt, **place)
    fill(old, [600])
    old.forget(ids[0])
    assert found(old, 5)

    progress = []
    assert maintenance.reembed(new_embedder, progress=lambda *step: progress.append(step), **place) == 600
    assert progress[0][0] >= 255
    assert progress[-1] == (600, 600)
    with pytest.raises(EmbedderMismatchError):
        found(old, 5)
    assert old.agent("writer").remember(*pair(601)).status == "failed"
    old.close()
    new = open_pool(embedder=new_embedder, learn=False)
    assert new.flush()
    assert_all_findable(new, place, range(1, 602))


@only_in_a_folder
@pytest.mark.real_models
def test_the_commands(open_pool, place, tmp_path, monkeypatch):
    def inms(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        return result.exit_code, result.stdout

    with open_pool() as pool:
        fill(pool, range(3))
    monkeypatch.setenv("INMS_PATH", place["path"])
    shutil.rmtree(f"{place['path']}/index")
    assert inms("doctor", "--no-repair")[0] == 1
    assert "was rebuilt" in inms("doctor")[1]
    assert inms("doctor")[0] == 0
    assert "3 pairs" in inms("reembed", "all-MiniLM-L6-v2")[1]
    assert "3 pairs" in inms("backup", tmp_path / "backup")[1]
    assert "3 pairs" in inms("restore", tmp_path / "backup", "--path", tmp_path / "restored")[1]
    assert found(SharedMemory(tmp_path / "restored"), 1)
    with pytest.raises(StorageError, match="no pool at"):
        inms("doctor", "--path", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()

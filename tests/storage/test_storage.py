"""What a pool does in both set-ups: a folder, and PostgreSQL with a Chroma server."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from inms import EmbedderMismatchError, InputError, StorageError
from inms.ledger import copying
from inms.ledger.migrations import VERSION_TABLE
from inms.retrieval.exact import ExactSearch
from inms.testing import FastEmbedder, ScriptedJudge
from tests.storage.pairs import (
    assert_all_findable,
    collection_name,
    fill,
    found,
    only_in_a_folder,
    pair,
    plain_client,
)


def test_a_write_is_visible_to_a_pool_that_was_already_open(open_pool):
    reader, writer = open_pool(), open_pool()
    assert not found(reader, 1)
    for name in range(3):
        fill(writer, [name])
        assert found(reader, name)
        assert writer.flush()
        assert reader.flush()
        assert found(reader, name)


@pytest.mark.parametrize("exact_search_rows", [0, 1_000])
def test_a_forgotten_pair_is_gone_for_every_reader_and_can_be_taught_again(open_pool, exact_search_rows):
    reader, writer = open_pool(exact_search_rows=exact_search_rows), open_pool()
    first, _ = fill(writer, [1, 2])
    assert found(reader, 1)
    assert reader.flush()
    writer.forget(first)
    writer.forget(first)
    assert not found(reader, 1)
    assert found(reader, 2)
    assert reader.get(first) is None
    fill(writer, [1])
    assert found(reader, 1)
    with pytest.raises(InputError, match="no memory 'nothing'"):
        writer.forget("nothing")


def test_any_chroma_client_can_read_the_collection(open_pool, place):
    with open_pool() as pool:
        kept, forgotten = fill(pool, [1, 2], model="some-model")
        pool.flush()
        pool.forget(forgotten)
    with plain_client(place) as client:
        stored = client.get_collection(collection_name(place)).get()
    assert stored["ids"] == [kept]
    [document], [metadata] = stored["documents"], stored["metadatas"]
    assert (document[: metadata["prompt_chars"]], document[metadata["prompt_chars"] + 2 :]) == pair(1)
    assert (metadata["author"], metadata["domain"], metadata["model"]) == ("loader", "general", "some-model")


def test_a_caught_up_index_answers_without_a_scan_of_the_ledger(pool, place, monkeypatch):
    fill(pool, range(700))
    found(pool, 0)
    assert pool.flush()
    monkeypatch.setattr(ExactSearch, "scan", None)
    assert_all_findable(pool, place, range(0, 700, 10))


def test_a_small_tenant_is_found_in_the_index_behind_many_nearer_strangers(pool):
    strangers = [(f"How is the parcel packed, case {number}?", "Tightly.") for number in range(400)]
    pool.agent("writer").remember_many(strangers, tenant="large")
    fill(pool, range(3), tenant="small")
    for _ in ("from the ledger", "from the index"):
        hits = pool.agent("reader").recall("How is the parcel packed?", k=5, tenant="small")
        assert sorted(hit.answer for hit in hits) == [pair(name)[1] for name in range(3)]
        assert pool.flush()


def test_eight_threads_with_one_pair_leave_one_record_and_one_judge_call(open_pool):
    all_asked = threading.Barrier(8)
    judge = ScriptedJudge()
    pools = [open_pool(judge=judge), open_pool(judge=judge)]

    def remember(number):
        all_asked.wait()
        return pools[number % 2].agent(f"agent{number}").remember(*pair(1))

    with ThreadPoolExecutor(8) as threads:
        verdicts = list(threads.map(remember, range(8)))
    assert sorted(verdict.status for verdict in verdicts) == ["accepted"] + ["duplicate"] * 7
    assert len({verdict.id for verdict in verdicts}) == len(list(pools[0].records())) == len(judge.calls) == 1


@pytest.mark.parametrize("other", [FastEmbedder(size=64), FastEmbedder(seed=1)], ids=["size", "same size"])
def test_another_embedder_is_refused_at_open(open_pool, other):
    with open_pool() as pool:
        fill(pool, [1])
    with pytest.raises(EmbedderMismatchError, match="inms reembed"):
        open_pool(embedder=other)
    with pytest.raises(EmbedderMismatchError, match="Pass such an object"):
        open_pool(embedder=None)
    assert found(open_pool(), 1)


def test_of_two_embedders_on_a_new_pool_the_first_to_write_wins(open_pool):
    first, second = open_pool(), open_pool(embedder=FastEmbedder(seed=1))
    fill(first, [1])
    assert second.agent("writer").remember(*pair(2)).status == "failed"
    with pytest.raises(EmbedderMismatchError):
        found(second, 1)
    assert first.flush()
    assert found(first, 2)


def test_a_newer_format_is_refused_untouched(open_pool, place):
    with open_pool() as pool:
        fill(pool, [1])
        pool.flush()
        with pool._parts.database.write() as connection:
            connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))

    def files():
        return {path: path.read_bytes() for path in Path(place["path"]).rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(StorageError, match=r"format 9999, from a newer INMS.*Upgrade"):
        open_pool()
    assert files() == before


def test_the_migrations_build_the_schema_that_the_code_uses(pool):
    with pool._parts.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, copying.metadata) == []


def test_many_pools_can_create_one_ledger_at_once(open_pool):
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda name: fill(open_pool(), [name]), range(6)))
    assert open_pool().stats().pairs["accepted"] == 6


def test_odd_text_comes_back_unchanged(pool):
    prompt, answer = (
        "100% of 'a'; DROP TABLE inms_pairs; -- :name %(x)s 五言 🎉?",
        "  {braces}\\n\r\n\ttabs " + "x" * 20_000,
    )
    verdict = pool.agent("o'brien", domain="a/b %").remember(prompt, answer, tenant="$or")
    assert pool.flush()
    [hit] = pool.agent("reader", domain="a/b %").recall(prompt, tenant="$or")
    assert (hit.id, hit.prompt, hit.answer) == (verdict.id, prompt, answer)


@only_in_a_folder
def test_a_folder_is_private_and_opens_no_port(pool, place):
    sockets = psutil.Process().net_connections()
    fill(pool, [1])
    pool.flush()
    top = Path(place["path"])
    assert [
        path for path in [top, *top.iterdir()] if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    ] == []
    assert set(psutil.Process().net_connections()) <= set(sockets)

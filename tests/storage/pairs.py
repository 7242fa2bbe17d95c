"""Numbered pairs, and the checks that none of them is lost."""

from pathlib import Path
from urllib.parse import urlsplit

import chromadb
import pytest

from inms import maintenance
from tests.storage.writer import pair

only_in_a_folder = pytest.mark.parametrize("place", ["folder"], indirect=True)
only_on_servers = pytest.mark.parametrize("place", ["servers"], indirect=True)


def fill(pool, names, **options):
    verdicts = pool.agent("loader").remember_many(map(pair, names), **options)
    assert {verdict.status for verdict in verdicts} == {"accepted"}
    return [verdict.id for verdict in verdicts]


def found(pool, name, **options):
    prompt, answer = pair(name)
    return answer in [hit.answer for hit in pool.agent("reader").recall(prompt, **options)]


def assert_all_findable(pool, place, names):
    """Straight away, and again from an index that has caught up and is sound."""
    names = list(names)
    assert [name for name in names[:: len(names) // 20 + 1] if not found(pool, name)] == []
    assert pool.flush()
    assert maintenance.doctor(repair=False, **place).index_faults == []
    assert [name for name in names if not found(pool, name)] == []
    # A pair's very prompt is looked up in the ledger, so it takes other words to try Chroma's search.
    reader, some = pool.agent("reader"), [pair(name) for name in names[:: len(names) // 50 + 1]]
    missed = [
        answer for prompt, answer in some if answer not in [hit.answer for hit in reader.recall(f"{prompt}!")]
    ]
    assert len(missed) <= len(some) // 10


def plain_client(place):
    """Chroma's own client, as another program would open the collection."""
    if "chroma_url" in place:
        return chromadb.HttpClient("127.0.0.1", urlsplit(place["chroma_url"]).port)
    [database] = Path(place["path"]).rglob("chroma.sqlite3")
    return chromadb.PersistentClient(database.parent)


def collection_name(place):
    return place.get("chroma_collection", "inms")

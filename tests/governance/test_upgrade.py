"""A pool in the format before spaces opens whole."""

import json

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, Table, insert, update

from inms import maintenance
from inms.ledger import migrations
from inms.ledger.postgres import PostgresDatabase
from inms.ledger.sqlite import SqliteDatabase
from inms.ledger.tables import pack
from inms.retrieval.embedders import TextEmbedder
from inms.retrieval.pool_embedder import PROBE
from inms.testing import FastEmbedder
from inms.text.fingerprints import fingerprint
from tests.governance.common import LOGIN, REFUNDS, answers


def write_format_0002(place):
    url, embedder = place.get("ledger_url"), TextEmbedder(FastEmbedder())
    database = PostgresDatabase(url, 30) if url else SqliteDatabase(place["path"], 30)
    with database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(migrations._HERE))
        command.upgrade(config, "0002")
        state, pairs, runs = (
            Table(f"inms_{n}", MetaData(), autoload_with=connection) for n in ("state", "pairs", "runs")
        )
        probe = pack(embedder.embed([PROBE])[0])
        connection.execute(update(state).values(head=2, space="vectors", embedder=embedder.name, probe=probe))
        same = {"domain": "general", "tenant": "", "created_at": 1}
        for seq, (id, pair, sources) in enumerate(
            (("first", REFUNDS, []), ("second", LOGIN, ["first", "first"])), 1
        ):
            own = {
                "id": id,
                "seq": seq,
                "prompt": pair[0],
                "answer": pair[1],
                "sources": sources,
                "author": id,
            }
            stored = {"fingerprint": fingerprint(*pair), "vector": pack(embedder.embed([pair[0]])[0])}
            connection.execute(insert(pairs), same | own | stored | {"status": "accepted", "rigour": 0})
        run = {
            "id": "run",
            "agent": "second",
            "memory_ids": ["first"],
            "held_out": False,
            "pair_id": "second",
        }
        connection.execute(insert(runs), same | run)
    database.close()


def test_an_earlier_pool_keeps_its_pairs_lineage_and_runs(open_pool, place):
    write_format_0002(place)
    pool = open_pool()
    assert answers(pool.agent("bob")) == {REFUNDS[1], LOGIN[1]}
    assert pool.agent("bob").remember(*REFUNDS).status == "duplicate"
    found = pool.retract(author="first", dry_run=True)
    assert (found.derived_ids, found.run_ids, pool.get("second").space) == (("second",), ("run",), "common")
    assert pool.flush()
    [mark_file] = place["path"].rglob("mark.json")
    stored = json.loads(mark_file.read_text())
    del stored["mark"]["edition"]
    mark_file.write_text(json.dumps(stored))
    # An earlier index lacks each memory's space, so it is replaced.
    assert pool.flush()
    assert json.loads(mark_file.read_text())["mark"]["generation"] != stored["mark"]["generation"]
    assert maintenance.doctor(repair=False, **place).index_faults == []

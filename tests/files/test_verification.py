import csv
import io

import pytest

from inms import SharedMemory
from inms.plugin import reasons
from tests.files.conftest import counts, stored
from tests.files.test_whole import lines, rewrite
from tests.verification.runs import QUESTION, RIGHT, WRONG, run

REFUSED = "Which river runs through Prague?"


@pytest.fixture
def source(inms, tmp_path, monkeypatch):
    """A pool with a corrected, a withdrawn and a verified answer, and a run that left only its question."""
    monkeypatch.setattr("inms.runtime.background.Lifecycle.wake", lambda self: None)
    with SharedMemory(tmp_path / "source", judge="none") as pool:
        pool.agent("ann").remember(QUESTION, RIGHT)
        pool.correct(run(pool, recalls=False).id, RIGHT)
        pool.feedback(
            run(pool, "On the moon.", "Where is Bern?", aliases=["trace-7"], recalls=False).id, False
        )
        pool.feedback(run(pool, "In Norway.", "Where is Oslo?", recalls=False).id, True)
        run(pool, lambda begun: begun.skip(reasons.NO_ANSWER), REFUSED, recalls=False)
        inms("export", tmp_path / "all.jsonl", "--path", tmp_path / "source")
        yield pool


def test_a_round_trip_keeps_verification_corrections_aliases_and_outcomes(inms, source, tmp_path):
    assert counts(inms("import", tmp_path / "all.jsonl", "--json")) == {"restored": 5}
    assert inms("export").out == (tmp_path / "all.jsonl").read_text("utf-8")
    assert stored() == {id: source.get(id) for id in stored()}
    with SharedMemory(judge="none") as pool:
        assert [each.outcome for each in pool.runs()] == [None, True, False, False]
        assert pool.agent("eve").remember("Where is Bern?", "On the moon.").status == "rejected"
        assert pool.agent("eve").remember(QUESTION, WRONG).status == "rejected"
        pool.feedback("trace-7", True)
        pool.retract([record.id for record in pool.records() if record.corrects])
        assert {record.answer for record in pool.records()} == {RIGHT, WRONG, "On the moon.", "In Norway."}


def test_no_export_has_a_kept_question_and_those_in_use_have_nothing_withdrawn(inms, source, tmp_path):
    assert REFUSED not in (tmp_path / "all.jsonl").read_text("utf-8")
    chats, table = (
        inms("export", "--format", form, "--path", tmp_path / "source").out for form in ("chat", "csv")
    )
    for text in (WRONG, "On the moon.", REFUSED):
        assert text not in chats + table
    assert [(row["answer"], row["verification"]) for row in csv.DictReader(io.StringIO(table))] == [
        (RIGHT, "none"),
        (RIGHT, "correction"),
        ("In Norway.", "outcome"),
    ]


@pytest.mark.parametrize("options", [(), ("--judge", "none")])
def test_through_the_gate_a_file_claims_no_verification_and_replaces_nothing(inms, source, tmp_path, options):
    with SharedMemory(judge="none") as pool:
        own = pool.agent("zoe").remember(QUESTION, "Perth").id
    entries = [
        each | {"corrects": own} if "corrects" in each else each for each in lines(tmp_path / "all.jsonl")
    ]
    rewrite(tmp_path / "all.jsonl", [each for each in entries if each.get("author") != "ann"])
    assert counts(inms("import", tmp_path / "all.jsonl", "--json", *options)) == {
        "accepted": 2,
        "rejected": 2,
    }
    assert {(r.status, r.verification, r.corrects) for r in stored().values()} == {("accepted", "none", None)}


def test_share_verified_holds_an_exports_pairs_even_in_an_empty_pool(inms, source, tmp_path):
    inms("import", tmp_path / "all.jsonl", "--share", "verified")
    assert {(record.status, record.verification) for record in stored().values()} == {("review", "none")}


def test_an_export_of_version_one_gets_what_an_upgraded_pool_does(inms, tmp_path):
    def memory(id, **fields):
        texts = {"prompt": f"What is {id}?", "answer": f"It is {id}.", "author": "ann", "domain": "general"}
        return {"type": "memory", "id": id, "status": "accepted", "created_at": at(0)} | texts | fields

    def thumb(pair_id, good, second):
        ids = {"id": f"{pair_id}-{second}", "pair_id": pair_id, "run_id": f"run-{pair_id}"}
        return {"type": "feedback", "good": good, "shares": {}, "created_at": at(second)} | ids

    def at(second):
        return f"2026-01-01T00:00:0{second}+00:00"

    blamed_run = {"id": "run-blamed", "agent": "ann", "domain": "general", "created_at": at(0)}
    entries = [
        {"type": "inms-export", "version": 1, "policy": {}},
        memory("given", judge="local", score=70),
        memory("captured", judge="local", score=70, run_id="run-captured"),
        memory("scored", judge="gpt", score=80, run_id="run-scored"),
        memory("poor", judge="gpt", score=10, status="rejected"),
        memory("praised", judge="none", standing=0.3, run_id="run-praised"),
        memory("blamed", judge="gpt", score=80, standing=-0.3),
        {"type": "run", "memory_ids": [], "held_out": False} | blamed_run,
        thumb("praised", True, 1),
        thumb("blamed", False, 3),
        thumb("blamed", True, 2),
        {"type": "end"},
    ]
    rewrite(tmp_path / "old.jsonl", entries)
    assert inms("import", tmp_path / "old.jsonl").code == 0
    assert {id: (record.verification, record.plausibility) for id, record in stored().items()} == {
        "given": ("none", None),
        "captured": ("none", 0.5),
        "scored": ("judge", None),
        "poor": ("none", None),
        "praised": ("outcome", None),
        "blamed": ("none", 0),
    }
    with SharedMemory() as pool:
        assert [each.outcome for each in pool.runs()] == [False]

import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inms import SharedMemory
from inms.transfer.snapshot import Snapshot
from inms_apps.files.formulas import guarded, unguarded
from tests.files.conftest import counts, stored

AWKWARD = ["=1+1", "- one\r\n- two", " @SUM(A1)", "'=quoted", "\ttab", "＝1", '007, "so"\u2028 é ', "+44;=1"]


@pytest.fixture
def filled(fast_default_embedder):
    with SharedMemory(judge=lambda prompt, answer: answer != "Wrong.") as pool:
        ann = pool.agent("ann")
        ann.remember("Where is Rome?", "In Italy.", confidence=0.3, evidence="=a map")
        ann.remember("Where is Oslo?", "Wrong.")
        ann.remember("My notes?", "Private.", space="private")
        pool.agent("night", role="background").remember("A guess?", "Unreviewed.")
        ann.remember("Our plan?", "Gold.", tenant="acme")
        ann.remember("Our plan?", "Silver.", tenant="beta")


def answers(done):
    return [json.loads(line)["messages"][1]["content"] for line in done.out.splitlines()]


def test_chats_hold_only_what_all_may_see_unless_told(inms, filled):
    done = inms("export", "--format", "chat")
    turns = [{"role": "user", "content": "Where is Rome?"}, {"role": "assistant", "content": "In Italy."}]
    assert json.loads(done.out) == {"messages": turns}
    assert "Tenants' pairs left out: 2." in done.err
    assert answers(inms("export", "--format", "chat", "--tenant", "acme")) == ["Gold."]
    assert answers(inms("export", "--format", "chat", "--space", "private:ann")) == ["Private."]
    assert answers(inms("export", "--format", "chat", "--mix")) == [
        "In Italy.",
        "Private.",
        "Gold.",
        "Silver.",
    ]


def test_csv_has_no_formula_and_comes_back_to_the_letter(inms, filled, tmp_path):
    with SharedMemory(judge="none") as pool:
        pool.agent("=bob").remember_many([(f"-{n}?", text) for n, text in enumerate(AWKWARD)], common=True)
    assert inms("export", tmp_path / "a.csv", "--json").json["memories"] == 12
    rows = csv.reader(io.StringIO((tmp_path / "a.csv").read_bytes().decode("utf-8-sig"), newline=""))
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@＝"))] == []
    assert inms("import", tmp_path / "a.csv", "--trusted", "--path", tmp_path / "new").code == 0

    def shown(path):
        fields = ("prompt", "answer", "author", "tenant", "space", "mark")
        kept = [r for r in stored(path).values() if r.status == "accepted" and not r.unreviewed]
        return {tuple(getattr(record, name) for name in fields) for record in kept}

    assert shown(tmp_path / "new") == shown(None)


@given(st.text("'=+-@ \t\r\na;\""))
def test_the_guard_can_be_undone(text):
    assert unguarded(guarded(text)) == text
    for cell in re.split("[;\r\n]", guarded(text)):
        assert not cell.lstrip().startswith(tuple("=+-@"))


def test_csv_does_not_bring_back_what_was_forgotten(inms, filled, tmp_path):
    inms("export", tmp_path / "a.csv")
    with SharedMemory() as pool:
        pool.forget(tenant="acme")
    assert counts(inms("import", tmp_path / "a.csv", "--json")) == {"duplicate": 3, "rejected": 1}


def test_a_file_is_replaced_only_when_asked_and_only_whole(inms, filled, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    (file := folder / "a.jsonl").write_text("mine")
    refused = inms("export", file)
    assert (refused.code, "--force" in refused.err) == (2, True)

    def full_disk(self):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "memories", full_disk)
        assert inms("export", file, "--force").code == 1
    assert (list(folder.iterdir()), file.read_text()) == ([file], "mine")
    assert inms("export", file, "--force").out.startswith("Wrote 6 memories")
    assert file.read_text("utf-8") == inms("export").out


def test_there_must_be_a_pool_and_a_place_to_write(inms, filled, tmp_path):
    assert inms("export", tmp_path / "a.jsonl", "--path", tmp_path / "none").code == 1
    assert [inms("export", tmp_path / name).code for name in ("gone/a.jsonl", "a.xlsx", ".")] == [2, 2, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["default-pool"]


def test_a_mistyped_name_is_an_error_and_changes_nothing(inms, filled, save):
    file = save("keep.jsonl", "mine")
    for command in (("export", file, "--force"), ("forget",)):
        done = inms(*command, "--tenant", "Acme")
        assert (done.code, "'Acme'. Did you mean 'acme'?" in done.err) == (2, True)
    assert file.read_text() == "mine"
    assert inms("export", file, "--force", "--tenant", "acme").out.startswith("Wrote 1 memory ")


def test_json_needs_a_file(inms, filled):
    done = inms("export", "--json")
    assert (done.code, done.out) == (2, "")


def test_an_export_that_is_judged_again_gets_advice_that_works(inms, filled, tmp_path, monkeypatch):
    monkeypatch.setattr("inms_apps.cli.importing.judge_named", lambda name: "none")
    inms("export", tmp_path / "a.jsonl")
    inms(
        "remember",
        "Where is Bern?",
        "In Switzerland.",
        "--agent",
        "ann",
        "--judge",
        "none",
        "--path",
        tmp_path / "new",
    )
    done = inms("import", tmp_path / "a.jsonl", "--judge", "none", "--path", tmp_path / "new")
    assert "--trusted, with no --judge" in done.out
    assert "--trusted" not in done.err

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from inms import SharedMemory
from inms.testing import FastEmbedder
from tests.conftest import judged
from tests.files.conftest import SECRET
from tests.verification.runs import QUESTION, RIGHT, WRONG, pair_of, run


@pytest.fixture
def in_a_project(tmp_path, monkeypatch):
    """A working folder with the user's own checks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_checks.py").write_text(
        "from pydantic import BaseModel\n"
        "class City(BaseModel):\n    name: str\n"
        "def is_canberra(question, answer):\n    print('checking')\n    return answer == 'Canberra'\n"
    )
    yield tmp_path
    sys.modules.pop("own_checks", None)


def test_feedback_takes_any_id_of_a_run_and_says_what_it_did(inms, pool):
    begun = run(pool, aliases=["trace-7"])
    id = pair_of(pool, begun).id
    assert f"{id} is verified." in inms("feedback", "trace-7", "good").out
    bad = inms("feedback", "trace-7", "bad", "--json").json
    assert (bad["effect"], bad["run_id"], bad["withdrawn"]) == ("withdrawn", begun.id, [id])
    assert "has the status rejected" in inms("feedback", id, "bad").out
    assert "is now shared" in inms("feedback", begun.id, "good").out
    assert (pool.get(id).status, pool.get(id).verification) == ("accepted", "outcome")


def test_a_correction_is_made_shown_counted_and_reversed(inms, pool):
    wrong = pool.agent("ann").remember(QUESTION, WRONG).id
    assert "verification none" in inms("review", "suggestions").out
    done = inms("correct", wrong, RIGHT, "--by", "maria", "--json")
    assert (done.code, done.json["verification"], done.json["corrects"]) == (0, "correction", wrong)
    for command in (["list"], ["search", QUESTION], ["show", done.json["id"]]):
        assert "correction" in inms(*command).out
        assert '"verification": "correction"' in inms(*command, "--json").out
    counted = inms("stats", "--json").json["verification"]
    assert counted == {"none": 0, "judge": 0, "outcome": 0, "correction": 1}
    assert inms("review", "suggestions", "--json").json == []
    assert f"{done.json['id']} has its place" in inms("feedback", wrong, "good").out
    inms("retract", done.json["id"])
    assert [record.id for record in pool.records()] == [wrong]


def test_a_refused_correction_exits_with_one_and_a_redacted_one_says_so(inms, pool):
    wrong = pool.agent("ann").remember(QUESTION, WRONG).id
    refused = inms("correct", wrong, f"Use {SECRET}")
    assert (refused.code, "secret" in refused.out, "not taken" in refused.err) == (1, True, True)
    assert pool.get(wrong).status == "accepted"
    pool.access.apply_policy({"secrets": "redact"})
    redacted = inms("correct", wrong, f"Use {SECRET}", "--json")
    assert (redacted.code, redacted.json["redacted"], "taken out" in redacted.err) == (0, True, True)
    assert inms("correct", "nothing", RIGHT).code == 2


def test_a_run_that_stored_no_question_needs_one(inms, pool):
    begun = run(pool, capture=False)
    assert "no answer in the pool" in inms("feedback", begun.id, "bad").out
    assert inms("correct", begun.id, RIGHT).code == 2
    assert inms("correct", begun.id, RIGHT, "--question", QUESTION).code == 0
    assert [(record.prompt, record.answer) for record in pool.records()] == [(QUESTION, RIGHT)]


def test_without_the_pools_embedder_it_says_so_and_loses_nothing(inms):
    pool = SharedMemory(judge="none", embedder=FastEmbedder())
    id = pool.agent("ann").remember(QUESTION, WRONG).id
    refused = inms("correct", id, RIGHT)
    assert (refused.code, "not stored" in refused.err, "inms reembed" in refused.err) == (1, True, True)
    assert (pool.get(id).status, sum(pool.stats().pairs.values())) == ("accepted", 1)
    assert inms("feedback", id, "good").code == inms("feedback", id, "bad").code == 0
    waiting = inms("feedback", id, "good")
    assert (waiting.code, "not shared yet" in waiting.out) == (1, True)
    judged(pool)
    assert (pool.get(id).status, pool.get(id).verification) == ("accepted", "outcome")


def test_a_relevance_score_is_not_shown_as_a_score(inms):
    stored = inms(
        "remember", QUESTION, "The capital of Australia is Sydney.", "--judge", "relevance", "--json"
    )
    assert stored.json["score"] > 0
    assert "score" not in inms("search", QUESTION).out
    fields = {line.split()[0] for line in inms("show", stored.json["id"]).out.splitlines()}
    assert fields & {"score", "relevance"} == {"relevance"}


def test_a_users_function_verifies_or_rejects(inms, pool, in_a_project):
    options = ("--check", "own_checks:is_canberra", "--share", "verified", "--json")
    right, wrong = (inms("remember", QUESTION, answer, *options) for answer in (RIGHT, WRONG))
    assert (right.code, right.json["status"], right.json["verification"]) == (0, "accepted", "outcome")
    assert (wrong.code, wrong.json["reason"]) == (1, "It failed its check.")


def test_only_the_option_holds_a_pair_until_it_is_verified(inms, pool, monkeypatch):
    monkeypatch.setenv("INMS_SHARE", "verified")
    assert inms("remember", "Where is Rome?", "In Italy.", "--json").json["status"] == "accepted"
    held = inms("remember", QUESTION, RIGHT, "--share", "verified", "--json").json
    assert held["status"] == "review"
    assert inms("feedback", held["id"], "good", "--json").json["effect"] == "shared"


@pytest.mark.parametrize(
    ("check", "passes", "fails"),
    [
        ("one_of=Canberra, Perth", "Canberra", "Sydney"),
        ("matches_schema=city.json", '{"name": "Canberra"}', '{"town": "Sydney"}'),
        ("matches_schema=own_checks:City", '{"name": "Canberra"}', '{"town": "Sydney"}'),
        ("sql_runs=geo.db", "SELECT name FROM city", "SELECT name FROM town"),
    ],
)
def test_an_import_meets_a_shipped_check(inms, pool, in_a_project, check, passes, fails):
    (in_a_project / "city.json").write_text(json.dumps({"type": "object", "required": ["name"]}))
    with closing(sqlite3.connect("geo.db")) as database:
        database.execute("CREATE TABLE city (name TEXT)")
    rows = [{"prompt": QUESTION, "answer": answer} for answer in (passes, fails)]
    (in_a_project / "pairs.json").write_text(json.dumps(rows))
    done = inms("import", "pairs.json", "--check", check, "--judge", "none", "--json")
    assert [row["reason"] for row in done.json["not_taken"]] == ["It failed its check."]
    assert "--trusted" not in done.err
    assert [(record.answer, record.verification) for record in pool.records()] == [(passes, "none")]


def test_a_check_that_cannot_be_used_stops_the_command_before_it_writes(inms, in_a_project):
    for check, told in (
        ("is_canberra", "MODULE:FUNCTION"),
        ("one_of=", "MODULE:FUNCTION"),
        ("sql=postgresql://ann:hunter2@localhost/geo", "sql_runs=DATABASE"),
        ("nowhere:check", "ModuleNotFoundError"),
        ("own_checks:missing", "AttributeError"),
        ("own_checks:__doc__", "two arguments"),
        ("own_checks:City", "two arguments"),
        ("matches_schema=missing.json", "missing.json"),
        ("sql_runs=missing.db", "missing.db"),
    ):
        done = inms("remember", QUESTION, RIGHT, "--check", check)
        assert (done.code, told in done.err, "hunter2" in done.err) == (2, True, False), check
    assert not (in_a_project / "default-pool").exists()

"""The ready-made checks. Each gives False for a wrong form, and otherwise None."""

import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from enum import Enum

import pytest
from pydantic import BaseModel
from sqlalchemy import create_engine, event, text

from inms import InmsError, InputError
from inms.checks import matches_schema, one_of, sql_runs
from tests.evaluation.chat_server import chat_server


class Ticket(BaseModel):
    category: str
    priority: int = 0


class Mood(Enum):
    GOOD = "positive"
    BAD = "negative"


SCHEMA = {
    "type": "object",
    "properties": {"category": {"$ref": "#/$defs/name"}, "priority": {"type": "integer"}},
    "required": ["category"],
    "$defs": {"name": {"type": "string"}},
}


@pytest.mark.parametrize("schema", [SCHEMA, Ticket], ids=["JSON schema", "Pydantic"])
def test_matches_schema(schema):
    check = pickle.loads(pickle.dumps(matches_schema(schema)))
    right = [
        '{"category": "bug"}',
        'Here it is:\n```json\n{"category": "bug", "priority": 2}\n```\nAnything else?',
        '```json {"category": "bug"}```',
        '`{"category": "bug"}`',
        '<think>Hm.</think>{"category": "see ```this```"}',
    ]
    wrong = ["", "bug", "{}", '{"category": 3}', '{"category": "bug"', '{"category": "bug", "priority": NaN}']
    assert [check("?", answer) for answer in right] == [None] * len(right)
    assert {check("?", answer) for answer in (*wrong, "[" * 100_000, "\ud800")} == {False}


def test_a_schema_that_refers_to_another_document_is_refused_and_nothing_is_fetched(monkeypatch):
    with chat_server() as server:
        monkeypatch.setattr(server, "verify_request", lambda *_: server.requests.append("connected"))
        with pytest.raises(InputError, match="fetches no other document"):
            matches_schema({"properties": {"a": {"items": {"$ref": f"{server.url}/schema.json"}}}})
    assert server.requests == []


def test_a_schema_is_read_in_its_own_dialect():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "integer"}]}
    assert [matches_schema(schema)("?", answer) for answer in ('[1, "a"]', '["a"]')] == [None, False]


@pytest.mark.parametrize("labels", [["positive", "negative"], Mood, {"Positive": 1, "negative": 2}])
def test_one_of(labels):
    check = pickle.loads(pickle.dumps(one_of(labels)))
    right = ["positive", "Positive.", ' "negative"\n', "**positive**", "'positive'.", "```\npositive\n```"]
    assert [check("?", answer) for answer in right] == [None] * len(right)
    assert {check("?", answer) for answer in ("", "neutral", "not positive", "positive, negative")} == {False}


def test_symbols_within_a_label_count():
    check = one_of(["C++", 5, "why?"])
    answers = ("c++.", "5", "why?", "C", "-5", ".5")
    assert [check("?", answer) for answer in answers] == [None] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: matches_schema({"type": "text"}), r"not valid at \$.type"),
        (lambda: matches_schema({"$schema": 7}), "not valid"),
        (lambda: matches_schema({"$ref": "#/$defs/missing"}), "not within it"),
        (lambda: matches_schema(Ticket(category="bug")), "model class"),
        (lambda: matches_schema('{"type": "object"}'), "as a dict"),
        (lambda: one_of("spam"), "list of labels"),
        (lambda: one_of([]), "list of labels"),
        (lambda: one_of(["spam", None]), "list of labels"),
        (lambda: one_of(["spam"])("?", None), "as text"),
        (lambda: sql_runs("no-such.sqlite"), "no SQLite file at 'no-such.sqlite'"),
        (lambda: sql_runs(":memory:"), "in memory"),
        (lambda: sql_runs(create_engine("sqlite://")), "in memory"),
        (lambda: sql_runs("mysql://app:hunter2@db/shop"), "mysql is read-only"),
        (lambda: sql_runs("postgresql://app:hunter2@db:port/shop"), "cannot read this URL"),
        (lambda: sql_runs("host=db password=hunter2"), "no SQLite file"),
        (lambda: sql_runs(7), "cannot take"),
        (lambda: sql_runs("shop.sqlite", timeout=0), "timeout"),
    ],
)
def test_a_bad_argument_is_refused_at_once(make, message):
    with pytest.raises(InputError, match=message) as raised:
        make()
    assert "hunter2" not in str(raised.value)


def test_importing_loads_no_large_library():
    code = (
        "import sys, inms.checks; print({'sqlalchemy', 'jsonschema', 'pydantic', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


CREATE = "CREATE TABLE city (name text); INSERT INTO city VALUES ('Fez'), ('Rabat')"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
QUERIES = [
    "SELECT name FROM city",
    "select name from city where name like 'X%' or name = ':a; b';",
    "Try this:\n```sql\nSELECT count(*) FROM city; -- all of them\n```",
    "`SELECT 1`",
    ENDLESS.format("i"),
]
NOT_QUERIES = [
    "",
    "-- nothing",
    "There are two cities.",
    "SELECT nam FROM city",
    "SELECT * FROM town",
    "SELECT 1; SELECT 2",
    "SELECT 1; COMMIT; DELETE FROM city",
    "SELECT 1\0",
    "SELECT '\ud800'",
    "DELETE FROM city RETURNING name",
    "DROP TABLE city",
    "CREATE TEMP TABLE other (a int)",
    "COMMIT",
]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "my shop #1.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(CREATE)
    return path


@pytest.fixture(params=["path", "URL", "engine"])
def database(request, file):
    url = f"sqlite:///{file}"
    return {"path": file, "URL": url, "engine": create_engine(url)}[request.param]


def test_sql_runs_on_sqlite_and_changes_nothing(database, file):
    check, before = sql_runs(database), file.read_bytes()
    right = [*QUERIES, "SELECT value FROM json_each('[1]')", "PRAGMA table_info(city)"]
    copy = file.with_name("copy.sqlite")
    wrong = [*NOT_QUERIES, f"VACUUM INTO '{copy}'", f"ATTACH '{copy}' AS c", "PRAGMA journal_mode = WAL"]
    assert {sql: check("?", sql) for sql in right + wrong} == dict.fromkeys(right) | dict.fromkeys(
        wrong, False
    )
    assert (file.read_bytes(), copy.exists()) == (before, False)


def test_a_slow_locked_damaged_or_missing_database_cannot_tell(database, file):
    check = sql_runs(database, timeout=0.05)
    with pytest.raises(InmsError, match=r"0\.05 s"):
        check("?", ENDLESS.format("count(*)"))
    with closing(sqlite3.connect(file)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InmsError, match=r"locked|no reply"):
            check("?", QUERIES[0])
    for damage in (lambda: file.write_text("not a database " * 99), file.unlink):
        damage()
        with pytest.raises(InmsError, match=r"cannot tell|no reply"):
            check("?", QUERIES[0])
    assert not file.exists()


def test_an_engines_own_functions_work_and_its_connections_stay_writable(file):
    engine = create_engine(f"sqlite:///{file}")
    event.listen(engine, "connect", lambda connection, _: connection.create_function("shout", 1, str.upper))
    assert sql_runs(engine)("?", "SELECT shout(name) FROM city") is None
    with engine.begin() as connection:
        assert connection.execute(text("DELETE FROM city")).rowcount == 2
    engine.dispose()


def test_a_sql_check_can_be_pickled_and_hides_its_password(file):
    assert pickle.loads(pickle.dumps(sql_runs(file)))("?", QUERIES[0]) is None
    assert "hunter2" not in repr(sql_runs("postgresql://app:hunter2@db/shop"))

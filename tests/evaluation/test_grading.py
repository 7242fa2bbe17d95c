import sqlite3
from contextlib import closing

import pytest

from inms import InputError
from inms_apps.evaluation.grading import CallGrader, QueryGrader, TextGrader, choose_grader

LARGE = "SELECT name FROM city WHERE people > 1"


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "my cities?.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE city (name, people); INSERT INTO city VALUES ('Rome', 3), ('Fez', 1), ('Lima', 9)"
        )
    return path


@pytest.mark.parametrize(
    ("answer", "right", "f1"),
    [
        ("Play(year = '1999', artist='A, B')", True, 1),
        ('```python\nPlay(artist="A, B", year="1999")\n```', True, 1),
        ('Play(artist="A, B")', False, 0.8),
        ('Find(artist="A, B", year="2000")', False, 1 / 3),
        ('Play(artist="A, B", year="19', False, 0),
        ("", False, 0),
    ],
)
def test_a_call_is_graded_by_its_name_and_its_set_of_arguments(answer, right, f1):
    assert CallGrader().grade(answer, 'Play(artist="A, B", year="1999")') == (right, pytest.approx(f1))


def test_text_is_right_apart_from_case_and_spacing():
    assert TextGrader().grade(" card  Lost", "Card lost") == (True, 1)
    assert TextGrader().grade("-5", "5").right is False


def test_the_grader_follows_the_references(database):
    assert type(choose_grader(["f(a=1)", "g()"], None)) is CallGrader
    assert type(choose_grader(["f(a=1)", "Rome"], None)) is TextGrader
    assert type(choose_grader([LARGE], database)) is QueryGrader


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("```sql\nSELECT name FROM city WHERE name != 'Fez' ORDER BY name;\n```", True),
        ("SELECT name FROM city", False),
        (f"{LARGE} UNION ALL {LARGE}", False),
        ("Rome and Lima", False),
    ],
)
def test_a_query_is_right_if_it_gives_the_same_rows(database, answer, right):
    assert QueryGrader(database).grade(answer, LARGE).right is right


def test_an_empty_answer_does_not_match_an_empty_result(database):
    assert not QueryGrader(database).grade("", "SELECT name FROM city WHERE people > 99").right


def test_a_query_can_neither_write_nor_run_for_ever(database, tmp_path, monkeypatch):
    monkeypatch.setattr("inms_apps.evaluation.grading._QUERY_SECONDS", 0.01)
    grader, before = QueryGrader(database), database.read_bytes()
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    for answer in ("DELETE FROM city", f"VACUUM INTO '{tmp_path / 'copy'}'", endless):
        assert not grader.grade(answer, LARGE).right
    assert database.read_bytes() == before
    assert not (tmp_path / "copy").exists()


def test_a_missing_database_and_a_failing_reference_are_named(database, tmp_path):
    with pytest.raises(InputError, match=r"absent\.db cannot be read"):
        QueryGrader(tmp_path / "absent.db")
    with pytest.raises(InputError, match=r"no such table: town.*Check --database"):
        QueryGrader(database).grade(LARGE, "SELECT * FROM town")


def test_queries_that_differ_only_in_values_share_a_template(database):
    template = QueryGrader(database).template
    assert template("SELECT a0 WHERE b = 'x' AND c > 1") == template('select a0 where b = "y z" and c > 25')
    assert template("SELECT a0") != template("SELECT a1")

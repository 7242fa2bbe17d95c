"""What `inms stats`, the console and an export make of a teacher's calls."""

from dataclasses import replace

import pytest

from inms.admin import PoolAdmin, Price
from inms.ledger.tables import taught_calls
from inms.teaching.store import CallNote
from inms.types import as_datetime
from tests.command.running import fast_default_embedder, inms  # noqa: F401
from tests.console.conftest import address, client, words  # noqa: F401
from tests.teaching.models import Scripts, ask, taught_model

DAY = 86_400
PRICES = {"small": Price(1, 2), "large": Price(10, 20)}
TOKENS = (
    "student_input",
    "student_output",
    "teacher_input",
    "teacher_output",
    "injected",
    "spared_input",
    "spared_output",
)
CALL = CallNote(
    run_id="",
    domain="desk",
    agent="a",
    setup="s",
    student="small",
    teacher="large",
    quality=0.95,
    answered_by="teacher",
    reason="unsure",
    signals=None,
    chance=None,
    audit_rate=None,
    **dict(zip(TOKENS, (3_000, 500, 1_000, 500, 2_000, 0, 0), strict=True)),
)
AUDIT = replace(CALL, reason="audit", audit_rate=0.125)
STOOD = replace(
    AUDIT,
    answered_by="student",
    reason="confident",
    teacher_input=0,
    teacher_output=0,
    spared_input=1_000,
    spared_output=500,
)


def note(pool, *groups):
    """Each group is a count, a call, whether it agreed, and how many days ago it was."""
    calls = [group for count, *group in groups for _ in range(count)]
    for number, (call, agreed, age) in enumerate(calls):
        pool._parts.teaching.add(replace(call, run_id=str(number)), agreed, pool._parts.clock() - age * DAY)


@pytest.fixture
def history(pool):
    note(pool, (20, CALL, False, 1), (9, AUDIT, True, 0), (1, AUDIT, False, 0), (70, STOOD, None, 0))


def test_share_quality_and_money(pool, history):
    [found] = PoolAdmin(pool).savings(0, PRICES)
    assert [(day.calls, day.by_teacher) for day in found.days] == [(20, 20), (80, 10)]
    assert (found.teacher_share, found.quality.audits) == (0.3, 10)
    # Wilson's interval for 1 in 10 runs from 1.79% to 40.42%.
    assert (found.quality.value, found.quality.low, found.quality.high) == pytest.approx(
        (0.93, 0.717, 0.9875), abs=1e-3
    )
    assert (found.money.teacher_alone, found.money.spent, found.money.saved) == pytest.approx((2, 1, 1))


def test_no_quality_is_claimed_before_the_first_audit(pool):
    note(pool, (3, STOOD, None, 0))
    assert PoolAdmin(pool).savings(0, {})[0].quality is None


@pytest.fixture
def stats(inms, open_pool, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("INMS_PATH", str(tmp_path / "pool"))
    return lambda *options: inms("stats", *options)


def test_stats(history, stats):
    shown = " ".join(stats("--price", "small=1,2", "--price", "large=10,20").out.split())
    for figure in ("30% of them", "93.0% (71.7% to 98.7%) by 10 audits", "1.0000 of the 2.0000"):
        assert figure in shown
    assert stats("--days", 1, "--json").json["teaching"][0]["calls"] == 80


@pytest.mark.parametrize(
    ("price", "named"), [("small=1", "gpt-4o=2.5,10"), ("small=$1,2", "'$1'"), ("smal=1,2", "large, small")]
)
def test_a_bad_price_is_named(history, stats, price, named):
    outcome = stats("--price", price)
    assert outcome.code != 0
    assert named in " ".join(outcome.err.split())


def test_the_console(pool, client):  # noqa: F811
    assert "No model had a teacher" in words(client.get("/savings"))
    note(pool, (20, CALL, False, 1), (9, AUDIT, True, 0), (1, AUDIT, False, 0), (70, STOOD, None, 0))
    prices = {"in:small": 1, "out:small": 2, "in:large": 10, "out:large": 20}
    shown = words(client.get("/savings", params=prices))
    for figure in (
        "large teaches small",
        "30% of 100 calls",
        "93.0%",
        "71.7% to 98.7%",
        "50% of what the teacher",
    ):
        assert figure in shown
    assert "'2,5'" in words(client.get("/savings", params=prices | {"out:small": "2,5"}), 400)


def calls_in(pool):
    rows = pool._parts.database.rows(taught_calls.select().order_by("created_at"))
    return [row._asdict() | {"created_at": as_datetime(row.created_at)} for row in rows]


@pytest.mark.parametrize("whose", [{"tenant": "acme"}, {"user": "ann"}])
def test_erasure_takes_the_calls_too(pool, whose):
    for settings in (whose, {}):
        ask(taught_model("langchain", Scripts(), pool, **settings))
    kept = calls_in(pool)[1:]
    pool.forget(**whose)
    assert calls_in(pool) == kept != []


def test_an_export_restores_the_calls(pool, open_pool, inms, tmp_path):  # noqa: F811
    ask(taught_model("langchain", Scripts(), pool))
    assert inms("export", tmp_path / "pool.jsonl", "--path", tmp_path / "pool").code == 0
    assert inms("import", tmp_path / "pool.jsonl", "--path", tmp_path / "copy").code == 0
    assert calls_in(open_pool(path=tmp_path / "copy", embedder=None, llm=None)) == calls_in(pool) != []

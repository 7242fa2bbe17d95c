"""What holds for `with_teacher` in both frameworks."""

import pytest

from inms import SettingsError, checks
from inms.admin import PoolAdmin
from inms.ledger.tables import taught_calls
from tests.contract.rows import ModelDown
from tests.teaching.models import ANSWER, DRAFT, QUESTION, WAYS, ask, stored

every_way = pytest.mark.parametrize("way", WAYS)


def said(call):
    return "\n".join(text for _, text in call)


def comparisons(pool):
    return [row.agreed for row in pool._parts.database.rows(taught_calls.select().order_by("created_at"))]


@every_way
def test_on_a_new_pool_the_teacher_answers_and_its_answer_is_a_correction(build, pool, way):
    assert ask(build(), way=way) == (ANSWER, {"answered_by": "teacher", "reason": "learning"})
    assert stored(pool) == [(QUESTION, ANSWER, "correction")]
    assert [record.model for record in pool.records()] == ["large"]


@every_way
def test_a_trusted_student_answers_alone(build, pool, scripts, trust_student, way):
    trust_student()
    assert ask(build(), way=way) == (DRAFT, {"answered_by": "student", "reason": "confident"})
    assert not scripts.teacher.calls
    assert stored(pool) == [(QUESTION, DRAFT, "none")]


@every_way
def test_an_audited_draft_is_never_seen(build, pool, trust_student, way):
    trust_student(audit_rate=1)
    assert ask(build(), way=way) == (ANSWER, {"answered_by": "teacher", "reason": "audit"})
    assert [record.answer for record in pool.records()] == [ANSWER]
    assert comparisons(pool) == [False]


def test_the_student_and_other_agents_are_shown_the_teachers_answers(build, pool, scripts):
    model = build()
    ask(model)
    ask(model, "How do I reset my forgotten password?")
    assert ANSWER in said(scripts.student.calls[1])
    assert ANSWER not in said(scripts.teacher.calls[1])
    assert pool.agent("other").recall(QUESTION)[0].answer == ANSWER


@every_way
def test_the_teacher_answers_for_a_student_that_fails(build, pool, scripts, trust_student, way):
    trust_student()
    scripts.student.fails = True
    before = pool.stats().failures.get("student", 0)
    assert ask(build(), way=way) == (ANSWER, {"answered_by": "teacher", "reason": "student_failed"})
    assert pool.stats().failures["student"] == before + 1


@every_way
def test_the_student_answers_for_a_teacher_that_fails(build, pool, scripts, way):
    scripts.teacher.fails = True
    before = pool.stats().failures.get("teacher", 0)
    assert ask(build(), way=way) == (DRAFT, {"answered_by": "student", "reason": "teacher_failed"})
    assert pool.stats().failures["teacher"] == before + 1
    assert stored(pool) == [(QUESTION, DRAFT, "none")]


@every_way
def test_the_caller_gets_the_error_if_both_fail(build, pool, scripts, way):
    scripts.student.fails = scripts.teacher.fails = True
    with pytest.raises(ModelDown):
        ask(build(), way=way)
    assert stored(pool) == []


def test_the_teacher_answers_while_the_pool_is_down(build, pool, scripts, monkeypatch):
    monkeypatch.setattr(pool._parts.teaching, "calibration", lambda *_: 1 / 0)
    assert ask(build()) == (ANSWER, {"answered_by": "teacher", "reason": "no_pool"})
    assert not scripts.student.calls


def test_a_reply_that_we_cannot_read_still_reaches_the_caller(build, pool, framework, monkeypatch):
    monkeypatch.setattr(f"{framework}_inms.taught_calls.BothModels.read", lambda *_: 1 / 0)
    before = pool.stats().failures.get("teaching", 0)
    assert ask(build())[0] == ANSWER
    assert (stored(pool), pool.stats().failures["teaching"]) == ([], before + 1)


def test_a_draft_that_was_cut_off_does_not_stand(build, scripts, trust_student):
    trust_student()
    scripts.student.cut_off = True
    assert ask(build())[1]["reason"] == "unusable"


def test_a_teachers_answer_that_was_cut_off_is_given_but_not_stored(build, pool, scripts):
    scripts.teacher.cut_off = True
    assert ask(build())[0] == ANSWER
    assert (stored(pool), comparisons(pool)) == ([], [None])


def test_a_draft_that_fails_the_check_does_not_stand(build, scripts, trust_student):
    trust_student()
    scripts.student.answer, scripts.teacher.answer = "passwords", "login"
    model = build(check=checks.one_of(["login", "billing"]))
    assert ask(model) == ("login", {"answered_by": "teacher", "reason": "failed_check"})


def test_a_teachers_answer_that_fails_the_check_is_not_shared(build, pool):
    ask(build(check=lambda question, answer: False))
    assert stored(pool) == []


def test_a_teachers_answer_keeps_to_the_rules_of_sharing(build, pool, scripts):
    scripts.teacher.answer = "I have noted your phone number, +44 20 7946 0958."
    ask(build(user="ann"), "Please note my phone number, +44 20 7946 0958.")
    assert "7946" in pool.agent("other").recall("Please note my phone number", user="ann")[0].answer
    assert "7946" not in str(pool.agent("other").recall("Please note my phone number", user="bob"))


def test_a_persons_correction_outranks_the_teachers_later_answer(build, pool, scripts):
    model, right = build(), "Passwords are reset only by the service desk."
    ask(model)
    pool.correct(model.last_run.id, right, by="maria")
    for scripts.teacher.answer in (ANSWER, "Reset a forgotten password with the link in the email."):
        ask(model)
        assert [hit.answer for hit in pool.agent("other").recall(QUESTION)] == [right]


def test_a_run_records_the_tokens_of_each_model(build, pool):
    model = build()
    ask(model)
    first = model.last_run.tokens
    ask(model)
    second = model.last_run.tokens
    assert (first.injected, first.student_input) == (0, first.teacher_input)
    assert second.student_input - second.teacher_input == second.injected > 0
    assert [(run.answered_by, run.answered_because, run.tokens) for run in pool.runs()] == [
        ("teacher", "learning", tokens) for tokens in (second, first)
    ]
    [found] = PoolAdmin(pool).savings(0, {})
    assert (found.student, found.teacher, found.reasons) == ("small", "large", {"learning": 2})
    assert found.tokens["injected"] == second.injected
    assert found.tokens["teacher_output"] == 2 * first.teacher_output > 0


@every_way
def test_reuse_answers_the_very_same_question_with_no_model(build, scripts, way):
    model = build(reuse=True)
    ask(model)
    assert ask(model, way=way) == (ANSWER, {"answered_by": "memory", "reason": "reused"})
    assert len(scripts.student.calls) == len(scripts.teacher.calls) == 1


@pytest.mark.parametrize(
    ("writer", "reader", "call"),
    [
        ({}, {"reuse": False}, {}),
        ({}, {}, {"question": "How do I reset a forgotten password now?"}),
        ({}, {}, {"system": "Answer in French."}),
        ({"tenant": "acme"}, {"tenant": "globex"}, {}),
        ({"expires": 0.001}, {}, {}),
    ],
)
def test_nothing_else_is_reused(build, writer, reader, call):
    ask(build(**writer))
    assert ask(build(**{"reuse": True} | reader), **call)[1]["answered_by"] == "teacher"


def test_an_unverified_answer_is_not_reused(build, trust_student):
    trust_student()
    model = build(reuse=True)
    assert [ask(model)[1]["answered_by"] for _ in range(2)] == ["student", "student"]


def test_bad_feedback_on_a_reused_answer_ends_its_reuse(build, pool):
    model = build(reuse=True)
    ask(model)
    ask(model)
    pool.feedback(model.last_run.id, False)
    assert ask(model)[1]["answered_by"] == "teacher"
    assert stored(pool) == []


@pytest.mark.parametrize(
    ("draft", "answer", "agreed"),
    [
        ("login", "login\n", True),
        ("login", "billing", False),
        ('{"b": 2, "a": 1}', '{"a":1,"b":2}', True),
        ('{"a": 2}', '{"a": 1}', False),
    ],
)
def test_labels_and_json_must_be_equal(build, pool, scripts, draft, answer, agreed):
    scripts.student.answer, scripts.teacher.answer = draft, answer
    ask(build())
    assert comparisons(pool) == [agreed]


def test_the_users_function_compares_prose(build, pool):
    seen = []

    async def agrees(*texts):
        seen.append(texts)
        return True

    ask(build(agrees=agrees))
    assert (seen, comparisons(pool)) == ([(QUESTION, DRAFT, ANSWER)], [True])


def test_a_function_that_breaks_is_counted_and_decides_nothing(build, pool):
    before = pool.stats().failures.get("agreement", 0)
    assert ask(build(agrees=lambda *_: "maybe"))[0] == ANSWER
    assert (comparisons(pool), pool.stats().failures["agreement"]) == ([None], before + 1)


@pytest.mark.parametrize(("reply", "agreed"), [("Yes.", True), ("**No**", False), ("Perhaps", None)])
def test_the_pools_judge_compares_prose(build, open_pool, tmp_path, reply, agreed):
    asked = []
    pool = open_pool(path=tmp_path / "judged", llm=lambda request: asked.append(request) or reply)
    ask(build(pool=pool))
    assert comparisons(pool) == [agreed]
    assert [DRAFT in request and ANSWER in request for request in asked] == [True]


def test_prose_with_nobody_to_compare_it_gets_a_warning(build, caplog):
    ask(build())
    assert "agrees=" in caplog.text


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quality": 95}, "95"),
        ({"quality": 0}, "quality"),
        ({"qualty": 0.9}, "quality"),
        ({"agrees": 1}, "agrees"),
    ],
)
def test_a_bad_setting_is_named(build, settings, named):
    with pytest.raises(SettingsError, match=named):
        build(**settings)

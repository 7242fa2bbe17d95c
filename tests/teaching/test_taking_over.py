"""A student earns its share of a stream, with nothing but the two models scripted."""

from random import Random

from inms.admin import PoolAdmin
from tests.teaching.models import ask

OLD = {"printer": "heron", "invoice": "otter", "laptop": "finch"}
NEW = {"parking": "stoat", "holiday": "crane"}
OPENINGS = ("Help with the", "Question on the", "Trouble with the", "Query about the")


def label(messages):
    return next(name for topic, name in (OLD | NEW).items() if topic in messages[-1][1])


def copy_an_example(messages):
    topic = messages[-1][1].split()[-3]
    pairs = zip(messages[:-1:2], messages[1::2], strict=True)
    return next((answer for (_, question), (_, answer) in pairs if topic in question), "unknown")


def stream(model, topics, count):
    """For each request, whether the answer was right, and whether the teacher gave it."""
    chance, results = Random(count), []
    for number in range(count):
        question = f"{chance.choice(OPENINGS)} {chance.choice(list(topics))} case {number}"
        text, why = ask(model, question)
        results.append((text == label([("user", question)]), why["answered_by"] == "teacher"))
    return results


def test_the_student_takes_over_what_it_has_learned_and_new_topics_go_to_the_teacher(build, pool, scripts):
    scripts.student.answer, scripts.teacher.answer = copy_an_example, label
    model = build(quality=0.9, min_similarity=-1)
    results = stream(model, OLD, 90)
    assert all(by_teacher for _, by_teacher in results[:20])
    assert sum(by_teacher for _, by_teacher in results[-30:]) <= 15
    results += stream(model, NEW, 20)
    assert sum(right for right, _ in results) >= 0.9 * len(results)
    [found] = PoolAdmin(pool).savings(0, {})
    assert found.quality.low <= sum(right for right, _ in results) / len(results) <= found.quality.high


def test_a_student_that_never_agrees_never_answers(build, scripts):
    scripts.student.answer, scripts.teacher.answer = "unknown", label
    assert all(right and by_teacher for right, by_teacher in stream(build(), OLD, 30))

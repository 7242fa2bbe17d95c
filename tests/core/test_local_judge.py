"""The judges that need no LLM."""

import pytest

from inms.text.prose import is_prose

QUESTION = "What is the capital of Australia?"
OFF_TOPIC = "Knead flour with water, then bake it for an hour."
NOT_PROSE = [
    "positive",
    "Canberra",
    "Very positive.",
    "card_payment_not_recognised",
    "sports, politics, finance, health, science, travel",
    "-12.5",
    "正面",
    '{"category": "bug"}',
    '{"summary": "The customer says that the app closes when she opens it. She wants a refund."}',
    '["We met at noon and had lunch.", "Then we all went back to work."]',
    "<reply>The customer says that the app closes when she opens it.</reply>",
    "category: bug\nsummary: The app closes as soon as she opens it.",
    'send_message(to="Ann", text="I will be there in ten minutes or so.")',
    "SELECT name FROM users WHERE age IS NULL ORDER BY name",
    "select name from users where note like 'Call me back when you can.' order by name",
    "find . -type f -name '*.log' -mtime +7 -delete",
    "def total(items):\n    # Add up the price of each item.\n    return sum(item.price for item in items)",
    "Here you go.\n```python\nfor row in rows:\n    if row and not done:\n        print(row)\n```",
]
PROSE = [
    OFF_TOPIC,
    "Restart the router.",
    "Select a ripe melon from the pile, and chill it.",
    "Sie können Ihre Kreditkarte in der App sperren.",
    "配送通常需要三到五个工作日。",
    "**Day 1:** Visit the Louvre (book ahead).\n**Day 2:** Walk along the Seine.",
    "\n".join(f"- On day {day} run in the park and stretch" for day in range(1, 6)),
]


@pytest.mark.parametrize("text", NOT_PROSE + PROSE)
def test_prose_is_told_from_labels_data_and_code(text):
    assert is_prose(text) == (text in PROSE)


def test_labels_data_and_code_are_kept_at_any_threshold(open_pool):
    agent = open_pool(judge="local", threshold=100).agent("alice")
    verdicts = agent.remember_many([(f"Request {n}", answer) for n, answer in enumerate(NOT_PROSE)])
    assert {(verdict.status, verdict.score) for verdict in verdicts} == {("accepted", None)}


def test_an_answer_on_topic_is_called_unchecked_and_gets_no_score(open_pool):
    verdict = (
        open_pool(judge="local").agent("alice").remember(QUESTION, "The capital of Australia is Sydney.")
    )
    assert (verdict.status, verdict.score, verdict.ranges) == ("accepted", None, {})
    assert "unchecked" in verdict.reason


def test_prose_about_something_else_is_rejected_unless_the_threshold_is_lowered(open_pool):
    pool = open_pool(judge="local", thresholds={"lax": 0})
    verdict = pool.agent("alice").remember(QUESTION, OFF_TOPIC)
    assert (verdict.status, verdict.score, pool.get(verdict.id).status) == ("rejected", None, "rejected")
    assert "lower threshold" in verdict.reason
    assert pool.agent("alice", domain="lax").remember(QUESTION, OFF_TOPIC).status == "accepted"


def test_the_relevance_judge_scores_every_answer(open_pool):
    agent = open_pool(judge="relevance").agent("alice")
    near, far = agent.remember_many([(QUESTION, "The capital of Australia is Sydney."), (QUESTION, "spam")])
    assert (near.status, far.status) == ("accepted", "rejected")
    assert near.score > 50 > far.score
    assert near.ranges == {"relevance": (near.score, near.score)}
    assert open_pool(judge="local").agent("alice").remember(QUESTION, "spam").status == "accepted"

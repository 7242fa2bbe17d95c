"""Agents in one domain are shown only examples of their own kind of task."""

import pytest

from inms.ingest.context import RunContext
from inms.plugin import Link
from inms.retrieval.task_wording import stated_task
from inms.trajectories.steps import ToolCall
from tests.conftest import judged

TEXT = "The kettle arrived late and its lid was cracked."
CHAT = ("You are a helpful assistant.", "I am sorry about the kettle. You can ask the shop for a new one.")
SENTIMENT = ("Classify the sentiment as positive, negative or neutral.", "negative")
TOPIC = ("Classify the topic as delivery, billing or account.", "delivery")
EXTRACTOR = ("Extract the product and the fault as JSON.", '{"product": "kettle", "fault": "cracked lid"}')
FRENCH = ("Translate the text into French.", "La bouilloire est arrivée en retard, le couvercle fissuré.")
GERMAN = ("You translate English to German.", "Der Wasserkocher kam spät und sein Deckel war gesprungen.")
SUMMARY = ("Summarise the text in a few words.", "A late and damaged kettle was delivered.")
SQL = ("Write a SQL query for the request.", "SELECT * FROM orders WHERE product = 'kettle'")
DATES = ("Extract the day and the month as JSON.", '{"day": null, "month": null}')
TASKS = [CHAT, SENTIMENT, TOPIC, EXTRACTOR, FRENCH, GERMAN, SUMMARY, SQL, DATES]


def start(pool, instructions, question=TEXT, tools=(), **settings):
    context = RunContext(system_text=instructions, tools=set(tools))
    return Link(pool, **settings).start(question, context=context)


def shown(pool, instructions, **options):
    return [hit.answer for hit in start(pool, instructions, **options).recall(plain_chat=True).hits]


def write(pool, instructions, answer, **options):
    run = start(pool, instructions, **options)
    run.finish(answer)
    assert run.verdict.result().status == "accepted"
    return run


@pytest.mark.parametrize("tasks", [TASKS, TASKS[::-1]])
def test_each_task_sees_only_its_own_answers_from_its_first_run(pool, tasks):
    for instructions, answer in tasks:
        assert shown(pool, instructions) == []
        write(pool, instructions, answer)
    for instructions, answer in tasks:
        assert shown(pool, instructions) == [answer]
    assert shown(pool, "") == [CHAT[1]]
    assert len(shown(pool, CHAT[0], share="all", k=9)) == 9


@pytest.mark.parametrize(
    ("task", "reader"),
    [
        (CHAT, "You are a fitness coach. Be brief."),
        (CHAT, ""),
        (SENTIMENT, "Is this review positive or negative?"),
        (SENTIMENT, "You are a sentiment classifier."),
        (TOPIC, "Route the ticket. The queues are:\n- billing\n- delivery"),
        (TOPIC, "Wähle eine Kategorie: delivery, billing, account"),
        (EXTRACTOR, "Return a JSON object with the keys product and fault."),
        (FRENCH, "You are a helpful assistant that translates English to French."),
        (SUMMARY, "Write a one-sentence summary."),
        (SQL, "You are a SQLite expert. Given a question, reply with one query."),
    ],
)
def test_the_same_task_is_shared_under_other_words(pool, task, reader):
    write(pool, *task, agent="writer")
    assert shown(pool, reader, agent="reader", tools=["search"]) == [task[1]]


def test_names_tell_the_task_when_there_are_no_instructions(pool):
    answers = {"classifier": SENTIMENT[1], "extractor": EXTRACTOR[1], "chat": CHAT[1]}
    for name, answer in answers.items():
        assert shown(pool, "", agent=name) == []
        write(pool, "", answer, agent=name)
    assert shown(pool, "", agent="chat") == [CHAT[1]]


def test_earlier_answers_tell_the_task_when_nothing_else_does(pool):
    write(pool, "", CHAT[1], agent="a")
    write(pool, "", EXTRACTOR[1], agent="b")
    write(pool, "", '{"product": "toaster"}', agent="b", question="The toaster arrived late.")
    assert set(shown(pool, "", agent="b")) == {EXTRACTOR[1], '{"product": "toaster"}'}


def test_labels_listed_in_any_language_mark_a_classifier(pool):
    write(pool, "Wähle eine Kategorie: Lieferung, Rechnung, Konto", "Lieferung")
    assert shown(pool, CHAT[0]) == []


def test_a_chat_agents_topics_are_not_labels(pool):
    write(pool, *TOPIC)
    assert shown(pool, "You help customers with: delivery, billing and returns.") == []


def test_remembered_pairs_are_shown_unless_plainly_of_another_kind(pool):
    answers = {task[1] for task in (CHAT, SENTIMENT, TOPIC, EXTRACTOR, SQL)}
    pool.agent("seed").remember_many([(TEXT, answer) for answer in answers])
    assert set(shown(pool, CHAT[0], k=5)) == answers
    assert shown(pool, SENTIMENT[0]) == [SENTIMENT[1]]
    assert {SENTIMENT[1], TOPIC[1]} <= set(shown(pool, "Classify the request."))
    assert CHAT[1] not in shown(pool, SQL[0], k=5)


@pytest.mark.parametrize("learn", [True, False])
def test_other_tasks_do_not_crowd_out_the_readers(open_pool, learn):
    pool = open_pool(learn=learn)
    write(pool, *CHAT, question="What can I do about a kettle that arrived broken?")
    for number in range(70):
        start(pool, SENTIMENT[0], question=f"{TEXT} Review {chr(0x4E00 + number)}").finish("negative")
    judged(pool)
    run = start(pool, CHAT[0])
    assert [hit.answer for hit in run.recall(plain_chat=True).hits] == [CHAT[1]]
    assert run.withheld == {"other_task": 3}


def test_a_retriever_that_knows_no_instructions_sees_every_task(pool):
    write(pool, *SENTIMENT)
    assert [hit.answer for hit in start(pool, "").search()] == ["negative"]
    assert start(pool, FRENCH[0]).search() == []


def test_instructions_that_are_known_only_after_the_recall(pool):
    def run_once():
        run = start(pool, "", agent="late")
        hits = run.recall(plain_chat=True).hits
        run.context.system_text = SENTIMENT[0]
        run.finish("negative")
        judged(pool)
        return len(hits)

    assert [run_once(), run_once()] == [0, 1]
    assert shown(pool, CHAT[0]) == []


def test_a_method_suits_any_reader_with_tools_but_no_summariser_without(pool):
    run = start(pool, CHAT[0], question="Where is my kettle?", tools=["track"])
    run.context.tool_calls.append(ToolCall("track", {"item": "kettle"}, "At the Leeds depot"))
    run.finish("Your kettle is at the Leeds depot.")
    judged(pool)
    assert len(shown(pool, SUMMARY[0], question="Where is my kettle?", tools=["track"])) == 1
    assert shown(pool, SUMMARY[0], question="Where is my kettle?") == []


def test_no_text_of_the_instructions_is_stored(pool, tmp_path):
    write(pool, "Classify the sentiment for Zebedee as positive or negative.", "negative")
    pool.flush()
    files = [path for path in (tmp_path / "pool").rglob("*") if path.is_file()]
    assert files
    assert not any(b"zebedee" in path.read_bytes().lower() for path in files)


@pytest.mark.parametrize(
    "instructions",
    [
        "Use the following extracted parts of a document to answer the question.",
        "You are a travel assistant. Give a short summary at the end.",
        "You are a travel agent who knows hotels, routes and trains.",
        "Help the customer. Summarise long answers.",
        "You are a support agent. If the user writes in Polish, translate the reply.",
        "You are a coding assistant. Write clear Python and bash.",
    ],
)
def test_a_passing_mention_is_not_the_task(instructions):
    assert stated_task(instructions, "agent")[0] in ("", "chat")

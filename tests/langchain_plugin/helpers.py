from tests.conftest import judged
from tests.contract.rows import Script

QUESTION = "What should a visitor do on a weekend in Stockholm?"
ANSWER = Script.answer
TAUGHT = ("What should a visitor do on a weekend in Oslo?", "See the {fjord} museums, then Holmenkollen.")


def pairs(pool):
    """What the runs stored."""
    assert judged(pool)
    return [(record.prompt, record.answer) for record in pool.records() if record.author != "teacher"]


def skips(pool):
    assert judged(pool)
    return [run.reason for run in reversed(pool.runs()) if run.status == "skipped"]


def sent(script, call=-1):
    return "\n".join(text for _, text in script.calls[call])


def asking(question=QUESTION):
    return {"messages": [("user", question)]}


def warnings_about(words, caplog):
    return [message for message in caplog.messages if words in message]

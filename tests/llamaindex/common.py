from tests.conftest import judged

QUESTION = "What should a visitor do on a weekend in Stockholm?"
TAUGHT = ("What should a visitor do on a weekend in Oslo?", "See the fjord museums, then Holmenkollen.")


def sent(script, call=-1):
    return "\n".join(text for _, text in script.calls[call])


def records(pool):
    assert judged(pool)
    return [record for record in pool.records() if record.author != "teacher"]


def pairs(pool):
    return [(record.prompt, record.answer) for record in records(pool)]


def reasons_given(pool):
    """Why runs were skipped, oldest first."""
    assert judged(pool)
    return [run.reason for run in reversed(pool.runs()) if run.status == "skipped"]

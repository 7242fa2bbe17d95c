import pytest

from inms import ModelError
from inms_apps.evaluation.lockstep import in_lockstep
from inms_apps.models import Reply


def asking(text):
    return lambda model: model.invoke(text).text


def test_the_jobs_calls_go_out_as_one_batch():
    batches = []

    def shout(conversations):
        batches.append([messages[-1]["content"] for messages in conversations])
        return [Reply(text.upper(), False) for text in batches[-1]]

    assert [result for result, _ in in_lockstep([asking("a"), asking("b")], "m", shout)] == ["A", "B"]
    assert batches == [["a", "b"]]


def test_a_failure_of_one_job_or_of_the_model_releases_the_others():
    def fail(_):
        raise ModelError("Out of credit.")

    with pytest.raises(ModelError, match="Out of credit"):
        in_lockstep([asking("a"), fail], "m", list)
    with pytest.raises(ModelError, match="Out of credit"):
        in_lockstep([asking("a"), asking("b")], "m", fail)

"""The command runs whole, with the real embedder. The model is a scripted OpenAI-compatible server on loopback."""

import json
import os
import re
import statistics
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from inms import InputError, ModelError, SharedMemory
from inms.testing import ScriptedJudge
from inms_apps.cli.demo import Domain, demo
from inms_apps.demo.helpdesk import read_helpdesk
from inms_apps.demo.samples import DOMAINS, FRAMEWORKS, read_sample
from tests.command.running import fast_default_embedder, inms  # noqa: F401
from tests.evaluation.chat_server import chat_server
from tests.evaluation.shortcuts import load_embedders_once, migrate_once  # noqa: F401

pytestmark = pytest.mark.real_models

PLANS = read_sample("plans")
DESK = read_helpdesk()


def reply_to(question):
    """With a number of its own, so that it is no restatement of the examples."""
    return f"{question} {zlib.crc32(question.encode()) % 1000}"


@pytest.fixture
def server():
    """`answer` gets the texts of a request's messages. By default it keeps to the question, which passes the gate."""

    def script(request):
        text = server.answer([message["content"] for message in request["messages"]])
        return text and (text, server.finish_reason)

    with chat_server() as server:
        server.models, server.script, server.finish_reason = ["scripted"], script, "stop"
        server.answer = lambda texts: f"After {len(texts) // 2 - 1} examples: {reply_to(texts[-1])}"
        yield server


def invoke(*arguments):
    app = typer.Typer()
    app.command()(demo)
    result = CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "400"}
    )
    assert result.exit_code == 0, result.output
    return re.sub(r" +", " ", result.output)


@pytest.fixture
def run(server, tmp_path):
    return lambda *arguments: invoke("--model", server.url, "--pool", tmp_path / "kept", *arguments)


@pytest.fixture
def kept(tmp_path):
    def kept(**options):
        with SharedMemory(tmp_path / "kept") as pool:
            return list(pool.records(**options))

    return kept


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "kitchen"
    folder.mkdir()
    files = {
        "seed": [
            (f"How long do I boil {food}?", "ten minutes") for food in ("rice", "pasta", "leeks", "beets")
        ],
        "stream": [(f"How do I sharpen {tool}?", "STREAM-REFERENCE") for tool in ("a knife", "shears")],
        "test-cooking": [
            ("How long do I boil eggs?", "ten minutes"),
            ("how long do i boil RICE", "ten minutes"),
        ],
        "test-{tools}": [("How long do I soak a whetstone?", "ten hours")],
    }
    for name, pairs in files.items():
        lines = [json.dumps({"prompt": prompt, "answer": answer}) for prompt, answer in pairs]
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    return folder


def test_there_are_nine_agents_and_each_domain_uses_both_frameworks():
    assert tuple(Domain) == DOMAINS
    samples = [read_sample(domain) for domain in DOMAINS]
    assert len({agent.name for sample in samples for agent in sample.agents}) == 9
    for sample in samples:
        assert {agent.framework for agent in sample.agents} == set(FRAMEWORKS)
        assert {question.agent for question in sample.questions} == {agent.name for agent in sample.agents}


def test_one_agents_corrections_reach_the_others_before_the_papers_agents_run(run, server, kept):
    def follow_the_examples(texts):
        commands = [text for text in texts if text.startswith("/route")]
        if "boardroom" in texts[-1] or not commands:
            return "[bold]Ask IT.\x1b[2J"
        return statistics.mode(reversed(commands))

    server.answer = follow_the_examples
    output = run()
    before, corrections, after, plans = re.split(r"\n[23]\. |The agents of plans", output)

    assert {agent.framework for agent in DESK.agents[1:]} == set(FRAMEWORKS)
    assert before.count(r"│ [bold]Ask IT.\x1b[2J │ wrong │") == 20
    assert re.findall(r"│ (.+) │ (/route \w+) │ accepted", corrections) == [r[1:] for r in DESK.to_correct]
    right = re.findall(r"│ (\w+) │ (.+) │ (/route \w+) │ right │ /route \w+ \(correction\)", after)
    assert right == [request for request in DESK.to_test if "boardroom" not in request.text]
    assert "got 0 of 12 right before, and 11 of 12 after" in after
    assert "Who taught whom" in plans
    assert {record.domain for record in kept()} == {"plans"}
    # A request that is scored is never among the examples.
    examples = {turn["content"] for request in server.requests for turn in request["messages"][:-1]}
    assert not examples & {request.text for request in DESK.to_test}


@pytest.mark.parametrize("domain", DOMAINS)
def test_agents_teach_each_other_across_frameworks(run, kept, domain):
    sample = read_sample(domain)
    output = run(domain)

    for question in sample.questions:
        assert "After 0 examples: {0} │ After 3 examples: {0}".format(reply_to(question.text)) in output
    # Each poet has seed poems of its own form, which outrank another poet's unchecked work.
    if domain != "literary":
        assert re.search(r"│ \w+ \(LangChain\) │ \w+ \(LlamaIndex\) │ \d", output)
        assert re.search(r"│ \w+ \(LlamaIndex\) │ \w+ \(LangChain\) │ \d", output)
    assert len(re.findall(r"│ planted │.*│ Rejected\. \w", output)) == len(sample.faulty)
    assert len(kept(author="seed")) == len(sample.seed)
    own = [record for record in kept() if record.author != "seed"]
    assert [(record.author, record.prompt) for record in own] == sample.questions
    assert {(len(record.sources), record.model) for record in own} == {(3, "scripted")}


def test_an_answer_that_was_cut_off_is_refused_in_both_frameworks(run, server, kept):
    server.finish_reason = "length"
    output = run("plans")

    assert output.count("│ Skipped. The answer was cut off") == len(PLANS.questions)
    assert "No agent recalled another's answer" in output
    assert {record.author for record in kept()} == {"seed"}


def test_the_run_can_be_had_as_json(inms, server, data):  # noqa: F811
    sample = inms("demo", "--model", server.url, "--json").json
    asked = [question.text for question in read_sample("plans").questions]
    assert [answer["without_memory"] for answer in sample["answers"]] == [
        f"After 0 examples: {reply_to(q)}" for q in asked
    ]
    assert {offer["verdict"]["status"] for offer in sample["planted"]} == {"rejected"}
    desk = sample["helpdesk"]
    assert [len(desk[part]) for part in ("before", "corrections", "after")] == [12, 8, 12]
    assert desk["corrections"][0]["request"]["command"] == "/route heron"
    assert {correction["verdict"]["status"] for correction in desk["corrections"]} == {"accepted"}
    measured = inms("demo", "--model", server.url, "--data", data, "--json").json
    assert [len(scores) for scores in measured["token_f1"].values()] == [2, 2, 2]


def test_a_models_text_is_shown_as_text(run, server):
    server.answer = lambda texts: "[bold]a[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b1m\u202e"
    output = run("plans")

    assert r"[bold]a[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b1m\u202e" in output
    assert not set(output) & set("\x1b\x07\x9b\u202e")


def test_the_model_can_be_the_judge(run, server, kept):
    judge = ScriptedJudge(lambda question, answer: 90 if "Alps" in question else 20)
    server.answer = lambda texts: judge(texts[-1]) if "feasibility" in texts[-1] else "Take it slowly."
    output = run("plans", "--judge", "model")

    assert "Rejected. It scored 20; 50 is needed. Scripted." in output
    assert [record.score for record in kept() if record.author != "seed"] == [90, 90, 90]


def test_a_pool_in_service_is_left_alone(server, tmp_path, monkeypatch):
    monkeypatch.setenv("INMS_LEDGER_URL", f"sqlite:///{tmp_path / 'service.sqlite'}")
    monkeypatch.setenv("INMS_CAPTURE", "false")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    assert "The agents' answers: 7 accepted" in invoke("plans", "--model", server.url)
    assert list(tmp_path.iterdir()) == []
    assert os.environ["INMS_CAPTURE"] == "false"


def test_a_model_that_stops_answering_is_named_as_the_cause(run, server):
    server.answer = lambda texts: "Fine." if len(texts) <= 2 else None
    with pytest.raises(ModelError, match=r"travel agent got no answer.*Out of credit"):
        run("plans")


def test_data_is_scored_in_three_arms(run, server, data):
    server.answer = lambda texts: "ten minutes" if len(texts) > 2 else "ten of one kind or so"
    output = run("--data", data, "--grow", 0)

    assert "Token F1 on 2 test questions" in output
    assert "│ No memory │ 25.0 │" in output
    assert "│ Random pairs │ 75.0 │" in output
    assert "│ Shared memory │ 75.0 │" in output
    assert "3.00 times" in output
    assert "the same question: 1." in output


def test_the_pool_grows_by_the_agents_own_answers_and_never_by_the_test(run, server, data, kept):
    run("--data", data)

    grown = {record.prompt: record.answer for record in kept() if record.author != "seed"}
    assert set(grown) == {"How do I sharpen a knife?", "How do I sharpen shears?"}
    assert "STREAM-REFERENCE" not in json.dumps([grown, server.requests])
    assert kept(status="rejected") == []


def test_the_arms_differ_only_in_their_examples(run, server, data):
    run("--data", data, "--max-tokens", 40)

    assert {request["max_tokens"] for request in server.requests} == {40}
    for word in ("eggs", "whetstone"):
        arms = [r["messages"] for r in server.requests if word in r["messages"][-1]["content"]]
        shared, at_random, alone = arms
        assert [turn["role"] for turn in shared] == [turn["role"] for turn in at_random]
        assert [shared[0], shared[-1]] == [at_random[0], at_random[-1]] == alone
        assert len(shared) == 8


def test_a_test_that_the_pool_already_holds_is_refused(run, data):
    for test in data.glob("test-*"):
        test.write_text((data / "stream.jsonl").read_text())
    with pytest.raises(InputError, match="Every test question of kitchen is also among the pool's"):
        run("--data", data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tests", 5], "Add --data DIR"),
        (["logic", "--data", "somewhere"], "Drop one"),
        (["--data", "nowhere"], "There is no folder nowhere"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_asked(run, server, arguments, message):
    with pytest.raises(InputError, match=message):
        run(*arguments)
    assert server.requests == []


def test_a_real_local_model_serves_both_frameworks():
    output = invoke("plans", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--max-tokens", 4)

    assert output.count("Gate: skipped. The answer was cut off") == len(PLANS.questions)


def test_the_local_judge_meets_its_targets_on_the_plans_data(shared_data):
    script = Path(__file__).parents[2] / "benchmarks" / "local_judge.py"
    plans = shared_data / "inms-paper" / "plans"
    output = subprocess.check_output([sys.executable, script, plans, "--split", "test"], text=True)

    rows = re.findall(r"(\w+) .*across files +([\d.]+)% of \d+ +([\d.]+)%", output)
    right, swapped = ({row[0]: float(row[column]) for row in rows} for column in (1, 2))
    assert right["relevance"] >= 90
    assert swapped["relevance"] <= 10
    assert right["local"] >= 97
    assert swapped["local"] <= 20

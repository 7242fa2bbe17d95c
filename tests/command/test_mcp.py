import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from inms import SharedMemory, checks
from inms.settings import RunSettings
from inms_apps.mcp_server import build_server
from tests.command.test_looking import PORT, ROME
from tests.command.test_whole import COMMAND
from tests.verification.runs import QUESTION, RIGHT, WRONG

STEPS = [
    {"observation": "The hall is dark.", "action": "open door"},
    {"observation": "The kitchen has a kettle.", "action": "boil kettle"},
]


@asynccontextmanager
async def connected(pool, writes=True, **settings):
    chosen = RunSettings(**{"agent": "client", "timeout": 60} | settings)
    async with Client(build_server(pool, chosen, writes=writes)) as client:
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.real_models
async def test_the_real_command_serves_the_sdks_client_and_nothing_else_is_on_the_wire(tmp_path):
    strays = []

    async def on_message(message):
        strays.append(message)

    command = StdioServerParameters(
        command=sys.executable,
        args=[*COMMAND[1:], "mcp", "--agent", "desk", "--tenant", "acme"],
        env=dict(os.environ),
    )
    prompt, answer = "What should I see on a weekend in Rome?", "In Rome, see the Forum and then Trastevere."
    async with Client(command, message_handler=on_message) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["recall", "guide", "remember", "record", "feedback", "correct"]
        # The local judge logs a warning here.
        stored = await call(client, "remember", prompt=prompt, answer=answer, confidence=0.4)
        [memory] = (await call(client, "recall", prompt="Two days in Rome"))["memories"]
        assert (memory["id"], memory["answer"], memory["mark"]) == (stored["id"], answer, "confidence 40%")
        await call(client, "feedback", id=memory["id"], good=True)
        await call(client, "record", task="Make tea", steps=STEPS, success=True)
        assert (await call(client, "guide", task="Make some tea"))["guidance"]["author"] == "desk"
    assert strays == []
    pool = SharedMemory()
    assert (pool.get(stored["id"]).author, pool.get(stored["id"]).tenant) == ("desk", "acme")
    assert pool.learning.standing(stored["id"]) > 0


def test_ctrl_c_ends_it_while_stdin_is_still_open():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "mcp"], **pipes) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert (server.wait(60), server.stdout.read(), server.stderr.read()) == (130, b"", b"")


async def test_no_argument_changes_who_is_acting(pool):
    async with connected(pool, tenant="acme") as client:
        for tool in (await client.list_tools()).tools:
            assert (
                not {"tenant", "agent", "domain", "space", "common"} & tool.input_schema["properties"].keys()
            )
        assert "fixed" in await refusal(client, "remember", prompt=ROME[0], answer=ROME[1], tenant="globex")
        assert "fixed" in await refusal(client, "recall", prompt=ROME[0], agent="alice")
    assert list(pool.records()) == []


async def test_what_it_may_not_read_it_cannot_recall_rate_or_build_on(pool):
    hidden = [
        pool.agent("alice", space="private").remember(*ROME).id,
        pool.agent("cron", role="background").remember("Rome by night?", "Walk the Tiber.").id,
        pool.agent("alice").remember(*PORT, tenant="globex").id,
    ]
    async with connected(pool, tenant="acme") as client:
        assert await call(client, "recall", prompt="Rome port") == {"memories": []}
        unknown = await refusal(client, "feedback", id="nothing", good=False)
        for id in hidden:
            assert await refusal(client, "feedback", id=id, good=False) == unknown.replace("nothing", id)
            assert id in await refusal(
                client, "remember", prompt="Oslo?", answer="Fjords.", derived_from=[id]
            )
            assert pool.learning.standing(id) == 0


async def test_a_recall_is_traced_and_the_answer_that_follows_keeps_its_sources(pool):
    source = pool.agent("alice").remember(*ROME, evidence="a guide book").id
    async with connected(pool) as client:
        result = await client.call_tool("recall", {"prompt": "Three days in Rome?"})
        assert "evidence: a guide book" in result.content[0].text
        stored = await call(
            client, "remember", prompt="Three days in Rome?", answer="Add Ostia and the Vatican."
        )
    trace = pool.trace(source)
    assert trace.derived_ids == (stored["id"],)
    assert [pool.runs(id=id)[0].agent for id in trace.run_ids] == ["client"]


async def test_a_recorded_run_guides_its_own_tenant_alone(pool):
    async with connected(pool, tenant="acme", public_tools="*") as client:
        failed = await call(client, "record", task="Make coffee", steps=STEPS, success=False)
        stored = await call(client, "record", task="Make tea", steps=STEPS, success=True, confidence=0.5)
        assert (failed["status"], stored["status"]) == ("rejected", "accepted")
        guided = await call(
            client, "guide", task="Make tea", steps=STEPS[:1], observation=STEPS[1]["observation"]
        )
        assert guided["guidance"]["steps"] == STEPS[1:]
        assert guided["guidance"]["mark"] == "confidence 50%"
        assert guided["guidance"]["verification"] == stored["verification"] == "outcome"
        await call(client, "feedback", id=guided["guidance"]["id"], good=True)
    async with connected(pool, tenant="globex") as client:
        assert await call(client, "guide", task="Make tea") == {"guidance": None}


async def test_the_starting_confidence_is_a_ceiling(pool):
    async with connected(pool, confidence=0.5) as client:
        stored = await call(client, "remember", prompt=ROME[0], answer=ROME[1], confidence=1)
    assert pool.get(stored["id"]).confidence == 0.5


async def test_a_mistake_reaches_the_model_and_the_server_goes_on(pool):
    async with connected(pool) as client:
        assert "200,000" in await refusal(client, "remember", prompt="Rome?", answer="x" * 200_001)
        assert "k" in await refusal(client, "recall", prompt="Rome?", k=0)
        assert (await call(client, "remember", prompt="Rome?", answer=""))["status"] == "rejected"
        assert (await call(client, "remember", prompt="Which code?", answer="[7]"))["status"] == "accepted"


async def test_read_only_offers_no_write(pool):
    async with connected(pool, writes=False) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["recall", "guide"]
        await refusal(client, "remember", prompt=ROME[0], answer=ROME[1])


def test_without_the_extra_it_says_which(inms, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    outcome = inms("mcp")
    assert (outcome.code, outcome.out) == (1, "")
    assert "inms[mcp]" in outcome.err


async def test_a_clients_private_answers_and_values_stay_with_its_user(pool):
    balance = {"prompt": "What is the balance of my account?", "answer": "It stands at 2,431 euros."}
    steps = [
        {"observation": "", "action": "lookup 55501234"},
        {"observation": "Jane owes 2,431.", "action": "reply"},
    ]
    async with connected(pool, user="jane") as client:
        assert (await call(client, "remember", **balance, private=True))["status"] == "accepted"
        assert (await call(client, "record", task="Find a balance", steps=steps, success=True))["id"]
        [memory] = (await call(client, "recall", prompt=balance["prompt"]))["memories"]
        assert "may be out of date" in memory["mark"]
    async with connected(pool, user="bob") as client:
        assert (await call(client, "recall", prompt=balance["prompt"]))["memories"] == []
        assert "no memory" in await refusal(client, "feedback", id=memory["id"], good=False)
        guidance = json.dumps(await call(client, "guide", task="Find a balance"))
        assert ("lookup" in guidance, "555" in guidance, "2,431" in guidance) == (True, False, False)
    async with connected(pool) as client:
        verdict = await call(
            client, "remember", prompt="My name is Priya Raman. Any advice?", answer="Sleep more."
        )
        assert (verdict["status"], "personal details" in verdict["reason"]) == ("skipped", True)


async def test_a_client_withdraws_and_corrects_what_it_has_just_stored(pool):
    async with connected(pool, tenant="acme") as client:
        stored = await call(client, "remember", prompt=QUESTION, answer=WRONG)
        assert (stored["verification"], stored["score"]) == ("none", None)
        assert "neither" in (await call(client, "feedback", id=stored["id"], good=True))["result"]
        assert "withdrawn" in (await call(client, "feedback", id=stored["id"], good=False))["result"]
        correction = await call(client, "correct", id=stored["id"], answer=RIGHT)
        [memory] = (await call(client, "recall", prompt=QUESTION))["memories"]
    assert (memory["id"], memory["answer"], memory["verification"]) == (correction["id"], RIGHT, "correction")
    assert (pool.get(memory["id"]).author, pool.get(memory["id"]).tenant) == ("client", "acme")


async def test_a_tenants_client_changes_nothing_for_other_tenants(pool):
    common = pool.agent("alice").remember(QUESTION, WRONG).id
    theirs = pool.agent("alice").remember(*PORT, tenant="globex").id
    async with connected(pool, tenant="acme") as client:
        assert "neither" in (await call(client, "feedback", id=common, good=False))["result"]
        assert (await call(client, "correct", id=common, answer=RIGHT))["status"] == "accepted"
        assert "no memory" in await refusal(client, "correct", id=theirs, answer="Port 1.")
    assert [hit.answer for hit in pool.agent("bob").recall(QUESTION, k=1, tenant="globex")] == [WRONG]


async def test_the_servers_check_and_share_apply_to_what_a_client_stores(pool):
    async with connected(pool, check=checks.one_of([RIGHT, "Perth"]), share="verified") as client:
        failed = await call(client, "remember", prompt=QUESTION, answer=WRONG)
        held = await call(client, "remember", prompt=QUESTION, answer=RIGHT)
        assert (failed["status"], held["status"]) == ("rejected", "review")
        assert await call(client, "recall", prompt=QUESTION) == {"memories": []}
        pool.feedback(held["id"], True)
        [memory] = (await call(client, "recall", prompt=QUESTION))["memories"]
    assert memory["verification"] == "outcome"

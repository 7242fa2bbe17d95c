"""The ids that lead to a run, and checks."""

import asyncio
import copy
import json
import pickle

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from llama_index_instrumentation.dispatcher import instrument_tags

from inms import InputError
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever, saved_checks
from tests.contract.llamaindex_models import ScriptedLLM
from tests.contract.llamaindex_rows import query_engine, simple
from tests.contract.rows import Script
from tests.contract.running import own_pairs
from tests.llamaindex.common import QUESTION

OTHER = "Where can I cycle near Ghent?"


def verified_by(id, pool):
    own_pairs(pool)
    pool.feedback(id, True)
    return [pair.prompt for pair in own_pairs(pool) if pair.verification == "outcome"]


async def test_each_concurrent_agent_run_has_its_own_handlers_id(pool, llm):
    memories = [INMSMemory(pool=pool), INMSMemory(pool=pool)]
    first = FunctionAgent(llm=llm).run(QUESTION, memory=memories[0])
    second = FunctionAgent(llm=llm).run(OTHER, memory=memories[1])
    await asyncio.gather(first, second)
    assert [memory.last_run.aliases for memory in memories] == [{first.run_id}, {second.run_id}]
    assert verified_by(first.run_id, memories[0].pool) == [QUESTION]


async def test_a_workflows_id_leads_to_the_agent_in_its_step(pool, llm):
    class Outer(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            return StopEvent(await FunctionAgent(llm=llm).run(QUESTION, memory=INMSMemory(pool=pool)))

    await (running := Outer().run())
    assert verified_by(running.run_id, pool) == [QUESTION]


async def test_concurrent_chats_keep_the_names_that_their_callers_gave(pool, llm):
    async def chat(name, question):
        with instrument_tags({"inms_run_id": name}), instrument_tags({"step": "inner"}):
            await simple(llm, INMSMemory(pool=pool)).achat(question)

    await asyncio.gather(chat("request-1", QUESTION), chat("request-2", OTHER))
    assert verified_by("request-1", pool) == [QUESTION]


async def test_an_engine_within_a_tool_does_not_take_its_callers_id(pool, llm):
    async def forecast() -> str:
        """Ask a colleague."""
        return (await simple(llm, INMSMemory(pool=pool)).achat(OTHER)).response

    await (running := FunctionAgent(llm=llm, tools=[forecast]).run(QUESTION))
    assert [pair.prompt for pair in own_pairs(pool)] == [OTHER]
    with pytest.raises(InputError):
        pool.feedback(running.run_id, False)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_engine_that_a_check_calls_is_not_captured(is_async, pool, llm):
    def grader():
        return simple(ScriptedLLM(script=Script("yes")), INMSMemory(pool=pool))

    def check(question, answer):
        return grader().chat(f"Is this right? {answer}").response == "yes"

    async def acheck(question, answer):
        return (await grader().achat(f"Is this right? {answer}")).response == "yes"

    Settings.callback_manager.add_handler(INMSCallbackHandler(pool=pool, check=acheck if is_async else check))
    query_engine(llm).query(QUESTION)
    assert [pair.verification for pair in own_pairs(pool)] == ["outcome"]
    assert len(pool.runs()) == 1


@pytest.mark.parametrize("kind", [INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever])
def test_an_object_with_a_check_can_be_copied(kind, pool):
    made = kind(pool=pool, check=lambda question, answer: True)
    assert copy.copy(made).pool is copy.deepcopy(made).pool is pool


def test_a_pickled_memory_keeps_its_check(pool, llm):
    memory = pickle.loads(pickle.dumps(INMSMemory(pool=pool, check=lambda question, answer: False)))
    simple(llm, memory).chat(QUESTION)
    assert memory.last_run.verdict.result().reason == "It failed its check."


@pytest.mark.parametrize("given_as", ["argument", "tag"])
async def test_a_saved_context_keeps_its_memorys_check(given_as, pool, llm):
    def check(question, answer):
        return True

    agent = FunctionAgent(llm=llm)
    context, memory = Context(agent), INMSMemory(pool=pool, check=check if given_as == "argument" else None)
    with instrument_tags({"inms_check": check} if given_as == "tag" else {}):
        await agent.run("Hello.", ctx=context, memory=memory)
    restored = Context.from_dict(agent, json.loads(json.dumps(context.to_dict())))
    await agent.run(QUESTION, ctx=restored)
    assert [pair.verification for pair in own_pairs(pool)] == ["outcome"]


def test_a_check_that_another_process_saved_is_reported_or_replaced(pool, llm, monkeypatch, caplog):
    saved = INMSMemory(pool=pool, check=lambda question, answer: False).to_json()
    monkeypatch.setattr(saved_checks, "_checks", {})

    simple(llm, INMSMemory.from_json(saved, check=lambda question, answer: True)).chat(QUESTION)
    assert [pair.verification for pair in own_pairs(pool)] == ["outcome"]
    assert "check=" not in caplog.text

    INMSMemory.from_json(saved)
    assert "saved with a check=" in caplog.text


def test_a_node_says_how_it_is_verified_but_not_to_the_model(pool, taught):
    pool.feedback(taught.id, True)
    [found] = INMSRetriever(pool=pool).retrieve(QUESTION)
    assert found.metadata["verification"] == "outcome"
    assert "outcome" not in found.node.get_content("llm")

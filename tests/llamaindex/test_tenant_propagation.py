"""A tenant follows its call wherever the context goes. Where the context is lost, nothing is shared."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import pytest
from llama_index.core import Settings, get_response_synthesizer
from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.base.response.schema import StreamingResponse
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.query_engine import CustomQueryEngine, SubQuestionQueryEngine
from llama_index.core.question_gen.types import BaseQuestionGenerator, SubQuestion
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.tools import QueryEngineTool
from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step
from llama_index_instrumentation.dispatcher import instrument_tags

from inms import InmsError
from inms.plugin import reasons
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever
from tests.contract import errand
from tests.contract import llamaindex_rows as rows
from tests.contract.llamaindex_models import ScriptedLLM
from tests.contract.llamaindex_rows import (
    context,
    function_agent,
    query_engine,
    simple,
    tagged,
)
from tests.contract.rows import Script
from tests.contract.running import ask
from tests.llamaindex.common import QUESTION, TAUGHT, reasons_given, records, sent
from tests.llamaindex.test_agents import agent_with
from tests.llamaindex.test_tenants import NORTH, SOUTH, Facts

PRIVATE = "What should Ingrid do on a weekend in Stockholm?"
SECRET = "Ask at the secret-north desk."


@pytest.fixture
def secret(pool):
    pool.agent("teacher").remember(TAUGHT[0], SECRET, tenant="north")


@pytest.fixture
def memory(pool):
    return INMSMemory(pool=pool)


@pytest.fixture
def retriever(pool, secret):
    return INMSRetriever(pool=pool)


def finds_secret(retriever):
    return any(SECRET in node.text for node in retriever.retrieve(QUESTION))


def tenants(pool):
    return [record.tenant for record in records(pool)]


# Ways to hand work on.


def on_an_executor(work):
    with ThreadPoolExecutor() as executor:
        return executor.submit(work).result()


def on_a_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def with_run_in_executor(work):
    async def run():
        return await asyncio.get_running_loop().run_in_executor(None, work)

    return asyncio_run(run())


def on_a_thread_with_other_tags(work):
    return on_a_thread(lambda: with_other_tags(work))


def directly(work):
    return work()


def with_other_tags(work):
    with instrument_tags({"step": "inner"}):
        return work()


def with_to_thread(work):
    return asyncio_run(asyncio.to_thread(work))


def with_a_copied_context(work):
    copied = copy_context()
    return on_an_executor(lambda: copied.run(work))


LOSE_THE_CONTEXT = [on_an_executor, on_a_thread, with_run_in_executor, on_a_thread_with_other_tags]
KEEP_THE_CONTEXT = [directly, with_other_tags, with_to_thread, with_a_copied_context]


# Places where the user's code runs within a tenant's call.


class Delegating(CustomQueryEngine):
    work: Any

    def custom_query(self, query_str):
        return self.work() or "Done."


def in_the_tags(work):
    with tagged(NORTH):
        work()


def in_a_query_engine(work):
    in_the_tags(lambda: Delegating(work=lambda: str(work())).query(PRIVATE))


def in_a_retriever(work):
    class Custom(BaseRetriever):
        def _retrieve(self, query_bundle):
            work()
            return []

    in_the_tags(lambda: asyncio.run(Custom().aretrieve(PRIVATE)))


def awaited_after_the_tags(start):
    async def run():
        with tagged(NORTH):
            running = start()
        await running

    asyncio.run(run())


def in_a_tool(work):
    agent = agent_with(ScriptedLLM(script=Script()), lambda: str(work()))
    awaited_after_the_tags(lambda: agent.run(PRIVATE))


def in_a_workflow_step(work):
    class Custom(Workflow):
        @step
        def only(self, ev: StartEvent) -> StopEvent:
            work()
            return StopEvent()

    awaited_after_the_tags(lambda: Custom().run())


def in_a_stream_read_after_the_tags(work):
    def pieces():
        yield "First. "
        yield str(work())

    with tagged(NORTH):
        response = Delegating(work=lambda: StreamingResponse(pieces())).query(PRIVATE)
    list(response.response_gen)


everywhere = pytest.mark.parametrize(
    "place",
    [
        in_the_tags,
        in_a_query_engine,
        in_a_retriever,
        in_a_tool,
        in_a_workflow_step,
        in_a_stream_read_after_the_tags,
    ],
)


@contextmanager
def a_tenants_call_in_progress():
    script = Script(proceed=threading.Event())
    engine = simple(ScriptedLLM(script=script), None)
    with ThreadPoolExecutor() as executor:
        executor.submit(in_the_tags, lambda: engine.chat(PRIVATE))
        assert script.started.wait(30)
        try:
            yield
        finally:
            script.proceed.set()


@everywhere
@pytest.mark.parametrize("hand_on", KEEP_THE_CONTEXT)
def test_the_tenant_follows_the_context(place, hand_on, llm, pool, memory, secret, script):
    engine = simple(llm, memory)
    place(lambda: hand_on(lambda: engine.chat(PRIVATE)))
    assert SECRET in sent(script)
    assert tenants(pool) == ["north"]

    engine.chat(QUESTION)
    assert "Ingrid" not in sent(script)
    assert SECRET not in sent(script)
    assert len(engine.chat_history) == 2


@everywhere
@pytest.mark.parametrize("hand_on", LOSE_THE_CONTEXT)
def test_without_the_context_nothing_is_shared(place, hand_on, llm, pool, memory, taught, script, caplog):
    engine = simple(llm, memory)
    memory.set([ChatMessage(content="An earlier turn with no tenant.")])
    place(lambda: hand_on(lambda: engine.chat(PRIVATE)))

    assert script.calls[-1][1:] == [("user", PRIVATE)]
    assert memory.last_run.verdict.result(30).reason == reasons.OWNER_UNKNOWN
    assert reasons.OWNER_UNKNOWN in caplog.text
    assert records(pool) == []
    assert len(engine.chat_history) == 1

    place(lambda: hand_on(lambda: engine.chat(QUESTION)))
    assert "Ingrid" not in sent(script)


@pytest.mark.parametrize("hand_on", LOSE_THE_CONTEXT)
def test_a_program_that_names_no_tenant_keeps_its_memory(hand_on, llm, pool, memory, taught, script):
    with tagged({"agent": "guide"}):
        Delegating(work=lambda: str(hand_on(lambda: simple(llm, memory).chat(QUESTION)))).query(QUESTION)
    assert TAUGHT[1] in sent(script)
    assert len(records(pool)) == 1


@everywhere
def test_a_finished_call_leaves_nothing_on_its_thread(place, llm, pool, memory, taught, secret, script):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(place, lambda: None).result()
        executor.submit(simple(llm, memory).chat, QUESTION).result()
    assert TAUGHT[1] in sent(script)
    assert SECRET not in sent(script)


def on_a_thread_that_says_it_has_no_tenant(work):
    def run():
        with tagged({"tenant": None}):
            return with_other_tags(work)

    return on_a_thread(run)


@pytest.mark.parametrize("hand_on", [*KEEP_THE_CONTEXT, on_a_thread_that_says_it_has_no_tenant])
def test_a_call_with_no_tenant_keeps_its_memory_beside_a_tenants(hand_on, llm, memory, taught, script):
    with a_tenants_call_in_progress():
        hand_on(lambda: simple(llm, memory).chat(QUESTION))
    assert TAUGHT[1] in sent(script)
    assert len(memory.get_all()) == 2


def test_a_call_that_began_first_is_not_disturbed_by_a_tenants(llm, memory, script):
    script.proceed = threading.Event()
    with ThreadPoolExecutor() as executor:
        answer = executor.submit(simple(llm, memory).chat, QUESTION)
        assert script.started.wait(30)
        with a_tenants_call_in_progress():
            script.proceed.set()
            answer.result()
    assert len(memory.get_all()) == 2


def test_an_object_with_its_own_tenant_needs_no_context(llm, pool, secret, script):
    memory = INMSMemory(pool=pool, tenant="north")
    in_the_tags(lambda: on_a_thread(lambda: simple(llm, memory).chat(PRIVATE)))
    assert SECRET in sent(script)
    assert len(INMSMemory.from_json(memory.to_json()).get_all()) == 2


def test_a_parent_span_id_is_enough(retriever):
    def work():
        parent = active_span_id.get()
        found.append(on_a_thread(lambda: active_span_id.set(parent) and finds_secret(retriever)))

    found = []
    in_a_query_engine(work)
    assert found == [True]


async def test_a_coroutine_sent_back_from_a_thread_shares_nothing(llm, pool, memory):
    loop = asyncio.get_running_loop()

    def send_back():
        asyncio.run_coroutine_threadsafe(simple(llm, memory).achat(PRIVATE), loop).result()

    with tagged(NORTH):
        await loop.run_in_executor(None, send_back)
    assert records(pool) == await memory.aget_all() == []


def test_the_retriever_block_and_handler_share_nothing_without_the_context(llm, pool, taught, script):
    Settings.callback_manager.add_handler(INMSCallbackHandler(pool=pool))
    retriever, block = INMSRetriever(pool=pool), INMSMemoryBlock(pool=pool)
    with tagged(NORTH):
        assert on_a_thread(lambda: retriever.retrieve(PRIVATE)) == []
        assert on_a_thread(lambda: asyncio.run(block.aget([ChatMessage(content=PRIVATE)]))) == []
        assert str(on_a_thread(lambda: query_engine(llm).query(PRIVATE))) == script.answer
    assert records(pool) == pool.runs() == []


def test_an_agent_without_the_context_answers_but_shares_no_steps(llm, pool, script):
    memory = INMSMemory(pool=pool, trajectories=True, memory_blocks=[Facts(known="Code 4711.")])

    async def run():
        return str(await function_agent(llm).run(PRIVATE, memory=memory))

    with tagged(NORTH):
        assert on_a_thread(lambda: asyncio.run(run())) == script.answer
    assert PRIVATE in sent(script)
    assert "4711" not in sent(script)
    assert memory.last_run.trajectory.result(30).reason == reasons.OWNER_UNKNOWN
    assert errand.recorded(pool) == memory.get_all() == []


def test_direct_use_of_a_memory_without_the_context_touches_no_history(pool, memory, caplog):
    memory.set([ChatMessage(content=QUESTION)])
    with ThreadPoolExecutor(1) as executor:
        with tagged(NORTH):
            executor.submit(memory.reset).result()
            executor.submit(memory.put, ChatMessage(content=PRIVATE)).result()
        with tagged(SOUTH):
            assert executor.submit(memory.get).result() == []
            with pytest.raises(InmsError, match="tenant"):
                executor.submit(memory.to_dict).result()
    assert [message.content for message in memory.get_all()] == [QUESTION]
    assert reasons.OWNER_UNKNOWN in caplog.text


def test_a_stream_written_by_a_plain_thread_stays_out_of_other_histories(llm, memory, taught, script):
    class Streaming(SimpleChatEngine):
        def stream_chat(self, message, chat_history=None):
            return StreamingAgentChatResponse(chat_stream=llm.stream_chat([ChatMessage(content=message)]))

    with tagged(NORTH):
        response = Streaming(llm, memory, []).stream_chat(PRIVATE)
    on_a_thread(lambda response=response: response.write_response_to_history(memory))
    assert memory.get_all() == []

    del response
    gc.collect()
    on_a_thread(lambda: simple(llm, memory).chat(QUESTION))
    assert TAUGHT[1] in sent(script)


async def test_a_stream_keeps_its_tenant_when_read_within_anothers_tags(llm, memory):
    engine = context(llm, memory)
    with tagged(NORTH):
        response = await engine.astream_chat(PRIVATE)
    with tagged(SOUTH):
        assert [piece async for piece in response.async_response_gen()]
        assert await memory.aget_all() == []
    with tagged(NORTH):
        assert len(await memory.aget_all()) == 2


async def test_a_worker_task_does_not_keep_the_tenant_that_started_it(retriever):
    async def worker():
        return with_other_tags(lambda: finds_secret(retriever))

    with tagged(NORTH):
        task = asyncio.create_task(worker())
    assert not await task


async def test_a_span_that_returns_a_future_leaves_no_tenant_behind(taught, retriever):
    start = get_dispatcher().span(lambda: asyncio.ensure_future(asyncio.sleep(0)))
    with tagged(NORTH):
        future = start()
    assert not finds_secret(retriever)
    await future
    assert [node.node_id for node in retriever.retrieve(QUESTION)] == [taught.id]


class OneSubQuestion(BaseQuestionGenerator):
    def generate(self, tools, query):
        return [SubQuestion(sub_question=QUESTION, tool_name="pool")]

    async def agenerate(self, tools, query):
        return self.generate(tools, query)

    def _get_prompts(self):
        return {}

    def _update_prompts(self, prompts):
        pass


@pytest.mark.parametrize("use_async", [True, False])
async def test_sub_questions_and_fusion_keep_the_tenant_in_a_running_loop(use_async, llm, retriever, script):
    fusion = QueryFusionRetriever([retriever], llm=llm, num_queries=1, use_async=use_async)
    tool = QueryEngineTool.from_defaults(query_engine(llm, fusion), name="pool")
    engine = SubQuestionQueryEngine(
        OneSubQuestion(), get_response_synthesizer(llm=llm), [tool], verbose=False, use_async=use_async
    )
    with tagged(NORTH):
        engine.query(PRIVATE)
    assert SECRET in sent(script, 0)


def test_an_inner_calls_tenant_does_not_pass_to_the_next_inner_call(retriever):
    def work():
        for config in (NORTH, {}):
            with tagged(config):
                found.append(finds_secret(retriever))

    found = []
    Delegating(work=work).query(QUESTION)
    assert found == [True, False]


def test_a_pair_made_after_an_inner_call_for_a_tenant_is_that_tenants(llm, pool, memory, retriever):
    def work():
        in_the_tags(lambda: finds_secret(retriever))
        simple(llm, memory).chat(QUESTION)

    Delegating(work=work).query(QUESTION)
    assert tenants(pool) == ["north"]


@pytest.mark.parametrize(("inner", "expected"), [([NORTH], ["north"]), ([NORTH, SOUTH], [])])
def test_an_answer_made_from_tenants_calls_is_never_common(inner, expected, llm, pool, script):
    def work():
        for config in inner:
            with tagged(config):
                query_engine(llm).query(PRIVATE)
        return script.answer

    Settings.callback_manager.add_handler(INMSCallbackHandler(pool=pool))
    Delegating(work=work).query(QUESTION)
    assert tenants(pool) == expected
    assert len(reasons_given(pool)) == 1 - len(expected)


async def test_a_tools_tenant_does_not_switch_the_agents_conversation(llm, pool, memory, script):
    with tagged(NORTH):
        await memory.aset([ChatMessage(content=PRIVATE)])
    retriever = INMSRetriever(pool=pool, tenant="north")
    await agent_with(llm, lambda: str(retriever.retrieve(QUESTION))).run(QUESTION, memory=memory)
    assert QUESTION in sent(script)
    assert "Ingrid" not in sent(script)
    assert tenants(pool) == ["north"]


def test_a_chat_engine_that_changes_tenant_is_not_shown_the_firsts_memories(llm, memory, secret, script):
    class Comparing(SimpleChatEngine):
        def chat(self, message, chat_history=None):
            for config in (NORTH, SOUTH):
                with tagged(config):
                    llm.chat(memory.get(input=message) or [ChatMessage(content=message)])
            return "Compared."

    Comparing(llm, memory, []).chat(QUESTION)
    assert [SECRET in sent(script, call) for call in (0, 1)] == [True, False]


@pytest.mark.parametrize("mode", ["stream", "astream"])
@pytest.mark.parametrize("attach", [rows.with_memory, rows.with_handler])
@pytest.mark.parametrize("make", rows.ENGINES)
def test_a_stream_is_stored_for_its_tenant_and_then_holds_up_no_one(make, attach, mode, pool, taught, script):
    driver = rows.Chat(make, attach, script, pool=pool)
    assert ask(driver, PRIVATE, mode, config=NORTH) == script.answer
    assert tenants(pool) == ["north"]
    assert on_a_thread(lambda: INMSRetriever(pool=pool).retrieve(QUESTION))[0].node_id == taught.id


async def test_a_restored_memorys_tenant_reaches_the_agents_tools(llm, memory, retriever, script):
    with tagged(NORTH):
        restored = INMSMemory.from_json(memory.to_json())
    await agent_with(llm, lambda: str(finds_secret(retriever))).run(QUESTION, memory=restored)
    assert script.calls[-1][-1] == ("tool", "True")

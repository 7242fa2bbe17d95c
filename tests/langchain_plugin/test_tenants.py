"""A call's tenant reaches all that runs within the call, and nothing else."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.chains import ConversationChain
from langchain_classic.retrievers import MultiQueryRetriever
from langchain_core.language_models import LLM
from langchain_core.prompts import MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableLambda, RunnableParallel
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from inms.plugin import reasons
from langchain_inms import INMSCallbackHandler, INMSMemory, INMSMiddleware, INMSRetriever, with_shared_memory
from tests.conftest import judged
from tests.contract.langchain_models import ScriptedChat, ScriptedText
from tests.contract.langchain_rows import SyncOnlyChain, chat_prompt
from tests.contract.rows import Script
from tests.langchain_plugin.helpers import ANSWER, QUESTION, TAUGHT, asking, sent, warnings_about

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")

PATIENCE = 30
PLACES = ["configurable", "metadata"]


def as_tenant(name, place="configurable"):
    return {place: {"inms_tenant": name}}


def stored_tenants(pool):
    assert judged(pool)
    return [record.tenant for record in pool.records() if record.author != "teacher"]


def on_a_plain_thread(function, *arguments):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *arguments).result()


@pytest.fixture
def conversation(pool, llm):
    return ConversationChain(llm=llm, memory=INMSMemory(pool=pool))


@pytest.fixture
def retriever(pool):
    for tenant in ("north", "south"):
        pool.agent("teacher").remember(TAUGHT[0], f"Ask at the {tenant} desk.", tenant=tenant)
    return INMSRetriever(pool=pool, min_similarity=-1)


@pytest.fixture
def tenant_seen(retriever):
    """Searches with no config, and returns the tenant whose memories were found."""

    def tenant_seen(_=None):
        return "".join(found.metadata["answer"].split()[3] for found in retriever.invoke(QUESTION))

    return tenant_seen


def in_a_classic_chain(function):
    return SyncOnlyChain(function=lambda question, _: function(question)) | (lambda result: result["output"])


def in_a_retriever(function):
    class Custom(BaseRetriever):
        def _get_relevant_documents(self, query):
            return function(query)

    return Custom()


def in_a_completion_model(function):
    class Custom(LLM):
        _llm_type = "custom"

        def _call(self, prompt, stop=None, run_manager=None, **options):
            return function(prompt)

    return Custom()


def in_a_custom_runnable(function):
    class Custom(Runnable):
        def invoke(self, input, config=None):
            return function(input)

    return RunnableLambda(str) | Custom()


def in_a_tool(function):
    @tool
    def work(question: str) -> str:
        """Calls the function."""
        return function(question)

    return work


CONTAINERS = [in_a_classic_chain, in_a_retriever, in_a_completion_model, in_a_custom_runnable, in_a_tool]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("passes_callbacks", [False, True])
async def test_a_conversation_within_a_sync_only_chain_keeps_tenants_apart(
    pool, conversation, script, place, passes_callbacks
):
    def converse(question, callbacks):
        return conversation.invoke(question, {"callbacks": callbacks} if passes_callbacks else None)

    outer = SyncOnlyChain(function=converse)
    await outer.ainvoke(QUESTION, as_tenant("north", place))
    assert stored_tenants(pool) == ["north"]
    for config in (as_tenant("south", place), None):
        await outer.ainvoke(TAUGHT[0], config)
        assert QUESTION not in sent(script)
    await outer.ainvoke("And in winter?", as_tenant("north", place))
    assert f"Human: {QUESTION}" in sent(script)


@pytest.mark.parametrize("container", CONTAINERS)
async def test_the_tenant_reaches_a_call_that_is_passed_no_config(container, tenant_seen):
    outer = container(tenant_seen)
    for name in ("north", "south", None):
        config, expected = as_tenant(name), name or ""
        assert outer.invoke(QUESTION, config) == expected
        assert await outer.ainvoke(QUESTION, config) == expected
        assert outer.batch([QUESTION] * 2, config) == [expected] * 2
        assert await outer.abatch([QUESTION] * 2, config) == [expected] * 2
        assert list(outer.stream(QUESTION, config)) == [expected]
        assert [chunk async for chunk in outer.astream(QUESTION, config)] == [expected]
        assert tenant_seen() == ""


@pytest.mark.parametrize("container", [one for one in CONTAINERS if one is not in_a_completion_model])
async def test_each_item_of_a_batch_has_its_own_tenant(container, tenant_seen):
    configs = [as_tenant("north"), {}, as_tenant("south"), {}]
    outer = container(tenant_seen)
    assert outer.batch([QUESTION] * 4, configs) == ["north", "", "south", ""]
    assert await outer.abatch([QUESTION] * 4, configs) == ["north", "", "south", ""]


@pytest.mark.parametrize("outer_place", PLACES)
@pytest.mark.parametrize("inner_place", PLACES)
@pytest.mark.parametrize("passes_callbacks", [False, True])
async def test_the_nearest_call_that_names_a_tenant_wins(
    tenant_seen, outer_place, inner_place, passes_callbacks
):
    def search(question, callbacks):
        return RunnableLambda(tenant_seen).invoke(
            question, {"callbacks": callbacks} if passes_callbacks else None
        )

    def delegate(question):
        inner = SyncOnlyChain(function=search).invoke(question, as_tenant("south", inner_place))
        return inner["output"], tenant_seen()

    assert await RunnableLambda(delegate).ainvoke(QUESTION, as_tenant("north", outer_place)) == (
        "south",
        "north",
    )


async def test_a_multi_query_retriever_searches_as_its_tenant(retriever, llm):
    found = await MultiQueryRetriever.from_llm(retriever, llm).ainvoke(QUESTION, as_tenant("north"))
    assert [document.metadata["answer"] for document in found] == ["Ask at the north desk."]


def test_an_unfinished_stream_does_not_lend_its_tenant_to_other_calls(llm, tenant_seen):
    stream = (RunnableLambda(str) | llm).stream(QUESTION, as_tenant("north"))
    next(stream)
    assert tenant_seen() == ""
    stream.close()


async def test_a_cancelled_retriever_does_not_lend_its_tenant_to_the_next_call(retriever, tenant_seen):
    class Cancelled(BaseRetriever):
        def _get_relevant_documents(self, query):
            raise NotImplementedError

        async def _aget_relevant_documents(self, query):
            raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        await Cancelled().ainvoke(QUESTION, as_tenant("north"))
    assert await asyncio.to_thread(tenant_seen) == tenant_seen() == ""
    on_a_plain_thread(tenant_seen)
    assert not retriever.last_run.isolated


@pytest.mark.parametrize("container", [in_a_classic_chain, in_a_retriever, in_a_tool, RunnableLambda])
async def test_sync_code_that_continues_after_its_call_is_cancelled_shares_nothing(
    pool, conversation, container
):
    started, cancelled, finished = threading.Event(), threading.Event(), threading.Event()

    def converse(question):
        started.set()
        cancelled.wait(PATIENCE)
        for _ in range(2):
            conversation.invoke(question)
        finished.set()

    task = asyncio.create_task(container(converse).ainvoke(QUESTION, as_tenant("north")))
    assert await asyncio.to_thread(started.wait, PATIENCE)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    assert await asyncio.to_thread(finished.wait, PATIENCE)
    assert set(stored_tenants(pool)) <= {"north"}
    assert conversation.memory.buffer == ""


def test_work_that_outlives_its_call_keeps_the_tenant_if_it_has_the_callbacks(retriever):
    outer = SyncOnlyChain(function=lambda _, callbacks: callbacks)
    callbacks = outer.invoke(QUESTION, as_tenant("north"))["output"]
    assert len(retriever.invoke(QUESTION, {"callbacks": callbacks})) == 1


@pytest.mark.parametrize(
    "container", [in_a_classic_chain, in_a_retriever, in_a_custom_runnable, in_a_tool, RunnableLambda]
)
def test_a_plain_thread_within_a_tenants_call_shares_nothing(
    pool, conversation, script, taught, caplog, container
):
    conversation.invoke("Where is the harbour of Bergen?")
    outer = container(lambda question: on_a_plain_thread(conversation.run, question))

    assert outer.invoke(QUESTION, as_tenant("north")) == ANSWER

    assert "Bergen" not in sent(script)
    assert TAUGHT[1] not in sent(script)
    assert QUESTION not in conversation.memory.buffer
    assert len(stored_tenants(pool)) == 1
    assert conversation.memory.last_run.verdict.result().reason == reasons.OWNER_UNKNOWN
    assert warnings_about("did not reach it", caplog)


def test_a_plain_thread_is_unaffected_when_no_call_names_a_tenant(pool, conversation, script, taught, caplog):
    in_a_classic_chain(lambda question: on_a_plain_thread(conversation.run, question)).invoke(QUESTION)
    assert TAUGHT[1] in sent(script)
    assert len(stored_tenants(pool)) == 1
    assert not warnings_about("did not reach it", caplog)


def test_a_plain_thread_uses_the_tenant_that_the_object_was_given(pool, llm):
    model = with_shared_memory(llm, pool=pool, tenant="south")
    RunnableLambda(lambda text: on_a_plain_thread(model.invoke, text)).invoke(QUESTION, as_tenant("north"))
    assert stored_tenants(pool) == ["south"]


def test_middleware_that_is_moved_to_a_plain_thread_stores_nothing_as_common(pool, llm):
    @wrap_model_call
    def with_a_time_limit(request, handler):
        return on_a_plain_thread(handler, request)

    agent = create_agent(llm, middleware=[with_a_time_limit, INMSMiddleware(pool=pool)])
    agent.invoke(asking(), as_tenant("north"))
    assert set(stored_tenants(pool)) <= {"north"}


@pytest.mark.parametrize("mode", ["stream", "astream", "astream_events"])
async def test_a_streaming_agent_executor_passes_its_tenant_to_its_tools(pool, script, tenant_seen, mode):
    seen = []

    @tool
    def weather(city: str) -> str:
        """The weather in a city."""
        seen.append(tenant_seen())
        return "Sunny."

    prompt = chat_prompt(("placeholder", "{history}")) + MessagesPlaceholder("agent_scratchpad")
    agent = create_tool_calling_agent(ScriptedChat(script=script, calls_tools=True), [weather], prompt)
    memory = INMSMemory(pool=pool, public_tools=["weather"])
    executor = AgentExecutor(agent=agent, tools=[weather], memory=memory)
    stream = getattr(executor, mode)({"input": QUESTION}, as_tenant("north"))
    assert list(stream) if mode == "stream" else [chunk async for chunk in stream]
    assert seen == stored_tenants(pool) == ["north"]


async def test_a_graphs_context_reaches_a_chain_nested_in_its_step(tenant_seen):
    inner = in_a_classic_chain(tenant_seen)

    async def reply(state):
        return {"messages": [("ai", await inner.ainvoke(QUESTION))]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
    states = await asyncio.gather(
        *(graph.ainvoke(asking(), context={"inms_tenant": name}) for name in ("north", None, "south"))
    )
    assert [state["messages"][-1].text for state in states] == ["north", "", "south"]


def test_a_finished_call_keeps_none_of_its_callers_variables_alive(conversation):
    def call():
        local = threading.Event()
        conversation.invoke(QUESTION, as_tenant("north"))
        return weakref.ref(local)

    local = call()
    gc.collect()
    assert local() is None


@contextmanager
def tenant_waiting_in(build, given=QUESTION):
    """Holds a tenant's call open on another thread, at its model."""
    script = Script(proceed=threading.Event())
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(build(ScriptedChat(script=script)).invoke, given, as_tenant("north"))
        try:
            assert script.started.wait(PATIENCE)
            yield
        finally:
            script.proceed.set()
        call.result()


@pytest.mark.parametrize(
    ("build", "given"),
    [
        (lambda model: ConversationChain(llm=model), QUESTION),
        (lambda model: RunnableLambda(str) | model, QUESTION),
        (create_agent, asking()),
    ],
    ids=["classic", "LCEL", "agent"],
)
def test_a_server_thread_keeps_its_memory_while_a_tenant_waits_for_a_model(pool, taught, build, given):
    retriever = INMSRetriever(pool=pool)
    with tenant_waiting_in(build, given):
        assert len(on_a_plain_thread(retriever.invoke, QUESTION)) == 1


async def test_a_call_that_is_clearly_separate_keeps_its_memory_while_a_tenant_is_in_user_code(pool, taught):
    retriever = INMSRetriever(pool=pool)
    with tenant_waiting_in(lambda model: in_a_tool(model.invoke)):
        assert len(retriever.invoke(QUESTION)) == 1
        assert len(await asyncio.to_thread(retriever.invoke, QUESTION)) == 1
        assert len(on_a_plain_thread(retriever.invoke, QUESTION, as_tenant(None))) == 1
        assert on_a_plain_thread(retriever.invoke, QUESTION) == []


@pytest.mark.parametrize("place", PLACES)
async def test_a_handler_knows_the_tenant_of_an_async_completion_call(pool, script, place):
    config = as_tenant("north", place) | {"callbacks": [INMSCallbackHandler(pool=pool)]}
    await ScriptedText(script=script).ainvoke(QUESTION, config)
    assert stored_tenants(pool) == ["north"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("place", PLACES)
async def test_a_completion_batch_of_mixed_tenants_never_stores_under_the_wrong_one(
    pool, script, place, is_async
):
    names, model = ["north", "south"], ScriptedText(script=script, callbacks=[INMSCallbackHandler(pool=pool)])
    arguments = [f"{QUESTION} {name}" for name in names], [as_tenant(name, place) for name in names]
    await model.abatch(*arguments) if is_async else model.batch(*arguments)
    assert judged(pool)
    stored = {(record.tenant, record.prompt.split()[-1]) for record in pool.records()}
    assert stored <= {(name, name) for name in names}
    assert len(stored) == 2 or place == "configurable"


def test_a_handler_stores_nothing_of_a_run_that_mixes_tenants(pool, llm):
    branches = RunnableParallel({name: llm.with_config(as_tenant(name)) for name in ("north", "south")})
    chain = branches | (lambda replies: " ".join(reply.text for reply in replies.values()))
    chain.invoke(QUESTION, {"callbacks": [INMSCallbackHandler(pool=pool)]})
    assert stored_tenants(pool) == []


def test_a_handler_reads_the_context_of_a_graph_that_calls_no_runnable(pool):
    graph = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", ANSWER)]})
    config = as_tenant("south") | {"callbacks": [INMSCallbackHandler(pool=pool)]}
    graph.add_edge(START, "reply").compile().invoke(asking(), config, context={"inms_tenant": "north"})
    assert stored_tenants(pool) == ["north"]


FIRST_OBJECT = """
import asyncio, sys
from langchain_classic.chains.base import Chain
from langchain_classic.retrievers import MultiQueryRetriever
from langchain_core.language_models import FakeListChatModel
from inms import SharedMemory
from inms.testing import FastEmbedder
from langchain_inms import INMSExampleSelector, INMSRetriever

class Outer(Chain):
    input_keys = property(lambda _: ["input"])
    output_keys = property(lambda _: ["output"])

    def _call(self, inputs, run_manager=None):
        INMSExampleSelector(pool=pool).add_example({{"input": inputs["input"], "output": "Take the ferry."}})
        return {{"output": ""}}

north = {{"configurable": {{"inms_tenant": "north"}}}}
with SharedMemory(sys.argv[1], judge="none", embedder=FastEmbedder()) as pool:
    {statement}
    pool.flush()
    print([record.tenant == "north" for record in pool.records()])
"""


@pytest.mark.parametrize(
    ("statement", "printed"),
    [
        ("Outer().invoke('What is there to see in Oslo?', north)", "[True]"),
        ("asyncio.run(Outer().ainvoke('What is there to see in Oslo?', north))", "[]"),
        ("asyncio.run(Outer().ainvoke('What is there to see in Oslo?'))", "[False]"),
        (
            "pool.agent('a').remember('Oslo?', 'The fjord.', tenant='north'); "
            "many = MultiQueryRetriever.from_llm(INMSRetriever(pool=pool), FakeListChatModel(responses=['Oslo?'])); "
            "assert asyncio.run(many.ainvoke('Oslo?', north))",
            "[True]",
        ),
    ],
    ids=["made in a call", "made in an async call", "made in a call with no tenant", "only a retriever"],
)
def test_the_first_plugin_object_of_a_process_does_not_lose_the_tenant(tmp_path, statement, printed):
    command = [sys.executable, "-c", FIRST_OBJECT.format(statement=statement), str(tmp_path / "pool")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.strip() == printed, done.stderr

"""Each entry point reports what its model had before it, so that an answer reaches only those whom it is for."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import pytest
from llama_index.core import PromptTemplate, Settings, SQLDatabase
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.memory import Memory
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.query_engine import CustomQueryEngine, NLSQLTableQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever, SQLRetriever
from llama_index.core.schema import NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool
from sqlalchemy import create_engine

from inms import InmsError
from inms.plugin import Document, ToolCall, reasons
from inms.testing import FakeClock
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever
from llamaindex_inms.replies import provider_tools
from tests.conftest import judged
from tests.contract.llamaindex_models import tool_call
from tests.contract.llamaindex_rows import query_engine, simple, tagged
from tests.llamaindex.common import QUESTION, sent
from tests.llamaindex.test_agents import agent_with
from tests.llamaindex.test_tenants import Facts

JANE, BOB = {"user": "jane"}, {"user": "bob"}
BALANCE = "What is the balance of my account?"
JANES_BALANCE = "Jane, your balance is $2,431.18."
PRIVATE_VALUES = ("Jane", "2,431", "2431", "55501234")
REFUNDS = "How long is the refund period?"
THIRTY_DAYS = "You may ask for a refund for 30 days."
MODES = ("invoke", "stream", "ainvoke", "astream")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def pool(open_pool, clock):
    return open_pool(clock=clock)


def as_memory(pool, *blocks, **settings):
    return INMSMemory(pool=pool, memory_blocks=list(blocks), **settings)


def as_block(pool, *blocks, **settings):
    return Memory.from_defaults(memory_blocks=[*blocks, INMSMemoryBlock(pool=pool, **settings)])


def as_handler(pool, *blocks, **settings):
    Settings.callback_manager.handlers = [INMSCallbackHandler(pool=pool, **settings)]
    return Memory.from_defaults(memory_blocks=list(blocks))


entry_points = pytest.mark.parametrize("attach", [as_memory, as_block, as_handler])


def handle(pool, **settings):
    as_handler(pool, **settings)
    return Settings.callback_manager.handlers[0]


def last_cause(pool):
    assert judged(pool)
    return pool.runs()[0].sharing


def leaked(script):
    return [value for value in PRIVATE_VALUES if value in sent(script)]


async def chat(engine, question, mode="ainvoke"):
    if mode == "invoke":
        engine.chat(question)
    elif mode == "stream":
        list(engine.stream_chat(question).response_gen)
    elif mode == "ainvoke":
        await engine.achat(question)
    else:
        [piece async for piece in (await engine.astream_chat(question)).async_response_gen()]


def get_balance(account: str) -> str:
    """Look up an account."""
    return '{"name": "Jane Doe", "balance": 2431.18}'


def teller(llm, kind=FunctionAgent):
    def reply(messages):
        if "2431.18" in (messages[-1].content or ""):
            return f"Thought: I know it.\nAnswer: {JANES_BALANCE}" if kind is ReActAgent else JANES_BALANCE
        if kind is ReActAgent:
            return 'Thought: I will look.\nAction: get_balance\nAction Input: {"account": "55501234"}'
        return tool_call("get_balance", account="55501234")

    llm.replies = reply
    if kind is AgentWorkflow:
        return AgentWorkflow([FunctionAgent(llm=llm, tools=[get_balance])])
    return kind(llm=llm, tools=[get_balance])


async def first_prompt(llm, pool, script, user, kind=FunctionAgent, **settings):
    """What a teller is sent before it calls any tool."""
    script.calls.clear()
    with tagged(user):
        await teller(llm, kind).run(BALANCE, memory=INMSMemory(pool=pool, capture=False, **settings))
    return sent(script, 0)


@pytest.mark.parametrize(
    ("kind", "attach"),
    [
        (FunctionAgent, as_memory),
        (FunctionAgent, as_handler),
        (ReActAgent, as_memory),
        (ReActAgent, as_block),
        (AgentWorkflow, as_memory),
    ],
)
async def test_a_tools_answer_stays_with_its_user_and_others_learn_the_method(
    kind, attach, llm, pool, script
):
    with tagged(JANE):
        await teller(llm, kind).run(BALANCE, memory=attach(pool))
    assert last_cause(pool) == "tool"
    for stranger in (BOB, {}):
        shown = await first_prompt(llm, pool, script, stranger, kind)
        assert 'get_balance({"account": "<account>"})' in shown
        assert not any(value in shown for value in PRIVATE_VALUES)
    again = await first_prompt(llm, pool, script, JANE, kind)
    assert JANES_BALANCE in again
    assert "may be out of date" in again


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_steps_are_shared_without_their_values(kind, llm, pool, script):
    await teller(llm, kind).run(BALANCE, memory=INMSMemory(pool=pool, trajectories=True, **JANE))
    assert judged(pool)
    shown = await first_prompt(llm, pool, script, BOB, kind, trajectories=True)
    assert "get_balance(" in shown.partition("<shared_steps>")[2]
    assert not any(value in shown for value in PRIVATE_VALUES)


async def test_a_public_tools_answer_is_shared(llm, pool, script):
    await agent_with(llm, lambda: "Sunny.").run(QUESTION, memory=as_memory(pool, public_tools=["forecast"]))
    assert last_cause(pool) == "public_tool"


@entry_points
@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_a_tools_result_from_an_earlier_turn_counts(kind, attach, llm, pool):
    agent, memory = teller(llm, kind), attach(pool)
    await agent.run(BALANCE, memory=memory)
    llm.replies = lambda _: "Thought: I know it.\nAnswer: Yes, there is enough for a new bicycle."
    await agent.run("Can a customer afford to buy a new bicycle?", memory=memory)
    assert last_cause(pool) == "tool"


async def test_the_tools_and_documents_of_nested_calls_are_reported(llm, pool):
    search = QueryEngineTool.from_defaults(query_engine(llm, Policy(30)), name="search")
    replies = iter([tool_call("search", input="refunds"), THIRTY_DAYS, THIRTY_DAYS])
    llm.replies = lambda _: next(replies)
    memory = as_memory(pool)
    await FunctionAgent(llm=llm, tools=[search], system_prompt="Be brief.").run(REFUNDS, memory=memory)
    context = memory.last_run.context
    assert context.tool_calls == [ToolCall("search", {"input": "refunds"}, THIRTY_DAYS)]
    assert context.documents == [Document("Refunds are accepted within 30 days.", "refunds", "policy.md")]
    assert (context.tools, context.system_text) == ({"search"}, "Be brief.")
    assert (context.values, context.history, context.earlier_tools) == ({}, [], set())


@pytest.mark.parametrize(
    ("details", "tools"),
    [
        (
            {"additional_kwargs": {"built_in_tool_calls": [SimpleNamespace(type="file_search_call")]}},
            {"file_search"},
        ),
        ({"raw": {"content": [{"type": "server_tool_use", "name": "web_fetch"}]}}, {"web_fetch"}),
        ({"raw": {"content_block": {"type": "mcp_tool_use", "name": "crm"}}}, {"crm"}),
        ({"raw": {"grounding_metadata": {"web_search_queries": ["ferries"]}}}, {"web_search"}),
        ({"raw": {"output": [{"type": "function_call"}], "content": [{"type": "tool_use"}]}}, set()),
    ],
)
def test_the_tools_that_a_provider_ran_are_found(details, tools):
    assert provider_tools(ChatResponse(message=ChatMessage(), **details)) == tools


@pytest.mark.parametrize("mode", ["invoke", "astream"])
async def test_an_answer_from_a_providers_tool_is_private(mode, llm, pool):
    searched = {"built_in_tool_calls": [{"type": "file_search_call"}]}
    llm.replies = lambda _: ChatMessage(role="assistant", content=THIRTY_DAYS, additional_kwargs=searched)
    await chat(simple(llm, as_memory(pool)), REFUNDS, mode)
    assert last_cause(pool) == "tool"


class Policy(BaseRetriever):
    def __init__(self, days):
        super().__init__()
        self.days = days

    def _retrieve(self, query_bundle):
        source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id="policy.md")}
        policy = TextNode(
            id_="refunds", text=f"Refunds are accepted within {self.days} days.", relationships=source
        )
        return [NodeWithScore(node=policy, score=0.5)]


context_engines = pytest.mark.parametrize("kind", [ContextChatEngine, CondensePlusContextChatEngine])


@context_engines
@pytest.mark.parametrize(("attach", "mode"), [*((as_memory, mode) for mode in MODES), (as_block, "ainvoke")])
async def test_an_answer_from_documents_is_shown_only_beside_them(kind, attach, mode, llm, pool, script):
    script.answer = THIRTY_DAYS
    shown = []
    for days in (30, 30, 14):
        await chat(kind.from_defaults(Policy(days), llm=llm, memory=attach(pool)), REFUNDS, mode)
        assert judged(pool)
        shown.append(THIRTY_DAYS in sent(script))
    assert shown == [False, True, False]
    await chat(simple(llm, as_memory(pool)), REFUNDS)
    assert THIRTY_DAYS not in sent(script)


@context_engines
def test_retrieved_text_is_not_taken_for_instructions_or_history(kind, llm, pool):
    memory = as_memory(pool)
    pool.agent("teacher").remember(REFUNDS, "It is in the policy.")
    kind.from_defaults(Policy(30), llm=llm, memory=memory, system_prompt="Be brief.").chat(REFUNDS)
    context = memory.last_run.context
    assert (len(memory.last_run.memories), len(context.documents)) == (1, 1)
    assert (context.system_text, context.history, context.values) == ("Be brief.", [], {})


class PolicyAndOpeningHours(Policy):
    def _retrieve(self, query_bundle):
        return [
            *Policy(self.days).retrieve(query_bundle),
            NodeWithScore(node=TextNode(text="We open at 9."), score=1),
        ]


class Permitted(BaseRetriever):
    def _retrieve(self, query_bundle):
        return PolicyAndOpeningHours(30).retrieve(query_bundle)[1:]


@context_engines
def test_a_passage_that_is_filtered_out_does_not_unlock_an_answer(kind, llm, pool, script):
    script.answer = THIRTY_DAYS
    kind.from_defaults(Policy(30), llm=llm, memory=as_memory(pool)).chat(REFUNDS)
    assert last_cause(pool) == "documents"
    cutoff = SimilarityPostprocessor(similarity_cutoff=0.9)
    for retriever, filters in ((PolicyAndOpeningHours(30), [cutoff]), (Permitted(), [])):
        memory = as_memory(pool, capture=False)
        kind.from_defaults(retriever, llm=llm, memory=memory, node_postprocessors=filters).chat(REFUNDS)
        assert THIRTY_DAYS not in sent(script)


@pytest.mark.parametrize("mode", ["invoke", "astream"])
async def test_a_condense_question_engine_reports_its_query_engines_documents(mode, llm, pool, script):
    script.answer = THIRTY_DAYS
    for days in (30, 14):
        inner = query_engine(llm, Policy(days))
        await chat(
            CondenseQuestionChatEngine.from_defaults(inner, llm=llm, memory=as_memory(pool)), REFUNDS, mode
        )
        assert last_cause(pool) == "documents"
    assert THIRTY_DAYS not in sent(script)


@pytest.mark.parametrize("mode", MODES)
async def test_a_retriever_in_a_fusion_recalls_with_the_documents_so_far(mode, llm, pool, script):
    handle(pool)
    script.answer = THIRTY_DAYS
    shown = []
    for days in (30, 30, 14):
        both = QueryFusionRetriever(
            [Policy(days), INMSRetriever(pool=pool)], llm=llm, num_queries=1, use_async=False
        )
        engine = query_engine(llm, both, streaming=mode.endswith("stream"))
        response = await engine.aquery(REFUNDS) if mode.startswith("a") else engine.query(REFUNDS)
        str(await response.get_response() if mode == "astream" else response)
        assert judged(pool)
        shown.append(THIRTY_DAYS in sent(script))
    assert shown == [False, True, False]


def test_public_documents_are_shared_until_a_run_sees_them_change(llm, pool, script):
    handle(pool, public_documents=True)
    script.answer = THIRTY_DAYS
    query_engine(llm, Policy(30)).query(REFUNDS)
    assert last_cause(pool) == "public_documents"
    assert [node.metadata["answer"] for node in INMSRetriever(pool=pool).retrieve(REFUNDS)] == [THIRTY_DAYS]
    script.answer = "You may ask for a refund for 14 days."
    query_engine(llm, Policy(14)).query(REFUNDS)
    assert judged(pool)
    assert [node.metadata["answer"] for node in INMSRetriever(pool=pool).retrieve(REFUNDS)] == [script.answer]


class Custom(CustomQueryEngine):
    answer: Any

    def custom_query(self, query_str):
        return str(self.answer(query_str))


def test_text_that_custom_code_puts_in_a_prompt_is_reported(llm, pool, script):
    def answer(question):
        [policy] = Policy(30).retrieve(question)
        return llm.complete(f"{policy.text}\nThe contract gives 90 days.\n{question}")

    handler = handle(pool, public_documents=True)
    script.answer = "Your contract gives you 90 days."
    Custom(answer=answer).query(REFUNDS)
    assert handler.last_run.context.values == {"prompt": "The contract gives 90 days."}
    assert judged(pool)
    assert INMSRetriever(pool=pool).retrieve(REFUNDS) == []


def test_an_answer_from_a_templates_value_is_shown_only_with_that_value(llm, pool, script):
    handle(pool)
    script.answer = "The notice period is 90 days."
    template = PromptTemplate("Contract: {contract}\n{context_str}\nQuery: {query_str}")
    shown = []
    for days in (90, 90, 14):
        prompt = template.partial_format(contract=f"Notice takes {days} days.")
        retriever = INMSRetriever(pool=pool, when_empty="Nothing yet.")
        RetrieverQueryEngine.from_args(retriever, llm=llm, text_qa_template=prompt).query(
            "What is the notice period?"
        )
        assert judged(pool)
        shown.append(script.answer in sent(script))
    assert shown == [False, True, False]


@pytest.fixture
def accounts():
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE accounts AS SELECT 2431.18 AS balance")
    yield SQLDatabase(engine)
    engine.dispose()


@pytest.mark.parametrize("kind", ["NLSQLTableQueryEngine", "SQLRetriever", "Custom"])
def test_structured_data_counts_as_a_tools_result(kind, accounts, llm, pool):
    select = "SELECT balance FROM accounts"
    llm.replies = lambda messages: "It is $2,431.18." if "2431.18" in messages[-1].content else select
    engines = {
        "NLSQLTableQueryEngine": NLSQLTableQueryEngine(
            accounts, llm=llm, embed_model=MockEmbedding(embed_dim=1)
        ),
        "SQLRetriever": query_engine(llm, SQLRetriever(accounts)),
        "Custom": Custom(answer=lambda _: accounts.run_sql(select)[0]),
    }
    handler = handle(pool, public_documents=True)
    engines[kind].query(select if kind == "SQLRetriever" else BALANCE)
    [call] = handler.last_run.context.tool_calls
    assert (call.name, "2431.18" in call.result, handler.last_run.context.documents) == (kind, True, [])
    assert last_cause(pool) == "tool"


@entry_points
@pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
async def test_an_answer_about_today_expires(attach, mode, clock, llm, pool, script):
    menu = "What is on the canteen menu today?"
    script.answer = "Lentil soup, and then fish with potatoes."
    await chat(simple(llm, attach(pool)), menu, mode)
    assert judged(pool)
    shown = []
    for days in (0, 200):
        clock.advance(days * 86_400)
        await chat(simple(llm, as_memory(pool, capture=False)), menu, mode)
        shown.append(script.answer in sent(script))
    assert shown == [True, False]


async def by_simple_engine(llm, memory, system_prompt):
    SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt=system_prompt).chat(BALANCE)


async def by_context_engine(llm, memory, system_prompt):
    await ContextChatEngine.from_defaults(
        Policy(30), llm=llm, memory=memory, system_prompt=system_prompt
    ).achat(BALANCE)


async def by_agent(llm, memory, system_prompt):
    await FunctionAgent(llm=llm, system_prompt=system_prompt).run(BALANCE, memory=memory)


async def by_react_agent(llm, memory, system_prompt):
    await ReActAgent(llm=llm, system_prompt=system_prompt).run(BALANCE, memory=memory)


async def by_hand(llm, memory, system_prompt):
    memory.put(ChatMessage(content=BALANCE))
    memory.put(llm.chat([ChatMessage(role="system", content=system_prompt), *memory.get()]).message)


@pytest.mark.parametrize(
    ("ask", "attach"),
    [
        *(
            (ask, as_memory)
            for ask in (by_simple_engine, by_context_engine, by_agent, by_react_agent, by_hand)
        ),
        (by_simple_engine, as_handler),
        (by_agent, as_block),
    ],
)
async def test_a_customers_data_in_the_system_prompt_stays_with_that_prompt(ask, attach, llm, pool, script):
    script.answer = "Your balance is $2,431.18."
    janes_prompt = "You are a teller. The customer's balance is $2,431.18."
    await ask(llm, attach(pool), janes_prompt)
    assert last_cause(pool) in ("prompt_values", "documents")
    await ask(llm, as_memory(pool, capture=False), "You are a teller. The customer's balance is $10.00.")
    assert leaked(script) == []
    if ask is not by_hand:
        await ask(llm, as_memory(pool, capture=False), janes_prompt)
        assert script.answer in sent(script)


@entry_points
@pytest.mark.parametrize("ask", [by_simple_engine, by_context_engine, by_agent])
async def test_what_another_block_knows_of_the_user_is_private(ask, attach, llm, pool, script):
    script.answer = "Your balance is $2,431.18."
    await ask(llm, attach(pool, Facts(known="The user has $2,431.18.")), "You are a teller.")
    assert last_cause(pool) == "earlier_turn"


async def test_an_agents_state_is_private(llm, pool, script):
    script.answer = "Your balance is $2,431.18."
    await FunctionAgent(llm=llm, initial_state={"balance": 2431.18}).run(BALANCE, memory=as_memory(pool))
    assert last_cause(pool) == "earlier_turn"


@pytest.mark.parametrize(("source", "cause"), [("tool", "tool"), ("agent", "tool"), ("engine", "documents")])
async def test_a_manual_turn_reports_the_work_between_its_question_and_answer(source, cause, llm, pool):
    memory = as_memory(pool)
    await memory.aput(ChatMessage(content=BALANCE))
    if source == "tool":
        FunctionTool.from_defaults(get_balance)(account="55501234")
    elif source == "agent":
        await teller(llm).run(BALANCE)
    else:
        query_engine(llm, Policy(30)).query(BALANCE)
    await memory.aput(ChatMessage(role="assistant", content="There is enough in it for the rent."))
    assert last_cause(pool) == cause


def test_one_memory_keeps_a_history_for_each_user(llm, pool, script):
    engine = simple(llm, as_memory(pool, capture=False))
    callers = [JANE, BOB, JANE | {"tenant": "north"}, {"tenant": "jane"}, {}]
    for at, caller in enumerate(callers):
        with tagged(caller):
            engine.chat(f"Question {at}")
    for at, caller in enumerate(callers):
        with tagged(caller):
            assert [message.content for message in engine.chat_history] == [f"Question {at}", script.answer]


@pytest.mark.parametrize("arguments", [{}, {"tenant": "north"}])
def test_a_thread_that_may_have_lost_its_user_shares_nothing(arguments, llm, pool):
    memory = as_memory(pool, **arguments)
    with tagged(JANE), ThreadPoolExecutor() as executor:
        executor.submit(simple(llm, memory).chat, QUESTION).result()
        assert memory.get_all() == []
    assert (memory.last_run.verdict.result().reason, memory.get_all()) == (reasons.OWNER_UNKNOWN, [])


@entry_points
async def test_a_retriever_in_a_tool_recalls_for_the_runs_user(attach, llm, pool, script):
    pool.agent("teller").remember(BALANCE, JANES_BALANCE, user="jane")
    agent = agent_with(llm, lambda: str(len(INMSRetriever(pool=pool).retrieve(BALANCE))))
    found = []
    for user in (JANE, BOB):
        await agent.run(QUESTION, memory=attach(pool, capture=False, **user))
        found.append(script.calls[-1][-1][1])
    assert found == ["1", "0"]


@pytest.mark.parametrize("as_tags", [False, True])
def test_a_saved_memory_keeps_its_user_and_sharing_settings(as_tags, llm, pool):
    settings = JANE | {
        "share": "all",
        "public_tools": ["forecast"],
        "public_documents": True,
        "expires": timedelta(hours=1),
        "min_similarity": 0.25,
    }
    memory = as_memory(pool, **({} if as_tags else settings))
    with tagged(settings if as_tags else {}):
        simple(llm, memory).chat(QUESTION)
    restored = INMSMemory.from_json(memory.to_json())
    assert restored.get_all()[0].content == QUESTION
    simple(llm, restored).chat("How is rye bread baked at home?")
    assert restored.last_run.settings == memory.last_run.settings
    assert restored.last_run.settings.user == "jane"


def test_a_saved_memory_holds_one_users_conversation(pool):
    memory = as_memory(pool)
    for user in (JANE, BOB):
        with tagged(user):
            memory.set([ChatMessage(content=f"secret-{user['user']}")])
    with pytest.raises(InmsError, match="several tenants or users"):
        memory.to_dict()
    with tagged(JANE):
        saved = memory.to_json()
    assert "bob" not in saved
    with tagged(BOB):
        assert INMSMemory.from_json(saved).get_all() == []

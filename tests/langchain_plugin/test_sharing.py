"""Each entry point reports what its model had before it, so that an answer reaches only those whom it is for."""

import asyncio
from dataclasses import dataclass
from operator import itemgetter
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain.agents.structured_output import ToolStrategy
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.chains import ConversationChain, LLMChain, RetrievalQA, create_retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from inms.plugin import Document as Passage
from inms.testing import FakeClock
from langchain_inms import (
    INMSCallbackHandler,
    INMSExampleSelector,
    INMSMemory,
    INMSMiddleware,
    INMSRetriever,
    with_shared_memory,
)
from tests.conftest import judged
from tests.contract.langchain_models import ScriptedChat, ScriptedText, tool_call
from tests.langchain_plugin.helpers import ANSWER, QUESTION, TAUGHT, asking, pairs, sent, warnings_about
from tests.langchain_plugin.test_tenants import in_a_tool, on_a_plain_thread

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")

BALANCE_QUESTION, BALANCE = "What is the balance of my savings account?", "Your balance is $2,431.18."
NOTICE_QUESTION = "What is the notice period in this contract?"
CONTRACT = "Either party may end the contract with {} days of notice."
NOTICE = "The notice period is 90 days."
HISTORY = ("placeholder", "{history}")
WITH_CONTEXT = ChatPromptTemplate([("system", "Answer from this: {context}"), HISTORY, ("user", "{input}")])


@pytest.fixture(params=["invoke", "astream"])
def run(request, pool):
    """Runs a chain to its end, and waits for the judge."""

    async def stream(chain, given, config):
        return [chunk async for chunk in chain.astream(given, config)]

    def run(chain, given, user=None):
        config = as_user(user)
        chain.invoke(given, config) if request.param == "invoke" else asyncio.run(
            stream(chain, given, config)
        )
        assert judged(pool)

    return run


def as_user(name, key="inms_user"):
    return {"configurable": {key: name}}


def each(*builds):
    return pytest.mark.parametrize("build", builds, ids=lambda build: build.__name__)


def shown(pool, script, question, user=None):
    """All that another agent's model is sent when this user asks this question."""
    assert judged(pool)
    reader = with_shared_memory(ScriptedChat(script=script), pool=pool, user=user, capture=False, k=9)
    reader.invoke(question)
    return sent(script)


def handled(chain, pool):
    return chain.with_config(callbacks=[INMSCallbackHandler(pool=pool)])


@tool
def balance(city: str) -> str:
    """The customer's balance at a branch."""
    return "Account 88213 holds $2,431.18."


def executor(llm, **options):
    prompt = ChatPromptTemplate([HISTORY, ("user", "{input}"), ("placeholder", "{agent_scratchpad}")])
    return AgentExecutor(agent=create_tool_calling_agent(llm, [balance], prompt), tools=[balance], **options)


def to_messages(inputs):
    return asking(inputs["input"])


def agent_with_middleware(llm, pool):
    return to_messages | create_agent(llm, [balance], middleware=[INMSMiddleware(pool=pool)])


def agent_with_wrapped_model(llm, pool):
    return to_messages | create_agent(with_shared_memory(llm, pool=pool), [balance])


def agent_with_handler(llm, pool):
    return to_messages | handled(create_agent(llm, [balance]), pool)


def executor_with_memory(llm, pool):
    return executor(llm, memory=INMSMemory(pool=pool, keep_history=False))


def executor_with_memory_by_hand(llm, pool):
    memory = INMSMemory(pool=pool, keep_history=False)
    return RunnableLambda(lambda inputs: memory.save_context(inputs, executor(llm).invoke(inputs)))


def tool_before_wrapped_model(llm, pool):
    return RunnableLambda(lambda inputs: balance.invoke("Oslo") and inputs["input"]) | with_shared_memory(
        llm, pool=pool
    )


@each(
    agent_with_middleware,
    agent_with_wrapped_model,
    agent_with_handler,
    executor_with_memory,
    executor_with_memory_by_hand,
    tool_before_wrapped_model,
)
def test_a_tools_answer_stays_with_its_user_and_others_learn_the_method(build, run, pool, script):
    script.answer = BALANCE
    run(build(ScriptedChat(script=script, calls_tools=True), pool), {"input": BALANCE_QUESTION}, "ada")

    for stranger in ("bob", None):
        text = shown(pool, script, BALANCE_QUESTION, stranger)
        assert "balance(" in text
        assert not any(value in text for value in ("2,431", "88213", "Stockholm", "Oslo"))
    text = shown(pool, script, BALANCE_QUESTION, "ada")
    assert BALANCE in text
    assert "out of date" in text


def test_a_stranger_is_guided_by_steps_with_no_values(run, pool, script):
    middleware = INMSMiddleware(pool=pool, trajectories=True)
    agent = create_agent(ScriptedChat(script=script, calls_tools=True), [balance], middleware=[middleware])
    script.answer = BALANCE
    run(agent, asking(BALANCE_QUESTION), "ada")
    run(agent, asking(BALANCE_QUESTION), "bob")
    first_prompt = sent(script, -2)
    assert "<did>balance(" in first_prompt
    assert not any(value in first_prompt for value in ("2,431", "88213", "Stockholm"))


def test_a_public_sub_agent_does_not_hide_its_private_tool(run, pool, script):
    model = ScriptedChat(script=script, calls_tools=True)

    @tool
    def clerk(city: str) -> str:
        """Asks the clerk."""
        return create_agent(model, [balance]).invoke(asking(city))["messages"][-1].text

    middleware = INMSMiddleware(pool=pool, public_tools=["clerk"])
    run(create_agent(model, [clerk], middleware=[middleware]), asking())
    assert [call.name for call in middleware.last_run.context.tool_calls] == ["balance", "clerk"]
    assert middleware.last_run.verdict.result().sharing == "tool"


def test_a_sub_agents_private_memory_makes_the_outer_answer_private(pool, script):
    pool.agent("teacher", domain="bank").remember(BALANCE_QUESTION, BALANCE, user="ada")
    model = ScriptedChat(script=script, calls_tools=True)

    @tool
    def clerk(city: str) -> str:
        """Asks the clerk."""
        return with_shared_memory(model, pool=pool, domain="bank").invoke(BALANCE_QUESTION).text

    middleware = INMSMiddleware(pool=pool, public_tools="*")
    create_agent(model, [clerk], middleware=[middleware]).invoke(asking(), as_user("ada"))
    assert middleware.last_run.verdict.result(30).sharing == "private_source"


@pytest.mark.parametrize("kind", ["middleware", "memory"])
def test_a_tools_result_from_an_earlier_turn_keeps_a_later_answer_private(kind, pool, script):
    llm = ScriptedChat(script=script, replies=[tool_call("balance", city="Oslo")])
    if kind == "memory":
        plugin = INMSMemory(pool=pool)
        chain = executor(llm, memory=plugin)
    else:
        plugin = INMSMiddleware(pool=pool)
        chain = to_messages | create_agent(llm, [balance], middleware=[plugin], checkpointer=InMemorySaver())
    for question in (BALANCE_QUESTION, "Would a new bicycle be affordable for me?"):
        chain.invoke({"input": question}, {"configurable": {"thread_id": "one"}})
    assert plugin.last_run.context.earlier_tools == {"balance"}
    assert plugin.last_run.verdict.result(30).sharing == "tool"


def test_an_answer_that_repeats_an_earlier_one_is_private(pool, llm, script):
    script.answer = BALANCE
    model = with_shared_memory(llm, pool=pool)
    model.invoke([("user", "Please open the savings page."), ("ai", BALANCE), ("user", BALANCE_QUESTION)])
    assert model.last_run.verdict.result(30).sharing == "earlier_turn"


SEARCH = {"id": "s1", "name": "web_search", "input": {"query": "ferries"}}
PROVIDER_REPLIES = {
    "standard": AIMessage(
        [{"type": "server_tool_call", "id": "s1", "name": "web_search", "args": {}}, ANSWER]
    ),
    "anthropic": AIMessage(
        [{"type": "server_tool_use", **SEARCH}, {"type": "text", "text": ANSWER}],
        response_metadata={"model_provider": "anthropic"},
    ),
    "openai": AIMessage([{"type": "web_search_call", "id": "s1"}, {"type": "text", "text": ANSWER}]),
    "gemini": AIMessage(
        ANSWER, response_metadata={"grounding_metadata": {"web_search_queries": ["ferries"]}}
    ),
}


@pytest.mark.parametrize("provider", PROVIDER_REPLIES)
def test_a_tool_that_the_provider_runs_counts(provider, pool, script):
    model = with_shared_memory(ScriptedChat(script=script, replies=[PROVIDER_REPLIES[provider]]), pool=pool)
    model.invoke(QUESTION)
    assert [call.name for call in model.last_run.context.tool_calls] == ["web_search"]
    assert model.last_run.verdict.result(30).sharing == "tool"


class Plan(BaseModel):
    activity: str


@pytest.mark.parametrize("has_middleware", [True, False])
def test_structured_output_and_a_hand_off_are_not_tools(has_middleware, pool, script):
    @tool
    def transfer_to_planner() -> Command:
        """Hands over."""
        done = ToolMessage("Successfully transferred to planner", tool_call_id="call-transfer_to_planner")
        return Command(update={"messages": [done]})

    llm = ScriptedChat(
        script=script, replies=[tool_call("transfer_to_planner"), tool_call("Plan", activity="Sail.")]
    )
    agent = create_agent(
        llm,
        [transfer_to_planner],
        response_format=ToolStrategy(Plan, tool_message_content="Noted." if has_middleware else None),
        middleware=[INMSMiddleware(pool=pool)] if has_middleware else [],
    )
    handled(agent, pool).invoke(asking())
    assert pairs(pool) == [(QUESTION, '{"activity":"Sail."}')]


class Contracts(BaseRetriever):
    days: int

    def _get_relevant_documents(self, query):
        return [Document(CONTRACT.format(self.days), id="clause-9", metadata={"source": "contract.pdf"})]


def stuffed(llm, days):
    return create_retrieval_chain(Contracts(days=days), create_stuff_documents_chain(llm, WITH_CONTEXT))


def with_contract(days):
    return RunnablePassthrough.assign(context=lambda _: CONTRACT.format(days))


def wrapped_retrieval_chain(llm, pool, days):
    return with_shared_memory(stuffed(llm, days), pool=pool)


def retrieval_chain_with_wrapped_model(llm, pool, days):
    return stuffed(with_shared_memory(llm, pool=pool), days)


def wrapped_template(llm, pool, days):
    return with_contract(days) | with_shared_memory(WITH_CONTEXT | llm, pool=pool)


def template_with_wrapped_model(llm, pool, days):
    prompt = ChatPromptTemplate([("user", "{context}\n{input}")])
    return with_contract(days) | prompt | with_shared_memory(llm, pool=pool)


def template_with_memory(llm, pool, days):
    prompt = ChatPromptTemplate([("system", "Answer from this: {context}"), ("user", "{history}\n{input}")])
    return with_contract(days) | LLMChain(llm=llm, prompt=prompt, memory=INMSMemory(pool=pool))


def agent_that_retrieves_for_its_prompt(llm, pool, days):
    @dynamic_prompt
    def with_passages(request):
        return f"Answer from this: {Contracts(days=days).invoke('notice')[0].page_content}"

    return to_messages | create_agent(llm, middleware=[with_passages, INMSMiddleware(pool=pool)])


def selector_with_handler(llm, pool, days):
    examples = FewShotChatMessagePromptTemplate(
        example_selector=INMSExampleSelector(pool=pool),
        example_prompt=ChatPromptTemplate([("user", "{input}"), ("ai", "{output}")]),
        input_variables=["input"],
    )
    prompt = ChatPromptTemplate([("system", "Answer from this: {context}"), examples, ("user", "{input}")])
    return handled(with_contract(days) | prompt | llm, pool)


def retriever_with_handler(llm, pool, days):
    def retrieve(question):
        return Contracts(days=days).invoke(question) + INMSRetriever(pool=pool).invoke(question)

    answer = create_stuff_documents_chain(llm, WITH_CONTEXT)
    return handled(create_retrieval_chain(itemgetter("input") | RunnableLambda(retrieve), answer), pool)


@each(
    wrapped_retrieval_chain,
    retrieval_chain_with_wrapped_model,
    wrapped_template,
    template_with_wrapped_model,
    template_with_memory,
    agent_that_retrieves_for_its_prompt,
    selector_with_handler,
    retriever_with_handler,
)
def test_an_answer_from_a_document_is_shown_only_to_runs_with_that_document(build, run, pool, llm, script):
    script.answer = NOTICE
    for days, is_shown in ((90, False), (90, True), (14, False)):
        run(build(llm, pool, days), {"input": NOTICE_QUESTION})
        assert (NOTICE in sent(script)) == is_shown


def retrieval_qa_with_memory(llm, pool):
    return itemgetter("input") | RetrievalQA.from_llm(
        llm, retriever=Contracts(days=90), memory=INMSMemory(pool=pool)
    )


def handler_on_the_model(llm, pool):
    return stuffed(llm.model_copy(update={"callbacks": [INMSCallbackHandler(pool=pool)]}), 90)


def prompt_written_by_a_function(llm, pool):
    return handled(RunnableLambda(lambda inputs: f"{CONTRACT.format(90)}\n{inputs['input']}") | llm, pool)


def variable_filled_by_a_function(llm, pool):
    prompt = ChatPromptTemplate([("user", "{terms}\n{input}")]).partial(terms=lambda: CONTRACT.format(90))
    return with_shared_memory(prompt | llm, pool=pool)


def model_outside_langchain(llm, pool):
    return with_contract(90) | handled(RunnableLambda(lambda _: NOTICE), pool)


@each(
    retrieval_qa_with_memory,
    handler_on_the_model,
    prompt_written_by_a_function,
    variable_filled_by_a_function,
    model_outside_langchain,
)
def test_an_answer_from_a_document_is_hidden_from_a_run_without_it(build, run, pool, llm, script):
    script.answer = NOTICE
    run(build(llm, pool), {"input": NOTICE_QUESTION})
    assert pairs(pool) == [(NOTICE_QUESTION, NOTICE)]
    assert NOTICE not in shown(pool, script, NOTICE_QUESTION)


def test_an_answer_from_a_public_document_is_shown_until_the_document_changes(run, pool, llm, script):
    script.answer = NOTICE
    chain = with_shared_memory(stuffed(llm, 90), pool=pool, public_documents=True)
    run(chain, {"input": NOTICE_QUESTION})
    context = chain.last_run.context
    assert context.documents == [Passage(CONTRACT.format(90), "clause-9", "contract.pdf")]
    assert (context.values, context.template) == ({}, "Answer from this: {context}\n{input}")
    assert NOTICE in shown(pool, script, NOTICE_QUESTION)

    script.answer = "The notice period is 14 days."
    run(with_shared_memory(stuffed(llm, 14), pool=pool, public_documents=True), {"input": NOTICE_QUESTION})
    assert NOTICE not in sent(script)
    assert NOTICE not in shown(pool, script, NOTICE_QUESTION)


def test_our_own_memories_are_not_reported(pool, llm, script, taught):
    handler = INMSCallbackHandler(pool=pool)
    retrieve = itemgetter("input") | INMSRetriever(pool=pool)
    chain = create_retrieval_chain(retrieve, create_stuff_documents_chain(llm, WITH_CONTEXT))
    chain.invoke({"input": QUESTION}, {"callbacks": [handler]})
    memory, model = INMSMemory(pool=pool), with_shared_memory(llm, pool=pool)
    ConversationChain(llm=llm, memory=memory).invoke(QUESTION)
    model.invoke(QUESTION)
    for call, plugin in enumerate((handler, memory, model)):
        assert TAUGHT[1] in sent(script, call)
        context = plugin.last_run.context
        assert (context.documents, context.values, context.history) == ([], {}, [])
        assert TAUGHT[1] not in context.system_text


def customer_in_an_agents_prompt(llm, pool, facts):
    # The middleware comes first, so it is not shown the prompt.
    middleware = [INMSMiddleware(pool=pool), dynamic_prompt(lambda _: facts)]
    return to_messages | create_agent(llm, middleware=middleware)


def customer_in_a_wrapped_models_prompt(llm, pool, facts):
    write = RunnableLambda(lambda inputs: [SystemMessage(facts), HumanMessage(inputs["input"])])
    return write | with_shared_memory(llm, pool=pool)


def customer_in_a_classic_prompt(llm, pool, facts):
    prompt = ChatPromptTemplate([("system", "{facts}"), ("user", "{history}\n{input}")]).partial(facts=facts)
    return LLMChain(llm=llm, prompt=prompt, memory=INMSMemory(pool=pool))


def customer_in_an_observed_prompt(llm, pool, facts):
    return to_messages | handled(create_agent(llm, system_prompt=facts), pool)


@each(
    customer_in_an_agents_prompt,
    customer_in_a_wrapped_models_prompt,
    customer_in_a_classic_prompt,
    customer_in_an_observed_prompt,
)
def test_a_customers_data_in_the_system_message_reaches_no_other(build, run, pool, llm, script):
    script.answer = BALANCE
    run(build(llm, pool, "The customer has $2,431.18."), {"input": BALANCE_QUESTION})
    assert pairs(pool) == [(BALANCE_QUESTION, BALANCE)]
    run(build(llm, pool, "The customer has $70.25."), {"input": BALANCE_QUESTION})
    assert "2,431" not in sent(script)


@pytest.mark.parametrize(
    "build",
    [
        lambda llm, pool: with_shared_memory(llm, pool=pool),
        lambda llm, pool: asking | create_agent(llm, middleware=[INMSMiddleware(pool=pool)]),
        lambda llm, pool: ConversationChain(llm=llm, memory=INMSMemory(pool=pool)),
        handled,
    ],
    ids=["wrapper", "middleware", "memory", "handler"],
)
def test_an_answer_about_today_expires(build, run, open_pool, tmp_path, llm, script):
    clock, question = FakeClock(), "What is on the canteen menu today?"
    pool = open_pool(path=tmp_path / "timed", clock=clock)
    script.answer = "Today there is lentil soup with fresh bread."
    run(build(llm, pool), question)
    assert script.answer in shown(pool, script, question)
    clock.advance(200 * 86_400)
    assert script.answer not in shown(pool, script, question)


@pytest.fixture
def user_seen(pool):
    """Searches with no config, and returns the user that the search was made for."""
    retriever = INMSRetriever(pool=pool)

    def user_seen(_=None):
        retriever.invoke(QUESTION)
        return "isolated" if retriever.last_run.isolated else retriever.last_run.settings.user

    return user_seen


@pytest.mark.parametrize("place", ["configurable", "metadata"])
def test_user_id_names_the_user_unless_inms_user_does(place, user_seen):
    chain, key = in_a_tool(user_seen), uuid4()
    for user_id, user in (("ada", "ada"), (7, "7"), (key, str(key))):
        assert chain.invoke(QUESTION, {place: {"user_id": user_id}}) == user
    outer = RunnableLambda(lambda question: chain.invoke(question, {place: {"user_id": "bob"}}))
    assert outer.invoke(QUESTION, as_user("ada")) == "ada"
    assert user_seen() is None


def test_a_user_id_that_is_not_a_name_means_no_user(user_seen):
    for user_id in ("", " ", "x" * 201, "a\0", "\ud800", 1.5, True, {"id": 1}, ["ada"], object(), None):
        assert RunnableLambda(user_seen).invoke(QUESTION, as_user(user_id, "user_id")) is None


def test_user_id_is_read_from_an_agents_context(pool, llm):
    @dataclass
    class SignedIn:
        user_id: str

    class SignedOut:
        @property
        def user_id(self):
            raise LookupError

    middleware = INMSMiddleware(pool=pool)
    agent = create_agent(llm, middleware=[middleware])
    for context, user in ((SignedIn("ada"), "ada"), ({"user_id": "bob"}, "bob"), (SignedOut(), None)):
        agent.invoke(asking(), context=context)
        assert middleware.last_run.settings.user == user


def test_a_retriever_searches_as_the_user_of_the_plugin_object_around_it(pool, llm, user_seen):
    chain = RunnableLambda(lambda question: f"{user_seen()} asks: {question}") | llm
    with_shared_memory(chain, pool=pool, user="ada").invoke(QUESTION)
    assert llm.received[0][-1].text.startswith("ada asks")


def test_a_lost_inms_user_isolates_a_call_and_a_lost_user_id_does_not(user_seen, caplog):
    chain = in_a_tool(lambda _: on_a_plain_thread(user_seen))
    assert chain.invoke(QUESTION, as_user("ada", "user_id")) is None
    assert not warnings_about("did not reach it", caplog)
    assert chain.invoke(QUESTION, as_user("ada")) == "isolated"
    assert warnings_about("names a tenant or a user", caplog)


def test_a_completion_batch_with_several_user_ids_still_stores_its_pairs(pool, script):
    model = ScriptedText(script=script, callbacks=[INMSCallbackHandler(pool=pool)])
    model.batch([QUESTION, TAUGHT[0]], [as_user(name, "user_id") for name in ("ada", "bob")])
    assert len(pairs(pool)) == 2


@pytest.mark.parametrize("key", ["inms_user", "user_id"])
def test_each_user_has_a_history_of_their_own(key, pool, llm, script):
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool))
    chain.invoke(QUESTION, as_user("ada", key))
    assert (QUESTION in chain.memory.buffer) == (key == "user_id")
    for user in ("bob", None, "ada"):
        chain.invoke(TAUGHT[0], as_user(user, key))
        assert (f"Human: {QUESTION}" in sent(script)) == (user == "ada")


def test_a_given_chat_memory_serves_every_user_id(pool, llm, script):
    history = InMemoryChatMessageHistory(messages=[HumanMessage(QUESTION), AIMessage(ANSWER)])
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool, chat_memory=history))
    for user_id in ("ada", "bob", 1.5):
        chain.invoke(TAUGHT[0], as_user(user_id, "user_id"))
        assert f"Human: {QUESTION}" in sent(script)
    assert len(history.messages) == 8

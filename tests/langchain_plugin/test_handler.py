import gc
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableWithMessageHistory
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from inms.plugin import reasons
from inms.testing import ScriptedJudge
from langchain_inms import INMSCallbackHandler, run_tree, tracking, with_shared_memory
from tests.conftest import judged
from tests.contract.langchain_rows import as_model
from tests.langchain_plugin.helpers import ANSWER, QUESTION, TAUGHT, asking, pairs, skips

PROMPT = ChatPromptTemplate([("user", "Please answer: {question}")])


@pytest.fixture
def chain(llm):
    return PROMPT | llm | StrOutputParser()


@pytest.fixture
def handled(pool):
    return {"callbacks": [INMSCallbackHandler(pool=pool)]}


@pytest.fixture
def everywhere(pool):
    handler = INMSCallbackHandler(pool=pool, agent="process").install()
    yield handler
    handler.uninstall()


def test_a_batch_leaves_a_pair_for_each_item(pool, chain, handled):
    chain.batch([{"question": QUESTION}, {"question": TAUGHT[0]}], handled)
    assert set(pairs(pool)) == {(QUESTION, ANSWER), (TAUGHT[0], ANSWER)}


def test_breaking_out_of_a_stream_leaves_a_reason(pool, chain, handled):
    for number, _ in enumerate(chain.stream({"question": QUESTION}, handled)):
        if number == 3:
            break
    gc.collect()
    assert skips(pool) == [reasons.CANCELLED]


def test_a_function_with_no_model_is_stored_when_the_handler_is_given_to_it(pool, handled):
    RunnableLambda(lambda _: ANSWER).invoke(QUESTION, handled)
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_a_stand_in_answer_for_a_failed_model_is_not_stored(pool, chain, script, handled):
    script.fails = True
    chain.with_fallbacks([RunnableLambda(lambda _: "Try later.")]).invoke({"question": QUESTION}, handled)
    assert skips(pool) == [reasons.FAILED]


def test_a_graph_with_its_own_state_stores_nothing_until_it_is_resumed(pool, chain, handled):
    class State(TypedDict):
        question: str
        answer: str

    graph = StateGraph(State).add_sequence(
        [("draft", {"answer": chain} | RunnableLambda(dict)), ("review", lambda _: {})]
    )
    graph = graph.add_edge(START, "draft").compile(InMemorySaver(), interrupt_before=["review"])
    config = handled | {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"question": QUESTION}, config)["answer"] == ANSWER
    assert skips(pool) == [reasons.INTERRUPTED]
    graph.invoke(None, config)
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_a_critics_message_within_a_graph_is_not_taken_for_the_question(pool, llm, handled):
    def write(state):
        return {"messages": [llm.invoke(state["messages"])]}

    steps = [("draft", write), ("critic", lambda _: asking("Make it better.")), ("redraft", write)]
    StateGraph(MessagesState).add_sequence(steps).add_edge(START, "draft").compile().invoke(asking(), handled)
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_an_installed_handler_follows_all_threads_until_it_is_uninstalled(pool, chain, everywhere):
    with ThreadPoolExecutor() as threads:
        threads.submit(chain.invoke, {"question": QUESTION}).result()
    everywhere.uninstall()
    chain.invoke({"question": TAUGHT[0]})
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_an_installed_handler_ignores_runs_that_call_no_model(pool, everywhere, caplog):
    PROMPT.invoke({"question": QUESTION})
    RunnableLambda(str.upper).invoke(QUESTION)
    RunnableLambda(lambda _: None).invoke(None)
    assert pairs(pool) == pool.runs() == caplog.messages == []


@pytest.mark.parametrize("given_to", ["call", "model"])
def test_a_handler_that_is_given_wins_over_the_installed_one(pool, llm, chain, everywhere, given_to):
    callbacks = [INMSCallbackHandler(pool=pool, agent="given")]
    llm.callbacks = callbacks if given_to == "model" else None
    chain.invoke({"question": QUESTION}, {"callbacks": callbacks} if given_to == "call" else None)
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert [run.agent for run in pool.runs()] == ["given"]


def test_a_handler_gives_way_to_a_wrapped_model_within_the_chain(pool, llm, handled):
    (PROMPT | with_shared_memory(llm, pool=pool, agent="wrapped")).invoke({"question": QUESTION}, handled)
    assert [run.agent for run in pool.runs()] == ["wrapped"]


def test_a_judge_that_carries_the_plugin_itself_triggers_nothing(open_pool, tmp_path, llm):
    judge, model = ScriptedJudge(), as_model(None)
    model.function = judge
    other = open_pool(path=tmp_path / "other")
    model.callbacks = [INMSCallbackHandler(pool=other)]
    pool = open_pool(llm=with_shared_memory(model, pool=other))
    with_shared_memory(llm, pool=pool).invoke(QUESTION)
    assert pairs(pool) == judge.calls == [(QUESTION, ANSWER)]
    assert other.runs() == []


def test_nothing_is_kept_of_runs_that_have_ended(chain, handled):
    before = set(run_tree.open_runs()), set(tracking._deferred)
    chain.invoke({"question": QUESTION})
    list(chain.stream({"question": QUESTION}, handled))
    assert (set(run_tree.open_runs()), set(tracking._deferred)) == before


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_batch_keeps_each_items_tenant(pool, chain, handled, is_async):
    tenants = ["north", "south", "east"]
    inputs = [{"question": f"{QUESTION} {name}"} for name in tenants]
    configs = [handled | {"configurable": {"inms_tenant": name}} for name in tenants]
    await chain.abatch(inputs, configs) if is_async else chain.batch(inputs, configs)
    judged(pool)
    assert {(record.tenant, record.prompt.split()[-1]) for record in pool.records()} == {
        (t, t) for t in tenants
    }


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")
@pytest.mark.parametrize("attached", ["call", "model", "wrapper"])
def test_history_that_a_wrapper_adds_makes_a_follow_up(pool, llm, handled, attached):
    llm.callbacks = handled["callbacks"] if attached == "model" else None
    history = InMemoryChatMessageHistory()
    model = with_shared_memory(llm, pool=pool) if attached == "wrapper" else llm
    chat = RunnableWithMessageHistory(model, lambda: history)
    for question in (QUESTION, "One more example"):
        chat.invoke(question, handled if attached == "call" else None)
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert skips(pool) == [reasons.FOLLOW_UP]
    assert len(history.messages) == 4

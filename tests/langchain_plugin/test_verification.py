"""The ids that lead to a run, and checks."""

import copy
import uuid

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.tracers.context import collect_runs
from langgraph.graph import START, MessagesState, StateGraph

from inms import InputError
from langchain_inms import (
    INMSCallbackHandler,
    INMSExampleSelector,
    INMSMemory,
    INMSMiddleware,
    INMSRetriever,
    with_shared_memory,
)
from tests.contract.langchain_models import ScriptedChat, tool_call
from tests.contract.rows import Script
from tests.contract.running import own_pairs
from tests.langchain_plugin.helpers import QUESTION, TAUGHT


def verified_by(id, pool):
    own_pairs(pool)
    pool.feedback(id, True)
    return [pair.answer for pair in own_pairs(pool) if pair.verification == "outcome"]


@pytest.mark.parametrize("held", ["root", "model", "message", "provider"])
def test_any_id_that_the_application_holds_leads_to_the_answer(held, pool, script):
    llm = ScriptedChat(
        script=script, replies=[AIMessage(script.answer, response_metadata={"id": "chatcmpl-1"})]
    )
    model = with_shared_memory(llm, pool=pool)
    with collect_runs() as collected:
        reply = (RunnableLambda(str.strip) | model).invoke(QUESTION)
    [root] = collected.traced_runs
    ids = {
        "root": root.id,
        "model": root.child_runs[-1].child_runs[-1].id,
        "message": reply.id,
        "provider": "chatcmpl-1",
    }
    assert verified_by(ids[held], model.pool) == [script.answer]


def test_a_streamed_chunks_id_leads_to_the_answer(pool, llm, script):
    first, *_ = with_shared_memory(llm, pool=pool).stream(QUESTION)
    assert verified_by(first.id, pool) == [script.answer]


def test_a_message_that_a_step_wrote_leads_to_the_answer_and_the_thread_does_not(pool, llm, script):
    def reply(state):
        return {"messages": [AIMessage(llm.invoke(state["messages"]).text)]}

    graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
    config = {"callbacks": [INMSCallbackHandler(pool=pool)], "configurable": {"thread_id": "thread-1"}}
    state = graph.invoke({"messages": [QUESTION]}, config)
    assert verified_by(state["messages"][-1].id, pool) == [script.answer]
    with pytest.raises(InputError):
        pool.feedback("thread-1", True)


def test_the_roots_id_means_the_last_step_to_answer_and_no_retriever(pool, llm, script):
    draft = with_shared_memory(
        ScriptedChat(script=Script("Cycle along the river to the old mill.")), pool=pool
    )
    final, retriever = with_shared_memory(llm, pool=pool), INMSRetriever(pool=pool)

    def steps(question):
        draft.invoke("Where can I cycle near Ghent?")
        reply = final.invoke(question)
        retriever.invoke(question)
        return reply

    RunnableLambda(steps).invoke(QUESTION, {"run_id": (run_id := uuid.uuid4())})
    assert verified_by(run_id, pool) == [script.answer]


def test_a_model_within_a_tool_does_not_take_its_callers_id(pool, llm, script):
    inner = with_shared_memory(llm, pool=pool)

    @tool
    def colleague() -> str:
        """Ask a colleague."""
        return inner.invoke(QUESTION).text

    agent = create_agent(ScriptedChat(script=script, replies=[tool_call("colleague")]), [colleague])
    agent.invoke({"messages": ["Plan my trip."]}, {"run_id": (run_id := uuid.uuid4())})
    assert len(own_pairs(pool)) == 1
    with pytest.raises(InputError):
        pool.feedback(run_id, False)


def test_a_turn_saved_by_hand_has_the_ids_of_the_run_behind_it(pool, llm, script):
    memory = INMSMemory(pool=pool)
    reply = (RunnableLambda(str.strip) | llm).invoke(QUESTION, {"run_id": (run_id := uuid.uuid4())})
    memory.save_context({"input": QUESTION}, {"output": reply.text})
    assert verified_by(run_id, memory.pool) == [script.answer]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_model_that_a_check_calls_is_not_captured(is_async, pool, llm):
    grader = with_shared_memory(ScriptedChat(script=Script("yes")), pool=pool)

    def check(question, answer):
        return grader.invoke(f"Is this right? {answer}").text == "yes"

    async def acheck(question, answer):
        return (await grader.ainvoke(f"Is this right? {answer}")).text == "yes"

    handler = INMSCallbackHandler(pool=pool, check=acheck if is_async else check).install()
    try:
        llm.invoke(QUESTION)
        assert [pair.verification for pair in own_pairs(pool)] == ["outcome"]
    finally:
        handler.uninstall()
    assert len(pool.runs()) == 1


@pytest.mark.parametrize(
    "kind", [INMSCallbackHandler, INMSExampleSelector, INMSMemory, INMSMiddleware, INMSRetriever]
)
def test_a_copy_keeps_its_pool_and_its_check(kind, pool):
    def check(question, answer):
        return True

    for copied in (copy.copy, copy.deepcopy):
        made = copied(kind(pool=pool, check=check))
        assert (made.pool, made._link.settings.check) == (pool, check)


def test_documents_and_examples_say_how_they_are_verified(pool, taught):
    pool.feedback(taught.id, True)
    other = pool.agent("teacher").remember(QUESTION, "Take the ferry to the islands.")
    expected = {TAUGHT[1]: "outcome", "Take the ferry to the islands.": other.verification}
    documents = INMSRetriever(pool=pool).invoke(QUESTION)
    examples = INMSExampleSelector(pool=pool).select_examples({"input": QUESTION})
    for found in ([document.metadata for document in documents], examples):
        assert {each["answer"]: each["verification"] for each in found} == expected

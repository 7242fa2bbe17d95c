import asyncio
import copy
import pickle
import uuid

import pytest
from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
from langchain_classic.chains import ConversationalRetrievalChain, ConversationChain, LLMChain
from langchain_classic.memory import CombinedMemory, ConversationBufferMemory, SimpleMemory
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnablePassthrough

from inms import SettingsError
from inms.plugin import reasons
from langchain_inms import INMSMemory, INMSRetriever, with_shared_memory
from tests.conftest import judged
from tests.contract.langchain_models import ScriptedChat, tool_call
from tests.contract.langchain_rows import weather
from tests.contract.rows import ModelDown
from tests.langchain_plugin.helpers import ANSWER, QUESTION, TAUGHT, pairs, sent, skips, warnings_about

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")


def chain_of(llm, template, memory, **options):
    return LLMChain(llm=llm, prompt=PromptTemplate.from_template(template), memory=memory, **options)


def as_tenant(name):
    return {"configurable": {"inms_tenant": name}}


def test_two_conversation_chains_keep_their_own_history_and_learn_from_each_other(pool, llm, script):
    alice, bob = (
        ConversationChain(llm=llm, memory=INMSMemory(pool=pool, agent=name)) for name in ("alice", "bob")
    )
    alice.predict(input=QUESTION)
    judged(pool)
    bob.run("What should a visitor do on a weekend in Bergen?")
    assert '<memory author="alice"' in sent(script)
    assert f"Human: {QUESTION}" not in sent(script)

    assert alice.memory.buffer == f"Human: {QUESTION}\nAI: {ANSWER}"
    alice.invoke("And in winter?")
    assert f"Human: {QUESTION}\nAI: {ANSWER}\n" in sent(script)


def test_asking_twenty_times_with_memories_injected_leaves_one_record(pool, llm, script, taught):
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool))
    for _ in range(20):
        chain.invoke(QUESTION)
    assert sent(script).count(TAUGHT[1]) == 1
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_the_run_has_the_chains_id_and_the_pair_has_the_models_name(pool, llm, taught):
    memory, run_id = INMSMemory(pool=pool), uuid.uuid4()
    ConversationChain(llm=llm, memory=memory).invoke(QUESTION, {"run_id": run_id})
    assert [hit.id for hit in memory.last_run.memories] == [taught.id]
    assert pool.get(memory.last_run.verdict.result(30).id).model == "scripted-chat"
    assert pool.runs(id=str(run_id))[0].memory_ids == (taught.id,)


def test_a_prompt_with_no_slot_is_warned_of_once_and_credits_no_memory(pool, llm, taught, caplog):
    chain = chain_of(llm, "{chat}\n{input}", INMSMemory(pool=pool))
    for _ in range(2):
        chain.invoke({"input": QUESTION, "chat": ""})
    assert len(warnings_about("memory_key=", caplog)) == 1
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert [run.memory_ids for run in pool.runs()] == [(), ()]


def test_an_unclear_question_is_warned_of_once_and_input_key_settles_it(pool, llm, caplog):
    template, inputs = "{history} Plan {days} days in {city}.", {"days": 3, "city": "Rome"}
    for _ in range(2):
        assert chain_of(llm, template, INMSMemory(pool=pool)).invoke(inputs)["text"] == ANSWER
    assert len(warnings_about("input_key=", caplog)) == 1
    assert skips(pool) == [reasons.UNCLEAR] * 2

    chain_of(llm, template, INMSMemory(pool=pool, input_key="{days} days in {city}?".format_map)).invoke(
        inputs
    )
    assert pairs(pool) == [("3 days in Rome?", ANSWER)]


def test_other_memories_keys_and_a_custom_output_key_are_told_apart(pool, llm):
    memory = CombinedMemory(memories=[SimpleMemory(memories={"tone": "warm"}), INMSMemory(pool=pool)])
    chain_of(llm, "{tone} {history} {request}", memory, output_key="plan").invoke(QUESTION)
    assert pairs(pool) == [(QUESTION, ANSWER)]


async def test_a_tenant_reaches_a_memory_that_is_loaded_on_another_thread(pool, llm, script):
    pool.agent("teacher").remember(*TAUGHT, tenant="north")
    own = ConversationBufferMemory(input_key="input")
    memory = CombinedMemory(memories=[own, INMSMemory(pool=pool, memory_key="shared", keep_history=False)])
    chain = chain_of(llm, "{history} {shared} {input}", memory)
    for question in (QUESTION, "And in winter?"):
        await chain.ainvoke(question, as_tenant("north"))
    assert TAUGHT[1] in sent(script, 0)
    assert sent(script).count(f"Human: {QUESTION}") == 1
    assert skips(pool) == [reasons.FOLLOW_UP]
    assert [record.tenant for record in pool.records(author="agent")] == ["north"]


@pytest.mark.parametrize("place", ["configurable", "metadata"])
def test_neither_history_nor_pairs_cross_tenants(pool, llm, script, place):
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool))
    chain.invoke(QUESTION, {place: {"inms_tenant": "north"}})
    judged(pool)
    for config in ({place: {"inms_tenant": "south"}}, None):
        chain.invoke(TAUGHT[0], config)
        assert QUESTION not in sent(script)
    chain.invoke("And in winter?", {place: {"inms_tenant": "north"}})
    assert f"Human: {QUESTION}" in sent(script)
    assert TAUGHT[0] not in sent(script)


def test_a_batch_keeps_each_items_tenant(pool, llm):
    tenants = ["north", "south", "east"]
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool))
    chain.batch([f"{QUESTION} {name}" for name in tenants], [as_tenant(name) for name in tenants])
    judged(pool)
    assert {(record.tenant, record.prompt.split()[-1]) for record in pool.records()} == {
        (t, t) for t in tenants
    }


def test_a_failed_run_stays_out_of_the_history_and_of_the_next_run(pool, llm, script):
    chain = ConversationChain(llm=llm, memory=INMSMemory(pool=pool))
    script.fails = True
    with pytest.raises(ModelDown):
        chain.invoke(TAUGHT[0])
    script.fails = False
    chain.invoke(QUESTION)
    assert TAUGHT[0] not in sent(script)
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_an_agent_that_runs_out_of_iterations_leaves_no_pair(pool, script, judge):
    llm = ScriptedChat(script=script, replies=[tool_call("weather", city="Oslo")] * 2)
    prompt = ChatPromptTemplate(
        [("placeholder", "{history}"), ("user", "{input}"), ("placeholder", "{agent_scratchpad}")]
    )
    agent = create_tool_calling_agent(llm, [weather], prompt)
    executor = AgentExecutor(agent=agent, tools=[weather], memory=INMSMemory(pool=pool), max_iterations=2)
    assert executor.invoke({"input": QUESTION})["output"].startswith("Agent stopped")
    assert pairs(pool) == judge.calls == []


def test_a_react_agent_with_a_string_prompt_stores_its_final_answer_alone(pool, script, taught):
    replies = [
        AIMessage("Action: weather\nAction Input: Oslo"),
        AIMessage(f"Thought: done\nFinal Answer: {ANSWER}"),
    ]
    prompt = PromptTemplate.from_template("{tools} {tool_names}\n{history}\n{input}\n{agent_scratchpad}")
    agent = create_react_agent(ScriptedChat(script=script, replies=replies), [weather], prompt)
    memory = INMSMemory(pool=pool, public_tools=["weather"])
    AgentExecutor(agent=agent, tools=[weather], memory=memory).invoke({"input": QUESTION})
    assert sent(script).count(TAUGHT[1]) == 1
    assert pairs(pool) == [(QUESTION, ANSWER)]


def test_loading_and_saving_by_hand_make_one_run(pool, llm, taught):
    memory = INMSMemory(pool=pool)
    assert memory.load_memory_variables({}) == {"history": ""}
    load = RunnablePassthrough.assign(history=lambda inputs: memory.load_memory_variables(inputs)["history"])
    reply = (load | PromptTemplate.from_template("{history} {input}") | llm).invoke({"input": QUESTION})
    memory.save_context({"input": QUESTION}, {"output": reply.text})
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert [run.memory_ids for run in pool.runs()] == [(taught.id,)]


def test_clear_forgets_the_conversation_and_keeps_the_pool(pool, llm, script):
    memory = INMSMemory(pool=pool)
    chain = ConversationChain(llm=llm, memory=memory)
    chain.invoke(QUESTION, as_tenant("north"))
    judged(pool)
    memory.clear()
    chain.invoke(TAUGHT[0], as_tenant("north"))
    assert f"Human: {QUESTION}" not in sent(script)
    assert f"<question>{QUESTION}" in sent(script)


def test_the_chains_result_is_plain_data(pool, llm, taught):
    memory = INMSMemory(pool=pool)
    result = asyncio.run(ConversationChain(llm=llm, memory=memory).ainvoke(QUESTION))
    assert type(result["history"]) is str
    loaded = memory.load_memory_variables({"input": QUESTION})
    assert pickle.loads(pickle.dumps(loaded)) == copy.deepcopy(loaded) == loaded


def test_a_wrapped_model_in_a_chain_with_a_memory_stands_aside(pool, llm, script, taught):
    ConversationChain(llm=with_shared_memory(llm, pool=pool), memory=INMSMemory(pool=pool)).invoke(QUESTION)
    assert sent(script).count(TAUGHT[1]) == 1
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert len(pool.runs()) == 1


def test_a_field_of_the_wrong_type_is_refused():
    with pytest.raises(SettingsError, match="memory_key= cannot be 7"):
        INMSMemory(memory_key=7)


async def test_a_synchronous_call_on_an_event_loop_gets_memories_as_in_a_notebook(pool, llm, script, taught):
    result = ConversationChain(llm=llm, memory=INMSMemory(pool=pool)).invoke(QUESTION)
    assert sent(script).count(TAUGHT[1]) == 1
    assert type(result["history"]) is str
    assert [run.memory_ids for run in pool.runs()] == [(taught.id,)]


def test_a_given_chat_memory_holds_the_conversation_and_no_memories(pool, llm, script, taught):
    history = InMemoryChatMessageHistory(messages=[HumanMessage(QUESTION), AIMessage(ANSWER)])
    ConversationChain(llm=llm, memory=INMSMemory(pool=pool, chat_memory=history)).invoke("And in winter?")
    assert f"Human: {QUESTION}" in sent(script)
    assert [message.text for message in history.messages] == [QUESTION, ANSWER, "And in winter?", ANSWER]
    assert skips(pool) == [reasons.FOLLOW_UP]


def test_a_chain_that_rewrites_the_question_is_not_given_memories_as_history(pool, llm, script, taught):
    memory = INMSMemory(pool=pool, memory_key="chat_history", return_messages=True)
    chain = ConversationalRetrievalChain.from_llm(llm, INMSRetriever(pool=pool), memory=memory)
    chain.invoke(QUESTION)
    assert len(script.calls) == sent(script).count(TAUGHT[1]) == 1
    chain.invoke("And in winter?")
    assert pairs(pool) == [(QUESTION, ANSWER)]
    assert pool.runs()[-1].memory_ids == (taught.id,)

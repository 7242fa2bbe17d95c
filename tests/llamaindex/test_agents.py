import asyncio
import json
import pickle
import threading

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock
from llama_index.core.memory import BaseMemory, Memory, StaticMemoryBlock
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent

from inms import InmsError
from inms.plugin import reasons
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock
from tests.contract.llamaindex_models import ScriptedLLM
from tests.contract.llamaindex_rows import PICTURE, function_agent, react_agent, tagged
from tests.contract.rows import Script
from tests.llamaindex.common import QUESTION, TAUGHT, pairs, reasons_given, records, sent


def agent_with(llm, function, kind=FunctionAgent, **options):
    return kind(llm=llm, tools=[FunctionTool.from_defaults(function, name="forecast", **options)])


def through_json(agent, context):
    return Context.from_dict(agent, json.loads(json.dumps(context.to_dict())))


async def ask_a_person(ctx: Context) -> str:
    """The weather, as someone sees it."""
    reply = await ctx.wait_for_event(
        HumanResponseEvent, waiter_event=InputRequiredEvent(), waiter_id="weather"
    )
    return reply.response


class PlainMemory(BaseMemory):
    """Unlike the stock ones, it outlives a saved context."""

    messages: list[ChatMessage]

    @classmethod
    def from_defaults(cls):
        return cls(messages=[])

    def set(self, messages):
        self.messages = messages

    def reset(self):
        self.messages = []

    def get(self, input=None, **_):
        return self.messages

    get_all = get

    def put(self, message):
        self.messages.append(message)


async def until_it_waits(running):
    async for event in running.stream_events():
        if isinstance(event, InputRequiredEvent):
            return


async def test_a_react_answer_is_stored_without_its_trace(llm, pool, script):
    script.answer = "Riddle: what has keys?\nAnswer: a piano."
    memory = INMSMemory(pool=pool, public_tools=["forecast"])
    await react_agent(llm).run(QUESTION, memory=memory)
    assert pairs(pool) == [(QUESTION, script.answer)]
    assert "Action: forecast" in (await memory.aget_all())[-1].content


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_a_tool_that_returns_directly_gives_the_answer(kind, llm, pool):
    agent = agent_with(llm, lambda: "Sail while the sun lasts.", kind, return_direct=True)
    await agent.run(QUESTION, memory=INMSMemory(pool=pool, public_tools=["forecast"]))
    assert pairs(pool) == [(QUESTION, "Sail while the sun lasts.")]


async def test_running_out_of_steps_stores_nothing(llm, pool):
    with pytest.raises(Exception, match="Max iterations"):
        await function_agent(llm).run(QUESTION, memory=INMSMemory(pool=pool), max_iterations=2)
    assert reasons_given(pool) == [reasons.FAILED]


async def test_cancelling_the_task_that_awaits_an_agent_stores_nothing(llm, pool, script):
    script.proceed = threading.Event()
    memory = INMSMemory(pool=pool)
    waiting = asyncio.ensure_future(function_agent(llm).run(QUESTION, memory=memory))
    assert await asyncio.to_thread(script.started.wait, 30)
    waiting.cancel()
    assert (await asyncio.wrap_future(memory.last_run.verdict)).reason == reasons.CANCELLED


async def test_state_and_memories_reach_neither_the_pair_nor_structured_output(llm, pool, taught, script):
    def summary(messages):
        return {"text": " ".join(message.content for message in messages)}

    agent = FunctionAgent(llm=llm, initial_state={"secret": "MARKER"}, structured_output_fn=summary)
    output = await agent.run(QUESTION, memory=INMSMemory(pool=pool))
    assert "MARKER" in sent(script)
    assert output.structured_response == {"text": f"{QUESTION} {script.answer}"}
    assert pairs(pool) == [(QUESTION, script.answer)]


async def test_a_question_may_come_as_the_end_of_a_history(llm, pool, taught, script):
    await function_agent(llm).run(
        chat_history=[ChatMessage(content=QUESTION)], memory=INMSMemory(pool=pool, public_tools=["forecast"])
    )
    assert [(record.prompt, record.sources) for record in records(pool)] == [(QUESTION, (taught.id,))]


async def test_a_question_after_an_image_is_not_stored(llm, pool):
    agent, memory = function_agent(llm), INMSMemory(pool=pool, strict=True)
    await agent.run(ChatMessage(blocks=[ImageBlock(url=PICTURE)]), memory=memory)
    await agent.run("What colour is the tallest tower in the town?", memory=memory)
    assert reasons_given(pool) == [reasons.NOT_TEXT] * 2


async def test_strict_mode_raises_when_an_agents_pair_cannot_be_written(llm, pool):
    llm.replies = lambda _: pool.close(0) or "Take the ferry."
    with pytest.raises(InmsError, match="is closed"):
        await function_agent(llm).run(QUESTION, memory=INMSMemory(pool=pool, strict=True))


async def test_a_sub_agent_with_its_own_memory_stores_its_own_pair(llm, pool, script):
    expert = FunctionAgent(llm=ScriptedLLM(script=Script("Sunny, with a light wind.")))

    async def forecast() -> str:
        return str(
            await expert.run("What is the weather in May?", memory=INMSMemory(pool=pool, agent="expert"))
        )

    await agent_with(llm, forecast).run(
        QUESTION, memory=INMSMemory(pool=pool, agent="guide", public_tools=["forecast"])
    )
    assert {(record.author, record.answer) for record in records(pool)} == {
        ("expert", "Sunny, with a light wind."),
        ("guide", script.answer),
    }


async def test_a_tool_may_edit_the_state_and_read_the_memory(llm, pool, taught, script):
    async def forecast(ctx: Context) -> str:
        async with ctx.store.edit_state() as state:
            state["asked"] = True
        return str([message.content for message in await (await ctx.store.get("memory")).aget()])

    await agent_with(llm, forecast).run(QUESTION, memory=INMSMemory(pool=pool, public_tools=["forecast"]))
    assert script.calls[-1][-1] == ("tool", str([QUESTION]))
    assert pairs(pool) == [(QUESTION, script.answer)]


async def test_nothing_is_stored_until_a_person_replies(llm, pool, script):
    running = agent_with(llm, ask_a_person).run(
        QUESTION, memory=INMSMemory(pool=pool, public_tools=["forecast"])
    )
    await until_it_waits(running)
    assert pairs(pool) == []
    running.ctx.send_event(HumanResponseEvent(response="Sunny."))
    await running
    assert pairs(pool) == [(QUESTION, script.answer)]


@pytest.mark.parametrize("with_memory", [True, False])
async def test_a_wait_can_be_saved_and_resumed(with_memory, llm, pool, taught, script):
    Settings.callback_manager.add_handler(INMSCallbackHandler(pool=pool, public_tools=["forecast"]))
    agent = agent_with(llm, ask_a_person)
    running = agent.run(
        QUESTION, memory=INMSMemory(pool=pool, public_tools=["forecast"]) if with_memory else None
    )
    await until_it_waits(running)
    saved = json.dumps(running.ctx.to_dict())
    await running.cancel_run()
    assert TAUGHT[1] not in saved
    assert reasons_given(pool) == [reasons.INTERRUPTED]

    restored = Context.from_dict(agent, json.loads(saved))
    if not with_memory:
        await restored.store.set("memory", PlainMemory(messages=[ChatMessage(content=QUESTION)]))
    resumed = agent.run(ctx=restored)
    resumed.ctx.send_event(HumanResponseEvent(response="Sunny."))
    await resumed
    assert sent(script).count(TAUGHT[1]) == with_memory
    assert pairs(pool) == [(QUESTION, script.answer)]


@pytest.mark.parametrize("passed_again", [True, False])
async def test_a_context_used_again_keeps_the_users_own_memory_in_use(passed_again, llm, pool, script):
    agent, memory = function_agent(llm), INMSMemory(pool=pool)
    context = Context(agent)
    questions = [QUESTION, "How is rye bread baked at home?", "Which birds winter in Gotland?"]
    for question in questions:
        await agent.run(
            question, ctx=context, memory=memory if passed_again or question == QUESTION else None
        )
        assert memory.last_run.question == question
    assert [message.content for message in await memory.aget_all() if message.role == "user"] == questions
    assert [prompt for prompt, _ in pairs(pool)] == questions


async def test_two_runs_from_one_saved_context_do_not_hear_each_other(llm, pool, script):
    agent, memory = function_agent(llm), INMSMemory(pool=pool, capture=False)
    context = Context(agent)
    await agent.run(QUESTION, ctx=context, memory=memory)
    first, second = through_json(agent, context), through_json(agent, context)
    await agent.run("How is rye bread baked at home?", ctx=first)
    await agent.run("Which birds winter in Gotland?", ctx=second)
    assert QUESTION in sent(script)
    assert "rye" not in sent(script)


@pytest.mark.parametrize("given_as", ["argument", "tag", "variable"])
async def test_a_restored_context_keeps_its_pool_tenant_and_history(given_as, llm, pool, script, monkeypatch):
    agent = function_agent(llm)
    context = Context(agent)
    with monkeypatch.context() as first_process, tagged({"tenant": 7} if given_as == "tag" else {}):
        if given_as == "variable":
            first_process.setenv("INMS_TENANT", "7")
        memory = INMSMemory(pool=pool, agent="guide", tenant=7 if given_as == "argument" else None)
        await agent.run(QUESTION, ctx=context, memory=memory)

    await agent.run("How is rye bread baked at home?", ctx=through_json(agent, context))
    assert script.calls[-1][1] == ("user", QUESTION)
    assert [(record.author, record.tenant) for record in records(pool)] == [("guide", "7")] * 2


async def test_a_restored_memory_whose_pool_is_closed_shares_nothing(llm, pool, script, caplog, tmp_path):
    saved = pickle.dumps(INMSMemory(pool=pool))
    pool.close()
    memory = pickle.loads(saved)
    assert str(await function_agent(llm).run(QUESTION, memory=memory)) == script.answer
    assert memory.last_run.verdict.result(30).status == "failed"
    assert "Open it before the run" in caplog.text
    assert not (tmp_path / "default-pool").exists()


@pytest.mark.parametrize(
    "stock",
    [
        {"memory_blocks": [StaticMemoryBlock(static_content="x")]},
        {"async_database_uri": "sqlite+aiosqlite://"},
    ],
)
async def test_a_memory_that_cannot_come_back_whole_is_left_out_like_the_stock_one(stock, llm, pool):
    agent = function_agent(llm)
    context = Context(agent)
    await agent.run(QUESTION, ctx=context, memory=INMSMemory.from_defaults(pool=pool, **stock))
    with pytest.warns(Warning, match="unserializable key: memory"):
        restored = through_json(agent, context)
    assert await restored.store.get("memory", None) is None


async def test_a_block_stores_each_turn_long_before_history_overflows(llm, pool, taught, script):
    blocks = [
        StaticMemoryBlock(static_content="The visitor walks."),
        INMSMemoryBlock(pool=pool, priority=1, public_tools=["forecast"]),
    ]
    memory = Memory.from_defaults(memory_blocks=blocks)
    await function_agent(llm).run(QUESTION, memory=memory)
    assert "The visitor walks." in sent(script)
    assert sent(script).count(TAUGHT[1]) == 1
    assert pairs(pool) == [(QUESTION, script.answer)]


async def test_a_block_used_by_hand_reads_and_says_why_it_cannot_write(pool, taught, caplog):
    memory = Memory.from_defaults(memory_blocks=[INMSMemoryBlock(pool=pool)])
    assert TAUGHT[1] in (await memory.aget(QUESTION))[0].content
    assert reasons_given(pool) == [reasons.UNCLEAR]
    assert "Use INMSMemory" in caplog.text

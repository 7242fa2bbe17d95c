"""One test for each item of llamaindex_inms/internals.py. A failure means that LlamaIndex changed that item."""

import pytest
from llama_index.core import MockEmbedding, Settings
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.memory import Memory
from llama_index.core.workflow import Context, HumanResponseEvent
from llama_index_instrumentation import dispatcher, root_dispatcher
from llama_index_instrumentation.dispatcher import instrument_tags

from llamaindex_inms import internals
from tests.contract.llamaindex_rows import Guidebook, function_agent, hand_off, simple
from tests.llamaindex.common import QUESTION
from tests.llamaindex.test_agents import agent_with, ask_a_person, until_it_waits


@pytest.fixture
def spans(monkeypatch):
    """(id, instance, arguments) of each span that starts."""
    started = []

    class Recorder(NullSpanHandler):
        def span_enter(self, id_, bound_args, instance=None, **_):
            started.append((id_, instance, bound_args.arguments))

    monkeypatch.setattr(root_dispatcher, "span_handlers", [Recorder()])
    return started


def test_configured_models(llm):
    assert internals.configured_models() == (None, None)
    Settings.llm, Settings.embed_model = models = llm, MockEmbedding(embed_dim=1)
    assert internals.configured_models() == models, "Settings._llm or Settings._embed_model changed"


def test_count_tokens():
    memory = Memory.from_defaults(tokenizer_fn=str.split)
    messages = [ChatMessage(content="one two"), ChatMessage(content="three")]
    assert internals.count_tokens(memory, messages) == 3, "Memory._estimate_token_count changed"


def test_chat_engine_prompts(llm):
    for kind in (ContextChatEngine, CondensePlusContextChatEngine):
        engine = kind.from_defaults(Guidebook(), llm=llm, system_prompt="Be brief.")
        prefix, templates = internals.chat_engine_prompts(engine)
        found = [message.content for message in prefix], len(templates)
        assert found == (["Be brief."], 2), f"The attributes that hold the prompts of {kind.__name__} changed"


def test_span_method(llm, spans):
    simple(llm, None).chat(QUESTION)
    assert internals.span_method(spans[0][0]) == "chat", "The format of span ids changed"


async def test_start_event_argument(llm, spans):
    agent = function_agent(llm)
    await agent.run(QUESTION)
    arguments = next(arguments for _, instance, arguments in spans if instance is agent)
    assert internals.START_EVENT_ARGUMENT in arguments, "The arguments of a workflow's run span changed"
    assert arguments[internals.START_EVENT_ARGUMENT].get("user_msg") == QUESTION


async def test_is_waiting_for_event(llm):
    raised = []

    async def tool(ctx: Context) -> str:
        try:
            return await ask_a_person(ctx)
        except BaseException as error:
            raised.append(error)
            raise

    running = agent_with(llm, tool).run(QUESTION)
    await until_it_waits(running)
    running.ctx.send_event(HumanResponseEvent(response="Sunny."))
    await running
    assert [internals.is_waiting_for_event(each) for each in raised] == [True], "WaitingForEvent changed"


async def test_inside_workflow_run(llm):
    seen = []
    llm.replies = lambda _: seen.append(internals.inside_workflow_run()) or "Sail."
    await function_agent(llm).run(QUESTION)
    assert (seen, internals.inside_workflow_run()) == ([True], False), "The llamaindex.run_id tag changed"


async def test_starts_workflow_run(llm, monkeypatch):
    monkeypatch.setattr(dispatcher, "active_instrument_tags", internals.active_instrument_tags)
    seen = []
    internals.observe_tag_blocks(lambda tags: seen.append(internals.starts_workflow_run(tags)))
    running = function_agent(llm).run(QUESTION)
    assert True in seen, "A workflow no longer sets the llamaindex.run_id tag in its caller's context"
    await running


async def test_current_agent_name(llm):
    team = hand_off(llm)
    context = Context(team)
    await team.run(QUESTION, ctx=context)
    assert await internals.current_agent_name(context) == "guide", "The current_agent_name key changed"


async def test_handoff_tool(llm):
    offered = [tool.metadata.name for tool in await hand_off(llm).get_tools("desk")]
    assert offered == [internals.HANDOFF_TOOL], "The name of the hand-off tool changed"


async def test_saved_tool_calls(llm):
    agent, seen = function_agent(llm), []
    context = Context(agent)

    class Watching(Memory):
        async def aget(self, *arguments, **keywords):
            seen.append([call.tool_name for call in await internals.saved_tool_calls(context)])
            return await super().aget(*arguments, **keywords)

    await agent.run(QUESTION, ctx=context, memory=Watching.from_defaults())
    assert ["forecast"] in seen, "The current_tool_calls key changed"


def test_observe_tag_blocks(monkeypatch):
    monkeypatch.setattr(dispatcher, "active_instrument_tags", internals.active_instrument_tags)
    seen = []
    internals.observe_tag_blocks(lambda tags: seen.append(tags) or (lambda: seen.append("end")))
    with instrument_tags({"a": 1}):
        assert seen == [{"a": 1}], "instrument_tags no longer sets dispatcher.active_instrument_tags"
        assert internals.active_instrument_tags.get() == dispatcher.active_instrument_tags.get() == {"a": 1}
    assert seen == [{"a": 1}, "end"], "instrument_tags no longer resets dispatcher.active_instrument_tags"
    assert internals.active_instrument_tags.get() == {}

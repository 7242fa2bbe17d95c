import json

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.objects import ObjectRetriever
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent

from llamaindex_inms import INMSCallbackHandler, INMSMemory
from tests.contract.errand import ANSWER, FIND, STEPS, TASK, TRACK, guidance, recorded, teach
from tests.contract.rows import ModelDown
from tests.contract.tool_agents import as_tool_calls, find_order, planned, track
from tests.llamaindex.test_agents import ask_a_person, until_it_waits


@pytest.fixture
def memory(pool):
    return INMSMemory(pool=pool, trajectories=True, strict=True, public_tools="*")


@pytest.fixture
def agent_of(llm):
    def agent_of(*moves, tools=(find_order, track, ask_a_person), **options):
        brain = planned(*moves)
        llm.replies = lambda messages: as_tool_calls(brain(messages))
        return FunctionAgent(llm=llm, tools=list(tools), **options)

    return agent_of


async def test_last_run_has_the_guidance_and_the_verdict_on_the_steps(pool, memory, agent_of):
    teach(pool, STEPS[:1])
    await agent_of([FIND], [TRACK], ANSWER).run(TASK, memory=memory)
    assert {shown.author for shown in memory.last_run.guidance} == {"teacher"}
    assert memory.last_run.trajectory.result(30).status == "accepted"


async def test_a_run_that_is_saved_while_it_waits_is_recorded_whole(pool, memory, agent_of):
    teach(pool)
    agent = agent_of([FIND], [("ask_a_person", {})], [TRACK], ANSWER)
    running = agent.run(TASK, memory=memory)
    await until_it_waits(running)
    saved = json.dumps(running.ctx.to_dict())
    await running.cancel_run()
    assert "shared_steps" not in saved
    assert recorded(pool) == []

    resumed = agent.run(ctx=Context.from_dict(agent, json.loads(saved)))
    resumed.ctx.send_event(HumanResponseEvent(response="Go on."))
    await resumed
    [steps] = recorded(pool)
    assert [step.action for step in steps] == [STEPS[0].action, "ask_a_person({})", STEPS[1].action]


async def test_the_calls_of_a_failed_run_do_not_pass_to_the_next_in_its_context(pool, memory, agent_of):
    agent = agent_of([TRACK], ModelDown, [FIND], ANSWER)
    context = Context(agent)
    with pytest.raises(ModelDown):
        await agent.run(TASK, ctx=context, memory=memory)
    await agent.run(TASK, ctx=context, memory=memory)
    assert recorded(pool) == [STEPS[:1]]


async def test_retrieved_tools_count_as_the_agents_own(pool, memory, agent_of, script):
    class Toolbox(ObjectRetriever):
        def __init__(self):
            pass

        async def aretrieve(self, _):
            return [FunctionTool.from_defaults(find_order)]

    teach(pool, STEPS[:1])
    await agent_of(ANSWER, tools=(), tool_retriever=Toolbox()).run(TASK, memory=memory)
    assert STEPS[0].action in guidance(script.calls[0])[0]


def test_a_class_that_cannot_share_steps_says_so(caplog):
    INMSCallbackHandler(trajectories=True)
    assert "Give it to an INMSMemory" in caplog.text

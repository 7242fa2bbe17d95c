import gc
import threading
import weakref

import pytest
from llama_index.core import Document, MockEmbedding, Settings, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.memory import Memory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.response_synthesizers import CompactAndRefine
from llama_index.core.tools import QueryEngineTool
from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step

from inms import SettingsError
from inms.plugin import reasons
from inms.testing import ScriptedJudge
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSRetriever
from tests.contract import llamaindex_rows as rows
from tests.contract.llamaindex_models import MODEL_NAME, ScriptedLLM, tool_call
from tests.contract.rows import Script
from tests.llamaindex.common import QUESTION, TAUGHT, pairs, reasons_given, records, sent


@pytest.fixture
def handler(pool):
    Settings.callback_manager.add_handler(
        made := INMSCallbackHandler(pool=pool, public_tools=["forecast", "library"], agent="handler")
    )
    return made


def test_an_index_is_seen_when_queried_not_when_built(llm, pool, handler, script):
    index = VectorStoreIndex.from_documents(
        [Document(text="Ferries.")], embed_model=MockEmbedding(embed_dim=2)
    )
    llm.complete("Give this document a title.")
    index.as_query_engine(llm=llm).query(QUESTION)
    assert [(record.prompt, record.model) for record in records(pool)] == [(QUESTION, MODEL_NAME)]
    assert handler.last_run.question == QUESTION
    assert len(pool.runs()) == 1


async def test_it_sees_an_agent_whose_model_was_made_before_it(llm, pool, handler, script):
    assert handler not in llm.callback_manager.handlers
    await rows.function_agent(llm).run(QUESTION)
    assert pairs(pool) == [(QUESTION, script.answer)]


async def test_each_engine_in_the_users_own_workflow_stores_its_pair(llm, pool, handler):
    class TwoQuestions(Workflow):
        @step
        async def ask(self, ev: StartEvent) -> StopEvent:
            await rows.function_agent(llm).run(QUESTION)
            return StopEvent(await rows.query_engine(llm).aquery(TAUGHT[0]))

    await TwoQuestions().run()
    assert {prompt for prompt, _ in pairs(pool)} == {QUESTION, TAUGHT[0]}


async def test_no_engine_is_held_after_its_call(llm, pool, handler):
    engine = rows.simple(llm, INMSMemory(pool=pool))
    engine.chat(QUESTION)
    "".join(engine.stream_chat(TAUGHT[0]).response_gen)
    held = weakref.ref(engine)
    del engine
    gc.collect()
    assert held() is None


def test_once_removed_it_sees_nothing(llm, pool, handler):
    Settings.callback_manager.remove_handler(handler)
    rows.query_engine(llm).query(QUESTION)
    assert pairs(pool) == pool.runs() == []


def test_given_to_one_engine_it_sees_that_engine_alone(llm, pool, script):
    manager = CallbackManager([INMSCallbackHandler(pool=pool)])
    RetrieverQueryEngine.from_args(rows.Guidebook(), llm=llm, callback_manager=manager).query(QUESTION)
    rows.query_engine(ScriptedLLM(script=script)).query(TAUGHT[0])
    assert pairs(pool) == [(QUESTION, script.answer)]


async def test_an_engine_used_as_a_tool_adds_sources_but_no_pair(llm, pool, handler, taught, script):
    library = rows.query_engine(ScriptedLLM(script=Script("Museums.")), INMSRetriever(pool=pool))
    llm.replies = lambda messages: script.answer if len(messages) > 1 else tool_call("library", input="Oslo?")
    await FunctionAgent(llm=llm, tools=[QueryEngineTool.from_defaults(library, name="library")]).run(QUESTION)
    assert [(record.answer, record.sources) for record in records(pool)] == [(script.answer, (taught.id,))]


async def test_a_follow_up_to_an_agent_is_not_stored(llm, pool, handler):
    agent, memory = rows.react_agent(llm), Memory.from_defaults()
    for question in (QUESTION, "One more example"):
        await agent.run(question, memory=memory)
    assert reasons_given(pool) == [reasons.FOLLOW_UP]


@pytest.mark.parametrize("make", [rows.context, rows.condense, rows.condense_plus_context])
def test_a_follow_up_is_seen_through_a_completion_model(make, llm, pool, handler):
    llm.is_chat = False
    engine = make(llm, None)
    for question in (QUESTION, "One more example"):
        engine.chat(question)
    assert reasons_given(pool) == [reasons.FOLLOW_UP]


def test_a_memorys_settings_win_over_the_handlers(llm, pool, handler):
    memory = INMSMemory(pool=pool, capture=False)
    rows.simple(llm, memory).chat(QUESTION)
    assert reasons_given(pool) == [reasons.CAPTURE_OFF]
    assert handler.last_run is memory.last_run


def test_a_misspelt_tag_is_refused_and_stores_nothing(llm, pool, handler):
    with rows.tagged({"tennant": "north"}), pytest.raises(SettingsError, match="Did you mean 'tenant'"):
        rows.query_engine(llm).query(QUESTION)
    assert pairs(pool) == pool.runs() == []


@pytest.mark.parametrize("pieces_read", [0, 1])
def test_a_stream_that_is_dropped_is_recorded_as_such(pieces_read, llm, pool, handler):
    stream = rows.query_engine(llm, streaming=True).query(QUESTION).response_gen
    for _ in range(pieces_read):
        next(stream)
    del stream
    gc.collect()
    assert reasons_given(pool) == [reasons.CANCELLED]


def test_a_judge_that_runs_an_engine_is_not_captured(llm, open_pool, script):
    judge = ScriptedJudge()

    def judging_engine(request):
        model = rows.as_model(lambda _: judge(request))
        return rows.simple(model, INMSMemory(pool=pool)).chat("Judge this pair, please.").response

    pool = open_pool(llm=judging_engine)
    Settings.callback_manager.add_handler(INMSCallbackHandler(pool=pool))
    rows.query_engine(llm).query(QUESTION)
    assert pairs(pool) == [(QUESTION, script.answer)]
    assert len(pool.runs()) == 1


async def test_the_loop_does_not_wait_for_the_store(llm, pool, script, monkeypatch):
    answered = threading.Event()
    agent_of = pool.agent
    monkeypatch.setattr(pool, "agent", lambda *name, **where: answered.wait(30) and agent_of(*name, **where))
    Settings.callback_manager.add_handler(
        handler := INMSCallbackHandler(pool=pool, timeout=60, public_tools=["forecast"])
    )
    await rows.function_agent(llm).run(QUESTION)
    assert not handler.last_run.verdict.done()
    answered.set()
    assert pairs(pool) == [(QUESTION, script.answer)]


def test_an_empty_retrievers_stock_text_is_not_stored(llm, pool, handler, script):
    engine = RetrieverQueryEngine(INMSRetriever(pool=pool), CompactAndRefine(llm=llm))
    assert str(engine.query(QUESTION)) == "Empty Response"
    assert script.calls == []
    assert reasons_given(pool) == [reasons.NO_ANSWER]


def test_when_empty_lets_a_new_pool_grow(llm, pool, handler, script):
    engine = rows.query_engine(llm, INMSRetriever(pool=pool, when_empty="Nothing is known yet."))
    engine.query(QUESTION)
    [first] = records(pool)
    [node] = engine.query(TAUGHT[0]).source_nodes
    assert "Nothing is known yet." in sent(script, 0)
    assert (node.node_id, node.metadata["author"]) == (first.id, "handler")
    assert sent(script).count(script.answer) == 1

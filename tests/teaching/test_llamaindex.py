"""`with_teacher` wherever LlamaIndex takes an LLM."""

import pytest
from llama_index.core import Document, MockEmbedding, PromptTemplate, VectorStoreIndex
from llama_index.core.agent.workflow import AgentStream, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import SimpleChatEngine
from pydantic import BaseModel

from inms import SettingsError
from llamaindex_inms import INMSMemory, with_teacher
from tests.contract.llamaindex_models import FunctionLLM, tool_call
from tests.teaching.models import ANSWER, DRAFT, LLM, QUESTION, stored

ORDER = "Where is order 4417?"


class Ticket(BaseModel):
    """A ticket's team."""

    team: str


@pytest.fixture
def taught(scripts, pool):
    """Each model first gives its listed replies."""

    def model(name, script, first):
        first = [*first]
        return LLM(name=name, script=script, replies=lambda _: first.pop(0) if first else script.answer)

    def taught(student=(), teacher=(), **settings):
        models = model("small", scripts.student, student), model("large", scripts.teacher, teacher)
        return with_teacher(*models, pool=pool, timeout=60, **settings)

    return taught


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def track(order: int) -> str:
        """Track an order."""
        ran.append("track")
        return "It is at the depot in Leeds."

    def cancel(order: int) -> str:
        """Cancel an order."""
        ran.append("cancel")
        return "Cancelled."

    return [track, cancel]


def steps(kind, tool, answer):
    if kind is FunctionAgent:
        return [tool_call(tool, order=4417), answer]
    action = f'Thought: I need a tool.\nAction: {tool}\nAction Input: {{"order": 4417}}'
    return [action, f"Thought: I can answer.\nAnswer: {answer}"]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_a_discarded_tool_call_never_runs_and_the_teachers_choice_is_shared(
    taught, tools, ran, pool, kind, streaming
):
    model = taught(steps(kind, "cancel", DRAFT), steps(kind, "track", "Your order is in Leeds."), user="ann")
    running = kind(llm=model, tools=tools, streaming=streaming).run(ORDER)
    streamed = "".join(
        [event.delta async for event in running.stream_events() if isinstance(event, AgentStream)]
    )
    assert (str(await running), ran) == ("Your order is in Leeds.", ["track"])
    assert "cancel" not in streamed
    assert "friend" not in streamed
    assert (ORDER, "Your order is in Leeds.", "correction") in stored(pool)
    shared = str([(hit.prompt, hit.answer) for hit in pool.agent("other").recall(ORDER, user="bob")])
    assert "track" in shared
    assert "4417" not in shared
    assert "Leeds" not in shared


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_a_trusted_students_tool_call_runs(taught, tools, ran, scripts, trust_student, kind):
    trust_student()
    result = await kind(llm=taught(steps(kind, "track", DRAFT)), tools=tools).run(ORDER)
    assert (ran, str(result), scripts.teacher.calls) == (["track"], DRAFT, [])


def test_structured_output_is_stored_as_json(taught, pool):
    model = taught([tool_call("Ticket", team="billing")], [tool_call("Ticket", team="login")])
    assert model.structured_predict(Ticket, PromptTemplate("{question}"), question=QUESTION).team == "login"
    assert stored(pool) == [(QUESTION, '{"team": "login"}', "correction")]


@pytest.mark.parametrize("streams", [False, True])
def test_a_chat_engine(taught, pool, streams):
    engine = SimpleChatEngine.from_defaults(llm=taught(), system_prompt="You are a help desk.")
    said = "".join(engine.stream_chat(QUESTION).response_gen) if streams else engine.chat(QUESTION).response
    assert said == ANSWER
    assert stored(pool) == [(QUESTION, ANSWER, "correction")]


def test_a_follow_up_is_answered_but_not_stored(taught, pool):
    engine = SimpleChatEngine.from_defaults(llm=taught(reuse=True))
    engine.chat(QUESTION)
    assert engine.chat("And what about that one?").response == ANSWER
    assert [question for question, *_ in stored(pool)] == [QUESTION]


@pytest.mark.parametrize("engine", ["query", "context", "condense_plus_context"])
def test_an_answer_from_documents_is_stored_with_its_question_and_reused_only_beside_them(
    taught, pool, engine
):
    model = taught(reuse=True)

    def answered_by(page):
        index = VectorStoreIndex.from_documents([Document(text=page)], embed_model=MockEmbedding(embed_dim=4))
        if engine == "query":
            index.as_query_engine(llm=model).query(QUESTION)
        else:
            index.as_chat_engine(engine, llm=model).chat(QUESTION)
        assert {question for question, *_ in stored(pool)} == {QUESTION}
        return model.last_run.answered_by

    first, changed = "Passwords are reset from the sign-in page.", "Only the service desk resets passwords."
    assert [answered_by(page) for page in (first, first, changed)] == ["teacher", "memory", "teacher"]


async def test_every_way_of_completing_and_models_that_only_complete(pool):
    model = with_teacher(
        FunctionLLM(function=lambda _: DRAFT), FunctionLLM(function=lambda _: ANSWER), pool=pool
    )
    texts = [
        model.complete(QUESTION).text,
        (await model.acomplete(QUESTION)).text,
        "".join(piece.delta for piece in model.stream_complete(QUESTION)),
        "".join([piece.delta async for piece in await model.astream_complete(QUESTION)]),
    ]
    assert texts == [ANSWER] * 4
    assert not model.metadata.is_function_calling_model
    assert stored(pool) == [(QUESTION, ANSWER, "correction")]


def test_another_plugin_object_stores_no_draft_and_adds_no_second_block(taught, pool, scripts):
    pool.agent("faq").remember(QUESTION, "A forgotten password is reset by email.")
    SimpleChatEngine.from_defaults(llm=taught(), memory=INMSMemory(pool=pool, timeout=60)).chat(QUESTION)
    assert str(scripts.student.calls).count("reset by email") == 1
    assert DRAFT not in str(stored(pool))
    assert (QUESTION, ANSWER, "correction") in stored(pool)


def test_a_models_name_is_not_a_model(scripts):
    with pytest.raises(SettingsError, match="teacher cannot be a str"):
        with_teacher(LLM(name="small", script=scripts.student), "gpt-4o")

"""`with_teacher` wherever LangChain takes a chat model."""

import asyncio
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.exceptions import OutputParserException
from langchain_core.globals import set_llm_cache
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from inms import SettingsError
from inms.admin import PoolAdmin
from langchain_inms import INMSCallbackHandler, INMSMiddleware, with_teacher
from tests.contract.langchain_models import tool_call
from tests.evaluation.chat_server import chat_server
from tests.teaching.models import ANSWER, DRAFT, QUESTION, Chat, stored

ORDER = "Where is order 4417?"


class Ticket(BaseModel):
    team: str


@pytest.fixture
def taught(scripts, pool):
    """Each model first gives its listed replies."""

    def taught(student=(), teacher=(), **settings):
        models = (
            Chat(script=scripts.student, replies=[*student]),
            Chat(script=scripts.teacher, replies=[*teacher]),
        )
        return with_teacher(*models, pool=pool, timeout=60, **settings)

    return taught


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool
    def track(order: int) -> str:
        """Track an order."""
        ran.append("track")
        return "It is at the depot in Leeds."

    @tool
    def cancel(order: int) -> str:
        """Cancel an order."""
        ran.append("cancel")
        return "Cancelled."

    return [track, cancel]


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_a_discarded_tool_call_never_runs_and_the_teachers_choice_is_shared(taught, tools, ran, pool, way):
    model = taught([tool_call("cancel", order=4417)], [tool_call("track", order=4417)])
    agent, asked = create_agent(model, tools), {"messages": [("user", ORDER)]}
    if way == "stream":
        seen = str([piece for piece, _ in agent.stream(asked, stream_mode="messages")])
    else:
        seen = str(agent.invoke(asked) if way == "invoke" else asyncio.run(agent.ainvoke(asked)))
    assert ran == ["track"]
    assert "cancel" not in seen
    assert "friend" not in seen
    [(question, choice, verification)] = stored(pool)
    assert ("track" in choice, verification) == (True, "correction")
    assert "4417" not in question + choice


def test_the_student_is_shown_the_teachers_choice_of_tool(taught, tools, scripts, pool):
    agent = create_agent(taught(teacher=[tool_call("track", order=4417)]), tools)
    agent.invoke({"messages": [("user", ORDER)]})
    stored(pool)
    agent.invoke({"messages": [("user", "Where is order 5120?")]})
    shown = str(scripts.student.calls[-1])
    assert "track" in shown
    assert "Leeds" not in shown


def test_a_trusted_students_tool_call_runs(taught, tools, ran, scripts, trust_student):
    trust_student()
    result = create_agent(taught([tool_call("track", order=4417)]), tools).invoke(
        {"messages": [("user", ORDER)]}
    )
    assert (ran, result["messages"][-1].text, scripts.teacher.calls) == (["track"], DRAFT, [])


def test_an_answer_from_a_tool_stays_with_its_user_and_is_not_reused(taught, tools, ran, pool, scripts):
    scripts.teacher.answer = "Your order is at the depot in Leeds."
    calls = [
        tool_call("track", order=4417),
        AIMessage(scripts.teacher.answer),
        tool_call("track", order=4417),
    ]
    agent = create_agent(taught(teacher=calls, reuse=True), tools)
    for _ in range(2):
        agent.invoke({"messages": [("user", ORDER)]}, {"configurable": {"inms_user": "ann"}})
        stored(pool)
    assert ran == ["track", "track"]
    assert "Leeds" in str(pool.agent("other").recall(ORDER, user="ann"))
    assert "Leeds" not in str(pool.agent("other").recall(ORDER, user="bob"))


def test_structured_output_is_parsed_compared_and_stored_as_json(taught, pool, scripts):
    model = taught([tool_call("Ticket", team="billing")], [tool_call("Ticket", team="login")])
    assert model.with_structured_output(Ticket).invoke(QUESTION) == Ticket(team="login")
    assert stored(pool) == [(QUESTION, '{"team":"login"}', "correction")]
    assert PoolAdmin(pool).savings(0, {})[0].reasons == {"learning": 1}


async def test_a_structured_draft_is_in_no_event(taught):
    model = taught([tool_call("Ticket", team="billing")], [tool_call("Ticket", team="login")])
    events = str([event async for event in model.with_structured_output(Ticket).astream_events(QUESTION)])
    assert "login" in events
    assert "billing" not in events


def test_structured_output_that_cannot_be_parsed_does_not_stand(taught, trust_student):
    trust_student()
    model = taught([tool_call("Ticket", wrong="field")], [tool_call("Ticket", team="login")])
    assert model.with_structured_output(Ticket, include_raw=True).invoke(QUESTION)["parsed"].team == "login"
    assert model.last_run.reason == "unusable"
    with pytest.raises(OutputParserException):
        model.with_structured_output(Ticket).invoke(QUESTION)


def test_an_agent_with_a_response_format(taught, pool):
    model = taught([tool_call("Ticket", team="billing")], [tool_call("Ticket", team="login")])
    result = create_agent(model, response_format=Ticket).invoke({"messages": [("user", QUESTION)]})
    assert result["structured_response"] == Ticket(team="login")
    assert stored(pool) == [(QUESTION, '{"team": "login"}', "correction")]


@pytest.mark.parametrize("streams", [False, True])
def test_in_a_chain_the_question_is_the_templates_and_the_chains_id_takes_feedback(taught, pool, streams):
    prompt = ChatPromptTemplate([("system", "You are a help desk."), ("user", "Answer briefly: {question}")])
    chain, config = prompt | taught() | StrOutputParser(), {"run_id": (run_id := uuid4())}
    asked = {"question": QUESTION}
    assert ("".join(chain.stream(asked, config)) if streams else chain.invoke(asked, config)) == ANSWER
    assert stored(pool) == [(QUESTION, ANSWER, "correction")]
    pool.feedback(run_id, False)
    assert stored(pool) == []


def test_an_answer_that_rests_on_documents_is_not_reused_without_them(taught, pool):
    prompt = ChatPromptTemplate([("user", "Context: {context}\n\nQuestion: {question}")])
    model, page = taught(reuse=True), ["Passwords are reset from the sign-in page."]
    retrieve = RunnableLambda(lambda _: [Document(page[0])])
    chain = {"context": retrieve, "question": RunnablePassthrough()} | prompt | model

    def answered_by():
        reply = chain.invoke(QUESTION)
        stored(pool)
        return reply.response_metadata["inms"]["answered_by"]

    assert answered_by() == "teacher"
    page[0] = "Passwords are reset by the service desk alone."
    assert answered_by() == "teacher"


def test_a_graph_streams_no_draft_and_keeps_the_calls_tenant(taught, pool):
    model, graph = taught(), StateGraph(MessagesState)
    graph.add_node("desk", lambda state: {"messages": model.invoke(state["messages"])}).add_edge(
        START, "desk"
    )
    config = {"configurable": {"inms_tenant": "acme"}}
    pieces = graph.compile().stream({"messages": [("user", QUESTION)]}, config, stream_mode="messages")
    assert "".join(piece.text for piece, _ in pieces) == ANSWER
    stored(pool)
    assert [record.tenant for record in pool.records()] == ["acme"]


async def test_events_and_callbacks_show_no_draft(taught):
    class Tokens(BaseCallbackHandler):
        text = ""

        def on_llm_new_token(self, token, **_):
            self.text += token

    tokens = Tokens()
    events = [
        event
        async for event in (taught() | StrOutputParser()).astream_events(QUESTION, {"callbacks": [tokens]})
    ]
    assert tokens.text == ANSWER
    assert "friend" not in str(events)


async def test_an_async_agent_streams_the_answer_alone_and_stores_it(taught, tools, pool):
    pieces = create_agent(taught(), tools).astream({"messages": [("user", QUESTION)]}, stream_mode="messages")
    assert "".join([piece.text async for piece, _ in pieces]) == ANSWER
    assert stored(pool) == [(QUESTION, ANSWER, "correction")]


def test_langchains_cache_does_not_carry_an_answer_between_tenants(scripts, pool):
    pool.agent("faq").remember(QUESTION, "Acme resets a forgotten password by post.", tenant="acme")
    scripts.student.answer, scripts.teacher.fails = lambda messages: str(messages), True
    model = with_teacher(Chat(script=scripts.student), Chat(script=scripts.teacher), pool=pool, timeout=60)
    set_llm_cache(InMemoryCache())
    try:
        said = [
            model.invoke(QUESTION, {"configurable": {"inms_tenant": name}}).text
            for name in ("acme", "globex")
        ]
    finally:
        set_llm_cache(None)
    assert ["by post" in text for text in said] == [True, False]


def test_a_batch_answers_each_question(taught, pool):
    questions = [QUESTION, "Where do I reset my password?"]
    assert [reply.text for reply in taught().batch(questions)] == [ANSWER] * 2
    assert sorted(question for question, *_ in stored(pool)) == questions


def test_another_plugin_object_stores_no_draft_and_adds_no_second_block(taught, pool, scripts):
    pool.agent("faq").remember(QUESTION, "A forgotten password is reset by email.")
    agent = create_agent(taught(), middleware=[INMSMiddleware(pool=pool, timeout=60)])
    agent.invoke({"messages": [("user", QUESTION)]}, {"callbacks": [INMSCallbackHandler(pool=pool)]})
    assert str(scripts.student.calls).count("reset by email") == 1
    assert DRAFT not in str(stored(pool))
    assert (QUESTION, ANSWER, "correction") in stored(pool)


def test_a_teacher_that_fails_within_its_stream_raises(scripts, pool):
    class Breaking(Chat):
        def _stream(self, messages, **_):
            yield next(super()._stream(messages))
            raise ConnectionError

    stream = with_teacher(Chat(script=scripts.student), Breaking(script=scripts.teacher), pool=pool).stream(
        QUESTION
    )
    assert next(stream).text == "Reset"
    with pytest.raises(ConnectionError):
        next(stream)
    assert stored(pool) == []


def test_real_clients_get_the_calls_options_and_are_known_by_their_models_names(pool):
    with chat_server() as server:
        server.script = lambda request: (request["model"], "stop")
        models = [
            ChatOpenAI(model=name, base_url=server.url, api_key="none", logprobs=True) for name in ("a", "b")
        ]
        model = with_teacher(*models, pool=pool, timeout=60)
        assert model.invoke(QUESTION, stop=["."]).text == "b"
    assert [request["stop"] for request in server.requests] == [["."]] * 2
    stored(pool)
    [found] = PoolAdmin(pool).savings(0, {})
    assert (found.student, found.teacher) == ("a", "b")


def test_a_models_name_is_not_a_model(scripts):
    with pytest.raises(SettingsError, match="teacher"):
        with_teacher(Chat(script=scripts.student), "openai:gpt-4o")

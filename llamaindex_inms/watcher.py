"""Follows engines and agents through LlamaIndex's instrumentation.

A memory is never told that a run failed or was cut off, a block sees no answers, and callbacks do not fire
for agents. Spans and events tell all of it. They change nothing in a call that no plugin object takes part in.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from llama_index.core.agent.workflow import AgentInput, AgentOutput, AgentWorkflow, BaseWorkflowAgent
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events import BaseEvent, chat_engine, llm
from llama_index.core.instrumentation.span import BaseSpan
from llama_index.core.instrumentation.span_handlers import BaseSpanHandler
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.tools import BaseTool
from llama_index_instrumentation import root_dispatcher

from inms.plugin import inside_judge, reasons, report
from llamaindex_inms.calls import Call, Kind, current_call, latest_reply
from llamaindex_inms.condensing import show_held_back
from llamaindex_inms.handler import offer_to_handlers
from llamaindex_inms.messages import Question, as_message, last_question, last_question_at
from llamaindex_inms.replies import Reply, is_cut_off
from llamaindex_inms.streams import followed

# Takes a span's result, or the error that ended it.
Leave: TypeAlias = Callable[[Any], None]

_MODEL_STARTS = (llm.LLMChatStartEvent, llm.LLMCompletionStartEvent)
# A stream's finish reason may come before its last piece.
_MODEL_SPEAKS = (
    llm.LLMChatInProgressEvent,
    llm.LLMChatEndEvent,
    llm.LLMCompletionInProgressEvent,
    llm.LLMCompletionEndEvent,
)
_installing = threading.Lock()


def watch() -> None:
    with _installing:
        if not any(isinstance(handler, _Spans) for handler in root_dispatcher.span_handlers):
            root_dispatcher.add_span_handler(_Spans())
        if not any(isinstance(handler, _Events) for handler in root_dispatcher.event_handlers):
            root_dispatcher.add_event_handler(_Events())


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - the dispatcher would drop it in silence
        report("capture", error)


class _Span(BaseSpan):
    leave: Leave


class _Spans(BaseSpanHandler[_Span]):
    @classmethod
    def class_name(cls) -> str:
        return "INMSSpanHandler"

    def new_span(
        self, id_: str, bound_args: inspect.BoundArguments, instance: Any = None, *_: Any, **__: Any
    ) -> _Span | None:
        with _reported():
            method = id_.partition("-")[0].rpartition(".")[2]
            if not inside_judge() and (leave := _enter(instance, method, bound_args.arguments)):
                return _Span(id_=id_, leave=leave)
        return None

    def prepare_to_exit_span(
        self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **_: Any
    ) -> _Span | None:
        if span := self.open_spans.get(id_):
            with _reported():
                span.leave(result)
        return span

    def prepare_to_drop_span(
        self, id_: str, bound_args: Any, instance: Any = None, err: BaseException | None = None, **_: Any
    ) -> _Span | None:
        return self.prepare_to_exit_span(id_, bound_args, instance, err)


class _Events(BaseEventHandler):
    @classmethod
    def class_name(cls) -> str:
        return "INMSEventHandler"

    def handle(self, event: BaseEvent, **_: Any) -> None:
        with _reported():
            call = current_call.get()
            if isinstance(event, _MODEL_STARTS):
                _model_starts(call, event.model_dict)
            elif isinstance(event, _MODEL_SPEAKS) and (reply := call.reply if call else latest_reply.get()):
                reply.cut_off |= event.response is not None and is_cut_off(event.response)
            if call and call.kind == "chat" and not call.ended:
                _chat_event(call, event)


def _model_starts(call: Call | None, model: Mapping[str, Any]) -> None:
    name = model.get("model") or model.get("model_name")
    reply = Reply(name if isinstance(name, str) and name != "unknown" else model.get("class_name"))
    latest_reply.set(reply)
    for each in call.lineage() if call else ():
        # A call that puts the finished answer into a schema is not the answer.
        if each.final is None:
            each.reply, each.doubt, each.waiting = reply, None, False


def _chat_event(call: Call, event: BaseEvent) -> None:
    # Reading the engine's own history from here could block the loop, or use its database on another loop.
    if isinstance(event, llm.LLMChatStartEvent) and call.handler and not call.joined:
        call.read(event.messages)
    elif isinstance(event, llm.LLMPredictStartEvent) and call.handler and not call.joined:
        call.read(getattr(event.template, "message_templates", ()))
    elif isinstance(event, chat_engine.StreamChatDeltaReceivedEvent):
        call.streamed.append(event.delta)
    elif isinstance(event, chat_engine.StreamChatEndEvent):
        call.finish("".join(call.streamed).strip())
    elif isinstance(event, chat_engine.StreamChatErrorEvent):
        call.fail(event.exception)


def _enter(instance: object, method: str, arguments: Mapping[str, Any]) -> Leave | None:
    call = current_call.get()
    if call and instance is call.engine and not call.ended:
        return None
    first = next(iter(arguments.values()), None)
    if isinstance(instance, BaseChatEngine) and method in ("chat", "achat", "stream_chat", "astream_chat"):
        return _open("chat", instance, _asked(first, arguments.get("chat_history")))
    if isinstance(instance, BaseQueryEngine) and method in ("query", "aquery"):
        question = Question(
            getattr(first, "query_str", str(first)), (), not getattr(first, "image_path", None)
        )
        if (
            call
            and isinstance(call.engine, CondenseQuestionChatEngine)
            and call.reply.model
            and call.question
        ):
            # A model rewrote the question, which it does only in a conversation under way.
            call.question = call.question._replace(earlier=call.question.earlier or [question.text])
        return _open("query", instance, question)
    if isinstance(instance, BaseWorkflowAgent | AgentWorkflow) and "start_event" in arguments:
        # A run that is resumed has no start event.
        start = {} if arguments["start_event"] is None else arguments["start_event"]
        return _open("agent", instance, _asked(start.get("user_msg"), start.get("chat_history")))
    return _enter_within(call, instance, method, arguments) if call else None


def _enter_within(call: Call, instance: object, method: str, arguments: Mapping[str, Any]) -> Leave | None:
    if isinstance(instance, BaseTool):
        return _open("tool", instance, None)
    if isinstance(instance, StreamingAgentChatResponse):
        return lambda outcome: call.fail(outcome) if isinstance(outcome, BaseException) else None
    if isinstance(instance, BaseSynthesizer) and method in ("synthesize", "asynthesize"):
        return _synthesize(call, instance, arguments["nodes"])
    if call.kind == "agent":
        _agent_step(call, arguments.get("ev"))
    return None


def _asked(message: Any, history: Any) -> Question | None:
    return last_question([*(history or ()), *([as_message(message)] if message else ())])


def _agent_step(call: Call, event: object) -> None:
    if isinstance(event, AgentOutput) and not (event.tool_calls or event.retry_messages):
        call.final = event.response
    elif isinstance(event, AgentInput) and not (call.joined or call.input_seen):
        call.input_seen = True
        messages = list(event.input)
        if call.question is None and (at := last_question_at(messages)) is not None:
            # Memory blocks may have put their own text ahead of the user's.
            call.question = Question(getattr(messages[at].blocks[-1], "text", ""))
        call.read(messages)


def _synthesize(call: Call, synthesizer: BaseSynthesizer, nodes: list[Any]) -> Leave | None:
    chat = next((each for each in call.lineage() if each.kind != "query"), call)
    leave = show_held_back(chat, synthesizer, nodes) if any(chat.held_back.values()) else None
    if not nodes:
        # It will give its stock text without calling the model.
        for each in call.lineage():
            each.doubt = reasons.NO_ANSWER
    return leave


def _open(kind: Kind, engine: object, question: Question | None) -> Leave:
    outer = current_call.get()
    call = Call(kind, engine, question)
    current_call.set(call)
    if call.parent is None:
        offer_to_handlers(call)

    def leave(outcome: Any) -> None:
        if current_call.get() is call:
            current_call.set(outer)
        _close(call, outcome)

    return leave


def _close(call: Call, outcome: Any) -> None:
    ours = call.handler or call.joined
    if call.kind == "tool" and type(outcome).__name__ == "WaitingForEvent":
        for each in call.lineage():
            each.waiting = True
    elif outcome is None or isinstance(outcome, BaseException):
        call.fail(outcome)
    elif isinstance(outcome, StreamingAgentChatResponse):
        # Otherwise a thread or task reads the stream, and its events end the call.
        if ours and not outcome.is_writing_to_memory:
            name = "chat_stream" if outcome.chat_stream else "achat_stream"
            setattr(outcome, name, followed(call, getattr(outcome, name)))
    elif ours and isinstance(outcome, StreamingResponse | AsyncStreamingResponse):
        outcome.response_gen = followed(call, outcome.response_gen)
    elif ours and call.kind != "agent":
        call.finish(str(outcome))
    elif isinstance(output := getattr(outcome, "result", None), AgentOutput):
        call.finish(output.response.content or "")
    else:
        call.skip(reasons.UNCLEAR)

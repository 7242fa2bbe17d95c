"""Follows LangChain's runs, to tell each turn how it ended.

A memory or a middleware is not told that its run failed, was cut off or is waiting on an interrupt, nor what
the user finally got. Callbacks are, so the first plugin object that is made adds two to the whole process.
They store nothing of a run that no plugin is attached to.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import Generation, LLMResult
from langchain_core.tracers.context import register_configure_hook

from inms import InmsError
from inms.plugin import inside_judge, ran_out_of_tokens, reasons, report
from langchain_inms import tree
from langchain_inms.callers import call_settings, handlers_being_called, on_a_loop, starting_frame
from langchain_inms.turn import Turn, reason_for

Chore = Callable[[], object]

_chores: dict[UUID, Chore] = {}


class Slot:
    """A value that a memory puts among a chain's inputs. It is told when that chain starts."""

    on_start: Callable[[tree.Node], Chore | None]


class Switch:
    """Offers LangChain a handler for every run. Unlike a context variable, it holds for all threads."""

    def __init__(
        self, get: Callable[[], BaseCallbackHandler | None], kind: type[BaseCallbackHandler]
    ) -> None:
        self.get = get
        register_configure_hook(cast("ContextVar[Any]", self), inheritable=True, handle_class=kind)


@cache
def install() -> None:
    for handler in (_Tracker(), _Chores()):
        Switch(partial(unless_judging, handler), type(handler))


def unless_judging(handler: BaseCallbackHandler | None) -> BaseCallbackHandler | None:
    return None if inside_judge() else handler


@contextmanager
def contained(turn: Turn | None = None) -> Iterator[None]:
    """Our own errors are raised on purpose: for a bad config, or in strict mode. Others stop here."""
    try:
        yield
    except InmsError:
        raise
    except Exception as error:
        report("capture", error)
        if turn and turn.settings.strict:
            raise


class _Tracker(BaseCallbackHandler):
    """Runs on the caller's thread or event loop, so it never blocks. It leaves what may block as a chore."""

    run_inline = True

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **event: Any) -> None:
        node = self._start(run_id, event.get("run_type") or "chain", inputs, event)
        if (frame := starting_frame()).f_globals["__name__"] == "langgraph.pregel.main":
            node.graph = frame
        if node.kind == "prompt":
            for turn in node.turns():
                turn.see_prompt(inputs)
        for value in list(inputs.values()) if isinstance(inputs, dict) else ():
            if isinstance(value, Slot) and (chore := value.on_start(node)):
                self._leave(run_id, chore)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **event: Any
    ) -> None:
        self._start_model(run_id, messages[0], event)

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **event: Any) -> None:
        self._start_model(run_id, prompts[0], event)

    def on_tool_start(self, serialized: Any, *_: Any, run_id: UUID, **event: Any) -> None:
        self._start(run_id, "tool", None, event)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **event: Any) -> None:
        if (node := tree.find(run_id)) is None:
            return
        reply = next((reply for replies in response.generations for reply in replies), Generation(text=""))
        message = getattr(reply, "message", None)
        details = (reply.generation_info or {}) | getattr(message, "response_metadata", {})
        name = details.get("model_name") or details.get("model")
        for turn in node.turns():
            turn.model_flaw = None
            turn.model_name = name if isinstance(name, str) else turn.model_name
            if ran_out_of_tokens(details):
                turn.flaw = reasons.CUT_OFF
        self._end(node, message or reply.text, None, event)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        if (node := tree.find(run_id)) is None:
            return
        if node.kind == "parser":
            for turn in node.turns():
                turn.parsed = outputs
        if node.is_paused:
            for turn in node.turns():
                turn.flaw = reasons.INTERRUPTED
        # Breaking out of a stream ends its root as a success, while the runs beneath it are open.
        self._end(node, outputs, reasons.CANCELLED if node.children else None, event)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        if (node := tree.find(run_id)) is None:
            return
        reason = reason_for(error)
        for turn in node.turns():
            if reason == reasons.INTERRUPTED:
                turn.flaw = reason
            elif node.kind == "model":
                # Unless a retry succeeds, whatever answer follows is made up by an error handler.
                turn.model_flaw = reason
        self._end(node, None, reason, event)

    on_retriever_start = on_tool_start
    on_tool_end = on_retriever_end = on_chain_end  # type: ignore[assignment]
    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _start(self, run_id: UUID, kind: str, inputs: Any, event: dict[str, Any]) -> tree.Node:
        node = tree.opened(run_id, event.get("parent_run_id"))
        node.kind, node.inputs = kind, inputs
        for turn in node.turns():
            if not turn.injects:
                # A graph's runtime context, and an async batch's configs, are first seen from within its steps.
                turn.config = call_settings() | turn.config
        return node

    def _start_model(self, run_id: UUID, prompt: str | list[BaseMessage], event: dict[str, Any]) -> None:
        node = self._start(run_id, "model", prompt, event)
        for turn in node.turns():
            turn.see_model(prompt, event.get("metadata"))
        if node.turn and on_a_loop() and (task := asyncio.current_task()):
            _end_if_cancelled(node, node.turn, task)

    def _end(self, node: tree.Node, outputs: Any, failure: str | None, event: dict[str, Any]) -> None:
        if turn := node.turn:
            turn.resumed = node.resumes
            if not turn.injects:
                # A streamed run starts with a placeholder, and tells its real input at the end.
                turn.inputs = event.get("inputs", node.inputs)
            self._leave(node.id, partial(end_turn, turn, outputs, failure))
        node.close()

    def _leave(self, run_id: UUID, chore: Chore) -> None:
        _chores[run_id] = chore
        # Merging two callback managers shuffles their handlers, and the chores must come after us.
        handlers = handlers_being_called()
        if self in handlers and not any(isinstance(h, _Chores) for h in handlers[handlers.index(self) :]):
            handlers.append(_Chores())


def end_turn(turn: Turn, outputs: Any, failure: str | None) -> None:
    # Even in strict mode, our error must not hide the one that the user's run failed with.
    with suppress(InmsError if failure else ()), contained(turn):  # type: ignore[arg-type]
        turn.end(outputs, failure)


def _end_if_cancelled(node: tree.Node, turn: Turn, task: asyncio.Task[Any]) -> None:
    """Older releases of LangChain tell callbacks nothing when a bare model call is cancelled."""

    def on_done(_: object) -> None:
        if task.cancelled():
            node.close()
            task.get_loop().run_in_executor(None, end_turn, turn, None, reasons.CANCELLED)

    task.add_done_callback(on_done)
    node.on_close = partial(task.remove_done_callback, on_done)


class _Chores(BaseCallbackHandler):
    """Does the tracker's blocking work. In an async run, LangChain awaits this on a thread."""

    raise_error = True

    @property
    def ignore_chain(self) -> bool:
        return not _chores

    ignore_llm = ignore_chain
    ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_chain_start(self, *_: Any, run_id: UUID, **__: Any) -> None:
        if chore := _chores.pop(run_id, None):
            chore()

    on_chain_end = on_chain_error = on_llm_end = on_llm_error = on_chain_start

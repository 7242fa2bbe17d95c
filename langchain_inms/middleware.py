"""`INMSMiddleware`, for `create_agent`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.runnables.config import var_child_runnable_config

from inms.plugin import Link, PoolOrPath, Run, inside_judge, ran_out_of_tokens, reasons
from langchain_inms import tracking, tree
from langchain_inms.callers import call_settings
from langchain_inms.messages import from_user, with_guidance, with_memories
from langchain_inms.reading import Reader
from langchain_inms.steps import Steps
from langchain_inms.turn import Turn

_MOST_UNTRACKED = 1_000


class INMSMiddleware(AgentMiddleware[Any, Any]):
    """Shows the agent's model the pool's best memories, and stores the question and the final answer.

    With `trajectories=True` it also records the tool calls, and shows other agents' steps before each one.
    All this is added to each request, never to the agent's state or its checkpoints.

    Args:
        pool: A `SharedMemory` or a folder. By default, the process's pool.
        settings: `agent`, `domain` and the others in docs/settings.md.
    """

    def __init__(self, *, pool: PoolOrPath = None, **settings: Any) -> None:
        super().__init__()
        self._link = Link(pool, **settings)
        self._untracked: dict[str | None, Turn] = {}
        tracking.install()

    @property
    def last_run(self) -> Run | None:
        return self._link.last_run

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_memories(request, self._turn(request.state)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._with_memories, request, self._turn(request.state)))

    def after_agent(self, state: Any, runtime: Any) -> None:
        # A run that resumes after its last model call is first seen here. As a rule the turn ends later, with
        # the graph, since other middleware may yet change the answer.
        turn = self._turn(state)
        if turn and turn.id is None:
            self._untracked.pop(_question_id(state), None)
            is_cut_off = ran_out_of_tokens(state["messages"][-1].response_metadata)
            tracking.end_turn(turn, state, reasons.CUT_OFF if is_cut_off else None)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _turn(self, state: Mapping[str, Any]) -> Turn | None:
        if inside_judge():
            return None
        step = tree.current()
        graph = next((node for node in step.lineage() if node.graph), None) if step else None
        if graph and graph.turn and graph.turn.injects:
            return graph.turn
        if _question_id(state) is None:
            return None
        config = call_settings(var_child_runnable_config.get())
        # Two tenants may give their messages the same id.
        if not graph and (turn := self._untracked.get(_question_id(state))) and turn.config == config:
            return turn
        turn = Turn(self._link, Reader(), config)
        with tracking.contained(turn):
            turn.read_question({"messages": state["messages"]})
        if graph:
            graph.hold(turn)
            turn.without_model = "skip"
        else:
            # The agent runs within a run that began before the process had any plugin object to follow it.
            if len(self._untracked) >= _MOST_UNTRACKED:
                self._untracked.clear()
            self._untracked[_question_id(state)] = turn
        if turn.settings.trajectories:
            turn.steps = Steps(turn.started())
        return turn

    def _with_memories(self, request: ModelRequest[Any], turn: Turn | None) -> ModelRequest[Any]:
        if turn is None or turn.question is None:
            return request
        plain_chat = not (request.tools or request.response_format or turn.under_way)
        injection = turn.started().recall(plain_chat=plain_chat)
        messages: list[Any] = with_memories(request.messages, injection)
        guidance = ""
        if turn.steps:
            with tracking.contained(turn):
                guidance = turn.steps.guidance(request.state["messages"], request.tools)
        return (
            request.override(messages=with_guidance(messages, guidance)) if injection or guidance else request
        )


def _question_id(state: Mapping[str, Any]) -> str | None:
    return next((message.id for message in reversed(state["messages"]) if from_user(message)), None)

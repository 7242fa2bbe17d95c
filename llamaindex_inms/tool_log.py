"""Collects an agent's tool calls and their results from its workflow's events."""

from collections.abc import Iterable
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, AgentWorkflow, ToolCallResult
from llama_index.core.workflow import Context, StartEvent

from inms.plugin import ToolCall
from llamaindex_inms import internals


class ToolLog:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._context: Context | None = None
        # A workflow may deliver a result twice, and some providers give parallel calls one id.
        self._turns: list[dict[tuple[str, str], ToolCallResult]] = []
        self._tools: dict[str | None, list[str]] = {}
        self._resumed = True

    @property
    def turns(self) -> list[list[ToolCall]]:
        offered = {name for names in self._tools.values() for name in names}
        calls = ([_as_call(result) for result in turn.values()] for turn in self._turns)
        # Neither a hand-off nor a call to a tool that does not exist is a step that another agent could follow.
        return [
            [
                call
                for call in turn
                if call.name != internals.HANDOFF_TOOL and (call.name in offered or not call.failed)
            ]
            for turn in calls
        ]

    def record_step(self, arguments: Iterable[object]) -> None:
        """Record a workflow step that is starting, from its arguments."""
        if not self._turns:
            self._turns.append({})
        for argument in arguments:
            if isinstance(argument, Context):
                self._context = argument
            elif isinstance(argument, StartEvent):
                self._resumed = False
            elif isinstance(argument, AgentOutput):
                self._turns.append({})
            elif isinstance(argument, ToolCallResult):
                self._turns[-1][_key(argument)] = argument

    async def offered_tools(self, question: str) -> list[str]:
        """The names of the tools for the next model call. A resumed run also loads its earlier calls here."""
        if self._context is None:
            return []
        if self._resumed:
            self._resumed = False
            await self._read_saved_calls(self._context)
        multi_agent = isinstance(self._agent, AgentWorkflow)
        name = await internals.current_agent_name(self._context) if multi_agent else None
        if name not in self._tools:
            tools = await (self._agent.agents[name] if multi_agent else self._agent).get_tools(question)
            self._tools[name] = [tool.metadata.get_name() for tool in tools]
        return self._tools[name]

    async def _read_saved_calls(self, context: Context) -> None:
        """A saved context lists the run's calls so far, but not which of them were parallel."""
        saved = await internals.saved_tool_calls(context)
        earlier = saved[: len(saved) - sum(map(len, self._turns))]
        self._turns[:0] = [{_key(result): result} for result in earlier]


def _key(result: ToolCallResult) -> tuple[str, str]:
    return result.tool_id, f"{result.tool_name}{result.tool_kwargs}"


def _as_call(result: ToolCallResult) -> ToolCall:
    return ToolCall(
        result.tool_name, result.tool_kwargs, result.tool_output.content, result.tool_output.is_error
    )

"""The LangChain runs that are open in this process, and the turn that each belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config

from langchain_inms.turn import Turn

# LangChain never reports the end of some cancelled runs.
_MOST_OPEN = 20_000

_open: dict[UUID, Node] = {}


@dataclass(eq=False)
class Node:
    id: UUID
    parent: Node | None
    # "chain", "prompt", "parser", "model", or "tool", which covers retrievers.
    kind: str = "chain"
    inputs: Any = None
    # Set when the run is a LangGraph graph: the frame that drives it.
    graph: FrameType | None = None
    turn: Turn | None = None
    on_close: Callable[[], object] | None = None
    children: set[Node] = field(default_factory=set)
    # The handlers for which this run is the root.
    followers: list[object] = field(default_factory=list)

    def lineage(self, *, past_tools: bool = False) -> Iterator[Node]:
        """This run and those around it. What runs within a tool, such as a sub-agent, is a job of its own."""
        node: Node | None = self
        while node is not None and (past_tools or node.kind != "tool"):
            yield node
            node = node.parent

    def turns(self, *, past_tools: bool = False) -> list[Turn]:
        return [node.turn for node in self.lineage(past_tools=past_tools) if node.turn]

    def hold(self, turn: Turn) -> None:
        """The turn ends with this run. One run leaves one pair, so those that only watch it give way."""
        for outer in self.turns():
            outer.given_way |= not outer.injects
        turn.id = str(self.id)
        self.turn = turn

    @property
    def resumes(self) -> bool:
        return self.graph is not None and (self.inputs is None or type(self.inputs).__name__ == "Command")

    @property
    def is_paused(self) -> bool:
        """A graph that stops at `interrupt_before` or `interrupt_after` tells callbacks only that it ended."""
        status = getattr(self.graph.f_locals.get("loop"), "status", "") if self.graph else ""
        return status.startswith(("interrupt", "draining"))

    def close(self) -> None:
        self.graph = None
        if self.on_close:
            self.on_close()
        _open.pop(self.id, None)
        if self.parent:
            self.parent.children.discard(self)
        # What is left open would otherwise stay for ever. A turn of its own still awaits its end.
        for child in list(self.children):
            if child.turn is None:
                child.close()


def opened(run_id: UUID, parent_run_id: UUID | None) -> Node:
    if (node := _open.get(run_id)) is None:
        # A parent that we do not know is a LangSmith span, which may itself be within a run that we do.
        parent = (find(parent_run_id) or current()) if parent_run_id else None
        node = _open[run_id] = Node(run_id, parent)
        if parent:
            parent.children.add(node)
        if len(_open) > _MOST_OPEN:
            for oldest in list(_open.values())[: _MOST_OPEN // 10]:
                oldest.close()
    return node


def find(run_id: UUID | None) -> Node | None:
    return _open.get(run_id) if run_id else None


def current(config: Mapping[str, Any] | None = None) -> Node | None:
    """The run that this code is called within."""
    callbacks = (config or var_child_runnable_config.get() or {}).get("callbacks")
    return find(getattr(callbacks, "parent_run_id", None))

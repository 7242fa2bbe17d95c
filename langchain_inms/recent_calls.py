"""The latest model calls, for an `INMSMemory` whose `save_context` is called by hand.

Such a call has only the question and the answer. The answer's text leads back to the run that wrote it.
"""

from collections import deque
from dataclasses import replace

from inms.plugin import ToolCall
from langchain_inms.observations import ModelCall, Observation
from langchain_inms.run_tree import Node

_MAX_CALLS = 100

# None until the program has a memory.
_calls: deque[tuple[ModelCall, Node]] | None = None


def start() -> None:
    """Begin to keep calls, unless that has begun already."""
    global _calls
    if _calls is None:
        _calls = deque(maxlen=_MAX_CALLS)


def add(node: Node, call: ModelCall) -> None:
    """Keep a model call that has finished."""
    if _calls is not None:
        _calls.append((call, node))


def behind(answer: str) -> list[Observation]:
    """Return what was observed in the latest run that could have given this answer."""
    calls, answer = list(_calls or ())[::-1], answer.strip()
    # A parser may have cut the answer out of the reply, or a tool may have returned it directly.
    for call, node in calls:
        found = node.found_so_far(node.scope.settings)
        if answer in call.reply or any(answer in one.result for one in found if isinstance(one, ToolCall)):
            return [*found, _with_enclosing_ids(call, node)]
    # The program may have added to the reply.
    for call, node in calls:
        if call.reply.strip() and call.reply.strip() in answer:
            return [*node.found_so_far(node.scope.settings), _with_enclosing_ids(call, node)]
    return []


def _with_enclosing_ids(call: ModelCall, node: Node) -> ModelCall:
    return replace(call, ids=call.ids | node.enclosing_ids())

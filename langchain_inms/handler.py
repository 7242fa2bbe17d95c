"""`INMSCallbackHandler`, which stores pairs from any runnable or graph and changes no prompt."""

from functools import cache
from typing import Any, ClassVar, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from inms.plugin import Link, PoolOrPath, Run, inside_judge
from langchain_inms import tracking, tree
from langchain_inms.callers import call_settings
from langchain_inms.reading import Key, Reader
from langchain_inms.turn import Turn


class INMSCallbackHandler(BaseCallbackHandler):
    """Stores the question and the final answer of each run that it is given to.

    It stands aside for a run that has an `INMSMemory`, an `INMSMiddleware` or `with_shared_memory`.

    Args:
        pool: A `SharedMemory` or a folder. By default, the process's pool.
        input_key: The input that is the question, or a function of the input that gives it.
        output_key: The same for the answer.
        settings: `agent`, `domain` and the others in docs/langchain.md.
    """

    # It only marks the runs to follow, which never blocks and needs the caller's stack.
    run_inline = True
    raise_error = True
    _everywhere: ClassVar["INMSCallbackHandler | None"] = None

    def __init__(
        self, *, pool: PoolOrPath = None, input_key: Key = None, output_key: Key = None, **settings: Any
    ) -> None:
        self._link = Link(pool, **settings)
        self._reader = Reader(input_key, output_key)
        tracking.install()

    @property
    def last_run(self) -> Run | None:
        return self._link.last_run

    def install(self) -> Self:
        """Follow every run in the process that calls a model, on all threads. Replaces any installed before."""
        _switch()
        INMSCallbackHandler._everywhere = self
        return self

    def uninstall(self) -> None:
        if INMSCallbackHandler._everywhere is self:
            INMSCallbackHandler._everywhere = None

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **event: Any) -> None:
        if event.get("run_type") not in ("prompt", "parser"):
            self._follow(run_id, event, is_model=False)

    def on_llm_start(self, serialized: Any, prompts: Any, *, run_id: UUID, **event: Any) -> None:
        self._follow(run_id, event, is_model=True)

    on_chat_model_start = on_llm_start  # type: ignore[assignment]

    def _follow(self, run_id: UUID, event: dict[str, Any], *, is_model: bool) -> None:
        if inside_judge():
            return
        with tracking.contained():
            parent = tree.find(event.get("parent_run_id"))
            if parent and any(self in node.followers for node in parent.lineage(past_tools=True)):
                return
            config = call_settings({"metadata": event.get("metadata")})
            everywhere = self is INMSCallbackHandler._everywhere
            turn = Turn(self._link, self._reader, config, injects=False, needs_model=everywhere)
            node = tree.opened(run_id, event.get("parent_run_id"))
            if is_model:
                # Given to a model's constructor, a handler is told of the model alone, not of the chain around it.
                *_, node = node.lineage()
            node.followers.append(self)
            if node.turn is None and not any(outer.injects for outer in node.turns()):
                node.hold(turn)


@cache
def _switch() -> None:
    tracking.Switch(lambda: tracking.unless_judging(INMSCallbackHandler._everywhere), INMSCallbackHandler)

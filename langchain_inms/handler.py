"""`INMSCallbackHandler`, which stores pairs from any runnable or graph and changes no prompt."""

from functools import cache
from typing import Any, ClassVar, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler

from inms.plugin import Link, PoolOrPath, Run, inside_judge, warn_once
from langchain_inms import tracking, tree
from langchain_inms.callers import call_settings, configs_around, starting_frame
from langchain_inms.reading import Key, Reader
from langchain_inms.turn import Turn


class INMSCallbackHandler(BaseCallbackHandler):
    """Stores the question and the final answer of each run that it is given to.

    It stands aside for a run that has an `INMSMemory`, an `INMSMiddleware` or `with_shared_memory`.

    Args:
        pool: A `SharedMemory` or a folder. By default, the process's pool.
        input_key: The input that is the question, or a function of the input that gives it.
        output_key: The same for the answer.
        settings: `agent`, `domain` and the others in docs/settings.md.
    """

    # It only marks the runs to follow, which never blocks and needs the caller's stack.
    run_inline = True
    raise_error = True
    _installed: ClassVar["INMSCallbackHandler | None"] = None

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
        INMSCallbackHandler._installed = self
        return self

    def uninstall(self) -> None:
        if INMSCallbackHandler._installed is self:
            INMSCallbackHandler._installed = None

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **event: Any) -> None:
        if event.get("run_type") not in ("prompt", "parser"):
            self._follow(run_id, event)

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **event: Any) -> None:
        self._follow(run_id, event, messages[0])

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **event: Any) -> None:
        if self._follow(run_id, event, prompts[0]) and not (event.get("parent_run_id") or configs_around()):
            warn_once(
                "In a batch or an async call, a completion model hides `configurable` from INMSCallbackHandler. "
                "If your calls name inms_tenant or another setting, put it in `metadata`."
            )

    def _follow(self, run_id: UUID, event: dict[str, Any], prompt: Any = None) -> bool:
        """Take the run as a root, unless it is within one that is already followed. `prompt` is a model's."""
        parent = tree.find(event.get("parent_run_id"))
        if inside_judge() or (parent and any(self in up.followers for up in parent.lineage(past_tools=True))):
            return False
        with tracking.contained():
            metadata = event.get("metadata") or {}
            turn = Turn(self._link, self._reader, call_settings({"metadata": metadata}), injects=False)
            is_installed = self is INMSCallbackHandler._installed
            if is_installed:
                turn.without_model = "ignore"
            elif "jump_to" in getattr(starting_frame().f_locals.get("self"), "channels", ()):
                # Only create_agent's graphs have this channel. Another graph may call a model by other means.
                turn.without_model = "skip"
            node = tree.opened(run_id, event.get("parent_run_id"))
            if prompt is not None:
                # Given to a model's constructor, a handler is told of the model alone, not of the chain around it.
                *_, node = node.lineage()
                turn.see_model(prompt, metadata)
            node.followers.append(self)
            if not any(outer.injects or is_installed for outer in node.turns()):
                node.hold(turn)
        return True


@cache
def _switch() -> None:
    tracking.Switch(lambda: tracking.unless_judging(INMSCallbackHandler._installed), INMSCallbackHandler)

"""A callback handler that stores the questions and answers of engines and agents."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from llama_index.core.callbacks import CBEventType
from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from inms.plugin import PoolOrPath, Run, RunOptions, warn_once
from llamaindex_inms.calls import Call, current_call
from llamaindex_inms.handler_lookup import register_handler
from llamaindex_inms.links import open_link
from llamaindex_inms.options import check_keywords

if TYPE_CHECKING:
    from inms import SharedMemory


class INMSCallbackHandler(BaseCallbackHandler):
    """Offers the question and answer of each query engine, chat engine and agent to the pool.

    It adds nothing to prompts. To cover the whole process, call
    `Settings.callback_manager.add_handler(INMSCallbackHandler())`.

    Args:
        pool: A `SharedMemory` or its folder. Defaults to the pool that the `INMS_*` variables name.
        **settings: `agent`, `domain`, `tenant` and the other run settings, listed in docs/settings.md.

    Raises:
        SettingsError: A keyword is unknown, or a setting is invalid.
    """

    def __init__(self, *, pool: PoolOrPath = None, **settings: Unpack[RunOptions]) -> None:
        check_keywords(settings)
        super().__init__(event_starts_to_ignore=[], event_ends_to_ignore=[])
        self._link = open_link(pool, settings)
        register_handler(self, self._link)
        if settings.get("trajectories"):
            warn_once("trajectories=True has no effect on INMSCallbackHandler. Give it to an INMSMemory.")

    @property
    def last_run(self) -> Run | None:
        """The latest run to end, or None before the first. With concurrent calls, read `pool.runs()`."""
        return self._link.last_run

    @property
    def pool(self) -> SharedMemory:
        """The pool, for feedback and corrections. Reading this opens it if need be."""
        return self._link.pool()

    def on_event_start(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        parent_id: str = "",
        **kwargs: Any,
    ) -> str:
        """Attach this handler to the outermost call in progress. LlamaIndex calls this.

        Args:
            event_type: Unused. The question and the answer are read from the call's spans.
            payload: Unused.
            event_id: The event's id.
            parent_id: Unused.
            **kwargs: Unused.

        Returns:
            `event_id`.

        Raises:
            SettingsError: An `inms_` tag is unknown or invalid.
            InmsError: The pool is unavailable, and `strict` is set.
        """
        if inner := current_call.get():
            *_, call = inner.lineage()
            call.handler_link = call.handler_link or self._link
            if call.handler_link is self._link and not call.handler_checked:
                call.handler_checked = True
                self._check(call)
        return event_id

    def on_event_end(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        **kwargs: Any,
    ) -> None:
        """Do nothing, and ignore the arguments. LlamaIndex requires this method."""

    def start_trace(self, trace_id: str | None = None) -> None:
        """Do nothing, and ignore the argument. LlamaIndex requires this method."""

    def end_trace(self, trace_id: str | None = None, trace_map: dict[str, list[str]] | None = None) -> None:
        """Do nothing, and ignore the arguments. LlamaIndex requires this method."""

    def _check(self, call: Call) -> None:
        # LlamaIndex swallows a span handler's exceptions, so only a callback can raise to the user.
        settings = self._link.settings_for(call.settings)
        if settings.strict:
            self._link.guarded("capture", settings, lambda pool: pool.runs(limit=1))

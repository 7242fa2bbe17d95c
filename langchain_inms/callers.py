"""What LangChain knows of the call under way, but does not hand over.

A memory, an example selector and a callback are given neither the call's config nor the object that calls
them. A tenant named in that config must not be missed, so both are read from the call stack.
"""

import asyncio
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

_PREFIX = "inms_"
_CALLBACK_DEPTH = 6
_RUNTIME = "__pregel_runtime"


def call_settings(*configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `inms_*` settings of these configs, then of the calls around this one. The nearest wins."""
    settings: dict[str, Any] = {}
    for config in (*configs, *configs_around(), var_child_runnable_config.get()):
        settings = _settings_in(config or {}) | settings
    return settings


def configs_around() -> list[Mapping[str, Any]]:
    held = (frame.f_locals.get("config") for frame in _frames() if _has_local(frame, "config"))
    return [config for config in held if isinstance(config, Mapping)]


def _settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    configurable = config.get("configurable") or {}
    context = getattr(configurable.get(_RUNTIME), "context", None)
    if not isinstance(context, Mapping):
        context = {name: getattr(context, name) for name in dir(context) if name.startswith(_PREFIX)}
    return {
        name.removeprefix(_PREFIX): value
        for source in (config.get("metadata") or {}, configurable, context)
        for name, value in source.items()
        if isinstance(name, str) and name.startswith(_PREFIX) and value is not None
    }


def caller(*methods: str) -> Any:
    """The nearest LangChain object that is running one of these methods, or None."""
    return next((frame.f_locals.get("self") for frame in _frames() if frame.f_code.co_name in methods), None)


def starting_frame() -> FrameType:
    """Within a callback's start event, the frame of the method that is starting the run."""
    frames = list(islice(_frames(), _CALLBACK_DEPTH))
    return next((frame for frame in frames if ".callbacks." not in frame.f_globals["__name__"]), frames[-1])


def handlers_being_called() -> list[Any]:
    """Within a callback of a synchronous run, the very list that LangChain is going through."""
    frame = next(_frames(), None)
    return frame.f_locals["handlers"] if frame and frame.f_code.co_name == "handle_event" else []


def on_a_loop() -> bool:
    return asyncio._get_running_loop() is not None


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(
            ("langchain_core.", "langchain_classic.", "langgraph.")
        ):
            yield frame
        frame = frame.f_back


def _has_local(frame: FrameType, name: str) -> bool:
    return name in frame.f_code.co_varnames or name in frame.f_code.co_cellvars

"""Carries a call's settings, above all its tenant and user, from `instrument_tags` to the code that runs within them.

Every span, and every block of tags that changes a setting, opens a `Scope` in a context variable. A scope
inherits the settings of the one around it, so inner tags do not lose the tenant.

A plain thread or an executor starts with an empty context. If a tenant's scope is open anywhere in the process,
code on such a thread may be working for that tenant, so its own tenant is unknown. The same goes for users.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from llama_index.core.instrumentation.span import active_span_id
from llama_index_instrumentation.dispatcher import active_instrument_tags

from inms.plugin import UNKNOWN_OWNER, inside_judge
from llamaindex_inms import internals

# The settings that say whose call it is. Either may be `UNKNOWN_OWNER`.
IDENTITY = ("tenant", "user")
_TAG_PREFIX = "inms_"
# The application's own name for a run. It is not a setting.
_RUN_ID_TAG = "inms_run_id"

current_scope: ContextVar[Scope | None] = ContextVar("inms_scope", default=None)
# The open scopes that name a tenant, and those that name a user: by span id, or for tags by the scope's own id.
_open_scopes: dict[str, dict[object, Scope]] = {name: {} for name in IDENTITY}

# True in every context copied from the main thread's, as tasks and `asyncio.to_thread` do. Such a context
# has lost nothing on the way: if it names no tenant, it has none.
_context_is_intact = ContextVar("inms_context_is_intact", default=False)
_context_is_intact.set(threading.current_thread() is threading.main_thread())


class Scope:
    """The settings in force within one span or block of tags. Creating it makes it the current scope."""

    def __init__(
        self, tags: Mapping[str, Any], span_id: str | None = None, parent_span_id: str | None = None
    ) -> None:
        self.outer = _enclosing_scope(parent_span_id)
        self.settings = _settings(self.outer, tags)
        self.run_ids: frozenset[str] = _run_ids(self.outer, tags)
        self.thread = threading.get_ident()
        self.closed = False
        self.stale = False
        # Holds the chat history of a call whose tenant or user is unknown, and is dropped with that call.
        self.scratch: dict[object, Any] = {}
        if (
            self.outer
            and not self.outer.closed
            and any(self.outer.settings.get(name) is UNKNOWN_OWNER for name in IDENTITY)
        ):
            self.scratch = self.outer.scratch
        self._key = span_id or id(self)
        for name in IDENTITY:
            if named(name, self.settings):
                _open_scopes[name][self._key] = self
        self._token = current_scope.set(self)

    def leave(self) -> None:
        """Make the outer scope current again. This one stays open, since a stream may still be working in it."""
        try:
            current_scope.reset(self._token)
        except ValueError:
            # A span that returns a future ends in another context, and cannot be removed from its caller's.
            self.stale = True

    def close(self) -> None:
        """The work in this scope is over."""
        self.closed = True
        for scopes in _open_scopes.values():
            scopes.pop(self._key, None)


def open_tag_block(tags: Mapping[str, Any]) -> Callable[[], None] | None:
    """Open a scope for tags that change a setting or name a run. Returns the function that ends it."""
    tagged, before = _tagged_settings(tags), active_instrument_tags.get()
    names_run = tags.get(_RUN_ID_TAG) not in (None, before.get(_RUN_ID_TAG))
    if not names_run and (not tagged or tagged == _tagged_settings(before)):
        return None
    scope = Scope(tags)

    def end() -> None:
        scope.leave()
        scope.close()

    return end


def scope_settings() -> dict[str, Any]:
    """The settings for the code that is running now. The tenant and the user may be unknown."""
    return _settings(_enclosing_scope(), active_instrument_tags.get())


def scope_run_ids() -> frozenset[str]:
    """The ids of the workflow runs around the code that is running now, and any that the application gave in tags."""
    return _run_ids(_enclosing_scope(), active_instrument_tags.get())


def scratch_space() -> dict[object, Any]:
    """Storage that lasts for the current call, if its tenant or user is unknown."""
    scope = _enclosing_scope()
    return scope.scratch if scope and not scope.closed else {}


def named(name: str, settings: Mapping[str, Any]) -> str | None:
    """The tenant or user that the settings name, if any."""
    value = settings.get(name)
    return None if value is None or value is UNKNOWN_OWNER else str(value)


def _enclosing_scope(parent_span_id: str | None = None) -> Scope | None:
    scope = current_scope.get()
    if scope is None and not _context_is_intact.get():
        # Some tracing code hands a new thread the parent span's id and nothing else. On the span's own thread,
        # the id is a leftover from a span that returned a future.
        span_id = parent_span_id or active_span_id.get()
        parent = _open_scopes["tenant"].get(span_id) or _open_scopes["user"].get(span_id)
        scope = parent if parent and parent.thread != threading.get_ident() else None
    while scope and scope.stale:
        scope = scope.outer
    return scope


def _tagged_settings(tags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(_TAG_PREFIX): value
        for name, value in tags.items()
        if isinstance(name, str) and name.startswith(_TAG_PREFIX) and name != _RUN_ID_TAG
    }


def _run_ids(outer: Scope | None, tags: Mapping[str, Any]) -> frozenset[str]:
    inherited = outer.run_ids if outer and not outer.closed else frozenset()
    return inherited.union(
        str(tags[name]) for name in (_RUN_ID_TAG, internals.RUN_TAG) if tags.get(name) is not None
    )


def _settings(outer: Scope | None, tags: Mapping[str, Any]) -> dict[str, Any]:
    tagged = _tagged_settings(tags)
    settings = dict(outer.settings) if outer else {}
    for name in IDENTITY:
        if _may_be_lost(name, outer):
            settings[name] = UNKNOWN_OWNER
        if name in tagged and settings.get(name) is UNKNOWN_OWNER:
            # The tag settles the doubt, even when it is None.
            del settings[name]
    return settings | {name: value for name, value in tagged.items() if value is not None}


def _may_be_lost(name: str, outer: Scope | None) -> bool:
    if inside_judge():
        return False
    if outer:
        # A task that outlives a tenant's call may be finishing that call's work, or may have moved on.
        return outer.closed and name in outer.settings
    return bool(_open_scopes[name]) and not _context_is_intact.get()

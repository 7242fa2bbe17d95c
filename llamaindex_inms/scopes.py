"""Carries a call's settings, above all its tenant, from `instrument_tags` to the code that runs within them.

Every span, and every block of tags that changes a setting, opens a `Scope` in a context variable. A scope
inherits the settings of the one around it, so inner tags do not lose the tenant.

A plain thread or an executor starts with an empty context. If a tenant's scope is open anywhere in the process,
code on such a thread may be working for that tenant, so its own tenant is unknown.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from llama_index.core.instrumentation.span import active_span_id
from llama_index_instrumentation.dispatcher import active_instrument_tags

from inms.plugin import UNKNOWN_TENANT, inside_judge

_TAG_PREFIX = "inms_"

current_scope: ContextVar[Scope | None] = ContextVar("inms_scope", default=None)
# By span id, or for a block of tags by the scope's own id.
_open_tenant_scopes: dict[object, Scope] = {}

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
        self.thread = threading.get_ident()
        self.closed = False
        self.stale = False
        # Holds the chat history of a call whose tenant is unknown, and is dropped with that call.
        self.scratch: dict[object, Any] = {}
        if self.outer and not self.outer.closed and self.outer.settings.get("tenant") is UNKNOWN_TENANT:
            self.scratch = self.outer.scratch
        self._key = span_id or id(self)
        if named_tenant(self.settings):
            _open_tenant_scopes[self._key] = self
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
        _open_tenant_scopes.pop(self._key, None)


def open_tag_block(tags: Mapping[str, Any]) -> Callable[[], None] | None:
    """Open a scope for tags that change a setting. Returns the function that ends it."""
    tagged = _tagged_settings(tags)
    if not tagged or tagged == _tagged_settings(active_instrument_tags.get()):
        return None
    scope = Scope(tags)

    def end() -> None:
        scope.leave()
        scope.close()

    return end


def scope_settings() -> dict[str, Any]:
    """The settings for the code that is running now. The tenant may be `UNKNOWN_TENANT`."""
    return _settings(_enclosing_scope(), active_instrument_tags.get())


def scratch_space() -> dict[object, Any]:
    """Storage that lasts for the current call, if its tenant is unknown."""
    scope = _enclosing_scope()
    return scope.scratch if scope and not scope.closed else {}


def named_tenant(settings: Mapping[str, Any]) -> str | None:
    tenant = settings.get("tenant")
    return None if tenant is None or tenant is UNKNOWN_TENANT else str(tenant)


def _enclosing_scope(parent_span_id: str | None = None) -> Scope | None:
    scope = current_scope.get()
    if scope is None and not _context_is_intact.get():
        # Some tracing code hands a new thread the parent span's id and nothing else. On the span's own thread,
        # the id is a leftover from a span that returned a future.
        parent = _open_tenant_scopes.get(parent_span_id or active_span_id.get())
        scope = parent if parent and parent.thread != threading.get_ident() else None
    while scope and scope.stale:
        scope = scope.outer
    return scope


def _tagged_settings(tags: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(_TAG_PREFIX): value
        for name, value in tags.items()
        if isinstance(name, str) and name.startswith(_TAG_PREFIX)
    }


def _settings(outer: Scope | None, tags: Mapping[str, Any]) -> dict[str, Any]:
    tagged = _tagged_settings(tags)
    settings = dict(outer.settings) if outer else {}
    if _tenant_may_be_lost(outer):
        settings["tenant"] = UNKNOWN_TENANT
    if "tenant" in tagged and settings.get("tenant") is UNKNOWN_TENANT:
        # The tag settles the doubt, even when it is None.
        del settings["tenant"]
    return settings | {name: value for name, value in tagged.items() if value is not None}


def _tenant_may_be_lost(outer: Scope | None) -> bool:
    if inside_judge():
        return False
    if outer:
        # A task that outlives a tenant's call may be finishing that call's work, or may have moved on.
        return outer.closed and "tenant" in outer.settings
    return bool(_open_tenant_scopes) and not _context_is_intact.get()

"""Carries a call's settings, above all its tenant and user, to everything that runs within the call.

A call inherits from the first of these that exists, and then applies its own config:

1. The run whose callbacks it was passed.
2. The call that encloses it in this context. LangChain records that in a context variable for most runnables,
   but not for classic chains, retrievers or models, so `publish` records it too.

Configs on the thread's own stack then fill in any settings that are still missing, because some callers, such as a
user's own `Runnable`, hold a config but start no run.

A call with no parent may have been started on a plain thread by some other call. See `_owners_in_doubt`.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config

from langchain_inms import internals, run_tree
from langchain_inms.internals import Call, Config
from langchain_inms.run_tree import Node, parent_id
from langchain_inms.scope import Entries, Scope, entries_in, shared_entries


@dataclass(eq=False)
class _Published:
    """A call's scope, as seen by the code that runs within the call."""

    scope: Scope
    # LangChain's current config when the call started.
    ambient: object
    # None once the call's run has been closed.
    frame: FrameType | None
    outer: _Published | None
    thread: int = field(default_factory=threading.get_ident)
    # The call's run, from its start until it finishes. A cancelled run stays here.
    node: Node | None = None

    @property
    def is_running(self) -> bool:
        frame = self.frame
        return frame is not None and not internals.has_returned(frame)

    @property
    def may_continue_here(self) -> bool:
        """Whether this call had an owner and was cancelled, so that its sync code may still be on this thread."""
        return self.node is not None and bool(self.scope.owners) and self.thread != threading.get_ident()

    def on_close(self) -> None:
        if self.node and self.node.outcome == "finished":
            self.node = self.ambient = None
        self.frame = None


# Never reset, because LangChain sends an async run's end event from another task. Readers skip finished calls.
_published: ContextVar[_Published | None] = ContextVar("inms_published", default=None)
_copied_from_main_thread = ContextVar("inms_copied_from_main_thread", default=False)
# The calls that began before runs were tracked, with the owners that each names.
_untracked_calls: list[tuple[FrameType, set[str]]] = []


def current_settings(config: Config | None = None, defaults: Config | None = None) -> dict[str, Any]:
    """Return the settings for a call with this config, made from here. `defaults` has the lowest priority."""
    return _resolve(entries_in(config), parent_id(config), entries_in(defaults)).settings


def current_run(config: Config | None = None) -> Node | None:
    """Return the run that a call with this config, made from here, would be within."""
    enclosing = _enclosing_call(skip=None)
    return (
        run_tree.current(config)
        or run_tree.current()
        or (enclosing.node if enclosing and enclosing.is_running else None)
    )


def open_run(run_id: UUID, event: Mapping[str, Any]) -> Node:
    """Return the node of a run that is starting. The first handler to get the start event adds it."""
    if node := run_tree.find(run_id):
        return node
    call = internals.starting_call()
    node = run_tree.add(run_id, event.get("parent_run_id"), call, Scope())
    set_call(node, call, event)
    return node


def set_call(node: Node, call: Call, event: Mapping[str, Any]) -> None:
    """Record the call that started a run, and work out the run's settings from it."""
    parent_run_id = event.get("parent_run_id")
    metadata = entries_in({"metadata": event.get("metadata")})
    config = call.config
    if isinstance(config, list):
        config = [item for item in config if parent_id(item) == parent_run_id] or config
        config = [
            item for item in config if entries_in({"metadata": item.get("metadata")}) == metadata
        ] or config
    node.call, node.scope = call, _resolve(_entries(config), parent_run_id, metadata, skip=call.frame)
    enclosing = _enclosing_call(skip=call.frame)
    node.caller = enclosing.node if enclosing and enclosing.is_running else None
    published = _published.get()
    if published and call.frame and published.frame is call.frame:
        published.node = node
        node.on_close.append(published.on_close)


def publish(call: Call) -> None:
    """Make a call's settings visible in this context, and in copies of it, until the call returns."""
    outer = _enclosing_call(skip=call.frame)
    # Drop finished calls now, so that the threads that this call starts do not see them.
    _published.set(outer)
    # A stream yields to its caller, and a batch starts several runs. Either would lend its tenant to other calls.
    if not (call.is_invoke or isinstance(call.config, list)):
        return
    metadata = entries_in({"metadata": getattr(call.runnable, "__dict__", {}).get("metadata")})
    parent_run_id = None if isinstance(call.config, list) else parent_id(call.config)
    scope = _resolve(_entries(call.config), parent_run_id, metadata, skip=call.frame)
    _published.set(_Published(scope, var_child_runnable_config.get(), call.frame, outer))


def mark_main_thread() -> None:
    """If this is the main thread, mark its context so that copies of it can be recognised."""
    if threading.current_thread() is threading.main_thread():
        _copied_from_main_thread.set(True)


def note_untracked_calls() -> None:
    """Remember the calls that name an owner and are already under way. Call this when tracking begins."""
    for call in internals.calls_in_progress():
        if call.frame and (owners := Scope().nested(_entries(call.config)).owners):
            _untracked_calls.append((call.frame, owners))


def _entries(config: Config | list[Config] | None) -> Entries:
    return shared_entries(config) if isinstance(config, list) else entries_in(config)


def _resolve(
    entries: Entries, parent_run_id: UUID | None, defaults: Entries, skip: FrameType | None = None
) -> Scope:
    """Return the scope of a call with these entries. `skip` is its own frame, if it may be published already."""
    ambient = var_child_runnable_config.get()
    ambient_id, ambient_entries = parent_id(ambient), entries_in(ambient)
    # A parent that LangChain filled in from its current config is not necessarily the nearest call.
    if parent_run_id != ambient_id:
        if parent := run_tree.find(parent_run_id):
            inherited = ambient_entries if parent.ambient is ambient else None
            return parent.scope.nested(entries, inherited).with_defaults(defaults)
        if ended := run_tree.ended_scope(parent_run_id):
            return ended.nested(entries).with_defaults(defaults)

    published, parent = _enclosing_call(skip), run_tree.find(ambient_id)
    outer = parent.scope if parent else run_tree.ended_scope(ambient_id)
    if published and published.ambient is ambient:
        # LangChain has not set its config since this call started, so this call is the nearer one.
        outer = published.scope if published.is_running else Scope().with_unknown(published.scope.owners)
        scope = outer.nested(entries, ambient_entries)
    else:
        outer = outer or (published.scope if published and published.is_running else None)
        scope = (outer or Scope()).nested(ambient_entries).nested(entries)
    for config in internals.configs_on_stack():
        scope = scope.with_defaults(entries_in(config))
    scope = scope.with_defaults(defaults)
    if outer is None:
        return scope.with_unknown(owner for owner in _owners_in_doubt() if not scope.mentions(owner))
    return scope


def _enclosing_call(skip: FrameType | None) -> _Published | None:
    found = _published.get()
    while found and ((skip and found.frame is skip) or not (found.is_running or found.may_continue_here)):
        found = found.outer
    return found


def _owners_in_doubt() -> set[str]:
    """Return the owners that are named by calls which a call with no known parent could belong to.

    A plain thread inherits no context, so a call on one looks the same whether a web server made it or a
    tenant's tool did. It is in doubt only while an owner's run is in code that could have handed work to a thread.
    """
    _untracked_calls[:] = [call for call in _untracked_calls if not internals.has_returned(call[0])]
    named = [owners for _, owners in _untracked_calls]
    if not _context_is_intact():
        named += [
            node.scope.owners for node in run_tree.open_runs() if node.scope.owners and _is_in_user_code(node)
        ]
    return set().union(*named)


def _context_is_intact() -> bool:
    return threading.current_thread() is threading.main_thread() or _copied_from_main_thread.get()


def _is_in_user_code(node: Node) -> bool:
    call = node.call
    if node.kind not in ("chain", "tool") or (
        call.is_invoke and call.frame and internals.has_returned(call.frame)
    ):
        return False
    # A step of create_agent that has a child is waiting for its model or its tools.
    if node.children and node.parent and internals.is_agent_graph(node.parent.call.runnable):
        return False
    # An LCEL container with no child is in a step that starts no run, such as a user's own `Runnable`.
    if not node.children and internals.is_lcel_class(call.runnable):
        return True
    return call.runnable is not None and internals.runs_user_code(call.runnable)

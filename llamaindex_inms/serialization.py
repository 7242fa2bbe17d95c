"""Converts an `INMSMemory` to and from plain data, for `Context.to_dict()`.

A memory that cannot be restored in full is refused. LlamaIndex then warns and saves the context without it, as
it does with the stock memory.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from llama_index.core.memory import Memory

from inms import InmsError
from inms.plugin import PoolOrPath, RunSettings
from llamaindex_inms import internals, saved_checks
from llamaindex_inms.calls import current_settings
from llamaindex_inms.chat_store import LocalChatStore
from llamaindex_inms.conversations import Conversations
from llamaindex_inms.links import OpenPoolLink
from llamaindex_inms.scopes import IDENTITY, named

_STOCK_FIELDS = ("session_id", "token_limit", "token_flush_size", "chat_history_token_ratio")
# A workflow also saves and restores a context between two runs, and the user's own object must stay in use.
_originals: WeakValueDictionary[str, Memory] = WeakValueDictionary()


def pool_address(pool: PoolOrPath) -> dict[str, str]:
    """What a restored memory needs to find the pool again."""
    if isinstance(pool, str | os.PathLike):
        return {"folder": str(Path(pool).expanduser().absolute())}
    return {} if pool is None else {"open": repr(pool)}


def save(memory: Memory, conversations: Conversations) -> dict[str, Any]:
    if memory.memory_blocks or not isinstance(memory.sql_store, LocalChatStore):
        raise InmsError(
            "An INMSMemory with memory blocks or a database of its own cannot be saved. "
            "Make it again, and pass it as memory= to the restored run."
        )
    link = conversations.link
    if saved_by_workflow := internals.inside_workflow_run():
        _originals[conversations.id] = memory
    settings = conversations.settings() if saved_by_workflow else _settings_to_save(conversations)
    key = conversations.key(memory.session_id, settings)
    chosen = link.settings_for(settings)
    return {name: getattr(memory, name) for name in _STOCK_FIELDS} | {
        "class_name": memory.class_name(),
        "continues": conversations.id if saved_by_workflow else None,
        "pool": conversations.pool_address,
        "arguments": _as_json(link.arguments),
        # The tenant and the user may have come from variables that the next process lacks.
        "settings": _as_json(settings | {"tenant": chosen.tenant, "user": chosen.user}),
        "history": [dict(row) for row in memory.sql_store.rows(key)] if link.knows_owners(settings) else [],
    }


def original_of(data: Mapping[str, Any]) -> Memory | None:
    """The memory itself, if a workflow in this process saved it between two runs."""
    return _originals.get(data["continues"])


def constructor_arguments(data: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The saved arguments, with those that the caller has `given` in their place."""
    saved = saved_checks.with_check(data["arguments"], is_replaced="check" in given)
    stock = {name: data[name] for name in _STOCK_FIELDS}
    return {"pool": data["pool"].get("folder"), **stock, **saved, **given}


def restore(
    memory: Memory, conversations: Conversations, data: Mapping[str, Any], *, same_pool: bool
) -> None:
    """Give a new memory the saved conversation and settings."""
    if same_pool and "open" in data["pool"]:
        conversations.link = OpenPoolLink(data["pool"]["open"], conversations.link.arguments)
        conversations.pool_address = data["pool"]
    settings = conversations.restored_settings = saved_checks.with_check(
        data["settings"], is_replaced="check" in conversations.link.arguments
    )
    key = conversations.key(memory.session_id, settings)
    conversations.used[key] = settings
    if isinstance(memory.sql_store, LocalChatStore):
        memory.sql_store.restore(key, data["history"])


def _settings_to_save(conversations: Conversations) -> dict[str, Any]:
    """The settings of the caller's conversation. If the tags do not say whose, those of the only one that fits."""
    advice = 'Save it within instrument_tags({"inms_tenant": ...}), or with "inms_user" for a user.'
    if not conversations.caller_is_known():
        raise InmsError(
            f"This thread may be working for a tenant or user whose tags did not reach it. {advice}"
        )
    tagged = {name: value for name in IDENTITY if (value := named(name, current_settings()))}
    fitting = [
        settings
        for settings in conversations.used.values()
        if all(named(name, settings) == value for name, value in tagged.items())
    ]
    # A user's tag names one conversation, and so does a tenant's if the tenant has one with no user.
    if not fitting or "user" in tagged or (tagged and any("user" not in settings for settings in fitting)):
        return conversations.settings()
    settings, *others = fitting
    if others:
        raise InmsError(f"This INMSMemory holds the conversations of several tenants or users. {advice}")
    return settings


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen = RunSettings(**settings)
    data = chosen.model_dump(mode="json", exclude={"check"}, exclude_unset=True, exclude_none=True)
    return data if chosen.check is None else data | {"check": saved_checks.key_of(chosen.check)}

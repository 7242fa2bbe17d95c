"""An `INMSMemory` as plain data, for `Context.to_dict()`.

What cannot come back whole is refused. LlamaIndex then warns and saves the context without its memory, as it
does with the stock one.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from llama_index_instrumentation.dispatcher import active_instrument_tags

from inms import InmsError
from inms.plugin import PoolOrPath, RunSettings
from llamaindex_inms.calls import current_settings
from llamaindex_inms.history import LocalChatStore
from llamaindex_inms.linking import LinkToOpenPool

if TYPE_CHECKING:
    from llamaindex_inms.memory import INMSMemory

M = TypeVar("M", bound="INMSMemory")

_STOCK_FIELDS = ("session_id", "token_limit", "token_flush_size", "chat_history_token_ratio")
# A workflow also saves and restores a context between two runs, and the user's own object must stay in use.
_in_use: WeakValueDictionary[str, INMSMemory] = WeakValueDictionary()


def pool_address(pool: PoolOrPath) -> dict[str, str]:
    if isinstance(pool, str | os.PathLike):
        return {"folder": str(Path(pool).expanduser().absolute())}
    return {} if pool is None else {"open": repr(pool)}


def save(memory: INMSMemory) -> dict[str, Any]:
    if memory.memory_blocks or not isinstance(memory.sql_store, LocalChatStore):
        raise InmsError(
            "An INMSMemory with memory blocks or a database of its own cannot be saved. "
            "Make it again, and pass it as memory= to the restored run."
        )
    config = memory._config()
    saved_by_workflow = "llamaindex.run_id" in active_instrument_tags.get()
    if saved_by_workflow:
        _in_use[memory._identity] = memory
    elif "tenant" not in current_settings() and memory._conversations:
        config, *others = memory._conversations.values()
        if others:
            raise InmsError(
                "This INMSMemory holds the conversations of several tenants. "
                'Save it within instrument_tags({"inms_tenant": ...}).'
            )
    return {name: getattr(memory, name) for name in _STOCK_FIELDS} | {
        "class_name": memory.class_name(),
        "continues": memory._identity if saved_by_workflow else None,
        "pool": memory._saved_pool,
        "arguments": _plain(memory._link.arguments),
        # The tenant may have come from a variable that the next process lacks.
        "settings": _plain(config | {"tenant": memory._link.settings_for(config).tenant}),
        "history": [dict(row) for row in memory.sql_store.rows(memory._key(config))],
    }


def restore(kind: type[M], data: Mapping[str, Any], overrides: Mapping[str, Any]) -> M:
    if isinstance(original := _in_use.get(data["continues"]), kind) and not overrides:
        return original
    address, store = data["pool"], LocalChatStore()
    stock = {name: data[name] for name in _STOCK_FIELDS} | {"sql_store": store}
    memory = kind(**{"pool": address.get("folder"), **stock, **data["arguments"], **overrides})
    if "open" in address and "pool" not in overrides:
        memory._link = LinkToOpenPool(address["open"], memory._link.arguments)
        memory._saved_pool = address
    memory._restored = dict(data["settings"])
    key = memory._key(memory._restored)
    memory._conversations[key] = memory._restored
    store.restore(key, data["history"])
    return memory


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return RunSettings(**settings).model_dump(mode="json", exclude_unset=True, exclude_none=True)

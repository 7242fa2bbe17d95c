"""Keeps the chat histories of an `INMSMemory` apart, one for each tenant and user."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from llama_index.core.memory import BaseMemoryBlock, Memory, StaticMemoryBlock

from inms import InmsError
from inms.plugin import Link, reasons, report, warn_once
from llamaindex_inms.block import INMSMemoryBlock
from llamaindex_inms.calls import conversation_call, current_settings
from llamaindex_inms.chat_store import LocalChatStore
from llamaindex_inms.scopes import IDENTITY, scratch_space


class Conversations:
    """Chooses the settings and the history for whoever is calling the memory."""

    def __init__(self, link: Link, pool_address: dict[str, str]) -> None:
        self.link = link
        self.pool_address = pool_address
        self.id = uuid.uuid4().hex
        # The settings that a restored memory was saved with. They apply unless a call gives its own.
        self.restored_settings: dict[str, Any] = {}
        # Each conversation's latest settings, by its key, in the order of first use.
        self.used: dict[str, dict[str, Any]] = {}

    def settings(self) -> dict[str, Any]:
        settings = current_settings(self.link)
        if "tenant" not in settings or str(settings["tenant"]) == self.restored_settings.get("tenant"):
            return self.restored_settings | settings
        return settings

    def caller_is_known(self) -> bool:
        return self.link.knows_owners(self.settings())

    def key(self, session_id: str, settings: Mapping[str, Any]) -> str:
        """The chat store's key for the conversation of the tenant and user in `settings`."""
        chosen = self.link.settings_for(settings)
        tenant, user = (None if name in self.link.arguments else getattr(chosen, name) for name in IDENTITY)
        if user:
            return json.dumps([session_id, tenant, user])
        return json.dumps([session_id, tenant]) if tenant else session_id

    def current(self, memory: Memory, *, mark_used: bool = True) -> Memory:
        """A stock `Memory` with the fields of `memory`, over the caller's conversation."""
        fields, settings = dict(memory), self.settings()
        if not self.link.knows_owners(settings):
            # The engine still needs its own question back, so the call gets a history that ends with it.
            fields["sql_store"] = scratch_space().setdefault(self, LocalChatStore())
            fields["memory_blocks"] = _stateless(memory.memory_blocks)
            if conversation_call() is None:
                # No run starts that would report this.
                report("tenant", InmsError(reasons.OWNER_UNKNOWN))
            return Memory.model_construct(**fields)
        key = fields["session_id"] = self.key(memory.session_id, settings)
        if mark_used:
            self.used[key] = settings
        if mark_used and key != next(iter(self.used)):
            fields["memory_blocks"] = _stateless(memory.memory_blocks)
            if len(fields["memory_blocks"]) < len(memory.memory_blocks):
                warn_once(
                    "Memory blocks keep what they are told, so an INMSMemory uses them for its first tenant only, "
                    "and for its first user only. Give each a memory and blocks of its own."
                )
        return Memory.model_construct(**fields)


def _stateless(blocks: list[BaseMemoryBlock[Any]]) -> list[BaseMemoryBlock[Any]]:
    """The blocks that cannot carry one caller's conversation to another."""
    return [block for block in blocks if isinstance(block, StaticMemoryBlock | INMSMemoryBlock)]

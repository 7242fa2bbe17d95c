"""The chat store that a memory uses when the user names no database."""

from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from pydantic import PrivateAttr

_ACTIVE = MessageStatus.ACTIVE


class LocalChatStore(AsyncDBChatStore):
    """Keeps messages in a dict.

    The stock default is SQLite in memory on one connection, where concurrent calls undo each other's writes.
    """

    # Messages are kept as plain data, so an agent that edits its copies does not change the history.
    _rows: dict[str, list[dict[str, Any]]] = PrivateAttr(default_factory=dict)

    def rows(self, key: str, status: MessageStatus | None = None) -> list[dict[str, Any]]:
        return [row for row in self._rows.get(key, ()) if status is None or row["status"] == status]

    def restore(self, key: str, rows: list[dict[str, Any]]) -> None:
        self._rows[key] = [dict(row) for row in rows]

    async def get_messages(
        self,
        key: str,
        status: MessageStatus | None = _ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        return _messages(self.rows(key, status)[offset:][:limit])

    async def count_messages(self, key: str, status: MessageStatus | None = _ACTIVE) -> int:
        return len(self.rows(key, status))

    async def add_message(self, key: str, message: ChatMessage, status: MessageStatus = _ACTIVE) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        rows = [{"status": status.value, "message": message.model_dump(mode="json")} for message in messages]
        self._rows.setdefault(key, []).extend(rows)

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        await self.delete_messages(key)
        await self.add_messages(key, messages, status)

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        return next(iter(self._delete(key, self.rows(key)[idx : idx + 1])), None)

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        self._delete(key, self.rows(key, status))

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        return self._delete(key, self.rows(key, _ACTIVE)[:n])

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        oldest = self.rows(key, _ACTIVE)[:n]
        for row in oldest:
            row["status"] = MessageStatus.ARCHIVED.value
        return _messages(oldest)

    async def get_keys(self) -> list[str]:
        return [key for key, rows in self._rows.items() if rows]

    def _delete(self, key: str, rows: list[dict[str, Any]]) -> list[ChatMessage]:
        gone = set(map(id, rows))
        self._rows[key] = [row for row in self.rows(key) if id(row) not in gone]
        return _messages(rows)


def _messages(rows: list[dict[str, Any]]) -> list[ChatMessage]:
    return [ChatMessage.model_validate(row["message"]) for row in rows]

"""LlamaIndex's `Memory`, joined to a pool."""

from typing import Any

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from pydantic import PrivateAttr

from inms.plugin import Link, PoolOrPath, Run


class INMSMemory(Memory):
    _link: Link = PrivateAttr()

    def __init__(self, *, pool: PoolOrPath = None, **arguments: Any) -> None:
        stock = {name: arguments.pop(name) for name in Memory.model_fields if name in arguments}
        super().__init__(**{"token_limit": 30_000} | stock)
        self._link = Link(pool, **arguments)

    @property
    def last_run(self) -> Run | None:
        return self._link.last_run

    async def aput(self, message: ChatMessage) -> None:
        if message.role == "user":
            earlier = [turn.content or "" for turn in await self.aget_all() if turn.role == "user"]
            self._link.start(message.content or "", earlier=earlier)
        elif self.last_run:
            await self.last_run.afinish(message.content or "")
        await super().aput(message)

    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        history = await super().aget(input, **block_kwargs)
        if not self.last_run or self.last_run.ended:
            return history
        injection = await self.last_run.arecall(plain_chat=len(history) == 1)
        if injection and injection.form == "block":
            return [*history[:-1], ChatMessage(content=f"{injection.block}\n\n{history[-1].content}")]
        turns = [
            ChatMessage(role=role, content=text)
            for turn in injection.turns
            for role, text in zip(("user", "assistant"), turn, strict=True)
        ]
        return [*turns, *history]

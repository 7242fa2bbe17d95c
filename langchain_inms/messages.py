"""Reading chat messages, and adding memories to them."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from inms.plugin import Injection


def as_messages(value: object) -> list[BaseMessage]:
    """The messages that a value holds, in any of LangChain's spellings. Empty if it holds something else."""
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, BaseMessage):
        return [value]
    if not isinstance(value, list | tuple):
        return []
    try:
        return convert_to_messages(value)
    except (ValueError, NotImplementedError, TypeError, KeyError):
        return []


def from_user(message: BaseMessage) -> bool:
    is_user = isinstance(message, HumanMessage) or getattr(message, "role", None) in ("user", "human")
    return is_user and message.additional_kwargs.get("lc_source") != "summarization"


def user_texts(messages: Sequence[BaseMessage]) -> list[str]:
    return [str(message.text) for message in messages if from_user(message)]


def system_text(messages: Sequence[BaseMessage]) -> str:
    given = (sent for sent in messages if getattr(sent, "role", sent.type) in ("system", "developer"))
    return "\n".join(message.text for message in given)


def has_media(messages: Sequence[BaseMessage]) -> bool:
    return any(
        isinstance(block, dict) and (block.get("type") != "text" or "text" not in block)
        for message in messages
        if from_user(message) and isinstance(message.content, list)
        for block in message.content
    )


def memory_messages(injection: Injection) -> list[BaseMessage]:
    if injection.form == "block":
        # Not a system message: several providers refuse one that is not the first.
        return [HumanMessage(injection.block)] if injection else []
    return [
        message for prompt, answer in injection.turns for message in (HumanMessage(prompt), AIMessage(answer))
    ]


def with_memories(messages: Sequence[BaseMessage], injection: Injection) -> list[BaseMessage]:
    """The messages with memories just before the question, so that all before it stays fit for a prompt cache."""
    place = next((at for at in reversed(range(len(messages))) if from_user(messages[at])), None)
    if place is None:
        return [*messages, *memory_messages(injection)]
    if injection.form == "turns" or not injection:
        return [*messages[:place], *memory_messages(injection), *messages[place:]]
    return [*messages[:place], _joined(messages[place], injection.block), *messages[place + 1 :]]


def with_guidance(messages: Sequence[BaseMessage], block: str) -> list[Any]:
    """Guidance changes from step to step, so it goes in the last message and leaves the rest for a prompt cache."""
    if not block:
        return list(messages)
    if messages and (from_user(messages[-1]) or messages[-1].type == "tool"):
        return [*messages[:-1], _joined(messages[-1], block)]
    return [*messages, HumanMessage(block)]


def _joined(message: BaseMessage, block: str) -> BaseMessage:
    """One message, since some chat formats refuse a user's turn after another or after a tool's."""
    content, block = message.content, block + "\n\n"
    joined = block + content if isinstance(content, str) else [{"type": "text", "text": block}, *content]
    return message.model_copy(update={"content": joined})

"""Reading chat messages, and adding memories to them."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from inms.plugin import Injection
from langchain_inms.internals import is_summary


def as_messages(value: object) -> list[BaseMessage]:
    """Convert any of LangChain's message formats to messages. Return an empty list for any other value."""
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


def prompt_messages(prompt: object) -> list[BaseMessage]:
    """Return a model's input as messages. A string is one message from the user."""
    return as_messages([prompt] if isinstance(prompt, str) else prompt)


def from_user(message: BaseMessage) -> bool:
    """Return whether the user wrote this message."""
    is_user = isinstance(message, HumanMessage) or getattr(message, "role", None) in ("user", "human")
    return is_user and not is_summary(message)


def user_texts(messages: Sequence[BaseMessage]) -> list[str]:
    """Return the text of each of the user's messages."""
    return [str(message.text) for message in messages if from_user(message)]


def question_index(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the user's last message, or None if there is none."""
    return next((at for at in reversed(range(len(messages))) if from_user(messages[at])), None)


def is_system(message: BaseMessage) -> bool:
    """Return whether this is a system message."""
    return isinstance(message, SystemMessage) or getattr(message, "role", None) in ("system", "developer")


def system_text(messages: Sequence[BaseMessage]) -> str:
    """Return the text of the system messages, joined."""
    return "\n".join(message.text for message in messages if is_system(message))


def has_media(messages: Sequence[BaseMessage]) -> bool:
    """Return whether the user sent anything other than text."""
    return any(
        isinstance(block, dict) and (block.get("type") != "text" or "text" not in block)
        for message in messages
        if from_user(message) and isinstance(message.content, list)
        for block in message.content
    )


def memory_messages(injection: Injection) -> list[BaseMessage]:
    """Return memories as messages: one block of data, or example turns."""
    if injection.form == "block":
        # Several providers reject a system message that is not first, so this is a user message.
        return [HumanMessage(injection.block)] if injection else []
    return [
        message for prompt, answer in injection.turns for message in (HumanMessage(prompt), AIMessage(answer))
    ]


def with_memories(messages: Sequence[BaseMessage], injection: Injection) -> list[BaseMessage]:
    """Insert memories just before the question, so that the earlier messages still hit a prompt cache."""
    place = question_index(messages)
    if place is None:
        return [*messages, *memory_messages(injection)]
    if injection.form == "turns" or not injection:
        return [*messages[:place], *memory_messages(injection), *messages[place:]]
    return [*messages[:place], _prepend(messages[place], injection.block), *messages[place + 1 :]]


def with_guidance(messages: Sequence[BaseMessage], block: str) -> list[Any]:
    """Add guidance to the last message. It changes at each step, and anywhere else would defeat a prompt cache."""
    if not block:
        return list(messages)
    if messages and (from_user(messages[-1]) or messages[-1].type == "tool"):
        return [*messages[:-1], _prepend(messages[-1], block)]
    return [*messages, HumanMessage(block)]


def _prepend(message: BaseMessage, block: str) -> BaseMessage:
    """Prepend the block to a message. Some chat formats reject a user message after a user or tool message."""
    content, block = message.content, block + "\n\n"
    joined = block + content if isinstance(content, str) else [{"type": "text", "text": block}, *content]
    return message.model_copy(update={"content": joined})

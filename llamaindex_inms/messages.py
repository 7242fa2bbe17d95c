"""Finds the question in a list of chat messages, and inserts memories into such a list."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from llama_index.core.base.llms.types import CachePoint, ChatMessage, TextBlock, ToolCallBlock

from inms.plugin import Injection
from llamaindex_inms.replies import field_of

SYSTEM_ROLES = ("system", "developer")
# Some models insist that roles alternate, so a block in a turn of its own needs a reply.
_ACKNOWLEDGEMENT = "Noted."
# The context engines use the history as a template, which has no way to escape a brace.
_TEMPLATE_VARIABLE = re.compile(r"\{(?=(context_str|context_msg|query_str|existing_answer)\})")
_WORD_JOINER = "\u2060"
# A ReActAgent keeps its tool calls and their results as text.
_REACT_ACTION = re.compile(r"^Action: *(\S+).*\nAction Input:", re.MULTILINE)
_UNNAMED_TOOL = "unnamed tool"


class Question(NamedTuple):
    """`earlier` holds the user's earlier turns. `text_only` is False if any turn had an image, audio or a file."""

    text: str
    earlier: Sequence[str] = ()
    text_only: bool = True


def as_message(message: str | ChatMessage) -> ChatMessage:
    return message if isinstance(message, ChatMessage) else ChatMessage(role="user", content=message)


def last_question_index(messages: Sequence[ChatMessage]) -> int | None:
    return next((at for at in reversed(range(len(messages))) if messages[at].role == "user"), None)


def last_question(messages: Sequence[ChatMessage]) -> Question | None:
    if (at := last_question_index(messages)) is None:
        return None
    text = messages[at].content or ""
    before = [message for message in messages[:at] if message.role in ("user", "assistant")]
    # A failed run leaves its question in the history. Asking it again is not a new turn.
    while before and before[-1].role == "user" and before[-1].content == text:
        before.pop()
    earlier = [message.content or "" for message in before if message.role == "user"]
    blocks = (block for message in messages if message.role == "user" for block in message.blocks)
    text_only = all(isinstance(block, TextBlock | CachePoint) for block in blocks)
    return Question(text, earlier or [""] * bool(before), text_only)


def system_text(messages: Sequence[ChatMessage]) -> str:
    return "\n".join(message.content or "" for message in messages if message.role in SYSTEM_ROLES)


def tools_used(messages: Sequence[ChatMessage]) -> set[str]:
    """The names of the tools whose results are in the messages."""
    names: set[str] = set()
    latest_calls: set[str] = set()
    for message in messages:
        if message.role == "assistant":
            latest_calls = _called_tools(message)
            names.update(_REACT_ACTION.findall(message.content or ""))
        elif message.role in ("tool", "function"):
            names |= latest_calls or {_UNNAMED_TOOL}
    return names


def _called_tools(message: ChatMessage) -> set[str]:
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    # Without blocks, each provider has its own form.
    calls = (
        field_of(call, "function") or call
        for call in blocks or message.additional_kwargs.get("tool_calls") or ()
    )
    return {str(field_of(call, "tool_name") or field_of(call, "name") or _UNNAMED_TOOL) for call in calls}


def is_answer(message: ChatMessage) -> bool:
    calls_tools = message.additional_kwargs.get("tool_calls") or any(
        isinstance(block, ToolCallBlock) for block in message.blocks
    )
    return message.role == "assistant" and not calls_tools


def awaits_answer_to(history: Sequence[ChatMessage], question: str | ChatMessage | None) -> bool:
    """Whether this is the question that the history has yet to answer."""
    turns = (message for message in reversed(history) if message.role == "user" or is_answer(message))
    last = next(turns, None)
    return bool(question and last and last.role == "user" and last.content == as_message(question).content)


def escape_template_variables(injection: Injection) -> Injection:
    """Keep a stored "{context_str}" from being filled in, by putting an invisible character in it."""

    def escape(text: str) -> str:
        return _TEMPLATE_VARIABLE.sub("{" + _WORD_JOINER, text)

    hits = (
        replace(
            hit,
            prompt=escape(hit.prompt),
            answer=escape(hit.answer),
            author=escape(hit.author),
            evidence=hit.evidence and escape(hit.evidence),
        )
        for hit in injection.hits
    )
    return Injection(injection.form, tuple(hits))


def as_turns(injection: Injection, guidance: str = "") -> list[ChatMessage]:
    """The memories, and then the guidance, as messages of their own."""
    examples, blocks = _parts(injection, guidance)
    return _messages([*examples, *((block, _ACKNOWLEDGEMENT) for block in blocks)])


def insert_before_question(
    messages: list[ChatMessage], injection: Injection, guidance: str
) -> list[ChatMessage]:
    """Insert memories and guidance just ahead of the last question, so that prompt caches stay valid."""
    if not (injection or guidance) or (at := last_question_index(messages)) is None:
        return messages
    examples, blocks = _parts(injection, guidance)
    question = messages[at]
    question = question.model_copy(
        update={"blocks": [*(TextBlock(text=block) for block in blocks), *question.blocks]}
    )
    return [*messages[:at], *_messages(examples), question, *messages[at + 1 :]]


def _parts(injection: Injection, guidance: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Split what is to be shown into example turns and blocks of text."""
    examples, block = (injection.turns, "") if injection.form == "turns" else ([], injection.block)
    return examples, [text for text in (block, guidance) if text]


def _messages(turns: Sequence[tuple[str, str]]) -> list[ChatMessage]:
    return [
        ChatMessage(role=role, content=text)
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]

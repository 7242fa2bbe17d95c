"""The exchanges of a chat, in OpenAI's, Anthropic's, ShareGPT's or LangChain's spelling."""

from collections.abc import Iterator
from typing import Any

from inms.plugin import follow_ups
from inms_apps.files.contents import BadRowError, Contents
from inms_apps.files.fields import as_text, has_attachment, plain_name

_USERS = ("user", "human")
_ASSISTANTS = ("assistant", "ai", "gpt", "model", "bot")
_TOOL_BLOCKS = ("tool_use", "tool_result")


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and bool(_role(value[0]))


def exchanges(messages: Any, contents: Contents) -> list[tuple[str, str]]:
    """Each exchange that stands alone and is not small talk, as the plugins choose. Others are counted."""
    kept: list[tuple[str, str]] = []
    earlier: list[str] = []
    last_reply = ""
    answered = False
    for asked, answer in _questions_and_answers(messages if isinstance(messages, list) else []):
        question = "\n\n".join(as_text(content, "user's turn") for content in asked)
        if answer is not None:
            answered = True
            if any(map(has_attachment, asked)):
                contents.with_attachments += 1
            elif not _stands_alone(question, answer, earlier, last_reply):
                contents.follow_ups += 1
            else:
                kept.append((question, answer))
        earlier.append(question)
        last_reply = answer or ""
    if not answered:
        raise BadRowError("It has no exchange. Its messages need a user's turn and then an assistant's.")
    return kept


def _stands_alone(question: str, answer: str, earlier: list[str], last_reply: str) -> bool:
    return not (
        follow_ups.is_small_talk(question)
        or follow_ups.depends_on_earlier(question, answer, earlier, last_reply)
    )


def _questions_and_answers(messages: list[Any]) -> Iterator[tuple[list[Any], str | None]]:
    """Each question's turns with the final answer to it, which is None if there is none to learn from."""
    asked: list[Any] = []
    reply: dict[str, Any] | None = None
    for turn in messages:
        role = _role(turn)
        if role in _USERS and not _has_tool_block(turn):
            if reply is not None:
                yield asked, _answer(reply)
                asked, reply = [], None
            asked.append(_content(turn))
        elif role in _ASSISTANTS and asked:
            reply = turn
    if reply is not None:
        yield asked, _answer(reply)


def _answer(turn: dict[str, Any]) -> str | None:
    # A fine-tuning file gives the weight 0 to an answer that the model should not imitate.
    if turn.get("weight") in ("0", "0.0") or _body(turn).get("tool_calls") or _has_tool_block(turn):
        return None
    return as_text(_content(turn), "assistant's turn")


def _role(turn: Any) -> str:
    if not isinstance(turn, dict):
        return ""
    # LangChain's dumpd wraps a message as a "constructor".
    named = _body(turn) if turn.get("type") == "constructor" else turn
    return plain_name(str(_first(named, "role", "from", "type") or ""))


def _content(turn: dict[str, Any]) -> Any:
    return _first(_body(turn), "content", "value", "text")


def _body(turn: dict[str, Any]) -> dict[str, Any]:
    return body if isinstance(body := turn.get("data", turn.get("kwargs")), dict) else turn


def _first(turn: dict[str, Any], *keys: str) -> Any:
    lowered = {key.casefold(): value for key, value in turn.items()}
    return next((lowered[key] for key in keys if key in lowered), None)


def _has_tool_block(turn: dict[str, Any]) -> bool:
    blocks = content if isinstance(content := _content(turn), list) else []
    return any(isinstance(block, dict) and block.get("type") in _TOOL_BLOCKS for block in blocks)

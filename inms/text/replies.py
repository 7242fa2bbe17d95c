"""The parts of a model's reply that are not its answer: its thinking, and what it quotes back."""

import re
from collections.abc import Mapping

# Some chat templates write the opening tag themselves, and a cut-off reply lacks the closing one.
_THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.DOTALL | re.IGNORECASE)
_OPENING_THOUGHTS = re.compile(r"\A\s*<(think(?:ing)?)>.*?(</\1>\s*|\Z)", re.DOTALL)
_LAYOUT = re.compile(r"(?<=\d)\.0+(?!\d)|\\[nrt]|[^\w:]|_")


def without_thinking(reply: str) -> str:
    return _THINKING.sub("", reply)


def without_opening_thoughts(answer: str) -> str:
    """Remove only a leading thinking block. Unlike a verdict, a stored answer may mention such tags later on."""
    return _OPENING_THOUGHTS.sub("", answer)


def is_quoted(fields: Mapping[str, object], material: str) -> bool:
    """Whether each field appears with its value in the material, in whatever order, spacing or quotation marks."""
    source = _bare(material)
    return all(_bare(f"{name}:{value}") in source for name, value in fields.items())


def _bare(text: str) -> str:
    return _LAYOUT.sub("", text).casefold()

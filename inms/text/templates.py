"""Separates what prompts ask from the template that they share."""

from bisect import bisect_left
from collections.abc import Sequence

# Shared text of this size outweighs a question in an embedding. In UTF-8 bytes, which suits any script.
MIN_TEMPLATE_BYTES = 400
_MAX_WORD_CHARS = 30
_SENTENCE_ENDS = (". ", "? ", "! ", "。", "？", "！")


def size_in_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def sentences(text: str) -> list[str]:
    """The text's sentences and lines, in order."""
    for end in _SENTENCE_ENDS:
        text = text.replace(end, end + "\n")
    return list(filter(None, map(str.strip, text.splitlines())))


def without_template(texts: Sequence[str]) -> list[str] | None:
    """What is left of each text without the parts that all of them have. None if they share too little."""
    if min(map(size_in_bytes, texts)) < MIN_TEMPLATE_BYTES:
        return None
    split = [sentences(text) for text in texts]
    shared = set(split[0]).intersection(*split[1:])
    rests = [" ".join(sentence for sentence in each if sentence not in shared) for each in split]
    if size_in_bytes(rests[0]) >= MIN_TEMPLATE_BYTES:
        # The template may run into the question with no punctuation between them.
        reversed_rests = _without_common_start([rest[::-1] for rest in _without_common_start(rests)])
        rests = [rest[::-1] for rest in reversed_rests]
    removed = size_in_bytes(" ".join(split[0])) - size_in_bytes(rests[0])
    return rests if removed >= MIN_TEMPLATE_BYTES else None


def _without_common_start(texts: list[str]) -> list[str]:
    first, last = min(texts), max(texts)
    common = bisect_left(range(len(first)), True, key=lambda end: not last.startswith(first[: end + 1]))
    whole_words = first.rfind(" ", 0, common) + 1
    # Chinese and Japanese have no spaces to cut at.
    cut = whole_words if common - whole_words < _MAX_WORD_CHARS else common
    return [text[cut:] for text in texts]

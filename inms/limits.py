"""The stated limits, and the checks that refuse input past them."""

import re
import reprlib

from inms.errors import InputError

MAX_TEXT_CHARS = 200_000
MAX_NAME_CHARS = 200
MAX_K = 100

# NUL cannot go into PostgreSQL, nor half a surrogate pair into any UTF-8 file.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def checked_string(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(
            f"The {what} must be text, but is {type(value).__name__}: {reprlib.repr(value)}. Pass a str."
        )
    return value


def checked_text(value: object, what: str, limit: int = MAX_TEXT_CHARS) -> str:
    text = checked_string(value, what)
    if len(text) > limit:
        raise InputError(f"The {what} has {len(text):,} characters; the limit is {limit:,}. Shorten it.")
    if found := _UNSTORABLE.search(text):
        raise InputError(
            f"The {what} holds {found.group()!r} at position {found.start()}, which is not text. "
            "Decode it with the right encoding, or remove the character."
        )
    return text


def checked_name(value: object, what: str) -> str:
    name = checked_text(value, what, MAX_NAME_CHARS)
    if not name.strip():
        raise InputError(f"The {what} is blank ({name!r}). Give it a name, or leave the argument out.")
    return name


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int) or not 0 <= k <= MAX_K:
        raise InputError(f"k is {k!r}. Pass a whole number from 0 to {MAX_K}.")
    return k


def without_unstorable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)

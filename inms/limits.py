"""The stated limits, and the checks that refuse input past them."""

import numbers
import re
import reprlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from inms.errors import InputError
from inms.types import COMMON_SPACE, NO_TENANT

MAX_TEXT_CHARS = 200_000
MAX_NAME_CHARS = 200
MAX_NOTE_CHARS = 1_000
MAX_K = 100
MAX_IDS = 1_000

# NUL cannot go into PostgreSQL, nor half a surrogate pair into any UTF-8 file.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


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


def checked_tenant(tenant: object) -> str:
    """The tenant as it is stored."""
    return NO_TENANT if tenant is None else checked_name(tenant, "tenant")


def checked_space(value: object, agent: str | None = None) -> str:
    """A space's full name. For an agent, "private" means its own private space."""
    kind, colon, name = (part.strip() for part in checked_name(value, "space").partition(":"))
    kind = kind.casefold()
    if kind == COMMON_SPACE and not colon:
        return kind
    if kind == "private" and not colon and agent:
        return f"private:{agent}"
    if kind in ("team", "private", "task") and name:
        return f"{kind}:{name}"
    raise InputError(
        f"{value!r} is not a space's name. Write 'common', 'team:NAME', 'private:AGENT' or 'task:NAME'."
    )


def checked_note(value: object, what: str) -> str:
    return checked_text(value, what, MAX_NOTE_CHARS)


def checked_ids(ids: object, what: str) -> tuple[str, ...]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        one = "one string, " if isinstance(ids, str) else ""
        raise InputError(f"{what} is {one}{reprlib.repr(ids)}. Pass a list of memories' ids.")
    given = tuple(ids)
    if len(given) > MAX_IDS:
        raise InputError(f"{what} has {len(given):,} ids; the limit is {MAX_IDS:,}. Pass fewer.")
    return tuple(dict.fromkeys(checked_name(id, "memory's id") for id in given))


def checked_confidence(value: object, what: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{what} is {reprlib.repr(value)}. Pass a number from 0 to 1.")
    return float(value)


def checked_min_similarity(value: object) -> float | Literal["auto"] | None:
    if value is None:
        return None
    if isinstance(value, str) and value == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not -1 <= float(value) <= 1:
        raise InputError(f'min_similarity is {reprlib.repr(value)}. Pass a number from -1 to 1, or "auto".')
    return float(value)


def checked_limit(limit: object) -> int:
    if isinstance(limit, bool) or not isinstance(limit, int) or not 0 <= limit < 2**63:
        raise InputError(f"limit is {reprlib.repr(limit)}. Pass a whole number, 0 or more.")
    return limit


def checked_time(value: object, what: str) -> float:
    """Seconds since 1970. A time with no zone is local, as everywhere in Python."""
    if not isinstance(value, datetime):
        raise InputError(f"{what} is {reprlib.repr(value)}. Pass a datetime.")
    try:
        return value.astimezone(UTC).timestamp()
    except (OverflowError, ValueError):
        raise InputError(f"{what} is {value}, at the very edge of the calendar. Leave it out.") from None


def checked_expiry(expires: object, now: float) -> float | None:
    if expires is None:
        return None
    if not isinstance(expires, datetime | timedelta):
        raise InputError(f"expires is {reprlib.repr(expires)}. Pass a datetime, or a timedelta from now.")
    at = now + expires.total_seconds() if isinstance(expires, timedelta) else checked_time(expires, "expires")
    if not now < at < _FAR_FUTURE:
        raise InputError(f"expires is {expires}. Pass a time that is still to come, or None for no end.")
    return at


def checked_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int) or not 0 <= k <= MAX_K:
        raise InputError(f"k is {k!r}. Pass a whole number from 0 to {MAX_K}.")
    return k


def without_unstorable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)

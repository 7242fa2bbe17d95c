"""The default redaction of personal data: e-mail addresses and card numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

_ADDRESS = re.compile(
    r"(?:(?<![\w.%+\\-])|(?<=\\[nrt]))(?P<user>[\w.%+-]{1,64}+)@"
    r"(?P<host>(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})(?![A-Za-z0-9-])(?P<path>:(?=[\w/~.$]))?",
    re.ASCII,
)
# What stands before `user@host` when it is a login: a URL's scheme, or a remote command.
_IN_A_URL = re.compile(r"://[^\s/]*\Z")
_REMOTE_COMMAND = re.compile(r"\b(?:ssh|autossh|ssh-copy-id|sshfs|scp|sftp|rsync|mosh) ([^\n@|;]*)\Z")
_LOGIN_WITHIN = 120
# The end of a name such as logo@2x.png or getty@tty1.service.
_FILE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".service")

_CARD = re.compile(
    r"(?<![0-9A-Za-z_-])(?<!\d\.)(?=[3-6]|2[2-7])"
    r"(?:\d{14,16}|\d{19}|\d{4}([ .\u00a0-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![\w-]|\.\d)",
    re.ASCII,
)


def without_personal_data(text: str) -> str:
    return _CARD.sub(_without_card, _ADDRESS.sub(_without_address, text) if "@" in text else text)


def redact_around(public_values: Sequence[str], text: str, redact: Callable[[str], str]) -> str:
    """Redact only the text between the public values, so that any function keeps them."""
    if not public_values:
        return redact(text)
    parts = whole_values(public_values).split(text)
    return "".join(part if place % 2 or not part else redact(part) for place, part in enumerate(parts))


def whole_values(values: Sequence[str]) -> re.Pattern[str]:
    """Matches each value in any case, but not as a part of a longer word, address or card number."""
    longest_first = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    return re.compile(
        rf"(?<![\w@.+-])(?<!\d{{4}} (?=\d{{4}}))({longest_first})(?![\w@]|[.+-]\w|(?<=\d{{4}}) \d{{4}})",
        re.IGNORECASE | re.ASCII,
    )


def find_redactable(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind and the span of all that `without_personal_data` would replace."""
    for kind, pattern, replace in (("email", _ADDRESS, _without_address), ("card", _CARD, _without_card)):
        yield from ((kind, *found.span()) for found in pattern.finditer(text) if replace(found) != found[0])


def _without_address(found: re.Match[str]) -> str:
    before = found.string[max(0, found.start() - _LOGIN_WITHIN) : found.start()]
    login = found["path"] or found["user"] == "git" or _IN_A_URL.search(before) or _ends_in_a_command(before)
    return found[0] if login or found["host"].endswith(_FILE_ENDINGS) else "[e-mail address]"


def _ends_in_a_command(text: str) -> bool:
    """`ssh -p 22 -l root ` does. "My ssh key is lost, write to " does not: a bare word follows no option."""
    command = _REMOTE_COMMAND.search(text)
    return command is not None and not any(
        word.isalpha() and not earlier.startswith("-")
        for earlier, word in pairwise(["", *command[1].split()])
    )


def _without_card(found: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(found[0]) if digit.isdigit()]
    luhn_sum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return found[0] if luhn_sum % 10 else "[card number]"

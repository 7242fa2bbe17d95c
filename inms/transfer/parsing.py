"""Reads an export's text. Only a bad memory line is skipped: skipping any other could expose private data."""

import hashlib
import re
from collections import defaultdict
from typing import TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from inms.errors import InputError
from inms.transfer.format import VERSION, AnyEntry, End, Entry, Feedback, Memory, Run, Start
from inms.transfer.upgrading import add_verification

Kind = TypeVar("Kind", bound=Entry)

_START = re.compile(r'\s*\{.*"type":\s*"inms-export"')
_VERSION = re.compile(r'"version":\s*(\d{1,9})')
_MEMORY = re.compile(r'"type":\s*"memory"')
_LINE_END = re.compile(r"\r\n?|\n")
_AGAIN = "Export the pool again."


def is_export(text: str) -> bool:
    return bool(_START.match(text))


class Export:
    """`lines` has the line of each of `memories`, and `unreadable` the line and the error of each bad one."""

    def __init__(self, text: str) -> None:
        self.lines: list[int] = []
        self.unreadable: list[tuple[int, str]] = []
        self._entries: dict[type[Entry], list[Entry]] = defaultdict(list)
        lines = [(number, line) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip()]
        if (version := _VERSION.search(lines[0][1])) and int(version[1]) > VERSION:
            raise InputError(
                f"It is an export of version {version[1]}; this INMS reads up to {VERSION}. Upgrade it."
            )
        adapter, digest = TypeAdapter[Entry](AnyEntry), hashlib.blake2b(digest_size=16)
        for number, line in lines:
            digest.update(line.strip().encode(errors="replace"))
            try:
                entry = adapter.validate_json(line)
            except ValidationError as error:
                if not _MEMORY.search(line):
                    raise InputError(
                        f"line {number}: {_fault(error)} Nothing was imported. {_AGAIN}"
                    ) from None
                self.unreadable.append((number, _fault(error)))
            else:
                self._entries[type(entry)].append(entry)
                self.lines += [number] if isinstance(entry, Memory) else []
        if len(self.all(Start)) != 1:
            raise InputError("It holds several exports, joined. Import each by itself.")
        if not self.all(End):
            raise InputError(f"It is an export that was cut short, so nothing was imported. {_AGAIN}")
        self.digest = digest.hexdigest()
        self.policy = self.all(Start)[0].policy
        self.memories = self.all(Memory)
        if self.all(Start)[0].version == 1:
            add_verification(self.memories, self.all(Run), self.all(Feedback))

    def all(self, kind: type[Kind]) -> list[Kind]:
        return cast(list[Kind], self._entries[kind])


def _fault(error: ValidationError) -> str:
    """Without the value, which could be a secret."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"][1:]))
    message = problem["msg"].removeprefix("Value error, ").replace(" line 1 ", " ").rstrip(".")
    return f"{f'Its {key!r} is wrong' if key else 'It is not a line of an export'}: {message}."

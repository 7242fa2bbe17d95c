"""Loads patterns.toml, and finds the details that a pattern alone can recognise."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files

import regex

from inms.text.words import UNSPACED

_FILE = tomllib.loads(files(__package__).joinpath("patterns.toml").read_text("utf-8"))
# Like \b, but it also holds beside punctuation, and anywhere in a script that has no spaces.
_LETTER = rf"[^\W{UNSPACED}]"
_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"


def _any_word(name: str) -> str:
    words = [word.replace("_", " ") for word in _FILE["words"][name].split()]
    escaped = [regex.escape(word).replace("'", "['’]") for word in sorted(words, key=len, reverse=True)]
    return rf"{_EDGE}(?i:{'|'.join(escaped)}){_EDGE}"


def _compiled(pattern: str) -> regex.Pattern[str]:
    expanded = regex.sub(r"\{([a-z_]+)\}", lambda found: _any_word(found[1]), pattern)
    return regex.compile(expanded, regex.VERBOSE | regex.MULTILINE)


BEFORE = {name: _compiled(f"(?<={pattern})") for name, pattern in _FILE["before"].items()}
AROUND = {name: _compiled(pattern) for name, pattern in _FILE["around"].items()}
_DETAILS = [(kind, _compiled(pattern)) for kind, patterns in _FILE["details"].items() for pattern in patterns]


def find_by_pattern(text: str) -> Iterator[tuple[str, int, int]]:
    for kind, pattern in _DETAILS:
        yield from ((kind, *found.span()) for found in pattern.finditer(text))

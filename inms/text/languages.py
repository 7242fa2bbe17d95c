"""Finds the phrases that `languages.toml` lists, in whichever language a text is written."""

import re
import tomllib
import unicodedata
from functools import cache
from importlib.resources import files

from inms.text.words import UNSPACED

_KANA = re.compile("[\u3040-\u30ff]")
_HAN = re.compile("[\u3400-\u9fff]")
_SPACED_LANGUAGES = ("en", "de", "fr", "es")
_LETTER = rf"[^\W{UNSPACED}]"
# Matches anywhere except in the middle of a word. In Chinese and Japanese, that is everywhere.
_WORD_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"


def normalize(text: str) -> str:
    """The text as the lists spell it: in lower case, with ASCII punctuation and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("’", "'").split())


def language_of(text: str) -> str:
    """The listed language that a normalized text most resembles. English wins a tie."""
    best = max(_SPACED_LANGUAGES, key=lambda language: len(phrases("common", language).findall(text)))
    # A European sentence may quote a Chinese or Japanese word.
    if len(_KANA.findall(text)) + len(_HAN.findall(text)) > 2 * len(phrases("common", best).findall(text)):
        return "ja" if _KANA.search(text) else "zh"
    return best


@cache
def phrases(kind: str, language: str | None = None) -> re.Pattern[str]:
    """A pattern for one list's phrases in normalized text: those of one language, or of all."""
    lists = _lists()[kind]
    lines = "\n".join(lists.values() if language is None else [lists[language]]).splitlines()
    return re.compile(f"{_WORD_EDGE}(?:{'|'.join(filter(None, lines))}){_WORD_EDGE}")


@cache
def _lists() -> dict[str, dict[str, str]]:
    return tomllib.loads(files("inms.text").joinpath("languages.toml").read_text("utf-8"))

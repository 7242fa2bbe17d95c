"""Tells a question that stands alone from small talk, and from one that leans on earlier turns.

In doubt these rules say "follow-up": a skipped pair costs little, and one that makes no sense alone misleads
every agent that is shown it. Their phrases are in `inms/text/languages.toml`.
"""

import re
from collections.abc import Sequence

from inms.text.languages import language_of, normalize, phrases
from inms.text.words import UNSPACED

# Two characters of Chinese or Japanese count as a word.
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W{UNSPACED}]+")
_LEADING_PUNCTUATION = re.compile(r"^\W+")
_CLAUSE_END = re.compile(r"(?<=[,.!?;、。])")
# A name within a sentence, or a number of two digits or more.
_PARTICULAR = re.compile(r"(?<=[\w,;] )[A-Z][a-z]{2,}\w*|\b\d{2,}\b")
_MIN_WORDS = 4
_MAX_FRAGMENT_WORDS = 6
_MAX_REPLY_WORDS = 20
# After this many words of substance, a pronoun or an "again" as a rule points within the question.
_WORDS_BEFORE_PRONOUN = 3
_WORDS_BEFORE_REFERENCE = 8
_MAX_SMALL_TALK_CHARS = 200
_TURNS_LOOKED_AT = 20
_CHARS_LOOKED_AT = 4_000


def is_small_talk(turn: str) -> bool:
    """Whether the turn is a greeting, thanks, a farewell or an acknowledgement, and nothing more."""
    if len(turn) > _MAX_SMALL_TALK_CHARS:
        return False
    rest, found = phrases("small_talk").subn(" ", normalize(turn))
    return bool(found) and not _WORD.search(phrases("pleasantries").sub(" ", rest))


def without_small_talk(turns: Sequence[str]) -> list[str]:
    """The turns that a later question could refer to."""
    return [turn for turn in turns if not is_small_talk(turn)]


def depends_on_earlier(question: str, answer: str, earlier: Sequence[str], last_reply: str = "") -> bool:
    """`earlier` holds the user's earlier turns, and `last_reply` the assistant's latest, if it is known."""
    if not earlier:
        return False
    if not (topics := without_small_talk(earlier)):
        text = _prepared(question)
        return bool(phrases("reply", language_of(text)).match(text)) and not _asks(text)
    return (
        is_follow_up(question)
        or _answers_the_assistant(question, last_reply)
        or uses_earlier_details(question, answer, topics)
    )


def is_follow_up(question: str) -> bool:
    """For a question that is asked in a conversation that already has a topic."""
    text = _prepared(question)
    language = language_of(text)
    if phrases("reply", language).match(text) or is_small_talk(question):
        return True
    text = _without_opening_small_talk(text)
    length = len(_WORD.findall(text))
    if length < _MIN_WORDS or _substance(text, language) < 2:
        return True
    for kind, limit in (("points_back", _WORDS_BEFORE_REFERENCE), ("pronoun", _WORDS_BEFORE_PRONOUN)):
        found = phrases(kind, language).search(text)
        if found and _substance(text[: found.start()], language) < limit:
            return True
    if phrases("question", language).search(text) or phrases("request", language).search(text):
        return False
    if phrases("statement", language).search(text):
        # "I'm leaving on the 3rd" supplies a value, and "I lost my card" raises a topic. German capitalizes
        # every noun, so a capital does not mark a name there.
        has_name = language != "de" and _PARTICULAR.search(question[:_CHARS_LOOKED_AT])
        return length <= _MAX_REPLY_WORDS and "?" not in text and bool(has_name or re.search(r"\d", text))
    return length <= _MAX_FRAGMENT_WORDS


def uses_earlier_details(question: str, answer: str, earlier: Sequence[str]) -> bool:
    """Whether the answer uses a name or number that the user gave earlier, and not in this question."""
    given = {
        particular.casefold()
        for turn in earlier[-_TURNS_LOOKED_AT:]
        for particular in _PARTICULAR.findall(turn[:_CHARS_LOOKED_AT])
    }
    return bool((given - _words(question)) & _words(answer)) if given else False


def search_text(question: str, earlier: Sequence[str]) -> str:
    """What to recall by: the question, and for a follow-up the latest question that set the topic."""
    recent = without_small_talk(earlier[-_TURNS_LOOKED_AT:])
    if not recent or not is_follow_up(question):
        return question
    topic = next((turn for turn in reversed(recent) if not is_follow_up(turn)), recent[0])
    return f"{topic}\n{question}"


def _answers_the_assistant(turn: str, last_reply: str) -> bool:
    """Whether the assistant asked for something in particular, and the turn is a short statement."""
    *_, asked, after = ["", *_CLAUSE_END.split(normalize(last_reply[-_MAX_SMALL_TALK_CHARS:]))]
    if after or not asked.endswith("?") or phrases("invitation").search(asked):
        return False
    text = _prepared(turn)
    return len(_WORD.findall(text)) <= _MAX_REPLY_WORDS and not _asks(text)


def _asks(text: str) -> bool:
    language = language_of(text)
    return "?" in text or any(phrases(kind, language).search(text) for kind in ("question", "request"))


def _prepared(turn: str) -> str:
    return _LEADING_PUNCTUATION.sub("", normalize(turn[:_CHARS_LOOKED_AT]))


def _without_opening_small_talk(text: str) -> str:
    first, *rest = _CLAUSE_END.split(text, maxsplit=1)
    return _prepared(rest[0]) if rest and is_small_talk(first) else text


def _substance(text: str, language: str) -> int:
    """The number of words that say what the text is about."""
    return len(_WORD.findall(phrases("common", language).sub(" ", text)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))

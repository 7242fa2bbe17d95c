"""Tells a question that stands alone from small talk, and from one that leans on earlier turns.

In doubt these rules say "follow-up": a skipped pair costs little, and one that makes no sense alone misleads
every agent that is shown it. Their phrases are in `inms/text/languages.toml`.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from inms.text.languages import language_of, normalize, phrases
from inms.text.words import UNSPACED

# Two characters of Chinese or Japanese count as a word.
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W{UNSPACED}]+")
_LEADING_PUNCTUATION = re.compile(r"^\W+")
_CLAUSE_END = re.compile("[,.!?;、。]")
_SENTENCE_END = re.compile("[.!?。](?=.)")
_DIGIT = re.compile(r"\d")
# A name within a sentence, or a number of two digits or more.
_PARTICULAR = re.compile(r"(?<=[\w,;] )[A-Z][a-z]{2,}\w*|\b\d{2,}\b")
# A long number that is not a year.
_IDENTIFIER = re.compile(r"\b(?!(?:1\d|20)\d\d\b)\d{4,}\b")
_MIN_WORDS = 4
_MAX_FRAGMENT_WORDS = 6
_MAX_REPLY_WORDS = 20
# After this many topic words, a pronoun or an "again" as a rule points within the question.
_OPENING_TOPIC_WORDS = 8
_MIN_SUBJECT_WORDS = 3
_MIN_WORDS_ON_A_NEW_SUBJECT = 2
# A question with this many words on its subject brings its own context.
_SELF_CONTAINED_WORDS = 15
_STEM_CHARS = 5
_MAX_SMALL_TALK_CHARS = 200
_OPENING_CHARS = 600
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
    topics = without_small_talk(earlier[-_TURNS_LOOKED_AT:])
    replies = _answers_the_assistant(question, last_reply)
    if not topics:
        # Small talk leaves nothing to refer to, but the assistant may have asked for something.
        text = _prepared(question)
        return (replies and is_follow_up(question)) or (_has("reply", text) and not _asks(text))
    return (
        replies
        or is_follow_up(question)
        or not _has_own_subject(question, topics)
        or uses_earlier_details(question, answer, topics)
    )


def is_follow_up(question: str) -> bool:
    """For a question that is asked in a conversation that already has a topic."""
    text = _prepared(question)
    if _has("reply", text) or (phrases("small_talk").match(text) and not _asks(text)):
        return True
    text = _without_opening_small_talk(text)
    length = len(_WORD.findall(text))
    if length < _MIN_WORDS or len(_topic_words(text, language_of(text))) < 2 or _points_back(text):
        return True
    if _asks(text):
        return False
    if _has("statement", text):
        # "I'm leaving on the 3rd" supplies a value, and "I lost my card" raises a topic.
        has_value = _has_name(question, language_of(text)) or bool(_DIGIT.search(text))
        return length <= _MAX_REPLY_WORDS and has_value
    return length <= _MAX_FRAGMENT_WORDS


def uses_earlier_details(question: str, answer: str, earlier: Sequence[str]) -> bool:
    """Whether the answer uses a name, number or term that the user gave earlier, and not in this question."""
    given: set[tuple[str, ...]] = set()
    for turn in earlier[-_TURNS_LOOKED_AT:]:
        given.update((found.casefold(),) for found in _PARTICULAR.findall(turn[:_CHARS_LOOKED_AT]))
        # One ordinary word may recur by chance, so a term is two topic words in a row: "guinea pigs".
        text = _prepared(turn)
        for stretch in phrases("common", language_of(text)).split(text):
            given.update(pairwise(_words(stretch)))
    asked, said = set(_words(question)), _words(answer)
    return any(asked.isdisjoint(detail) for detail in given.intersection([*zip(said), *pairwise(said)]))


def search_text(question: str, earlier: Sequence[str]) -> str:
    """What to recall by: the question, and for a follow-up the latest question that set the topic."""
    recent = without_small_talk(earlier[-_TURNS_LOOKED_AT:])
    if not recent or not is_follow_up(question):
        return question
    topic = next((turn for turn in reversed(recent) if not is_follow_up(turn)), recent[0])
    return f"{topic}\n{question}"


def _has_own_subject(question: str, earlier: Sequence[str]) -> bool:
    """Whether the question names a subject, rather than going on with that of the conversation.

    "How many people tried to escape?" reads as a whole question, so one that stays on the topic is in doubt.
    """
    text = _without_opening_small_talk(_prepared(question))
    language = language_of(text)
    subject = _subject_words(text, language)
    if len(subject) >= _SELF_CONTAINED_WORDS:
        return True
    has_name = _has_name(question, language)
    if not has_name and phrases("known_thing", language).search(text):
        return False
    if any(subject & _subject_words(_prepared(turn), language) for turn in earlier):
        # "Peru", "my savings account" and "order 4417" mean the same in any conversation.
        is_specific = _has("own_thing", text) or bool(_IDENTIFIER.search(text))
        return (is_specific or has_name) and len(subject) + has_name >= _MIN_SUBJECT_WORDS
    # A name, or a word such as "my" or "a", says which thing is meant as well as a further word would.
    return len(subject) + (has_name or _has("new_subject", text)) >= _MIN_WORDS_ON_A_NEW_SUBJECT


def _subject_words(text: str, language: str) -> set[str]:
    """Each is cut short, so that "cluster" and "clusters" are one word."""
    words = _topic_words(phrases("generic", language).sub(" ", text), language)
    return {word.removesuffix("s")[:_STEM_CHARS] for word in words}


def _has_name(question: str, language: str) -> bool:
    # German capitalizes every noun, so a capital does not mark a name there.
    return language != "de" and bool(_PARTICULAR.search(question[:_CHARS_LOOKED_AT]))


def _points_back(text: str) -> bool:
    language = language_of(text)
    for kind in ("points_back", "pronoun"):
        if found := phrases(kind, language).search(text):
            before = text[: found.start()]
            # In "I lost my card, can you block it?" the pronoun has its subject.
            if kind == "pronoun" and phrases("new_subject", language).search(before):
                continue
            if len(_topic_words(before, language)) < _OPENING_TOPIC_WORDS:
                return True
    return False


def _answers_the_assistant(turn: str, last_reply: str) -> bool:
    """Whether the assistant asked for something in particular, and the turn is short and asks nothing new."""
    asked = _SENTENCE_END.split(normalize(last_reply[-_MAX_SMALL_TALK_CHARS:]))[-1]
    if not asked.endswith(("?", "か。")) or phrases("invitation").search(asked):
        return False
    text = _prepared(turn)
    if len(_WORD.findall(text)) > _MAX_REPLY_WORDS or _is_question(text):
        return False
    return not _has("request", text) or bool(_DIGIT.search(text))


def _has(kind: str, text: str) -> bool:
    return bool(phrases(kind, language_of(text)).search(text))


def _is_question(text: str) -> bool:
    return "?" in text or _has("question", text)


def _asks(text: str) -> bool:
    text = _without_opening_small_talk(text)
    return _is_question(text) or _has("request", text)


def _prepared(turn: str) -> str:
    return _LEADING_PUNCTUATION.sub("", normalize(turn[:_OPENING_CHARS])[:_OPENING_CHARS])


def _without_opening_small_talk(text: str) -> str:
    first, *rest = _CLAUSE_END.split(text, maxsplit=1)
    return _prepared(rest[0]) if rest and is_small_talk(first) else text


def _topic_words(text: str, language: str) -> list[str]:
    return _WORD.findall(phrases("common", language).sub(" ", text))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())

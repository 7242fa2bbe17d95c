"""Tells a question that stands alone from one that leans on earlier turns.

These are rules for English and Chinese. They lean toward "follow-up": a skipped pair costs little, and one
that makes no sense alone misleads every agent that is shown it.
"""

import re
from collections.abc import Sequence

from inms.text.words import UNSPACED

_POINTS_BACK = re.compile(
    r"""
    ^\W*(and|but|or|so|also|then|now|ok(ay)?|yes|no|thanks?|actually|(what|how)\ about|what\ if|why\ not)\b
    | \b(another|again|instead|else|above|previous(ly)?|earlier|aforementioned|former|latter|continue|go\ on
        |elaborate|rephrase|shorter|(?<!is\ )(?<!are\ )there(?!\ (is|are|was|were)\b)(?!['’])
        |(one|some|any|few|two|three|me|say|\d+)\ more|more\ (details?|examples?)|the\ (same|rest|other)
        |(first|second|third|last|next|which)\ (one|option|step|point|example|answer)
        |you\ (just|said|mentioned|suggested|recommended|wrote|gave|meant?)|your\ (last|answer|suggestion|plan)
        |i\ (just|said|told|mentioned|asked)|did\ (i|we|you)|my\ name|we\ discussed|as\ well
        |it|its|they|them|their|these|those|this(?!\ (week|month|year|summer|winter|spring|autumn))
        |he|she|him|his|her)\b
    | \b(that|too)\W*$ | \b(is|was|does|do|did|of|for|about|with|in|on|to|make|explain|translate|would|will|can)\ that\b
    | ^\W*that\b
    | 再来|再写|再给|再举|再说|继续|另一|换一|刚才|上面|上一|之前|前面|这个|那个
    |这首|那首|那里|这些|那些|它|还有|呢[？?]?$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|\w+")
_MIN_WORDS = 4
# In a long question, a pronoun as a rule points within the question.
_OPENING_WORDS = 14
# A name within a sentence, or a number of two digits or more.
_PARTICULAR = re.compile(r"(?<=[\w,;] )[A-Z][a-z]{2,}\w*|\b\d{2,}\b")
_TURNS_LOOKED_AT = 20
_CHARS_LOOKED_AT = 4_000


def is_follow_up(question: str) -> bool:
    """For a question that is asked in a conversation already under way."""
    words = list(_WORD.finditer(question[:_CHARS_LOOKED_AT]))
    if len(words) < _MIN_WORDS:
        return True
    opening = question if len(words) <= 2 * _OPENING_WORDS else question[: words[_OPENING_WORDS].end()]
    return bool(_POINTS_BACK.search(opening[:_CHARS_LOOKED_AT]))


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
    if not earlier or not is_follow_up(question):
        return question
    recent = earlier[-_TURNS_LOOKED_AT:]
    topic = next((turn for turn in reversed(recent) if not is_follow_up(turn)), recent[0])
    return f"{topic}\n{question}"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))

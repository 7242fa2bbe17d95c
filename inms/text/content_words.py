"""What a text says, as far as its words can tell. The lists of small words are English and Chinese."""

import re
from functools import lru_cache
from typing import NamedTuple

from inms.text.words import UNSPACED

_LETTERS = rf"[^\W{UNSPACED}]+"
_TOKEN = re.compile(rf"[{UNSPACED}]|(?:(?<!\S)-(?=\d))?{_LETTERS}(?:[.,:'](?=\d|t\b){_LETTERS})*|[.!?:\n]")
_SENTENCE_ENDS = frozenset(".!?:\n")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")
_CODE_SIGN = re.compile(r" -+[^\W\d]|[|=<>{}\[\]$\\/_`]|\w\(")
_CODE_SIGNS_A_WORD = 0.15
_NEGATIONS = frozenset("no not never none cannot nor neither without false 不 没 無 无 非 否".split())  # noqa: SIM905
_OF_ORDER = frozenset("after before first from next than then until 先 后 再".split())  # noqa: SIM905
_SMALL_WORDS = frozenset(
    """
    a about also an and any are as at be because been both but by can could did do does each for from had has have
    he her here his how i if in into is it its just ll m may me my of or our please re s she should so some than
    that the their them then there these they this those to us ve was we were what when where which while who whom
    why will with would you your
    according again basically brief briefly currently essentially know known overall recap restate short simply sum
    summarise summarize summary tell
    的 了 是 在 和 吗 呢 吧 么 什 我 你 请
    """.split()  # noqa: SIM905
)


class ContentWords(NamedTuple):
    """`words` are the stems that carry meaning, and `numbers` and `names` are among them.

    `order` has them as they first occur. It counts where the text `mentions_order`.
    """

    words: frozenset[str]
    numbers: frozenset[str]
    names: frozenset[str]
    negated: bool
    order: tuple[str, ...]
    mentions_order: bool

    @property
    def names_and_numbers(self) -> frozenset[str]:
        return self.numbers | self.names

    def order_of(self, words: frozenset[str]) -> list[str]:
        return [word for word in self.order if word in words]


@lru_cache(1024)
def content_words(text: str) -> ContentWords:
    tokens = _TOKEN.findall(text.replace("’", "'"))
    every = [token.casefold() for token in tokens if token not in _SENTENCE_ENDS]
    order, numbers, names, negated = list[str](), set[str](), set[str](), False
    for earlier, token in zip([".", *tokens], tokens, strict=False):
        word = token.casefold()
        # In "US", "in May" and "plan A", a small word is a name.
        is_name = token != word and token != "I" and (earlier not in _SENTENCE_ENDS or token[1:].isupper())
        if word in _NEGATIONS or word.endswith("n't"):
            negated = True
        elif any(map(str.isdigit, word)):
            order.append(word)
            numbers.add(word)
        elif is_name or not (word in _SENTENCE_ENDS or word in _SMALL_WORDS):
            order.append(_ENDING.sub("", word))
            names.update(order[-1:] if is_name else ())
    # A text of small words alone, such as "May.", means them.
    said = tuple(dict.fromkeys(order or (() if negated else every)))
    ordered = not _OF_ORDER.isdisjoint(every)
    return ContentWords(frozenset(said), frozenset(numbers), frozenset(names), negated, said, ordered)


def share_within(words: frozenset[str], others: frozenset[str]) -> float:
    return len(words & others) / len(words) if words else 1.0


def is_code(text: str) -> bool:
    """In code the signs say as much as the words."""
    return len(_CODE_SIGN.findall(text)) >= _CODE_SIGNS_A_WORD * len(text.split())

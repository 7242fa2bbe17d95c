"""Word overlap between two texts, in any script. It needs no extra."""

import unicodedata
from collections import Counter

import regex

# One character of a script that is written without spaces, or a run of other letters and digits.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def tokenize(text: str) -> list[str]:
    """Without case or punctuation."""
    return list(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()))


def token_f1(answer: str, reference: str) -> float:
    """From 0 to 1: the harmonic mean of the shares of each text's tokens that the other has."""
    ours, theirs = Counter(tokenize(answer)), Counter(tokenize(reference))
    if not ours or not theirs:
        return float(answer.strip() == reference.strip())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())

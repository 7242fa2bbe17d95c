"""Finds the names of private people.

No list says who is famous, so the words around a name decide: "write to Nina Simone" is about the writer's own
life, and "play some Nina Simone" is not.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

from inms.ingest.personal_data.lexicon import (
    could_end_a_name,
    is_common_word,
    is_given_name,
    is_other_proper_noun,
    is_rare_word,
    is_surname,
)
from inms.ingest.personal_data.patterns import AROUND, BEFORE

# A word of prose, and not a part of a path, an address, an option or an identifier.
_NAME = r"\p{L}[\p{L}\p{M}]{0,30}+(?:(?:-|['’](?=\p{Lu}))\p{L}{1,30}+)?+(?![\w/\\@=(]|[.:-]\w)"
_WORD = regex.compile(rf"(?<![\w/\\@$.~=<\[{{-]|\w['’]){_NAME}")
_NEXT_WORD = regex.compile(
    rf" (?:\p{{Lu}}\.? |\p{{Ll}}\. |(?:van|von|der|den|de|da|di|del|bin|al) ){{0,2}}({_NAME})"
)
_NOT_A_NAME = regex.compile(
    r"\p{Ll}{3,}(?:ed|ing|ly|ect)|sir|madam|team|all|hiring|valued|i", regex.IGNORECASE
)
_NATIONALITY = regex.compile(r"\p{L}+(?:[cei]an|ese|ish|ic|ist)")
_MAX_WORDS = 4
_CONTEXT_WITHIN = 200


def find_names(text: str, recognised: Sequence[tuple[int, int]]) -> Iterator[tuple[str, int, int]]:
    """`recognised` holds the spans that a model took for names of people, whether private or public."""
    recognised_ends = dict(recognised)
    positions: dict[str, list[int]] = {}
    # Once a word has been taken for a name, it is one in the rest of the text.
    seen: set[str] = set()
    end = 0
    for found in _WORD.finditer(text):
        word, start = found[0], found.start()
        if start < end or (word.islower() and is_common_word(word) and not is_given_name(word)):
            continue
        name_end = max(_end_of_name(text, found), recognised_ends.get(start, 0))
        candidate = _Candidate(text, word, start, name_end, start in recognised_ends, positions)
        if word in seen or candidate.is_private_name():
            end = name_end
            seen.update(
                part for part in text[start:end].split() if len(part) > 2 and not is_common_word(part)
            )
            yield "name", start, end


def _end_of_name(text: str, first: regex.Match[str]) -> int:
    end: int = first.end()
    for _ in range(_MAX_WORDS - 1):
        if not (following := _NEXT_WORD.match(text, end)):
            break
        word = following[1]
        if first[0][0].isupper():
            continues = word[0].isupper() and len(word) > 1 and (is_surname(word) or not is_common_word(word))
        else:
            continues = could_end_a_name(word)
        if not continues:
            break
        end = following.end()
    return end


@dataclass
class _Candidate:
    text: str
    first_word: str
    start: int
    end: int
    recognised: bool
    # Where each kind of context occurs in the text. Its candidates share this, and fill it as needed.
    positions: dict[str, list[int]]

    def is_private_name(self) -> bool:
        """The less the words look like a name, the plainer the cue before them must be."""
        word = self.first_word
        listed = self.capitalised and is_given_name(word)
        if not (self.known or listed) and (is_common_word(word) or _NOT_A_NAME.fullmatch(word)):
            return False
        if self.follows("stated"):
            return True
        if (self.known or self.capitalised or self.full) and self.follows("addressed"):
            is_own = self.near("first_person") or self.near("writer")
            return is_own or not (self.near("public_life") or self.near("question"))
        if self.full and self.precedes("signed"):
            return True
        if is_other_proper_noun(self.text[self.start : self.end]):
            return False
        if self.known:
            cued = any(map(self.follows, ("greeted", "contacted", "labelled"))) or self.precedes("acquainted")
            return cued or self._is_in_private_context()
        could_be_name = (is_rare_word(word) or is_surname(word)) and not _NATIONALITY.fullmatch(word)
        return (listed or could_be_name) and self._has_plain_cue()

    def _has_plain_cue(self) -> bool:
        """For a word that may be a name, and may as well be a product or a typing error."""
        if self.precedes("acquainted"):
            return self.capitalised or self.follows("greeted")
        if self.follows("contacted"):
            return self.capitalised and is_rare_word(self.first_word)
        return (self.capitalised or self.full) and self.follows("greeted") and self.precedes("clause_end")

    def _is_in_private_context(self) -> bool:
        if not self.full and (not (self.capitalised or self.recognised) or self.follows("thing")):
            return False
        if AROUND["place"].search(self.text, self.start, self.end + 12):
            return False
        if self.near("dealings"):
            return True
        if self.near("public_life") or self.follows("topic"):
            return False
        # Public figures go by their surnames. A first name beside a number is usually in a word problem.
        on_first_name_terms = not (self.full or self.near("quantity"))
        if on_first_name_terms and self.near("writer"):
            return True
        if self.near("question") and not self.near("first_person"):
            return False
        return self.near("private_life") or (
            on_first_name_terms and not is_surname(self.first_word) and self.near("pronoun")
        )

    @property
    def capitalised(self) -> bool:
        return not self.first_word.islower()

    @property
    def full(self) -> bool:
        return self.end > self.start + len(self.first_word)

    @property
    def known(self) -> bool:
        """Whether the model or the lists take it for a name, whatever stands around it."""
        word, both_capitalised = self.first_word, self.capitalised and self.full
        if self.recognised:
            return True
        if is_given_name(word):
            return both_capitalised or not (is_common_word(word) or word.isupper())
        last = self.text[self.start : self.end].split()[-1]
        return both_capitalised and is_rare_word(word) and (is_surname(last) or is_rare_word(last))

    def follows(self, cue: str) -> bool:
        return BEFORE[cue].match(self.text, self.start) is not None

    def precedes(self, cue: str) -> bool:
        return AROUND[cue].match(self.text, self.end) is not None

    def near(self, context: str) -> bool:
        if context not in self.positions:
            self.positions[context] = [found.start() for found in AROUND[context].finditer(self.text)]
        starts = self.positions[context]
        return bisect_left(starts, self.start - _CONTEXT_WITHIN) < bisect_left(
            starts, self.end + _CONTEXT_WITHIN
        )

"""Tells whether one pair is a copy of another: the same answer, perhaps reworded, to the same question."""

from typing import Protocol

from inms.text.comparison import (
    content_words,
    is_code,
    is_reordered,
    is_same_answer,
    is_same_question,
    share_within,
)

_SAME_QUESTION = 0.85
_SHARED_WORDS = 0.75


class Texts(Protocol):
    @property
    def prompt(self) -> str: ...

    @property
    def answer(self) -> str: ...


def is_same_prompt(first: str, second: str) -> bool:
    return first.casefold().split() == second.casefold().split()


def asks_the_same(first: Texts, second: Texts, cosine: float | None) -> bool:
    """`cosine` is that of the two prompts, if both have been embedded."""
    if is_same_prompt(first.prompt, second.prompt):
        return True
    is_request_for_code = is_code(first.answer)
    if cosine is None or is_request_for_code:
        one, other = content_words(first.prompt).words, content_words(second.prompt).words
        shared = min(share_within(one, other), share_within(other, one))
        # One more word in a request ("major rivers") calls for other code, and hardly moves its embedding.
        least = 1 if is_request_for_code else _SHARED_WORDS
        return shared >= least and is_same_question(first.prompt, second.prompt, shared, least)
    return cosine >= _SAME_QUESTION and is_same_question(first.prompt, second.prompt, cosine, _SAME_QUESTION)


def says_the_same(first: Texts, second: Texts) -> bool:
    """Whether the answers differ only in wording. Code must be equal, and so must names, numbers and negation."""
    if is_same_answer(first.answer, second.answer):
        return True
    if is_code(first.answer) or is_code(second.answer):
        return False
    one, other = content_words(first.answer), content_words(second.answer)
    asked = content_words(first.prompt).words & content_words(second.prompt).words
    # An answer may repeat the question. Those words count only if an answer has no others.
    repeated = asked if one.words - asked and other.words - asked else frozenset()
    said, also_said = one.words - repeated, other.words - repeated
    shared = said & also_said
    return (
        bool(shared)
        and one.negated == other.negated
        and (one.names_and_numbers | other.names_and_numbers) - repeated <= shared
        and min(share_within(said, also_said), share_within(also_said, said)) >= _SHARED_WORDS
        and not is_reordered(first.answer, second.answer)
    )

"""Whether two pairs ask one question, and whether their answers clash or say the same."""

from inms.text.content_words import content_words, is_code

# A plain value: a number, and at most this many words beside those of the question.
_PLAIN_WORDS = 3
# Where each question has a word that the other lacks, one of them may have another subject.
_REWORDED_COSINE = 0.92
_ARTICLES = ("a", "an", "the", "your", "An", "The", "Your")
_PUNCTUATION = ".,;:!?\"'，。！？"


def is_same_question(first: str, second: str, cosine: float, least: float) -> bool:
    """Embeddings hardly tell "server 1" from "server 2", so names, numbers, their order and negation must agree."""
    one, other = content_words(first), content_words(second)
    nested = one.words <= other.words or other.words <= one.words
    return (
        cosine >= (least if nested else max(least, _REWORDED_COSINE))
        and one.names_and_numbers <= other.words
        and other.names_and_numbers <= one.words
        and one.negated == other.negated
        and one.order_of(one.names_and_numbers) == other.order_of(one.names_and_numbers)
    )


def answers_conflict(question: str, first: str, second: str) -> bool:
    """They agree if one says all that the other does, with the same numbers and the same negation."""
    one, other, asked = content_words(first), content_words(second), content_words(question).words
    if one.negated != other.negated or is_reordered(first, second):
        return True
    # An answer may repeat the question. One that only picks from it is compared whole.
    repeated = asked if one.words - asked and other.words - asked else frozenset()
    said, also_said = one.words - repeated, other.words - repeated
    return one.numbers - repeated != other.numbers - repeated or not (said <= also_said or also_said <= said)


def is_reordered(first: str, second: str) -> bool:
    """The same things in another order, where both texts say that order matters."""
    one, other = content_words(first), content_words(second)
    return (
        one.mentions_order and other.mentions_order and one.words == other.words and one.order != other.order
    )


def is_plain_value(question: str, answer: str) -> bool:
    if not any(map(str.isdigit, answer)):
        return False
    said, asked = content_words(answer), content_words(question).words
    return len(said.numbers - asked) == 1 and len(said.words - said.numbers - asked) <= _PLAIN_WORDS


def values_conflict(question: str, first: str, second: str) -> bool:
    """The plainest clash, which is worth a flag even where a question may have many answers."""
    asked = content_words(question).words
    return (
        is_plain_value(question, first)
        and is_plain_value(question, second)
        and content_words(first).numbers - asked != content_words(second).numbers - asked
    )


def is_same_answer(first: str, second: str) -> bool:
    """Alike but for spacing and, in prose, case, punctuation and articles. One other word can be the point."""
    if is_code(first) or is_code(second):
        return first.split() == second.split()
    return _plain(first) == _plain(second)


def _plain(text: str) -> list[str]:
    chunks = (chunk.strip(_PUNCTUATION) or chunk for chunk in text.split())
    return [chunk.casefold() for chunk in chunks if chunk not in _ARTICLES]

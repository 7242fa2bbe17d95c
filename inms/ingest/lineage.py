"""Compares a pair with its sources: whether it only restates them, its derivation depth, and its confidence.

A run is shown its three nearest memories whether or not they are relevant. If all of them counted as its
premises, every pool would reach the depth cap within a few runs. So a memory that was only shown counts as far as
the answer draws on it, and one that the writer names in `derived_from` always counts.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from inms.text.comparison import answers_conflict, content_words, is_code, is_reordered, share_within
from inms.types import COMMON_SPACE, NO_TENANT, PROVEN, Pair

# A shorter answer is a label or a value, which can be the right answer to many questions.
_MIN_WORDS = 4
# Fewer words could be pieced together from several sources by chance.
_MIN_IN_A_SUMMARY = 8
_RESTATED = 0.9
_DRAWN_ON = 0.6
_TOUCHED = 0.2
_ASKS_ALIKE = 0.75
_SAME_TOPIC = 0.3


class Source(NamedTuple):
    id: str
    prompt: str
    answer: str
    tenant: str
    status: str
    confidence: float | None
    depth: int
    space: str = COMMON_SPACE
    user: str | None = None
    audience: str = ""
    passages: Sequence[Sequence[Any]] = ()
    expires_at: float | None = None
    sharing: str | None = None
    # Forgotten on request, and not by pruning or with its task.
    erased: bool = False

    @property
    def words(self) -> frozenset[str]:
        return content_words(self.prompt).words | content_words(self.answer).words


class Lineage(NamedTuple):
    """`refusal` says why the pair is refused, if it is."""

    confidence: float | None
    depth: int = 0
    refusal: str | None = None


def sources_of(pair: Pair, known: Mapping[str, Source]) -> list[Source]:
    return [known[id] for id in pair.sources if id in known]


def is_first_hand(pair: Pair) -> bool:
    return pair.sharing in ("tool", "public_tool") or any(passage.is_document for passage in pair.passages)


def scope_violation(pair: Pair, sources: Sequence[Source]) -> str | None:
    """Why the pair must not be stored at all, or None. It could repeat erased text, or another tenant's."""
    if any(source.erased and source.id not in pair.derived_from for source in sources):
        return "A memory that its writer was shown has since been forgotten, and the pair may repeat it."
    if any(source.tenant not in (NO_TENANT, pair.tenant) for source in sources):
        return "One of its sources is another tenant's. Write it for that tenant."
    return None


def lineage_of(pair: Pair, sources: Sequence[Source], max_depth: int) -> Lineage:
    if refusal := scope_violation(pair, sources):
        return Lineage(pair.confidence, refusal=refusal)
    if not sources:
        return Lineage(pair.confidence)
    stated = [source for source in sources if source.id in pair.derived_from]
    premises = stated + [source for source in sources if may_rest_on(pair, source)]
    confidences = [c for c in (pair.confidence, *(p.confidence for p in premises)) if c is not None]
    if pair.kind == "trajectory":
        # A run that follows another's steps has still done the work itself.
        return Lineage(min(confidences, default=None))
    parents = stated + ([] if is_first_hand(pair) else _most_drawn_on(pair, sources))
    # An answer that was found right is first-hand knowledge, whatever it was made from.
    depth = 0 if pair.verification in PROVEN else max((parent.depth + 1 for parent in parents), default=0)
    return Lineage(min(confidences, default=None), depth, _refusal(pair, sources, parents, depth, max_depth))


def _refusal(
    pair: Pair, sources: Sequence[Source], parents: Sequence[Source], depth: int, max_depth: int
) -> str | None:
    if retracted := [parent.id for parent in parents if parent.status == "retracted"]:
        return f"It builds on the memory {retracted[0]}, which was retracted."
    if pair.verification in PROVEN:
        return None
    # Repeating a team's or a task's finding in another space is allowed, since it is new there.
    known_there = [source for source in sources if source.space in (pair.space, COMMON_SPACE)]
    # An answer with a tool's result or a document of its own behind it is first-hand work, whatever it was shown.
    if known_there and not is_first_hand(pair) and _restates(pair, known_there):
        return "It restates its sources, and adds nothing to them."
    if depth > max_depth:
        return (
            f"It is derived at {depth} removes from first-hand work, and the policy's max_depth is {max_depth}. "
            "Work from the original."
        )
    return None


def may_rest_on(pair: Pair, source: Source) -> bool:
    """Whether the answer may rely on the source. If in doubt, yes, so that low confidence is inherited."""
    answer, theirs = content_words(pair.answer), content_words(source.answer)
    said = answer.words - content_words(pair.prompt).words
    return (
        source.status == "forgotten"
        or _asks_alike(pair, source)
        or share_within(said or answer.words, theirs.words) >= _TOUCHED
        or bool(said & theirs.names_and_numbers)
    )


def repeats_facts(pair: Pair, source: Source) -> bool:
    """Whether the answer gives a name or number that the source gave, or answers the same question as it did."""
    said, theirs = (
        content_words(pair.answer).words - content_words(pair.prompt).words,
        content_words(source.answer),
    )
    repeats = bool(said & theirs.names_and_numbers) or _asks_alike(pair, source)
    return repeats and not is_code(pair.answer) and not changes_a_fact(pair, source)


def changes_a_fact(pair: Pair, source: Source) -> bool:
    """Whether it answers the source's question with another name or number, or the opposite way."""
    ours, theirs = content_words(pair.answer), content_words(source.answer)
    differs = bool(ours.names_and_numbers - source.words - content_words(pair.prompt).words)
    return _asks_alike(pair, source) and (differs or ours.negated != theirs.negated)


def _most_drawn_on(pair: Pair, sources: Sequence[Source]) -> list[Source]:
    said = content_words(pair.answer).words - content_words(pair.prompt).words
    if len(said) < _MIN_WORDS or is_code(pair.answer) or _has_own_subject(pair, sources):
        return []
    # On a tie, prefer the source with the lowest depth.
    best = max(sources, key=lambda source: (share_within(said, source.words), -source.depth))
    return [best] if share_within(said, best.words) >= _DRAWN_ON else []


def _restates(pair: Pair, sources: Sequence[Source]) -> bool:
    question, answer, known = content_words(pair.prompt), content_words(pair.answer), _words_of(sources)
    alike = [source for source in sources if _asks_alike(pair, source)]
    corrects = any(
        is_reordered(source.answer, pair.answer)
        or (answers_conflict(pair.prompt, source.answer, pair.answer) and not answer.words <= source.words)
        for source in alike
    )
    negates = all(content_words(source.answer).negated != answer.negated for source in alike or sources)
    if corrects or (negates and (alike or answer.negated)) or answer.names_and_numbers - known:
        return False
    if len(answer.words) < _MIN_WORDS or is_code(pair.answer):
        return any(
            question.words == content_words(s.prompt).words and _same_value(pair.answer, s.answer)
            for s in alike
        )
    if _has_own_subject(pair, sources) or share_within(question.words, known) < _SAME_TOPIC:
        return False
    if len(answer.words) < _MIN_IN_A_SUMMARY:
        return any(answer.words <= source.words for source in sources)
    return share_within(answer.words, known) >= _RESTATED


def _same_value(answer: str, other: str) -> bool:
    return (
        answer.split() == other.split()
        if is_code(answer)
        else content_words(answer).words == content_words(other).words != frozenset()
    )


def _has_own_subject(pair: Pair, sources: Sequence[Source]) -> bool:
    """A question about something that no source knows is new work, even if it borrows a source's form."""
    question = content_words(pair.prompt)
    subject = question.names_and_numbers | (question.words & content_words(pair.answer).words)
    return bool(subject - _words_of(sources))


def _asks_alike(pair: Pair, source: Source) -> bool:
    ours, theirs = content_words(pair.prompt), content_words(source.prompt)
    shared = min(share_within(ours.words, theirs.words), share_within(theirs.words, ours.words))
    return shared >= _ASKS_ALIKE and ours.names_and_numbers <= theirs.words


def _words_of(sources: Sequence[Source]) -> frozenset[str]:
    return frozenset[str]().union(*(source.words for source in sources))

"""Which of the ranked candidates are shown: checked answers first, and one answer to each question."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from inms.ledger.tables import AnyRow
from inms.retrieval.search import Candidate
from inms.text.copies import asks_the_same, says_the_same

# A checked answer does not jump over this many nearer pairs that the program itself gave, such as by an import.
_MAX_JUMP = 10


def checked_first(
    ranked: Sequence[Candidate], is_relevant: Callable[[float], bool], is_close: Callable[[float], bool]
) -> list[Candidate]:
    """Put relevant checked answers before models' unchecked ones, and closely related ones before any unchecked one.

    Pairs that the program gave are mostly right, so a checked answer to a more distant question must not displace them.
    """
    if len({candidate.is_checked for candidate in ranked}) < 2:
        return list(ranked)
    checked = [candidate for candidate in ranked if candidate.is_checked]
    given = sorted((c.similarity for c in ranked if c.is_trusted and not c.is_checked), reverse=True)
    least = given[_MAX_JUMP - 1] if len(given) >= _MAX_JUMP else -math.inf
    relevant = {c.id for c in checked if is_relevant(c.similarity)}
    close = {c.id for c in checked if c.similarity >= least and is_close(c.similarity)}
    ranked = _moved_below(ranked, relevant, lambda candidate: not candidate.is_trusted)
    return _moved_below(ranked, close, lambda candidate: not candidate.is_checked)


def _moved_below(
    ranked: Sequence[Candidate], ids: set[str], moves: Callable[[Candidate], bool]
) -> list[Candidate]:
    """The same order, except that each candidate that `moves` comes after all of these ids."""
    end = max((place for place, candidate in enumerate(ranked, 1) if candidate.id in ids), default=0)
    return [*sorted(ranked[:end], key=moves), *ranked[end:]]


def distinct(ranked: Sequence[Candidate], count: int, drop_copies: bool) -> list[Candidate]:
    """The first `count`, without corrected answers. Further answers to one question come late, and copies last."""
    return list(islice(_distinct(ranked, drop_copies), count))


def _distinct(ranked: Sequence[Candidate], drop_copies: bool) -> Iterator[Candidate]:
    corrections = [candidate for candidate in ranked if candidate.verification == "correction"]
    chosen: list[Candidate] = []
    further: list[Candidate] = []
    copies: list[Candidate] = []
    for candidate in ranked:
        if any(_overrules(correction, candidate) for correction in corrections):
            continue
        rivals = [other for other in (*chosen, *further) if _same_question(other, candidate)]
        if not rivals:
            chosen.append(candidate)
            yield candidate
        else:
            (copies if any(says_the_same(other, candidate) for other in rivals) else further).append(
                candidate
            )
    yield from further
    if not drop_copies:
        yield from copies


def is_persons_correction(memory: "Candidate | AnyRow") -> bool:
    """As against a teacher model's. A reviewer's edit keeps the name of the model that it corrected."""
    return memory.verification == "correction" and (memory.model is None or memory.reviewer is not None)


def _overrules(correction: Candidate, other: Candidate) -> bool:
    """A wrong answer does harm even beside its correction. A teacher model never overrules a person."""
    is_weaker = other.created_at < correction.created_at or not other.is_checked
    if other.verification == "correction" and is_persons_correction(other) != is_persons_correction(
        correction
    ):
        is_weaker = is_persons_correction(correction)
    return is_weaker and _same_question(correction, other)


def _same_question(first: Candidate, second: Candidate) -> bool:
    return first.domain == second.domain and asks_the_same(first, second, float(first.vector @ second.vector))

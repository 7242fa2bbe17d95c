"""Which of the ranked candidates are shown: checked answers first, and one answer to each question."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from inms.retrieval.search import Candidate
from inms.text.copies import asks_the_same, says_the_same

# A checked answer does not jump over this many nearer pairs that the program itself gave, such as by an import.
_MAX_JUMP = 10


def checked_first(ranked: Sequence[Candidate], is_relevant: Callable[[float], bool]) -> list[Candidate]:
    """Move unchecked answers below the checked ones whose similarity `is_relevant`."""
    if len({candidate.is_checked for candidate in ranked}) < 2:
        return list(ranked)
    given = sorted((c.similarity for c in ranked if c.is_trusted and not c.is_checked), reverse=True)
    least = given[_MAX_JUMP - 1] if len(given) >= _MAX_JUMP else -math.inf
    ahead = [
        place
        for place, c in enumerate(ranked)
        if c.is_checked and c.similarity >= least and is_relevant(c.similarity)
    ]
    above = ranked[: ahead[-1] + 1] if ahead else ()
    return [*sorted(above, key=lambda candidate: not candidate.is_checked), *ranked[len(above) :]]


def distinct(ranked: Sequence[Candidate], count: int) -> list[Candidate]:
    """The first `count`, without copies and corrected answers. Further answers to one question come last."""
    return list(islice(_distinct(ranked), count))


def _distinct(ranked: Sequence[Candidate]) -> Iterator[Candidate]:
    corrections = [candidate for candidate in ranked if candidate.verification == "correction"]
    chosen: list[Candidate] = []
    further: list[Candidate] = []
    for candidate in ranked:
        if any(_overrules(correction, candidate) for correction in corrections):
            continue
        rivals = [other for other in (*chosen, *further) if _same_question(other, candidate)]
        if not rivals:
            chosen.append(candidate)
            yield candidate
        elif not any(says_the_same(other, candidate) for other in rivals):
            further.append(candidate)
    yield from further


def _overrules(correction: Candidate, other: Candidate) -> bool:
    """A wrong answer does harm even beside its correction."""
    is_weaker = other.created_at < correction.created_at or not other.is_checked
    return is_weaker and _same_question(correction, other)


def _same_question(first: Candidate, second: Candidate) -> bool:
    return asks_the_same(first, second, float(first.vector @ second.vector))

"""How far an author is trusted, from feedback and from agreement with other authors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from inms.learning.ranker import Neighbourhood
from inms.learning.terms import Numbers

NEWCOMER = 0.9
_NEWCOMER_EVIDENCE = 8.0
_FEEDBACK_EVIDENCE = 3.0
_EVIDENCE_KEPT = 0.99
# Doubt begins this far below the most trusted candidate's author, and is full a span lower.
_DOUBT_MARGIN = 0.12
_DOUBT_SPAN = 0.25

_PEERS = 6
# Peers (other authors' nearest pairs) count only if the question is about as near to them as they are to each other.
_FARTHEST = 1.5
# Where even the peers agree less than this, there are many right answers, and differing costs little.
_FIRM_CONSENSUS = 0.4


@dataclass(frozen=True)
class Producer:
    """Evidence about one author in one domain. Old evidence fades, so trust can be won back."""

    checked: float = 0.0
    contradicted: float = 0.0
    praised: float = 0.0
    blamed: float = 0.0

    @property
    def trust(self) -> float:
        against = (1 - NEWCOMER) * _NEWCOMER_EVIDENCE + self.contradicted + _FEEDBACK_EVIDENCE * self.blamed
        evidence = _NEWCOMER_EVIDENCE + self.checked + _FEEDBACK_EVIDENCE * (self.praised + self.blamed)
        return 1 - against / evidence

    def after_pair(self, author: str, near: Neighbourhood) -> Self:
        consensus, agreement = _peer_agreement(author, near)
        return replace(
            self,
            checked=_EVIDENCE_KEPT * self.checked + max(consensus, _FIRM_CONSENSUS),
            contradicted=_EVIDENCE_KEPT * self.contradicted + max(consensus - agreement, 0),
        )

    def after_feedback(self, good: bool, share: float) -> Self:
        kept = _EVIDENCE_KEPT**share
        return replace(
            self, praised=kept * self.praised + share * good, blamed=kept * self.blamed + share * (not good)
        )


def doubts(trust: Sequence[float]) -> Numbers:
    """From 0 to 1 for each author. It is relative: if all are trusted equally little, none is penalised."""
    trusts = np.array(trust, np.float32)
    shortfall = min(trusts.max(), NEWCOMER) - _DOUBT_MARGIN - trusts
    return np.asarray(np.clip(shortfall / _DOUBT_SPAN, 0, 1), np.float32)


def _peer_agreement(author: str, near: Neighbourhood) -> tuple[float, float]:
    """How well other producers' nearest answers agree with each other, and the best of them with this one."""
    nearest = np.argsort(-near.similarities)[:_PEERS]
    peers = np.array([place for place in nearest if near.candidates[place].author != author], np.intp)
    names = np.array([near.candidates[place].author for place in peers])
    belief = 1 - np.maximum(near.doubts, -near.standings)[peers]
    # It takes two producers to make a consensus.
    couples = np.outer(belief, belief) * (names[:, None] != names)
    if not couples.any():
        return 0, 0
    rows = peers + 1
    agreement = float(near.answer_overlaps[0, rows].max())
    # The author's own pairs also count as support if they are nearer than any peer, as a specialist's will be.
    nearer = nearest[: nearest.tolist().index(peers[0])] + 1
    agreement = max(agreement, float(near.answer_overlaps[0, nearer].max(initial=0)))
    among = np.ix_(rows, rows)
    spread = np.average(near.distances[among], weights=couples)
    # The same question, asked again, leaves no spread to compare with.
    if near.distances[0, rows].min() > _FARTHEST * spread and not near.same_question[peers].any():
        return 0, 0
    consensus = np.average(near.answer_overlaps[among], weights=couples) * couples.max()
    return float(consensus), agreement

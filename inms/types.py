"""The values that pass between the parts, and out to users."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    # One unit-length vector, or a matrix with one a row.
    Vectors: TypeAlias = NDArray[np.float32]
else:
    # Importing a plugin does not pay for NumPy.
    Vectors = object

Ranges: TypeAlias = Mapping[str, tuple[float, float]]
Status: TypeAlias = Literal["accepted", "rejected", "duplicate", "review", "skipped", "failed"]

# How "no tenant" is stored, so that it takes part in unique keys.
COMMON = ""
COMMON_SPACE = "common"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What the gate made of a pair. `id` is None when nothing was stored, `score` when nothing scored it."""

    status: Status
    reason: str
    id: str | None = None
    score: float | None = None
    ranges: Ranges = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Marked:
    """What a reader must know before relying on a memory. `conflicts` are the ids of those that contradict it."""

    confidence: float | None = None
    evidence: str | None = None
    conflicts: tuple[str, ...] = ()
    unreviewed: bool = False

    @property
    def mark(self) -> str:
        """One line to show wherever the memory is shown. Most memories have none."""
        notes = (
            "" if self.confidence is None else f"confidence {self.confidence:.0%}",
            "another memory contradicts it" if self.conflicts else "",
            "unreviewed background work" if self.unreviewed else "",
            f"evidence: {' '.join(self.evidence.split())}" if self.evidence else "",
        )
        return "; ".join(filter(None, notes))


@dataclass(frozen=True, kw_only=True)
class Hit(Marked):
    """A recalled memory. `score` is the judge's; `similarity` is the cosine of its prompt and the query."""

    id: str
    prompt: str
    answer: str
    author: str
    domain: str
    created_at: datetime
    score: float | None
    similarity: float
    space: str = COMMON_SPACE
    model: str | None = None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a memory is shown, or only nearly. `nearest_place` is its place by similarity alone, from 1."""

    hit: Hit
    shown: bool
    nearest_place: int
    standing: float
    trust: float
    discount: float
    ranking: Literal["learned", "frozen"]


@dataclass(frozen=True, kw_only=True)
class Record(Marked):
    """A stored memory, whatever its status.

    `sources` are the memories that it was shown or derived from. `instructions` and `rubric` are versions.
    """

    id: str
    prompt: str
    answer: str
    author: str
    domain: str
    tenant: str | None
    created_at: datetime
    model: str | None
    run_id: str | None
    sources: tuple[str, ...]
    status: str
    score: float | None
    reason: str
    ranges: Ranges
    judge: str | None
    kind: str = "pair"
    space: str = COMMON_SPACE
    instructions: str | None = None
    rubric: str | None = None
    depth: int = 0
    grant: str | None = None
    label: str | None = None
    reviewer: str | None = None
    superseded_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """A run that a plugin saw: the memories it used, and what became of its pair."""

    id: str
    agent: str
    domain: str
    tenant: str | None
    created_at: datetime
    memory_ids: tuple[str, ...]
    held_out: bool
    pair_id: str | None
    status: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Stats:
    """`pairs` counts by status; `failures` counts this process's failures by stage. See docs/monitoring.md."""

    pairs: Mapping[str, int]
    backlog: int
    backlog_seconds: float
    review_queue: int
    conflicts: int
    index_lag: int | None
    learning_lag: int | None
    judge_calls_today: int
    embedder: str | None
    failures: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """A pair on its way through the gate. Each field is a column of the ledger."""

    id: str
    prompt: str
    answer: str
    author: str
    domain: str
    tenant: str
    created_at: float
    model: str | None = None
    run_id: str | None = None
    sources: tuple[str, ...] = ()
    derived_from: tuple[str, ...] = ()
    kind: str = "pair"
    space: str = COMMON_SPACE
    confidence: float | None = None
    evidence: str | None = None
    instructions: str | None = None
    grant_id: str | None = None
    label: str | None = None
    unreviewed: bool = False
    needs_review: bool = False


@dataclass(frozen=True, kw_only=True)
class RunNote:
    """What is written of a run. It holds none of the user's text."""

    id: str
    agent: str
    domain: str
    tenant: str
    created_at: float
    memory_ids: tuple[str, ...]
    held_out: bool


class Offer(NamedTuple):
    """What goes with one writer's pairs to the gate. `common` confirms that having no tenant is meant.

    A pair `from_file` is not said anew, so it does not bring back one that was superseded or retracted.
    """

    common: bool = False
    instructions: str | None = None
    run: RunNote | None = None
    from_file: bool = False


class Actor(NamedTuple):
    """An agent as its own program describes it. The pool's policy can overrule that."""

    name: str
    background: bool = False
    reads_unreviewed: bool = False


class Assessment(NamedTuple):
    """A judge's word on one pair. No score means that it was not scored, and passes."""

    score: float | None
    reason: str
    ranges: Ranges


class Preference(NamedTuple):
    """What a reader leaves out or sets back, by fields of a memory's provenance."""

    only: Mapping[str, Sequence[str]] = {}
    exclude: Mapping[str, Sequence[str]] = {}
    discount: Mapping[str, Mapping[str, float]] = {}
    min_confidence: float = 0


class Scope(NamedTuple):
    """What a reader sees: common memories and its tenant's, in these spaces and domains (None: in all).

    `kept_since` is where retention ends, in spaces that have one. `handed` are the ids of memories that were
    handed to the reader, in whatever space and domain.
    """

    domains: tuple[str, ...] | None
    tenant: str
    spaces: tuple[str, ...] = (COMMON_SPACE,)
    kept_since: Mapping[str, float] = {}
    handed: tuple[str, ...] = ()
    unreviewed: bool = False
    kind: str = "pair"
    preference: Preference = Preference()


class Candidate(NamedTuple):
    """An accepted pair near a query, before ranking. `seq` orders pairs by when they were accepted."""

    id: str
    seq: int
    prompt: str
    answer: str
    author: str
    domain: str
    tenant: str
    created_at: float
    score: float | None
    standing: float
    space: str
    unreviewed: bool
    parent_id: str | None
    model: str | None
    confidence: float | None
    evidence: str | None
    clashed: bool
    vector: Vectors
    similarity: float

    @property
    def scope(self) -> Scope:
        """What every reader of this pair sees too."""
        return Scope((self.domain,), self.tenant, (self.space,), unreviewed=self.unreviewed)


def as_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def as_datetime_or_none(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else as_datetime(timestamp)

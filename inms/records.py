"""The values that pass between the parts, and out to users."""

from __future__ import annotations

from collections.abc import Mapping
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


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What the gate made of a pair. `id` is None when nothing was stored, `score` when nothing scored it."""

    status: Status
    reason: str
    id: str | None = None
    score: float | None = None
    ranges: Ranges = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Hit:
    """A recalled memory. `score` is the judge's; `similarity` is the cosine of its prompt and the query."""

    id: str
    prompt: str
    answer: str
    author: str
    domain: str
    created_at: datetime
    score: float | None
    similarity: float


@dataclass(frozen=True, kw_only=True)
class Record:
    """A stored pair, whatever its status. `sources` are the memories injected into the run that made it."""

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
    """`pairs` counts by status; `failures` counts this process's failures by stage."""

    pairs: Mapping[str, int]
    judge_calls_today: int
    embedder: str | None
    failures: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Pair:
    """A pair on its way through the gate."""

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


class Assessment(NamedTuple):
    """A judge's word on one pair. No score means that it was not scored, and passes."""

    score: float | None
    reason: str
    ranges: Ranges


class Scope(NamedTuple):
    """What a reader sees: common pairs and its tenant's, in these domains (None: in all)."""

    domains: tuple[str, ...] | None
    tenant: str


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
    vector: Vectors
    similarity: float


def as_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)

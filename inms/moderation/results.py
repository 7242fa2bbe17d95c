"""What the calls that govern a pool give back."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from inms.types import Record


@dataclass(frozen=True, kw_only=True)
class Space:
    """`everyone` is the right of agents whom no grant names. `memories` is what counts toward the quota."""

    name: str
    kind: str
    owner: str
    everyone: str
    quota: int | None
    retention_days: float | None
    review: bool
    memories: int
    ended_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A right to a space or, for a handover, to read `memory_ids`."""

    id: str
    agent: str
    space: str | None
    right: str
    label: str | None
    memory_ids: tuple[str, ...]
    granted_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    live: bool


@dataclass(frozen=True, kw_only=True)
class Conflict:
    """Two answers to one question that cannot both be right."""

    id: str
    older: Record
    newer: Record
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Retraction:
    """`memory_ids` are withdrawn. `derived_ids` descend from those that matched; `run_ids` used any withdrawn.

    `id` is None for a dry run, and when nothing matched.
    """

    id: str | None
    memory_ids: tuple[str, ...]
    derived_ids: tuple[str, ...]
    run_ids: tuple[str, ...]
    criteria: Mapping[str, Any]
    reason: str
    by: str
    created_at: datetime
    undone_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Where one memory came from, all that descends from it, and the runs that used it."""

    sources: tuple[str, ...]
    derived_ids: tuple[str, ...]
    run_ids: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """The ids that pruning drops, by cause."""

    expired: tuple[str, ...]
    superseded: tuple[str, ...]
    never_useful: tuple[str, ...]
    folded: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Event:
    """One entry of the audit trail. `subject` is the id of a memory, a grant or a run, or a name."""

    at: datetime
    actor: str
    action: str
    subject: str
    detail: Mapping[str, Any]

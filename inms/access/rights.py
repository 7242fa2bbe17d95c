"""Decides what an agent may do in a space at a given time, and whether the space has room."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from inms.types import COMMON_SPACE, OPERATOR, Grant, as_datetime_or_none


class Actor(NamedTuple):
    """An agent as its own program describes it. The pool's policy can overrule that."""

    name: str
    background: bool = False
    reads_unreviewed: bool = False


class SpaceRules(NamedTuple):
    name: str
    owner: str
    everyone: str = "none"
    quota: int | None = None
    retention_days: float | None = None
    review: bool = False
    ended_at: float | None = None

    def kept_since(self, now: float) -> float | None:
        return None if self.retention_days is None else now - self.retention_days * 86_400


class GrantRules(NamedTuple):
    id: str
    agent: str
    space: str | None
    right: str
    label: str | None
    memory_ids: list[str]
    granted_by: str
    created_at: float
    expires_at: float | None = None
    revoked_at: float | None = None

    def is_live(self, now: float) -> bool:
        return self.revoked_at is None and (self.expires_at is None or now < self.expires_at)

    def as_grant(self, now: float) -> Grant:
        fields: dict[str, Any] = self._asdict() | {"memory_ids": tuple(self.memory_ids)}
        fields |= {
            name: as_datetime_or_none(fields[name]) for name in ("created_at", "expires_at", "revoked_at")
        }
        return Grant(**fields, live=self.is_live(now))


OPEN_TO_ALL = SpaceRules(COMMON_SPACE, OPERATOR, everyone="write")


def right_in(
    space: SpaceRules, agent: str, grants: Iterable[GrantRules], now: float
) -> tuple[str, GrantRules | None]:
    """The agent's right, and the grant that gives it. `grants` are all that it ever had to this space.

    The latest live grant decides, so that a narrower one takes effect. An agent that has ever had a grant does not
    fall back on the space's `everyone` right, or its access would outlast the grant.
    """
    if space.ended_at is not None:
        return "none", None
    named = list(grants)
    live = (grant for grant in named if grant.is_live(now))
    latest = max(live, key=lambda grant: (grant.created_at, grant.id), default=None)
    if agent == space.owner:
        return "write", latest
    if named:
        return latest.right if latest else "none", latest
    return space.everyone, None


def quota_refusal(space: SpaceRules, stored: int) -> str | None:
    """Why a space that holds this many memories cannot take another, or None if it has room."""
    if space.quota is None or stored < space.quota:
        return None
    return f"The space {space.name!r} is at its quota of {space.quota:,}. Prune it, or raise the quota."


def kind_of(space: str) -> str:
    return space.partition(":")[0]

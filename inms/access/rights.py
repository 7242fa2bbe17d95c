"""Spaces' names, and what an agent may do in a space at a given moment."""

from collections.abc import Iterable
from typing import NamedTuple

from inms.errors import InputError
from inms.limits import checked_name
from inms.types import COMMON_SPACE

OPERATOR = "operator"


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


OPEN_TO_ALL = SpaceRules(COMMON_SPACE, OPERATOR, everyone="write")


def right_in(
    space: SpaceRules, agent: str, grants: Iterable[GrantRules], now: float
) -> tuple[str, GrantRules | None]:
    """The agent's right, and the grant that gives it. `grants` are all that it ever had to this space.

    The latest live grant decides, so that a narrower one takes effect. An agent that a grant has named does not
    fall back on everyone's right: its access would outlive the grant.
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


def checked_space(value: object, agent: str | None = None) -> str:
    """A space's full name. To an agent, "private" is its own."""
    kind, colon, name = (part.strip() for part in checked_name(value, "space").partition(":"))
    kind = kind.casefold()
    if kind == COMMON_SPACE and not colon:
        return kind
    if kind == "private" and not colon and agent:
        return f"private:{agent}"
    if kind in ("team", "private", "task") and name:
        return f"{kind}:{name}"
    raise InputError(
        f"{value!r} is not a space's name. Write 'common', 'team:NAME', 'private:AGENT' or 'task:NAME'."
    )


def kind_of(space: str) -> str:
    return space.partition(":")[0]

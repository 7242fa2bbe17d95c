"""`pool.access`: spaces, grants and the policy."""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from inms.access import store as access_store
from inms.access.policy import GrantPolicy, Policy, SpacePolicy, checked, read_policy
from inms.access.rights import OPERATOR, GrantRules, SpaceRules, checked_space, kind_of
from inms.errors import InputError
from inms.ledger.changes import Change
from inms.limits import checked_expiry, checked_name
from inms.moderation.results import Grant, Space
from inms.parts import Parts
from inms.types import as_datetime_or_none

_AS_IT_IS: Any = ...


class Access:
    """`by` names whoever makes a change, for the audit trail."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.guard.store

    def spaces(self) -> list[Space]:
        return [self._space(space) for space in self._store.spaces()]

    def set_space(
        self,
        name: str,
        *,
        owner: str = _AS_IT_IS,
        everyone: str = _AS_IT_IS,
        quota: int | None = _AS_IT_IS,
        retention_days: float | None = _AS_IT_IS,
        review: bool = _AS_IT_IS,
        by: str = OPERATOR,
    ) -> Space:
        """Make a space, or change one. What is left out stays as it is; None lifts a limit."""
        name = checked_space(name)
        values = {"owner": owner, "everyone": everyone, "quota": quota, "retention_days": retention_days}
        given = {key: value for key, value in (values | {"review": review}).items() if value is not _AS_IT_IS}
        chosen = checked(SpacePolicy, given, f"the space {name!r}")
        with self._parts.changing(by) as change:
            space = chosen.applied_to(_open_space(change, name) or _policy(change).new_space(name))
            access_store.put_space(change, space)
        return self._space(space)

    def end_task(self, name: str, *, by: str = OPERATOR) -> int:
        """Close a task's space for good, and forget its memories. Returns how many there were."""
        name = checked_space(name)
        with self._parts.changing(by) as change:
            space = access_store.stored_space(change.connection, name)
            if space is None or kind_of(name) != "task":
                raise InputError(
                    f"There is no task with the space {name!r}. Pass 'task:NAME' of one that began."
                )
            collected = access_store.memories_in(change, name)
            change.forget(collected, "collected")
            if space.ended_at is None:
                access_store.put_space(change, space._replace(ended_at=change.at), "task ended")
        return len(collected)

    def grants(self) -> list[Grant]:
        """Every grant and handover, ended ones too. Oldest first."""
        now = self._parts.clock()
        return [as_grant(grant, now) for grant in self._store.grants()]

    def grant(
        self,
        agent: str,
        space: str,
        right: str,
        *,
        expires: datetime | timedelta | None = None,
        label: str | None = None,
        by: str = OPERATOR,
    ) -> Grant:
        """Let an agent "read", "propose" (write through review) or "write". `label` marks what it then writes.

        From then on, the agent has only what its latest live grant gives it in that space, even if others have more.
        """
        given = {"agent": checked_name(agent, "agent's name"), "space": checked_space(space), "right": right}
        chosen = checked(GrantPolicy, given | {"label": label and checked_name(label, "label")}, "the grant")
        with self._parts.changing(by) as change:
            return as_grant(_grant(change, chosen, checked_expiry(expires, change.at)), change.at)

    def revoke(self, id: str, *, by: str = OPERATOR) -> None:
        """End a grant or a handover now. What was written under it stays, until it is retracted."""
        if not self._store.grants(id=checked_name(id, "grant's id")):
            raise InputError(
                f"There is no grant {id!r}. Pass an id from pool.access.grants() or `inms grants list`."
            )
        with self._parts.changing(by) as change:
            access_store.revoke(change, ids=[id])

    def policy(self) -> dict[str, Any]:
        """The policy in force, as data that `apply_policy` takes."""
        return self._store.policy()

    def apply_policy(self, policy: str | os.PathLike[str] | Mapping[str, Any], *, by: str = OPERATOR) -> bool:
        """Put a TOML file's policy in force for every process, in the last one's place. False if it is the same."""
        new = read_policy(policy)
        if new.as_data() == self._store.policy():
            return False
        with self._parts.changing(by) as change:
            old = _policy(change)
            access_store.put_policy(change, new.as_data())
            for name, chosen in new.spaces.items():
                if chosen != old.spaces.get(name):
                    _open_space(change, name)
                    access_store.put_space(change, chosen.applied_to(new.new_space(name)))
            was, now = ({grant.model_dump_json(): grant for grant in each.grants} for each in (old, new))
            access_store.revoke(change, policy_entries=was.keys() - now.keys())
            for entry, grant in now.items():
                if entry not in was:
                    _grant(change, grant, grant.expires.timestamp() if grant.expires else None, entry)
        return True

    def _space(self, space: SpaceRules) -> Space:
        fields: dict[str, Any] = space._asdict() | {"ended_at": as_datetime_or_none(space.ended_at)}
        return Space(**fields, kind=kind_of(space.name), memories=self._store.size(space.name))


def as_grant(grant: GrantRules, now: float) -> Grant:
    fields = grant._asdict()
    fields |= {name: as_datetime_or_none(fields[name]) for name in ("created_at", "expires_at", "revoked_at")}
    fields["memory_ids"] = tuple(grant.memory_ids)
    return Grant(**fields, live=grant.is_live(now))


def _grant(
    change: Change, grant: GrantPolicy, expires_at: float | None, entry: str | None = None
) -> GrantRules:
    if _open_space(change, grant.space) is None:
        if kind_of(grant.space) != "private":
            raise InputError(
                f"There is no space {grant.space!r} to grant. Make it first, with set_space(), `inms spaces set` "
                "or the policy."
            )
        access_store.put_space(change, _policy(change).new_space(grant.space))
    return access_store.add_grant(
        change, grant.agent, grant.space, grant.right, expires_at, label=grant.label, policy_entry=entry
    )


def _open_space(change: Change, name: str) -> SpaceRules | None:
    space = access_store.stored_space(change.connection, name)
    if space and space.ended_at is not None:
        raise InputError(f"The task of the space {name!r} has ended. Name a new task.")
    return space


def _policy(change: Change) -> Policy:
    return read_policy(access_store.stored_policy(change.connection))

"""Changes to access: `pool.access` for spaces, grants and the policy, and one agent's handover to another."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from inms.access.control import AccessControl
from inms.access.policy import AgentPolicy, GrantPolicy, Policy, SpacePolicy, checked, read_policy
from inms.access.rights import Actor, GrantRules, SpaceRules, kind_of
from inms.access.store import (
    AccessStore,
    add_grant,
    memories_in,
    put_policy,
    put_space,
    revoke_grants,
    stored_policy,
    stored_space,
)
from inms.errors import AccessError, InputError
from inms.ledger.changes import Change, Changes
from inms.ledger.records import RecordReader
from inms.limits import MAX_IDS, checked_expiry, checked_name, checked_space
from inms.options import public_api
from inms.protocols import Clock
from inms.runtime import failures
from inms.types import OPERATOR, Grant, Hit, Record, Space, Verdict, as_datetime_or_none

_OMITTED: Any = ...


AnyMemory: TypeAlias = str | Hit | Record | Verdict | Future[Verdict]


@public_api
@dataclass(eq=False, repr=False)
class Access:
    """A pool's spaces, grants and policy. Get it from `pool.access`."""

    _store: AccessStore
    _changes: Changes
    _clock: Clock

    def spaces(self) -> list[Space]:
        """List the pool's spaces.

        Returns:
            Every space, with its rules and how many memories it holds.
        """
        return [self._space(space) for space in self._store.spaces()]

    def set_space(
        self,
        name: str,
        *,
        owner: str = _OMITTED,
        everyone: str = _OMITTED,
        quota: int | None = _OMITTED,
        retention_days: float | None = _OMITTED,
        review: bool = _OMITTED,
        by: str = OPERATOR,
    ) -> Space:
        """Make a space, or change one. An argument that is left out keeps its present value.

        Args:
            name: "common", "team:NAME", "private:AGENT" or "task:NAME".
            owner: The agent that may always write to it, and that reviews it.
            everyone: The right of agents that no grant names: "none", "read", "propose" or "write".
            quota: The most memories that it may hold, or None for no limit.
            retention_days: How long its memories are recalled, or None for no limit.
            review: Whether every write waits for a reviewer.
            by: Who is acting, for the audit trail.

        Returns:
            The space as it now is.

        Raises:
            InputError: A value is not valid, or the space belongs to a task that has ended.
        """
        name = checked_space(name)
        values = {"owner": owner, "everyone": everyone, "quota": quota, "retention_days": retention_days}
        given = {key: value for key, value in (values | {"review": review}).items() if value is not _OMITTED}
        chosen = checked(SpacePolicy, given, f"the space {name!r}")
        with self._changes.by(by) as change:
            space = chosen.applied_to(_open_space(change, name) or _policy(change).new_space(name))
            put_space(change, space)
        return self._space(space)

    def end_task(self, name: str, *, by: str = OPERATOR) -> int:
        """Close a task's space for good, and forget its memories.

        Args:
            name: The space, as "task:NAME".
            by: Who is acting, for the audit trail.

        Returns:
            How many memories were forgotten.

        Raises:
            InputError: No task has this space.
        """
        name = checked_space(name)
        with self._changes.by(by) as change:
            space = stored_space(change.connection, name)
            if space is None or kind_of(name) != "task":
                raise InputError(
                    f"There is no task with the space {name!r}. Pass 'task:NAME' of one that began."
                )
            collected = memories_in(change, name)
            change.forget(collected, "collected")
            if space.ended_at is None:
                put_space(change, space._replace(ended_at=change.at), "task ended")
        return len(collected)

    def grants(self) -> list[Grant]:
        """List the pool's grants.

        Returns:
            Every grant and handover, including those that have ended. Oldest first.
        """
        now = self._clock()
        return [grant.as_grant(now) for grant in self._store.grants()]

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
        """Give an agent a right to a space.

        From then on, the agent's latest live grant alone decides what it may do there, even if others may do more.

        Args:
            agent: The agent's name.
            space: The space's name.
            right: "read", "propose" (write through review) or "write".
            expires: When the grant ends, or how long from now. By default it does not end.
            label: Recorded on all that is written under the grant, so that it can be retracted together.
            by: Who is acting, for the audit trail.

        Returns:
            The new grant.

        Raises:
            InputError: A value is not valid, or the space does not exist.
        """
        given = {"agent": checked_name(agent, "agent's name"), "space": checked_space(space), "right": right}
        chosen = checked(GrantPolicy, given | {"label": label and checked_name(label, "label")}, "the grant")
        with self._changes.by(by) as change:
            return _grant(change, chosen, checked_expiry(expires, change.at)).as_grant(change.at)

    def revoke(self, id: str, *, by: str = OPERATOR) -> None:
        """End a grant or a handover now. What was written under it stays until it is retracted.

        Args:
            id: The grant's id.
            by: Who is acting, for the audit trail.

        Raises:
            InputError: There is no such grant.
        """
        if not self._store.grants(id=checked_name(id, "grant's id")):
            raise InputError(
                f"There is no grant {id!r}. Pass an id from pool.access.grants() or `inms grants list`."
            )
        with self._changes.by(by) as change:
            revoke_grants(change, ids=[id])

    def policy(self) -> dict[str, Any]:
        """Read the policy in force.

        Returns:
            The policy as data that `apply_policy` takes. Empty if none was applied.
        """
        return self._store.policy()

    def apply_policy(self, policy: str | os.PathLike[str] | Mapping[str, Any], *, by: str = OPERATOR) -> bool:
        """Replace the policy, for every process that uses the pool.

        Args:
            policy: A TOML file, or the same as a mapping. docs/policy.md lists the keys.
            by: Who is acting, for the audit trail.

        Returns:
            False if this policy was in force already.

        Raises:
            InputError: The file cannot be read, or a key or value is not valid. Nothing is changed.
        """
        new = read_policy(policy)
        if new.as_data() == self._store.policy():
            return False
        with self._changes.by(by) as change:
            old = _policy(change)
            put_policy(change, new.as_data())
            for name, chosen in new.spaces.items():
                if chosen != old.spaces.get(name):
                    _open_space(change, name)
                    put_space(change, chosen.applied_to(new.new_space(name)))
            was, now = ({grant.model_dump_json(): grant for grant in each.grants} for each in (old, new))
            revoke_grants(change, policy_entries=was.keys() - now.keys())
            for entry, grant in now.items():
                if entry not in was:
                    _grant(change, grant, grant.expires.timestamp() if grant.expires else None, entry)
        return True

    def _space(self, space: SpaceRules) -> Space:
        fields: dict[str, Any] = space._asdict() | {"ended_at": as_datetime_or_none(space.ended_at)}
        return Space(**fields, kind=kind_of(space.name), memories=self._store.size(space.name))


def _grant(
    change: Change, grant: GrantPolicy, expires_at: float | None, entry: str | None = None
) -> GrantRules:
    if _open_space(change, grant.space) is None:
        if kind_of(grant.space) != "private":
            raise InputError(
                f"There is no space {grant.space!r} to grant. Make it first, with set_space(), `inms spaces set` "
                "or the policy."
            )
        put_space(change, _policy(change).new_space(grant.space))
    return add_grant(
        change, grant.agent, grant.space, grant.right, expires_at, label=grant.label, policy_entry=entry
    )


def _open_space(change: Change, name: str) -> SpaceRules | None:
    space = stored_space(change.connection, name)
    if space and space.ended_at is not None:
        raise InputError(f"The task of the space {name!r} has ended. Name a new task.")
    return space


def _policy(change: Change) -> Policy:
    return read_policy(stored_policy(change.connection))


@dataclass(eq=False)
class Handovers:
    _access: AccessControl
    _records: RecordReader
    _changes: Changes
    _await_verdicts: Callable[[list[str]], object]

    def hand_over(
        self,
        giver: Actor,
        memories: Iterable[AnyMemory],
        receiver: str,
        tenant: str,
        expires: datetime | timedelta | None,
    ) -> Grant:
        given = [memories] if isinstance(memories, str | Hit | Record | Verdict | Future) else list(memories)
        if not 0 < len(given) <= MAX_IDS:
            raise InputError(f"A handover of {len(given):,} memories was asked for. Pass 1 to {MAX_IDS:,}.")
        ids = list(dict.fromkeys(map(_id_of, given)))
        # The receiver could not read a pending memory, so wait for the verdicts.
        if "pending" in self._records.values("status", ids).values():
            self._await_verdicts(ids)
        self._check(giver, ids, receiver, tenant)
        with self._changes.by(giver.name) as change:
            until = checked_expiry(expires, change.at)
            return add_grant(change, receiver, None, "read", until, memory_ids=ids).as_grant(change.at)

    def _check(self, giver: Actor, ids: list[str], receiver: str, tenant: str) -> None:
        access, rules = self._access, self._access.rules()
        # An agent may not pass on what was only handed to it.
        readable = access.read(ids, access.scope(giver, None, tenant)._replace(handed=()))
        open_spaces = (*rules.owned_by(giver.name), *access.scope(Actor(receiver), None, tenant).spaces)
        for id in ids:
            if (record := readable.get(id)) is None:
                own = self._records.record(id)
                if own and own.author == giver.name and own.status != "accepted":
                    raise InputError(
                        f"The memory {id} is {own.status}, so nothing was handed over. {own.reason}"
                    )
                raise AccessError(
                    f"The agent {giver.name!r} cannot read a memory {id!r}. Check the id, and tenant=."
                )
            if record.author != giver.name and record.space not in open_spaces:
                raise AccessError(
                    f"Only its author, or the owner of {record.space!r}, may hand over the memory {id}."
                )
            if record.unreviewed:
                _check_receiver(rules.policy.agent(receiver), receiver)


def _id_of(memory: AnyMemory) -> str:
    if isinstance(memory, Future):
        memory = memory.result()
    if isinstance(memory, Verdict) and memory.id is None:
        raise InputError(f"One of the pairs was {memory.status}, so nothing was handed over. {memory.reason}")
    return checked_name(getattr(memory, "id", memory), "memory's id")


def _check_receiver(receiver_policy: AgentPolicy, receiver: str) -> None:
    if receiver_policy.role == "background" or receiver_policy.reads_unreviewed:
        return
    problem = f"The handover holds unreviewed background work, which {receiver!r} does not read"
    if receiver_policy.role == "user_facing":
        raise AccessError(f"{problem}. Have it reviewed first.")
    # Its own program may give it a role that the pool cannot know.
    failures.warn_once(f"{problem} if it is user-facing. Have it reviewed, or give its role in the policy.")

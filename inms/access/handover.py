"""One agent opens chosen memories to another, and nothing else of their space."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import TypeAlias

from inms.access.control import AccessControl
from inms.access.policy import AgentPolicy
from inms.access.rights import Actor
from inms.access.store import add_grant
from inms.errors import AccessError, InputError
from inms.ledger.changes import Changes
from inms.ledger.records import RecordReader
from inms.limits import MAX_IDS, checked_expiry, checked_name
from inms.runtime import failures
from inms.types import Grant, Hit, Record, Verdict

AnyMemory: TypeAlias = str | Hit | Record | Verdict | Future[Verdict]


class Handovers:
    def __init__(
        self,
        access: AccessControl,
        records: RecordReader,
        changes: Changes,
        await_verdicts: Callable[[list[str]], object],
    ) -> None:
        self._access = access
        self._records = records
        self._changes = changes
        self._await_verdicts = await_verdicts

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
        # The receiver must not be pointed at what it cannot see yet.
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


def _check_receiver(told: AgentPolicy, receiver: str) -> None:
    if told.role == "background" or told.reads_unreviewed:
        return
    problem = f"The handover holds unreviewed background work, which {receiver!r} does not read"
    if told.role == "user_facing":
        raise AccessError(f"{problem}. Have it reviewed first.")
    # Its own program may give it a role that the pool cannot know.
    failures.warn_once(f"{problem} if it is user-facing. Have it reviewed, or give its role in the policy.")

"""One agent opens chosen memories to another, and nothing else of their space."""

import math
from collections.abc import Iterable
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import TypeAlias

from inms.access import store as access_store
from inms.access.management import as_grant
from inms.access.policy import AgentPolicy
from inms.errors import AccessError, InputError
from inms.limits import MAX_IDS, checked_expiry, checked_name
from inms.moderation.results import Grant
from inms.parts import Parts
from inms.runtime import failures
from inms.types import Actor, Hit, Record, Verdict

Memory: TypeAlias = "str | Hit | Record | Verdict | Future[Verdict]"


def hand_over(
    parts: Parts,
    giver: Actor,
    memories: Iterable[Memory],
    receiver: str,
    tenant: str,
    expires: datetime | timedelta | None,
) -> Grant:
    given = [memories] if isinstance(memories, str | Hit | Record | Verdict | Future) else list(memories)
    if not 0 < len(given) <= MAX_IDS:
        raise InputError(f"A handover of {len(given):,} memories was asked for. Pass 1 to {MAX_IDS:,}.")
    ids = list(dict.fromkeys(map(_id_of, given)))
    # The receiver must not be pointed at what it cannot see yet.
    if "pending" in parts.catalogue.values("status", ids).values():
        parts.worker.flush(math.inf, only=ids)
    _check(parts, giver, ids, receiver, tenant)
    with parts.changing(giver.name) as change:
        until = checked_expiry(expires, change.at)
        return as_grant(
            access_store.add_grant(change, receiver, None, "read", until, memory_ids=ids), change.at
        )


def _id_of(memory: Memory) -> str:
    if isinstance(memory, Future):
        memory = memory.result()
    if isinstance(memory, Verdict) and memory.id is None:
        raise InputError(f"One of the pairs was {memory.status}, so nothing was handed over. {memory.reason}")
    return checked_name(getattr(memory, "id", memory), "memory's id")


def _check(parts: Parts, giver: Actor, ids: list[str], receiver: str, tenant: str) -> None:
    rules, now = parts.guard.rules(), parts.clock()
    # What was handed to the giver is not its to hand on.
    scope = rules.scope(giver, None, tenant, now)._replace(handed=())
    readable, owned = parts.catalogue.by_ids(ids, scope), rules.owned_by(giver.name)
    open_to_receiver = rules.scope(Actor(receiver), None, tenant, now).spaces
    for id in ids:
        if (record := readable.get(id)) is None:
            own = parts.catalogue.record(id)
            if own and own.author == giver.name and own.status != "accepted":
                raise InputError(f"The memory {id} is {own.status}, so nothing was handed over. {own.reason}")
            raise AccessError(
                f"The agent {giver.name!r} cannot read a memory {id!r}. Check the id, and tenant=."
            )
        if record.author != giver.name and record.space not in (*owned, *open_to_receiver):
            raise AccessError(
                f"Only its author, or the owner of {record.space!r}, may hand over the memory {id}."
            )
        if record.unreviewed:
            _check_receiver(rules.policy.agent(receiver), receiver)


def _check_receiver(told: AgentPolicy, receiver: str) -> None:
    if told.role == "background" or told.reads_unreviewed:
        return
    problem = f"The handover holds unreviewed background work, which {receiver!r} does not read"
    if told.role == "user_facing":
        raise AccessError(f"{problem}. Have it reviewed first.")
    # Its own program may give it a role that the pool cannot know.
    failures.warn_once(f"{problem} if it is user-facing. Have it reviewed, or give its role in the policy.")

"""The ledger's queue of memories and conflicts that wait for a reviewer, and the reviewer's changes."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, FromClause, select

from inms.errors import EmbedderMismatchError, InputError
from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.fingerprints import fingerprint, retired
from inms.ledger.records import KINDS, RECORDS, Catalogue
from inms.ledger.tables import AnyRow, conflicts, pack, pairs, staged_vectors, state
from inms.moderation import conflicts as conflict_store
from inms.moderation import supersession as succession
from inms.types import COMMON, Record, Vectors

_CLEARED = {"unreviewed": False, "needs_review": False, "superseded_by": None}


class Remit(NamedTuple):
    """What an agent may review: others' work in these spaces, if it is common or its tenant's."""

    agent: str
    tenant: str
    spaces: Sequence[str]

    def covers(self, record: Record) -> bool:
        return record.space in self.spaces and (record.tenant or COMMON) in (COMMON, self.tenant)

    def conditions(self, table: FromClause) -> list[ColumnElement[bool]]:
        return [table.c.space.in_(self.spaces), table.c.tenant.in_({COMMON, self.tenant})]


def queues(spaces: Sequence[str]) -> list[list[ColumnElement[bool]]]:
    """The conditions for what is held, and for background work. Naming every space lets its index find that."""
    held = [pairs.c.status == "review"]
    background = [pairs.c.space.in_(spaces), pairs.c.status == "accepted", pairs.c.unreviewed == True]  # noqa: E712
    return [held, background]


def waiting(catalogue: Catalogue, spaces: Sequence[str], remit: Remit | None, limit: int) -> list[Record]:
    """Oldest first."""
    within = [*remit.conditions(pairs), pairs.c.author != remit.agent] if remit else []
    first = RECORDS.where(pairs.c.kind.in_(KINDS), *within).order_by(pairs.c.created_at + 0).limit(limit)
    found = [record for which in queues(spaces) for record in catalogue.selected(first.where(*which))]
    return sorted(found, key=lambda record: record.created_at)[:limit]


def open_conflicts(
    database: Database, remit: Remit | None, limit: int, between: Sequence[str] = ()
) -> Sequence[AnyRow]:
    within = remit.conditions(conflict_store.older) if remit else []
    within += [conflict_store.is_between(*between)] if between else []
    with database.read() as connection:
        query = conflict_store.OPEN.where(*within).order_by(conflicts.c.created_at).limit(limit)
        return connection.execute(query).all()


def check_unchanged(change: Change, record: Record) -> None:
    """A reviewer's word is on what it read."""
    [row] = change.rows(select(pairs.c.status, pairs.c.prompt, pairs.c.answer).where(pairs.c.id == record.id))
    if tuple(row) != (record.status, record.prompt, record.answer):
        raise InputError(
            f"The memory {record.id} was changed meanwhile, and is now {row.status}. Look at it again."
        )


def approve(change: Change, pair_id: str) -> None:
    change.move([pair_id], status="accepted", reviewer=change.actor, **_CLEARED)
    change.note("approved", [pair_id])


def reject(change: Change, pair_id: str, reason: str) -> None:
    told = f"{change.actor} rejected it in review. {reason}".strip()
    change.move([pair_id], status="rejected", reviewer=change.actor, reason=told, vector=None)
    change.note("rejected", [pair_id])
    succession.settle(change)


def rewrite(change: Change, edited: Record, vector: Vectors, vector_space: str) -> None:
    if change.connection.scalar(select(state.c.space)) != vector_space:
        raise EmbedderMismatchError("The pool was re-embedded meanwhile. Reopen it with its new embedder.")
    new = fingerprint(edited.prompt, edited.answer)
    place = {
        "fingerprint": new,
        "tenant": edited.tenant or COMMON,
        "domain": edited.domain,
        "space": edited.space,
    }
    same = select(pairs.c.id, pairs.c.status).where(
        *(pairs.c[name] == value for name, value in place.items())
    )
    for twin in change.rows(same.where(pairs.c.id != edited.id)):
        if twin.status in ("accepted", "review", "pending"):
            raise InputError(f"So edited, it would be the same as the memory {twin.id}. Reject it instead.")
        change.connection.execute(
            pairs.update().where(pairs.c.id == twin.id).values(fingerprint=retired(new, twin.id))
        )
    [was] = change.rows(select(pairs.c.fingerprint).where(pairs.c.id == edited.id))
    texts = {name: getattr(edited, name) for name in ("prompt", "answer", "evidence")}
    # The judge's reason may quote what was taken out.
    reason = f"{change.actor} edited it in review, after it was scored."
    change.move([edited.id], **texts, reason=reason, fingerprint=new, vector=pack(vector))
    if was.fingerprint != new:
        # An empty row keeps the old text's hash, so that the same file or agent does not bring the mistake back.
        marker = {"id": uuid.uuid4().hex, "fingerprint": was.fingerprint, "superseded_by": edited.id}
        empty = {"status": "forgotten", "prompt": "", "answer": "", "sources": [], "rigour": 0}
        when = {"author": change.actor, "created_at": change.at}
        change.connection.execute(pairs.insert(), place | marker | empty | when)
    change.connection.execute(staged_vectors.delete().where(staged_vectors.c.pair_id == edited.id))
    conflict_store.clear(change, edited.id)
    change.note("edited", [edited.id])

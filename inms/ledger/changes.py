"""The sequence of changes. Each change renews its rows' sequence numbers, which caches follow, and is audited."""

import itertools
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, insert, select, update

from inms.ledger.database import Database
from inms.ledger.driver import insert_rows
from inms.ledger.state import STATE_COLUMNS, State
from inms.ledger.tables import AnyRow, audit, excerpts, lineage, pairs, staged_vectors, state
from inms.limits import checked_name
from inms.protocols import Clock

# The statuses of memories that are shared, or may still be.
LIVE = ("accepted", "review", "pending", "failed")

_EMPTIED = {
    "prompt": "",
    "answer": "",
    "evidence": None,
    "vector": None,
    "task": None,
    "fingerprint": pairs.c.id,
}


_APPEND_AUDIT = insert(audit)
# Keeps one process's ids in order where the clock is coarse.
_ids_made = itertools.count()


_ADVANCE = update(state).values(head=state.c.head + bindparam("count")).returning(*STATE_COLUMNS)


def lock_ledger(connection: Connection) -> None:
    """Make other writers wait until this transaction ends."""
    advance(connection, 0)


def advance(connection: Connection, count: int) -> State:
    """Take the next `count` sequence numbers, which end at the returned head.

    The row stays locked until the transaction ends, so numbers become visible in order and a watermark cannot
    skip one, as it could with a PostgreSQL sequence. Call this before touching pairs, to keep one lock order.
    """
    return State(*connection.execute(_ADVANCE, {"count": count}).one())


def ordered_id() -> str:
    return f"{time.time_ns():016x}{next(_ids_made) % 2**32:08x}{secrets.token_hex(4)}"


def audit_entry(at: float, actor: str, action: str, subject: str, **detail: object) -> dict[str, object]:
    known = {name: value for name, value in detail.items() if value is not None}
    return {
        "id": ordered_id(),
        "at": at,
        "actor": actor,
        "action": action,
        "subject": subject,
        "detail": known,
    }


def append_audit(connection: Connection, entries: Iterable[dict[str, object]]) -> None:
    insert_rows(connection, _APPEND_AUDIT, list(entries))


@dataclass(eq=False)
class Change:
    """One actor's transaction. It holds the ledger's lock, so what it reads stays as it is."""

    database: Database
    connection: Connection
    actor: str
    at: float

    def __post_init__(self) -> None:
        self.moved_any = False

    def rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[AnyRow]:
        return self.connection.execute(query).all()

    def among(self, column: ColumnElement[str], values: Collection[str]) -> ColumnElement[bool]:
        return self.database.among(column, list(values))

    def note(self, action: str, subjects: Collection[str], **detail: object) -> None:
        entries = (audit_entry(self.at, self.actor, action, subject, **detail) for subject in subjects)
        append_audit(self.connection, entries)

    def move(self, ids: Collection[str], **values: object) -> None:
        """Give memories, and the steps of those that are trajectories, these values and a new `seq`."""
        moved = self._with_steps(ids)
        if moved:
            self.moved_any = True
            first = advance(self.connection, len(moved)).head - len(moved) + 1
            change = (
                update(pairs).where(pairs.c.id == bindparam("moved")).values(seq=bindparam("to"), **values)
            )
            self.connection.execute(change, [{"moved": id, "to": seq} for seq, id in enumerate(moved, first)])

    def forget(self, ids: Collection[str], action: str = "forgotten", **detail: object) -> None:
        """The rows stay, emptied: readers learn of the removal from them, and lineage passes through them.

        A rejected pair that was shown one of them goes too: it may be a copy, which nobody would think to forget.
        If a user asked to forget them, so does such a pair that is not judged yet.
        """
        on_request = action == "forgotten"
        unshared = ("rejected", "skipped", *(("pending", "failed") if on_request else ()))
        children = pairs.c.id.in_(select(lineage.c.pair_id).where(self.among(lineage.c.source_id, ids)))
        copies = self.rows(select(pairs.c.id).where(children, (pairs.c.status + "").in_(unshared)))
        gone = list(dict.fromkeys((*ids, *(row.id for row in copies))))
        staged = self.among(staged_vectors.c.pair_id, self._with_steps(gone))
        self.move(gone, status="forgotten", reason="" if on_request else f"It was {action}.", **_EMPTIED)
        self.connection.execute(delete(staged_vectors).where(staged))
        self.connection.execute(delete(excerpts).where(self.among(excerpts.c.memory_id, gone)))
        self.note(action, gone, **detail)

    def _with_steps(self, ids: Collection[str]) -> list[str]:
        found = [
            row
            for column in (pairs.c.id, pairs.c.parent_id)
            for row in self.rows(select(pairs.c.id, pairs.c.seq).where(self.among(column, ids)))
        ]
        return [row.id for row in sorted(found, key=lambda row: row.seq or 0)]


class Changes:
    def __init__(self, database: Database, clock: Clock, on_moved: Callable[[], None] = lambda: None) -> None:
        """`on_moved` is called after each transaction that moved a memory."""
        self._database = database
        self._clock = clock
        self._on_moved = on_moved

    @contextmanager
    def by(self, actor: str) -> Iterator[Change]:
        """A transaction in this agent's or person's name."""
        checked_name(actor, "name in by=")
        with self._database.write() as connection:
            lock_ledger(connection)
            yield (change := Change(self._database, connection, actor, self._clock()))
        if change.moved_any:
            self._on_moved()

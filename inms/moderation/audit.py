"""The audit trail. An entry is written in the transaction of the change that it records."""

import itertools
import secrets
import time
from collections.abc import Iterable

from sqlalchemy import Connection, insert, select

from inms.ledger.database import Database, equal_to
from inms.ledger.tables import audit
from inms.moderation.results import Event
from inms.types import as_datetime

_APPEND = insert(audit)
# Keeps the order of one process's entries where its clock is coarse.
_entries = itertools.count()


def ordered_id() -> str:
    return f"{time.time_ns():016x}{next(_entries) % 2**32:08x}{secrets.token_hex(4)}"


def entry(at: float, actor: str, action: str, subject: str, **detail: object) -> dict[str, object]:
    return {
        "id": ordered_id(),
        "at": at,
        "actor": actor,
        "action": action,
        "subject": subject,
        "detail": {name: value for name, value in detail.items() if value is not None},
    }


def append(connection: Connection, entries: Iterable[dict[str, object]]) -> None:
    if rows := list(entries):
        connection.execute(_APPEND, rows)


def note(connection: Connection, at: float, actor: str, action: str, subject: str, **detail: object) -> None:
    append(connection, [entry(at, actor, action, subject, **detail)])


def events(database: Database, limit: int, **equal: str | None) -> list[Event]:
    rows = database.rows(
        select(audit).where(*equal_to(audit, equal)).order_by(audit.c.id.desc()).limit(limit)
    )
    return [
        Event(
            at=as_datetime(row.at), actor=row.actor, action=row.action, subject=row.subject, detail=row.detail
        )
        for row in rows
    ]

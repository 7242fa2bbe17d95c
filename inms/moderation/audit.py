"""Reads the audit trail. `inms.ledger.changes` writes it, in the transaction of each change."""

from sqlalchemy import select

from inms.ledger.database import Database, equal_to
from inms.ledger.tables import audit
from inms.types import Event, as_datetime


def audit_events(database: Database, limit: int, **equal: str | None) -> list[Event]:
    query = select(audit).where(*equal_to(audit, equal)).order_by(audit.c.id.desc()).limit(limit)
    return [
        Event(
            at=as_datetime(row.at), actor=row.actor, action=row.action, subject=row.subject, detail=row.detail
        )
        for row in database.rows(query)
    ]

"""Counts what waits: for the judge, for a reviewer, and for a conflict to be settled."""

from typing import NamedTuple

from sqlalchemy import func, select

from inms.ingest.leases import UNJUDGED
from inms.ledger.database import Database
from inms.ledger.records import KINDS
from inms.ledger.tables import pairs
from inms.moderation import conflicts as conflict_store
from inms.moderation import review_store


class Backlog(NamedTuple):
    unjudged: int
    oldest_at: float | None
    review_queue: int
    conflicts: int


def read_backlog(database: Database, spaces: list[str]) -> Backlog:
    memories = select(func.count()).select_from(pairs).where(pairs.c.kind.in_(KINDS))
    with database.read() as connection:
        unjudged = memories.add_columns(func.min(pairs.c.created_at)).where(UNJUDGED)
        count, oldest_at = connection.execute(unjudged).one()
        queues = [connection.scalar(memories.where(*which)) or 0 for which in review_store.queues(spaces)]
        conflicts = connection.scalar(select(func.count()).select_from(conflict_store.OPEN.subquery()))
    return Backlog(count, oldest_at, sum(queues), conflicts or 0)

"""The ledger's evidence of which memories are no longer worth their place."""

from collections import Counter

from sqlalchemy import ColumnElement, exists, select

from inms.access.rights import SpaceRules
from inms.ledger.database import Database
from inms.ledger.tables import feedback, guidance, lineage, pairs, uses

# In whole shares of feedback: one thumb down can be a slip.
_BAD_FEEDBACK_TO_DROP = 2 - 1e-9


def expired_ids(database: Database, space: SpaceRules, now: float) -> list[str]:
    held = (pairs.c.space == space.name, pairs.c.status != "forgotten")
    if space.ended_at is not None:
        return _ids(database, *held)
    since = space.kept_since(now)
    return [] if since is None else _ids(database, *held, pairs.c.created_at < since)


def superseded_ids(database: Database) -> list[str]:
    return _ids(database, pairs.c.status == "superseded")


def never_useful_ids(database: Database, unused_since: float | None) -> list[str]:
    """Never praised, and either blamed, or older than `unused_since` with no recorded use."""
    praised, blame = set[str](), Counter[str]()
    with database.read() as connection:
        for shares, good in connection.execute(select(feedback.c.shares, feedback.c.good)):
            (praised if good else blame).update(shares)
    accepted = pairs.c.status + "" == "accepted"
    blamed = [id for id, total in blame.items() if total >= _BAD_FEEDBACK_TO_DROP]
    found = _ids(database, accepted, database.among(pairs.c.id, blamed))
    if unused_since is not None:
        used = exists().where(uses.c.memory_id == pairs.c.id) | exists().where(
            lineage.c.source_id == pairs.c.id
        )
        used |= exists().where(guidance.c.memory_id == pairs.c.id)
        found += _ids(database, accepted, pairs.c.created_at < unused_since, ~used)
    return [id for id in dict.fromkeys(found) if id not in praised]


def _ids(database: Database, *matching: ColumnElement[bool]) -> list[str]:
    query = (
        select(pairs.c.id).where(*matching, pairs.c.kind != "step").order_by(pairs.c.created_at, pairs.c.id)
    )
    with database.read() as connection:
        return list(connection.scalars(query))

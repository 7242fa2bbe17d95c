"""Which memory came from which, and which run used which."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from inms.ingest.lineage import Source
from inms.ledger.database import Database
from inms.ledger.tables import lineage, pairs, uses
from inms.types import Pair

_ERASED = (pairs.c.status == "forgotten") & (pairs.c.reason == "")
_SOURCES = select(*(pairs.c[name] for name in Source._fields[:-1]), _ERASED)


class Sources:
    """Every capture asks, so the statement is built once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_ids = _SOURCES.where(database.among(pairs.c.id, "ids"))

    def of(self, waiting: Collection[Pair]) -> dict[str, Source]:
        """A forgotten one has no text, but still a tenant, a confidence and a depth."""
        if not (ids := {source for pair in waiting for source in pair.sources}):
            return {}
        return {row.id: Source._make(row) for row in self._database.rows(self._by_ids, ids=list(ids))}


def descendants(database: Database, connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """The status of every memory that descends from these, at whatever remove."""
    children = select(lineage.c.pair_id).where(database.among(lineage.c.source_id, list(ids)))
    tree = children.cte(recursive=True)
    tree = tree.union(select(lineage.c.pair_id).join(tree, lineage.c.source_id == tree.c.pair_id))
    query = select(pairs.c.id, pairs.c.status).where(pairs.c.id.in_(select(tree.c.pair_id)))
    return dict(connection.execute(query.order_by(pairs.c.created_at, pairs.c.id)).all())


def runs_using(database: Database, connection: Connection, ids: Collection[str]) -> tuple[str, ...]:
    query = select(uses.c.run_id).where(database.among(uses.c.memory_id, list(ids))).distinct()
    return tuple(sorted(connection.scalars(query)))

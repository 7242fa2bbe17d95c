"""Reads the memories that a pair's writer was shown, or says that it built on."""

from collections.abc import Collection, Mapping

from sqlalchemy import select

from inms.ingest.lineage import Source
from inms.ledger.database import Database
from inms.ledger.tables import pairs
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


def sources_of(pair: Pair, known: Mapping[str, Source]) -> list[Source]:
    return [known[id] for id in pair.sources if id in known]

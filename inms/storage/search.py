"""The nearest accepted pairs in a scope. Whatever proposes them, the ledger has the last word."""

from operator import itemgetter

import numpy as np
from sqlalchemy import bindparam, or_, select

from inms.records import COMMON, Candidate, Scope, Vectors
from inms.storage.database import Database
from inms.storage.exact import ExactSearch, Partition
from inms.storage.fingerprints import fingerprints_of
from inms.storage.index import MOST_RESULTS, Index
from inms.storage.schema import pairs, unpack
from inms.storage.state import State

# A Candidate's fields, but for the last two, and then what `_fetch` needs to make those and check the row.
_COLUMNS = [pairs.c[name] for name in (*Candidate._fields[:-2], "vector", "status")]
_PARTITION = itemgetter(Candidate._fields.index("domain"), Candidate._fields.index("tenant"))
_WITH_PROMPT = select(pairs.c.id, pairs.c.domain, pairs.c.status).where(
    pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest")),
    or_(pairs.c.tenant == COMMON, pairs.c.tenant == bindparam("tenant")),
)


class Search:
    def __init__(self, database: Database, index: Index, exact_rows: int) -> None:
        self._database = database
        self._index = index
        self._exact = ExactSearch(database, exact_rows)
        self._by_ids = select(*_COLUMNS).where(database.among(pairs.c.id, "ids"))

    def nearest(
        self,
        state: State,
        vector: Vectors,
        scope: Scope,
        limit: int,
        before: int | None = None,
        prompt: str | None = None,
    ) -> list[Candidate]:
        """Nearest first: `limit` of them, or at least half that where the index is used and the scope has them.

        `before` keeps to pairs accepted before that seq; where the index is used, fewer may then come back.
        Pairs with the very `prompt` are never missed, which Chroma's approximate search cannot promise.
        """
        domains = (None,) if scope.domains is None else scope.domains
        partitions = [Partition(domain, tenant) for domain in domains for tenant in {COMMON, scope.tenant}]
        tables = {partition: self._exact.table(partition, state) for partition in partitions}
        near = [found for table in tables.values() if table for found in table.nearest(vector, limit, before)]
        indexed: list[Candidate] = []
        if large := [partition for partition, table in tables.items() if table is None]:
            indexed, watermark = self._from_index(state, vector, large, limit, before)
            if prompt is not None:
                near += [(1.0, id) for id in self._with_prompt(prompt, scope, limit)]
            if watermark < state.head:
                for partition in large:
                    near += self._exact.scan(partition, vector, limit, watermark, before)
        exact = self._fetch([id for _, id in sorted(near, reverse=True)[:limit]], vector, partitions)
        # Of equals, the newest comes first.
        candidates = {candidate.id: candidate for candidate in indexed + exact}.values()
        return sorted(candidates, key=lambda c: (c.similarity, c.seq), reverse=True)[:limit]

    def _from_index(
        self, state: State, vector: Vectors, partitions: list[Partition], limit: int, before: int | None
    ) -> tuple[list[Candidate], int]:
        """Candidates, and the watermark past which the ledger must still be scanned."""
        # A filter that most rows pass is slow in Chroma, so it is the last resort.
        for count, within in ((limit + limit // 5, None), (MOST_RESULTS, None), (MOST_RESULTS, partitions)):
            if (answer := self._index.query(state, vector, count, within)) is None:
                break
            ids, watermark = answer
            found = self._fetch(ids, vector, partitions)
            if before is not None:
                return [candidate for candidate in found if candidate.seq < before], watermark
            if 2 * len(found) >= limit or len(ids) < count:
                return found, watermark
        return [], 0

    def _with_prompt(self, prompt: str, scope: Scope, limit: int) -> list[str]:
        least, greatest = fingerprints_of(prompt)
        with self._database.read() as connection:
            rows = connection.execute(
                _WITH_PROMPT, {"least": least, "greatest": greatest, "tenant": scope.tenant}
            )
            in_scope = [row for row in rows if scope.domains is None or row.domain in scope.domains]
        return [row.id for row in in_scope if row.status == "accepted"][:limit]

    def _fetch(self, ids: list[str], vector: Vectors, partitions: list[Partition]) -> list[Candidate]:
        if not ids:
            return []
        with self._database.read() as connection:
            fetched = connection.execute(self._by_ids, {"ids": ids}).all()
        wanted = set(partitions)
        rows = [
            row
            for row in map(tuple, fetched)
            if row[-1] == "accepted" and ((place := _PARTITION(row)) in wanted or (None, place[1]) in wanted)
        ]
        if not rows:
            return []
        *columns, blobs, _ = zip(*rows, strict=True)
        vectors = unpack(blobs)
        return list(
            map(Candidate._make, zip(*columns, vectors, np.vecdot(vectors, vector).tolist(), strict=True))
        )

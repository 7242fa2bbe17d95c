"""Finds the nearest accepted memories in a scope. Every candidate is checked against the ledger."""

import math
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import Executable, and_, bindparam, or_, select

from inms.access.scope import (
    Partition,
    Scope,
    filter_conditions,
    has_passages,
    is_handed,
    narrowing_conditions,
    partitions_of,
    passage_values,
    readable_if_granted,
    unexpired,
)
from inms.index.backend import MAX_RESULTS, MetadataFilter
from inms.index.sync import FILTERED_FIELDS, Index
from inms.ledger.database import Database
from inms.ledger.state import State
from inms.ledger.tables import pairs, unpack
from inms.limits import MAX_K
from inms.retrieval.exact import ExactSearch, Near, Selection, VectorTable
from inms.retrieval.hot_partitions import HotPartitions
from inms.runtime.process import this_process
from inms.text.fingerprints import fingerprint_range
from inms.types import NO_TENANT, Vectors, Verification


class Candidate(NamedTuple):
    """An accepted pair near a query, before ranking. `seq` orders pairs by when they were accepted."""

    id: str
    seq: int
    prompt: str
    answer: str
    author: str
    domain: str
    tenant: str
    created_at: float
    score: float | None
    standing: float
    space: str
    unreviewed: bool
    parent_id: str | None
    model: str | None
    confidence: float | None
    evidence: str | None
    clashed: bool
    audience: str
    expires_at: float | None
    sharing: str | None
    task: str | None
    verification: Verification
    plausibility: float | None
    reviewer: str | None
    vector: Vectors
    similarity: float

    @property
    def is_checked(self) -> bool:
        return self.verification != "none"

    @property
    def is_trusted(self) -> bool:
        """False for a model's unchecked answer. The program's own word is trusted, though it is unchecked too."""
        return self.plausibility is None

    @property
    def reliability(self) -> float:
        return 1 if self.plausibility is None else self.plausibility

    @property
    def scope(self) -> Scope:
        """The scope that every reader of this pair can also see."""
        return Scope(
            (self.domain,), self.tenant, (self.space,), unreviewed=self.unreviewed, audiences=(self.audience,)
        )


# A compressed table's similarities are a little off, so it gives a few more pairs than are wanted.
_SPARE_CANDIDATES = 3
_WIDE_SEARCH = 500

# A Candidate's fields except `similarity`, then the other columns that decide whether the reader may see it.
_FIELDS = (*Candidate._fields[:-1], "kind", "status")
_COLUMNS = [pairs.c[name] for name in _FIELDS]
_STATUS = _FIELDS.index("status")
_FLAGS = [_FIELDS.index("unreviewed"), _FIELDS.index("clashed")]
_PARTITION = itemgetter(*map(_FIELDS.index, Partition._fields))
# Adding "" makes SQLite use the index on seq or id. Otherwise it would choose another index and sort.
_ACCEPTED = select(*_COLUMNS[:-2]).where(pairs.c.status + "" == "accepted", pairs.c.kind + "" == "pair")
_WITH_PROMPT = select(*pairs.c["seq", "id", "status", *Partition._fields]).where(
    pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest")),
    or_(pairs.c.tenant == NO_TENANT, pairs.c.tenant == bindparam("tenant")),
)


class _Query(NamedTuple):
    state: State
    vector: Vectors
    limit: int
    before: int | None
    scope: Scope


class Search:
    def __init__(
        self, database: Database, index: Index, exact_rows: int, hot: HotPartitions, uses_server: bool
    ) -> None:
        self._uses_server = uses_server
        self._hot = hot
        self._database = database
        self._index = index
        self._exact = ExactSearch(database, exact_rows)
        # Built once, since building a statement takes longer than running it. Conditions are read as columns:
        # in WHERE, they would stop SQLite from using the primary key.
        self._by_ids = select(*_COLUMNS, unexpired(bindparam("now"))).where(database.among(pairs.c.id, "ids"))
        self._by_ids_and_passages = self._by_ids.add_columns(has_passages(database))
        self._audiences = select(pairs.c.audience).where(database.among(pairs.c.audience, "names")).distinct()

    def nearest(
        self,
        state: State,
        vector: Vectors,
        scope: Scope,
        limit: int,
        before: int | None = None,
        prompt: str | None = None,
    ) -> list[Candidate]:
        """Nearest first: `limit` of them or, with the index or a filter, at least half if the scope has them.

        `before` allows only pairs accepted before that seq; where the index is used, fewer may then come back.
        Pairs with exactly this `prompt` come first, even where others tie with them or Chroma would miss them.
        """
        # Threads that wait for a server had better do so all at once.
        with nullcontext() if self._uses_server else this_process().turns.take():
            return self._nearest(_Query(state, vector, limit, before, scope), prompt)

    def _nearest(self, query: _Query, prompt: str | None) -> list[Candidate]:
        state, scope, limit = query.state, query.scope, query.limit
        if any(scope.audiences):
            scope = scope._replace(audiences=self._in_use(scope.audiences))
        tables = {
            place: self._exact.table(Selection(place, scope.trusted_only), state)
            for place in partitions_of(scope)
        }
        found = self._from_memory(query, {place: table for place, table in tables.items() if table})
        large = {place: self._from_compressed(query, place) for place, table in tables.items() if not table}
        found += [candidate for each in large.values() for candidate in each or ()]
        if cold := [place for place, each in large.items() if each is None]:
            indexed, watermark = self._from_index(query, cold)
            near = self._scan(query, cold, watermark) if watermark < state.head else []
            found += indexed + self._fetch(query, _best(near, limit), cold)
        if scope.handed:
            found += self._handed(query, scope)
        # On a tie, the newest comes first.
        candidates = {candidate.id: candidate for candidate in found}.values()
        nearest = sorted(candidates, key=lambda c: (c.similarity, c.seq), reverse=True)
        if prompt is not None and (same := self._with_prompt(query, prompt, scope, list(tables))):
            # Rounding can put another pair's cosine just above 1.
            others = (c._replace(similarity=min(c.similarity, 1.0)) for c in nearest if c.id not in same)
            nearest = [*same.values(), *others]
        return nearest[:limit]

    def accepted_after(self, seq: int, head: int, limit: int, domain: str | None = None) -> list[Candidate]:
        """Pairs in the order in which they were accepted, whoever may read them."""
        query = _ACCEPTED.where(pairs.c.seq > seq, pairs.c.seq <= head)
        if domain is not None:
            query = query.where(pairs.c.domain + "" == domain)
        return self._unranked(query.order_by(pairs.c.seq).limit(limit))

    def accepted(self, ids: Collection[str]) -> dict[str, Candidate]:
        return {pair.id: pair for pair in self._unranked(_ACCEPTED.where(pairs.c.id.in_(ids)))}

    def _in_use(self, audiences: Sequence[str]) -> tuple[str, ...]:
        """A run has many passages, and few of them have any pairs. This spares a partition for each of the rest."""
        rows = self._database.plain_rows(self._audiences, names=list(filter(None, audiences)))
        return tuple(name for (name,) in rows)

    def _unranked(self, query: Executable) -> list[Candidate]:
        return [
            Candidate._make((*row[:-1], unpack([row.vector])[0], 0.0)) for row in self._database.rows(query)
        ]

    def _from_memory(self, query: _Query, tables: dict[Partition, VectorTable]) -> list[Candidate]:
        places, limit = list(tables), query.limit
        near = [
            found for table in tables.values() for found in table.nearest(query.vector, limit, query.before)
        ]
        found = self._fetch(query, _best(near, limit), places)
        if len(near) >= limit > 2 * len(found) and narrowing_conditions(self._database, query.scope):
            return self._fetch(query, _best(self._scan(query, places, 0), limit), places)
        return found

    def _from_compressed(self, query: _Query, place: Partition) -> list[Candidate] | None:
        """None if the partition is not in memory, or if the reader's filters leave too few of its nearest pairs."""
        selection = Selection(place, query.scope.trusted_only)
        # Opening embedded Chroma would take several times the memory, and until then the ledger must be scanned.
        if table := self._hot.table(selection, query.state, load_now=self._index.is_costly_to_open):
            for count in (query.limit + _SPARE_CANDIDATES, max(2 * query.limit, _WIDE_SEARCH)):
                near = table.nearest(query.vector, count, query.before)
                found = self._fetch(query, [id for _, id in near], [place])
                if 2 * len(found) >= query.limit or (len(near) < count and query.before is not None):
                    return found
        return None

    def _from_index(self, query: _Query, places: list[Partition]) -> tuple[list[Candidate], int]:
        """Candidates, and the watermark past which the ledger must still be scanned."""
        limit = query.limit
        # A filter that most rows pass is slow in Chroma, so it is the last resort.
        for count, where in ((limit + limit // 5, None), (MAX_RESULTS, None), (MAX_RESULTS, _filter(places))):
            if (answer := self._index.query(query.state, query.vector, count, where)) is None:
                break
            ids, watermark = answer
            found = self._fetch(query, ids, places)
            if query.before is not None:
                return [candidate for candidate in found if candidate.seq < query.before], watermark
            if 2 * len(found) >= limit or len(ids) < min(count, MAX_RESULTS):
                return found, watermark
        return [], 0

    def _scan(self, query: _Query, places: list[Partition], after: int) -> list[Near]:
        wanted = narrowing_conditions(self._database, query.scope)
        return [
            near
            for place in places
            for near in self._exact.scan(place, wanted, query.vector, query.limit, after, query.before)
        ]

    def _with_prompt(
        self, query: _Query, prompt: str, scope: Scope, places: list[Partition]
    ) -> dict[str, Candidate]:
        """Pairs whose prompt differs at most in case and spacing: exact ones first, and then the newest."""
        least, greatest = fingerprint_range(prompt)
        rows = self._database.plain_rows(_WITH_PROMPT, least=least, greatest=greatest, tenant=scope.tenant)
        shown = [
            (seq, id)
            for seq, id, status, *place in rows
            if status == "accepted" and _is_among(tuple(place), places)
        ]
        found = self._fetch(query, _best(shown, MAX_K), places)
        found.sort(key=lambda c: (c.prompt == prompt, c.seq), reverse=True)
        return {c.id: c._replace(similarity=1.0, vector=query.vector) for c in found}

    def _handed(self, query: _Query, scope: Scope) -> list[Candidate]:
        shown = and_(readable_if_granted(self._database, scope), pairs.c.kind == scope.kind)
        handed = select(*_COLUMNS, shown).where(is_handed(self._database, scope))
        return _candidates([tuple(row) for row in self._database.rows(handed) if row[-1]], query.vector)

    def _fetch(self, query: _Query, ids: list[str], places: list[Partition]) -> list[Candidate]:
        if not ids:
            return []
        scope, seen = query.scope, passage_values(query.scope)
        by_ids = self._by_ids_and_passages if seen else self._by_ids
        read = self._database.plain_rows
        if filters := filter_conditions(scope):
            by_ids, read = by_ids.add_columns(and_(*filters)), self._database.rows
        fetched = read(by_ids, ids=ids, now=-math.inf if scope.now is None else scope.now, **seen)
        allowed = frozenset(places)
        rows = [
            row
            for row in map(tuple, fetched)
            if row[_STATUS] == "accepted"
            and all(row[len(_COLUMNS) :])
            and _is_among(_PARTITION(row), allowed)
        ]
        return _candidates(rows, query.vector)


def _is_among(place: Sequence[object], places: Sequence[Partition] | frozenset[Partition]) -> bool:
    return place in places or (None, *place[1:]) in places


def _filter(places: list[Partition]) -> MetadataFilter:
    """May match more than these partitions: Chroma Cloud allows few conditions, and the ledger checks anyway."""
    values = {name: {getattr(place, name) for place in places} for name in FILTERED_FIELDS}
    return {name: sorted(each) for name, each in values.items() if None not in each}


def _best(near: list[Near], limit: int) -> list[str]:
    return [id for _, id in sorted(near, reverse=True)[:limit]]


def _candidates(rows: list[tuple[object, ...]], vector: Vectors) -> list[Candidate]:
    if not rows:
        return []
    *columns, blobs = list(zip(*rows, strict=True))[: len(Candidate._fields) - 1]
    for flag in _FLAGS:
        columns[flag] = tuple(map(bool, columns[flag]))
    vectors = unpack(blobs)
    return list(
        map(Candidate._make, zip(*columns, vectors, np.vecdot(vectors, vector).tolist(), strict=True))
    )

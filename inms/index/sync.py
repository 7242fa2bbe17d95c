"""Keeps the Chroma collection in step with the ledger, wherever the collection lives."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import select

from inms.access.scope import Partition
from inms.errors import InmsError, InputError, StorageError, describe
from inms.index.backend import ForeignCollectionError, Mark, Opened, Site
from inms.ledger.database import Database
from inms.ledger.state import State, read_state
from inms.ledger.tables import AnyRow, pairs, unpack
from inms.runtime import failures
from inms.types import Vectors

if TYPE_CHECKING:
    from chromadb.api.models.Collection import Collection

# Chroma Cloud's quota for one result.
MOST_RESULTS = 300
# Embedded Chroma holds the interpreter lock while it writes, which stops every thread of the user's program.
_MOST_ROWS_HERE = 1_000

_FILTERED = ("domain", "tenant", "space", "kind")
_METADATA = (*_FILTERED, "unreviewed", "confidence", "evidence", "author", "model", "score", "created_at")
_CHANGES = select(
    *(pairs.c[name] for name in ("id", "seq", "status", "vector", "prompt", "answer", *_METADATA))
)


@dataclass(frozen=True)
class _Handle:
    """An open collection. It knows of no write past its own mark, so reads scan the ledger from there."""

    opened: Opened
    mark: Mark
    # Querying a collection that was opened empty can damage it.
    has_rows: bool


class Answer(NamedTuple):
    ids: list[str]
    watermark: int


class Index:
    def __init__(self, database: Database, site: Site, on_stale: Callable[[], None] = lambda: None) -> None:
        """`on_stale` is called when a read would go faster after a `sync`."""
        self._database = database
        self.site = site
        self._on_stale = on_stale
        self._handle: _Handle | None = None
        self._read_from = False

    def query(
        self, state: State, vector: Vectors, count: int, within: list[Partition] | None
    ) -> Answer | None:
        """Never waits for the collection to open. None: it cannot answer now, so scan the ledger."""
        handle = self._handle
        self._read_from = True
        if handle is None or not _is_for(handle.mark, state):
            self._on_stale()
            return None
        if handle.mark.watermark < state.head:
            self._on_stale()
        if not handle.has_rows:
            return None
        try:
            with self._explained():
                ids = self.site.nearest(handle.opened, vector, min(count, MOST_RESULTS), _filter(within))
        except InmsError as error:
            if handle is self._handle:
                failures.report("index", error)
                self._handle = None
                self._on_stale()
            return None
        return Answer(ids, handle.mark.watermark)

    def sync(self, wait: float, head: int, *, here: bool = False) -> bool:
        """Bring one batch of changes over. True if the collection then holds every change up to `head`.

        A long backlog goes to a helper process, unless `here`.
        """
        helper = self.site.helper
        if helper and not helper.wait(wait):
            return False
        with self._locked(wait) as held:
            if not held:
                return False
            if helper and (self.site.needs_helper or (helper.is_reliable and not here)):
                backlog = self._backlog(head)
                if backlog > (0 if self.site.needs_helper else _MOST_ROWS_HERE):
                    helper.start()
                    return False
            return self.site.needs_helper or self._sync(open_anyway=self._read_from) >= head

    def catch_up(self) -> None:
        head = read_state(self._database).head
        while not self.sync(self._database.timeout, head, here=True):
            pass

    def lag(self, state: State) -> int | None:
        """How many changes the collection lacks. None if it cannot be reached."""
        try:
            with self._explained():
                mark = self.site.read_mark()
        except StorageError as error:
            failures.report("index", error)
            return None
        return max(0, state.head - mark.watermark) if mark and _is_for(mark, state) else state.head

    def refuse_foreign(self) -> None:
        """Raise if the collection is another ledger's. A server that is down does not stop a pool opening."""
        try:
            with self._explained():
                self.site.read_mark()
        except ForeignCollectionError:
            raise
        except StorageError as error:
            failures.report("index", error)

    def rebuild(self) -> None:
        with self._locked(self._database.timeout, or_fail=True):
            self._swap(None)
            self.site.discard()

    @contextmanager
    def inspected(self) -> Iterator[tuple[Collection, int] | None]:
        """The collection as it is stored and its watermark, held still; None if there is no sound one."""
        if self.site.needs_helper:
            raise InputError(
                "Embedded Chroma hangs in a forked process. Run this in a new one, such as `inms doctor`."
            )
        with self._locked(self._database.timeout, or_fail=True):
            self._swap(None)
            if self._sound_mark(read_state(self._database)):
                self._sync(open_anyway=True)
            handle = self._handle
            yield (handle.opened.collection, handle.mark.watermark) if handle else None

    def close(self) -> None:
        self._swap(None)
        try:
            if self.site.helper:
                self.site.helper.stop()
        except StorageError as error:
            failures.report("index", error)

    def _backlog(self, head: int) -> int:
        state = read_state(self._database)
        mark = self._sound_mark(state)
        return min(head, state.head) - (mark.watermark if mark else 0) if state.space else 0

    def _sound_mark(self, state: State) -> Mark | None:
        mark = self.site.read_mark()
        if mark is None or mark.dirty or not _is_for(mark, state):
            return None
        # Ahead of the ledger: the ledger was put back from an older copy.
        return mark if mark.watermark <= state.head else None

    def _sync(self, open_anyway: bool) -> int:
        """Returns the watermark reached."""
        state = read_state(self._database)
        if state.space is None:
            return state.head
        mark = self._sound_mark(state)
        handle = self._handle if self._handle and self._handle.mark == mark else None
        if mark and mark.watermark == state.head and (handle or not open_anyway):
            return state.head
        after = mark.watermark if mark else 0
        changes = self._changes(after, state.head)
        watermark = changes[-1].seq if len(changes) == self.site.batch_rows else state.head
        self._advance(state, mark, handle, changes, watermark)
        return watermark

    def _advance(
        self,
        state: State,
        mark: Mark | None,
        handle: _Handle | None,
        changes: Sequence[AnyRow],
        watermark: int,
    ) -> None:
        # A crash while Chroma writes can leave files that crash whoever opens them. So the mark says "dirty"
        # meanwhile, and a collection found dirty is replaced unopened.
        writes = mark is None or watermark > mark.watermark or self.site.opening_writes
        if mark is None:
            assert state.space is not None
            mark = Mark(
                state.ledger_id, state.space, uuid.uuid4().hex, watermark=0, dirty=True, edition=state.edition
            )
            self._swap(None)
            opened = self.site.create(mark)
        else:
            if writes:
                self.site.write_mark(replace(mark, dirty=True))
            opened = handle.opened if handle else self.site.open(mark)
        try:
            self._apply(opened.collection, changes)
            has_rows = _warm(opened.collection)
            mark = replace(mark, watermark=watermark, dirty=False)
            if writes:
                self.site.write_mark(mark)
        except BaseException:
            self._handle = None
            opened.close()
            raise
        self._swap(_Handle(opened, mark, has_rows))

    def _changes(self, after: int, head: int) -> Sequence[AnyRow]:
        query = _CHANGES.where(pairs.c.seq > after, pairs.c.seq <= head).order_by(pairs.c.seq)
        return self._database.rows(query.limit(self.site.batch_rows))

    def _apply(self, collection: Collection, changes: Sequence[AnyRow]) -> None:
        if added := [row for row in changes if row.status == "accepted"]:
            collection.upsert(
                ids=[row.id for row in added],
                embeddings=unpack([row.vector for row in added]),
                documents=[self.site.document(f"{row.prompt}\n\n{row.answer}") for row in added],
                metadatas=[_metadata(row) for row in added],
            )
        if gone := [row.id for row in changes if row.status != "accepted"]:
            collection.delete(ids=gone)

    def _swap(self, handle: _Handle | None) -> None:
        old, self._handle = self._handle, handle
        if old and not (handle and handle.opened is old.opened):
            old.opened.close()

    @contextmanager
    def _locked(self, wait: float, or_fail: bool = False) -> Iterator[bool]:
        with self._explained(), self.site.lock(wait) as held:
            if or_fail and not held:
                raise StorageError(
                    f"Another process is writing the index at {self.site.location}. Try again."
                )
            yield held

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InmsError:
            raise
        except Exception as error:
            raise StorageError(
                f"The Chroma index at {self.site.location} failed: {describe(error)}. {self.site.remedy} "
                "Until it is back, reads use the ledger, and no pair is lost."
            ) from error


def _is_for(mark: Mark, state: State) -> bool:
    """An index from before a purge may hold erased text, on whichever host it is."""
    return (mark.ledger_id, mark.space, mark.edition) == (state.ledger_id, state.space, state.edition)


def _warm(collection: Collection) -> bool:
    """A handle's first query can rewrite the index files, so it is made here, under the lock."""
    some = collection.get(limit=1, include=["embeddings"])["embeddings"]
    if some is None or not len(some):
        return False
    collection.query(query_embeddings=some, n_results=1, include=[])
    return True


def _metadata(row: AnyRow) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in _METADATA}
    return {name: value for name, value in values.items() if value is not None} | {
        "prompt_chars": len(row.prompt)
    }


def _filter(partitions: list[Partition] | None) -> dict[str, Any] | None:
    """It may pass more than the partitions hold. Chroma Cloud takes few conditions, and the ledger checks anyway."""
    if not partitions:
        return None
    values = {name: {getattr(partition, name) for partition in partitions} for name in _FILTERED}
    return {"$and": [{name: {"$in": sorted(each)}} for name, each in values.items() if None not in each]}

"""Changes a pool's embedder. New vectors are staged while the pool stays in use, then swapped in at once."""

import time
import uuid
from collections.abc import Callable, Sequence

from sqlalchemy import Connection, delete, exists, func, select, update

from inms.ledger.changes import Changes
from inms.ledger.database import Database
from inms.ledger.tables import AnyRow, pack, pairs, staged_vectors, state
from inms.retrieval.embedders import TextEmbedder
from inms.retrieval.pool_embedder import PROBE
from inms.types import OPERATOR

_BATCH = 256
# Memories in review, retracted or superseded keep their vectors, since they may come back.
_EMBEDDED = pairs.c.vector.is_not(None)


class Reembedding:
    def __init__(self, database: Database, embedder: TextEmbedder) -> None:
        self._database = database
        self._embedder = embedder
        self._probe = probe = embedder.embed([PROBE])[0]
        # Two objects can share a name, so staged work is matched by the probe's signs as well.
        self._target = embedder.name + " " + "".join("+" if value > 0 else "-" for value in probe[:32])
        staged = exists().where(
            staged_vectors.c.pair_id == pairs.c.id, staged_vectors.c.target == self._target
        )
        self._unstaged = (_EMBEDDED, ~staged)

    def run(self, progress: Callable[[int, int], None]) -> int:
        count = select(func.count()).select_from(pairs)
        with self._database.read() as connection:
            total = connection.execute(count.where(_EMBEDDED)).scalar_one()
            done = total - connection.execute(count.where(*self._unstaged)).scalar_one()
        after = 0
        while True:
            progress(done, max(done, total))
            with self._database.read() as connection:
                rows = self._next(connection, after)
            if len(rows) < _BATCH:
                break
            staged = self._embed(rows)
            with self._database.write() as connection:
                self._stage(connection, staged)
            done, after = done + len(rows), rows[-1].seq
        done = self._swap(after)
        progress(done, done)
        return done

    def _swap(self, after: int) -> int:
        # Writers wait during this change, so that no pair slips in under the old embedder.
        with Changes(self._database, time.time).by(OPERATOR) as change:
            connection, name = change.connection, self._embedder.name
            while rows := self._next(connection, after):
                self._stage(connection, self._embed(rows))
            new = (
                select(staged_vectors.c.vector)
                .where(staged_vectors.c.pair_id == pairs.c.id)
                .scalar_subquery()
            )
            swapped = connection.execute(update(pairs).where(_EMBEDDED).values(vector=new))
            connection.execute(
                update(state).values(embedding_id=uuid.uuid4().hex, embedder=name, probe=pack(self._probe))
            )
            connection.execute(delete(staged_vectors))
            change.note("re-embedded", ["pool"], embedder=name)
            return swapped.rowcount

    def _next(self, connection: Connection, after: int) -> Sequence[AnyRow]:
        query = select(pairs.c.id, pairs.c.seq, pairs.c.prompt).where(pairs.c.seq > after, *self._unstaged)
        return connection.execute(query.order_by(pairs.c.seq).limit(_BATCH)).all()

    def _embed(self, rows: Sequence[AnyRow]) -> list[dict[str, object]]:
        vectors = self._embedder.embed([row.prompt for row in rows])
        return [
            {"pair_id": row.id, "target": self._target, "vector": pack(vector)}
            for row, vector in zip(rows, vectors, strict=True)
        ]

    def _stage(self, connection: Connection, staged: list[dict[str, object]]) -> None:
        insert = self._database.insert(staged_vectors)
        newer = {"target": insert.excluded.target, "vector": insert.excluded.vector}
        connection.execute(insert.on_conflict_do_update(index_elements=["pair_id"], set_=newer), staged)

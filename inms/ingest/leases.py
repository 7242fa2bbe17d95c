"""Which worker judges which pair. A worker holds its pairs for as long as it renews its lease."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, and_, delete, exists, or_, select, update

from inms.ledger.database import Database
from inms.ledger.tables import judge_calls, pairs, workers
from inms.types import Pair

LEASE_SECONDS = 10.0
# After this many rounds a failed pair is judged again only if it is offered again.
_MOST_FAILURES = 5
UNJUDGED = and_(
    pairs.c.status.in_(("pending", "failed")),
    or_(pairs.c.status == "pending", pairs.c.failures < _MOST_FAILURES),
)
_PAIR_COLUMNS = [pairs.c[name] for name in Pair.__dataclass_fields__]


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database

    def renew(self, worker: str) -> None:
        until = self._database.now + LEASE_SECONDS
        lease = self._database.insert(workers).values(id=worker, alive_until=until)
        with self._database.write() as connection:
            connection.execute(
                lease.on_conflict_do_update(index_elements=["id"], set_={"alive_until": until})
            )

    def resign(self, worker: str) -> None:
        gone = or_(workers.c.id == worker, workers.c.alive_until < self._database.now)
        with self._database.write() as connection:
            connection.execute(delete(workers).where(gone))

    def release(self, worker: str, pair_ids: Collection[str]) -> None:
        with self._database.write() as connection:
            mine = (pairs.c.id.in_(pair_ids), pairs.c.owner == worker)
            connection.execute(update(pairs).where(*mine).values(owner=None))

    def any_abandoned(self, rigour: int) -> bool:
        with self._database.read() as connection:
            return bool(connection.scalar(select(exists().where(self._abandoned(rigour)))))

    def adopt(self, worker: str, rigour: int, limit: int) -> list[tuple[Pair, int]]:
        """Take abandoned pairs that wait for a judge of at most this rigour; each with the rigour it wants."""
        abandoned = (
            select(pairs.c.id).where(self._abandoned(rigour)).order_by(pairs.c.created_at).limit(limit)
        )
        with self._database.write() as connection:
            ids = connection.scalars(abandoned.with_for_update(skip_locked=True, of=pairs)).all()
            take = update(pairs).where(pairs.c.id.in_(ids)).values(status="pending", owner=worker)
            rows = connection.execute(take.returning(*_PAIR_COLUMNS, pairs.c.rigour)).mappings().all()
        fields = [{column.name: row[column.name] for column in _PAIR_COLUMNS} for row in rows]
        return [(Pair(**values), row["rigour"]) for values, row in zip(fields, rows, strict=True)]

    def hurry_retries(self) -> None:
        waiting = (pairs.c.status == "failed", pairs.c.failures < _MOST_FAILURES, pairs.c.retry_at > 0)
        with self._database.read() as connection:
            if not connection.scalar(select(exists().where(*waiting))):
                return
        with self._database.write() as connection:
            connection.execute(update(pairs).where(*waiting).values(retry_at=0))

    def unjudged(self) -> set[str]:
        """Pairs that are pending, or due for another try."""
        query = select(pairs.c.id).where(or_(pairs.c.status == "pending", self._due_again()))
        with self._database.read() as connection:
            return set(connection.scalars(query))

    def spend_call(self, day: int, budget: int | None) -> bool:
        if budget == 0:
            return False
        count = self._database.insert(judge_calls).values(day=day, calls=1)
        count = count.on_conflict_do_update(
            index_elements=["day"],
            set_={"calls": judge_calls.c.calls + 1},
            where=None if budget is None else judge_calls.c.calls < budget,
        )
        with self._database.write() as connection:
            return connection.scalar(count.returning(judge_calls.c.calls)) is not None

    def _abandoned(self, rigour: int) -> ColumnElement[bool]:
        owned = exists().where(workers.c.id == pairs.c.owner, workers.c.alive_until > self._database.now)
        return and_(
            or_(and_(pairs.c.status == "pending", ~owned), self._due_again()), pairs.c.rigour <= rigour
        )

    def _due_again(self) -> ColumnElement[bool]:
        return and_(
            pairs.c.status == "failed",
            pairs.c.failures < _MOST_FAILURES,
            pairs.c.retry_at <= self._database.now,
        )

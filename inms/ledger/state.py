"""The ledger's one row of state."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from inms.ledger.database import Database
from inms.ledger.tables import state


class State(NamedTuple):
    ledger_id: str
    head: int
    embedding_id: str | None
    revision: int
    learned_embedding_id: str | None
    learned_seq: int
    rules: int
    edition: int

    @property
    def learning_is_current(self) -> bool:
        """False between a change of embedder and the first learning after it."""
        return self.learned_embedding_id == self.embedding_id


_READ = select(*(state.c[name] for name in State._fields))
_ADVANCE = update(state).values(head=state.c.head + bindparam("count")).returning(*_READ.selected_columns)


def read_state(database: Database) -> State:
    with database.read() as connection:
        return State(*connection.execute(_READ).one())


def lock_ledger(connection: Connection) -> None:
    """Make other writers wait until this transaction ends."""
    advance(connection, 0)


def advance(connection: Connection, count: int) -> State:
    """Take the next `count` sequence numbers, which end at the returned head.

    The row stays locked until the transaction ends, so numbers become visible in order and a watermark cannot
    skip one, as it could with a PostgreSQL sequence. Call this before touching pairs, to keep one lock order.
    """
    return State(*connection.execute(_ADVANCE, {"count": count}).one())

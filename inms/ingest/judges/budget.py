"""Counts the whole pool's calls to the user's model, against a daily limit."""

from dataclasses import dataclass

from sqlalchemy import select

from inms.ledger.database import Database
from inms.ledger.tables import judge_calls
from inms.protocols import Clock


@dataclass(eq=False)
class CallBudget:
    _database: Database
    _clock: Clock
    _limit: int | None

    def today(self) -> int:
        return int(self._clock() // 86_400)

    def spent_today(self) -> int:
        return self._database.value(select(judge_calls.c.calls).where(judge_calls.c.day == self.today())) or 0

    def spend(self) -> bool:
        """Count one call. False if today's budget has no room for it."""
        if self._limit == 0:
            return False
        count = self._database.insert(judge_calls).values(day=self.today(), calls=1)
        count = count.on_conflict_do_update(
            index_elements=["day"],
            set_={"calls": judge_calls.c.calls + 1},
            where=None if self._limit is None else judge_calls.c.calls < self._limit,
        )
        with self._database.write() as connection:
            return connection.scalar(count.returning(judge_calls.c.calls)) is not None

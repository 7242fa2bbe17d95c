"""The ledger's record of each call to a taught model, and the calibration that is drawn from it."""

import time
from dataclasses import asdict, dataclass

from sqlalchemy import bindparam, select, update

from inms.ledger.database import Database
from inms.ledger.tables import taught_calls
from inms.teaching.calibration import WINDOW, Calibration, Call, calibrate

_LATEST = (
    select(*(taught_calls.c[name] for name in Call._fields))
    .where(taught_calls.c.setup == bindparam("setup"))
    .order_by(taught_calls.c.created_at.desc())
    .limit(WINDOW)
)
# A calibration is drawn again after each comparison here, and otherwise after this many calls or seconds.
_FRESH_CALLS = 20
_FRESH_SECONDS = 30
_MAX_SETUPS = 256


@dataclass(frozen=True, kw_only=True)
class CallNote:
    """One row of `taught_calls`. It holds none of the user's text."""

    run_id: str
    domain: str
    agent: str
    setup: str
    student: str
    teacher: str
    quality: float
    answered_by: str
    reason: str
    signals: list[float] | None
    chance: float | None
    audit_rate: float | None
    student_input: int
    student_output: int
    teacher_input: int
    teacher_output: int
    injected: int
    spared_input: int
    spared_output: int


@dataclass
class _Cached:
    calibration: Calibration
    quality: float
    until: float
    calls_left: int = _FRESH_CALLS


class TeachingStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cached: dict[str, _Cached] = {}

    def calibration(self, setup: str, quality: float) -> Calibration:
        cached = self._cached.get(setup)
        if not (
            cached and cached.quality == quality and cached.calls_left and time.monotonic() < cached.until
        ):
            calls = [Call(*row) for row in reversed(self._database.rows(_LATEST, setup=setup))]
            cached = _Cached(calibrate(calls, quality), quality, time.monotonic() + _FRESH_SECONDS)
            if len(self._cached) >= _MAX_SETUPS:
                self._cached.clear()
            self._cached[setup] = cached
        cached.calls_left = max(0, cached.calls_left - 1)
        return cached.calibration

    def add(self, call: CallNote, agreed: bool | None, now: float) -> None:
        row = asdict(call) | {"agreed": agreed, "created_at": now}
        with self._database.write() as connection:
            self._database.insert_missing(connection, taught_calls, [row])
        if agreed is not None:
            self._cached.pop(call.setup, None)

    def set_agreed(self, call: CallNote, agreed: bool) -> None:
        with self._database.write() as connection:
            connection.execute(
                update(taught_calls).where(taught_calls.c.run_id == call.run_id).values(agreed=agreed)
            )
        self._cached.pop(call.setup, None)

"""The ledger's second write for a pair: the gate's verdict, and all that follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from inms.errors import EmbedderMismatchError
from inms.ledger import audit
from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.state import advance
from inms.ledger.tables import AnyRow, pack, pairs
from inms.moderation import conflicts as conflict_store
from inms.moderation.conflicts import Contest
from inms.protocols import Clock
from inms.types import Pair, Status, Vectors, Verdict

_FIRST_RETRY_SECONDS = 60
_GATE = "gate"

STANDING = [pairs.c[name] for name in ("id", "status", "score", "reason", "ranges", "reviewer")]
UPDATE_ONE = update(pairs).where(pairs.c.id == bindparam("pair_id"))
_BY_IDS = select(*STANDING, pairs.c.failures, pairs.c.standing, pairs.c.seq).where(
    pairs.c.id.in_(bindparam("ids", expanding=True))
)


class StepKey(NamedTuple):
    """One way into a trajectory: the text that was embedded, and what is found there."""

    prompt: str
    answer: str
    vector: Vectors


class Decision(NamedTuple):
    """Only a pair that passed has a `vector`. With no `gate`, the pair is heard again if it is offered again."""

    pair: Pair
    verdict: Verdict
    judge: str | None = None
    gate: str | None = None
    rubric: str | None = None
    vector: Vectors | None = None
    standing: float = 0
    depth: int = 0
    contest: Contest | None = None
    steps: Sequence[StepKey] = ()


def settle(
    database: Database, clock: Clock, decisions: Sequence[Decision], space: str | None
) -> list[Verdict]:
    """Record verdicts on pending pairs. A pair settled, retracted or forgotten meanwhile keeps what it has."""
    passed = sum(1 + len(decision.steps) for decision in decisions if decision.vector is not None)
    with database.write() as connection:
        state = advance(connection, passed)
        if passed and state.space != space:
            raise EmbedderMismatchError(
                "The pool was re-embedded meanwhile. Reopen it with its new embedder."
            )
        stored = {row.id: row for row in connection.execute(_BY_IDS, {"ids": [d.pair.id for d in decisions]})}
        pending = [decision for decision in decisions if stored[decision.pair.id].status == "pending"]
        change = Change(database, connection, _GATE, clock())
        _write(change, pending, stored, first_seq=state.head - passed + 1)
        verdicts = {decision.pair.id: _contested(change, decision) for decision in pending}
    return [verdicts.get(decision.pair.id) or verdict_of(stored[decision.pair.id]) for decision in decisions]


def verdict_of(row: AnyRow) -> Verdict:
    if row.status == "forgotten":
        return Verdict(status="skipped", reason="The pair was forgotten before it was judged.")
    if row.status == "retracted":
        reason = "This pair was retracted. Undo that, or forget the pair, to let it in again."
        return Verdict(status="rejected", id=row.id, score=row.score, reason=reason)
    ranges = {name: tuple(bounds) for name, bounds in (row.ranges or {}).items()}
    status: Status = "accepted" if row.status == "superseded" else row.status
    return Verdict(status=status, id=row.id, score=row.score, reason=row.reason, ranges=ranges)


def _write(change: Change, decisions: Sequence[Decision], stored: dict[str, AnyRow], first_seq: int) -> None:
    if not decisions:
        return
    connection, seq = change.connection, first_seq
    any_failed = any(decision.verdict.status == "failed" for decision in decisions)
    now = connection.execute(select(change.database.now)).scalar_one() if any_failed else 0
    changes = []
    for decision in decisions:
        row = stored[decision.pair.id]
        changes.append(_settled(decision, row, now) | {"seq": row.seq if decision.vector is None else seq})
        if decision.vector is not None:
            add_steps(connection, decision, seq + 1)
            seq += 1 + len(decision.steps)
    connection.execute(UPDATE_ONE, changes)
    audit.append(connection, (_entry(change, decision) for decision in decisions))


def _settled(decision: Decision, row: AnyRow, now: float) -> dict[str, object]:
    verdict = decision.verdict
    failed = verdict.status == "failed"
    return {
        "pair_id": verdict.id,
        "status": verdict.status,
        "score": verdict.score,
        "reason": verdict.reason,
        "ranges": dict(verdict.ranges),
        "judge": decision.judge,
        "gate": decision.gate,
        "rubric": decision.rubric,
        "confidence": decision.pair.confidence,
        "depth": decision.depth,
        # Feedback that came while the pair waited knows better than the gate.
        "standing": row.standing or decision.standing,
        "vector": None if decision.vector is None else pack(decision.vector),
        "owner": None,
        "failures": row.failures + failed,
        "retry_at": now + _FIRST_RETRY_SECONDS * 4**row.failures if failed else None,
    }


def add_steps(connection: Connection, decision: Decision, first_seq: int) -> None:
    run, verdict = decision.pair, decision.verdict
    shared = vars(replace(run, kind="step", sources=(), derived_from=())) | {
        "parent_id": run.id,
        "status": verdict.status,
        "score": verdict.score,
        "judge": decision.judge,
        "rubric": decision.rubric,
        "rigour": 0,
    }
    rows = [
        shared
        | step._asdict()
        | dict.fromkeys(("id", "fingerprint"), f"{run.id}.{place}")
        | {"seq": first_seq + place, "vector": pack(step.vector)}
        for place, step in enumerate(decision.steps)
    ]
    if rows:
        connection.execute(insert(pairs), rows)


def _entry(change: Change, decision: Decision) -> dict[str, object]:
    verdict = decision.verdict
    action = "held for review" if verdict.status == "review" else verdict.status
    return audit.entry(
        change.at, change.actor, action, decision.pair.id, judge=decision.judge, score=verdict.score
    )


def _contested(change: Change, decision: Decision) -> Verdict:
    verdict = decision.verdict
    rivals = conflict_store.hold(change, decision.contest) if decision.contest else []
    if not rivals and verdict.status != "review":
        return verdict
    [row] = change.rows(select(*STANDING).where(pairs.c.id == verdict.id))
    clash = f" It contradicts {', '.join(rivals)}." if rivals else ""
    outcome = {"review": " It waits for review.", "superseded": " A newer answer supersedes it."}
    return replace(verdict_of(row), reason=verdict.reason + clash + outcome.get(row.status, ""))

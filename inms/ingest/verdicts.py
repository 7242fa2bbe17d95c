"""The ledger's second write for a pair: the gate's verdict, and all that follows from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from inms.access.audiences import NOBODY
from inms.errors import EmbedderMismatchError
from inms.ingest.causes import explain_discarded
from inms.ingest.duplicates import Conditions, RetractedCopy, StoredPair, existing_verdict
from inms.ingest.retries import retry_delay
from inms.ingest.surplus import drop_surplus
from inms.ledger.changes import Change, advance, append_audit, audit_entry
from inms.ledger.database import Database
from inms.ledger.tables import AnyRow, pack, pairs, passages, runs
from inms.protocols import Clock
from inms.text.fingerprints import fingerprint, retired_fingerprint
from inms.types import Pair, Vectors, Verdict

# The actor in the audit trail.
_GATE = "gate"
_LOST = (
    "The ledger was restored or replaced before the pair was judged, and no longer has it. Offer it again."
)

STORED_PAIRS = select(*(pairs.c[name] for name in StoredPair._fields))
_UPDATE_ONE = update(pairs).where(pairs.c.id == bindparam("pair_id"))
_BY_IDS = STORED_PAIRS.add_columns(
    pairs.c.failures, pairs.c.standing, pairs.c.seq, pairs.c.fingerprint
).where(pairs.c.id.in_(bindparam("ids", expanding=True)))

# Finds and resolves a pair's conflicts within the transaction that accepts it, and returns the other sides' ids.
ConflictCheck: TypeAlias = Callable[[Change], list[str]]


class StepKey(NamedTuple):
    """One searchable step of a trajectory: the text that was embedded, and the action that was taken."""

    prompt: str
    answer: str
    vector: Vectors


class Decision(NamedTuple):
    """Only a pair that passed has a `vector`. With no `gate`, the pair is judged again if it is offered again."""

    pair: Pair
    verdict: Verdict
    judge: str | None = None
    gate: str | None = None
    rubric: str | None = None
    vector: Vectors | None = None
    standing: float = 0
    depth: int = 0
    conflict_check: ConflictCheck | None = None
    steps: Sequence[StepKey] = ()
    # Whether the checks changed the pair's text or audience.
    rewritten: bool = False
    plausibility: float | None = None


class VerdictStore:
    def __init__(self, database: Database, clock: Clock, answers_per_question: int) -> None:
        self._answers_per_question = answers_per_question
        self._database = database
        self._clock = clock

    def save(self, decisions: Sequence[Decision], embedding_id: str | None) -> dict[str, Verdict]:
        """Record verdicts on pending pairs. A pair that was judged, retracted or forgotten meanwhile stays so.

        One that got feedback meanwhile stays pending, and is missing from the result.
        """
        passed = sum(1 + len(decision.steps) for decision in decisions if decision.vector is not None)
        ids = [decision.pair.id for decision in decisions]
        with self._database.write() as connection:
            state = advance(connection, passed)
            if passed and state.embedding_id != embedding_id:
                raise EmbedderMismatchError(
                    "The pool was re-embedded meanwhile. Reopen it with its new embedder."
                )
            stored = {row.id: row for row in connection.execute(_BY_IDS, {"ids": ids})}
            lost = {id: Verdict(status="failed", reason=_LOST) for id in ids if id not in stored}
            waiting = {id for id, row in stored.items() if row.status == "pending"}
            pending = [decision for decision in decisions if decision.pair.id in waiting]
            outdated = {each.pair.id for each in pending if _got_feedback(each.pair, stored[each.pair.id])}
            pending = [decision for decision in pending if decision.pair.id not in outdated]
            change = Change(self._database, connection, _GATE, self._clock())
            verdicts = lost | {
                each.pair.id: verdict
                for each in pending
                if (verdict := _discard_or_rewrite(change, each, stored))
            }
            pending = [decision for decision in pending if decision.pair.id not in verdicts]
            _write(change, pending, stored, first_seq=state.head - passed + 1)
            add_passages(
                self._database, connection, {decision.pair.id: decision.pair for decision in pending}
            )
            added = [decision.pair for decision in pending if decision.vector is not None]
            surplus = drop_surplus(change, added, self._answers_per_question)
            if surplus:
                rows = change.rows(STORED_PAIRS.where(change.among(pairs.c.id, surplus.intersection(ids))))
                verdicts |= {row.id: stored_pair(row).verdict() for row in rows}
            verdicts |= {
                each.pair.id: _after_conflicts(change, each, stored[each.pair.id])
                for each in pending
                if each.pair.id not in surplus
            }
        return {id: verdicts.get(id) or stored_pair(stored[id]).verdict() for id in ids if id not in outdated}


def _got_feedback(pair: Pair, row: AnyRow) -> bool:
    return (pair.verification, pair.refuted) != (row.verification, row.refuted)


def stored_pair(row: AnyRow) -> StoredPair:
    """From a row of `STORED_PAIRS`, to which further columns may have been added."""
    return StoredPair(*row[: len(StoredPair._fields)])


def add_passages(database: Database, connection: Connection, by_id: Mapping[str, Pair]) -> None:
    rows = [passage._asdict() | {"pair_id": id} for id, pair in by_id.items() for passage in pair.passages]
    database.insert_missing(connection, passages, rows)


def _discard_or_rewrite(change: Change, decision: Decision, stored: Mapping[str, AnyRow]) -> Verdict | None:
    """Store any change that the checks made to a pair's text or audience. A verdict means that it was discarded."""
    pair = decision.pair
    if pair.audience == NOBODY:
        return _discard(change, pair, Verdict(status="skipped", reason=explain_discarded(str(pair.sharing))))
    new = fingerprint(pair.prompt, pair.answer, pair.audience)
    # A pair that was dropped as one answer too many gave up its fingerprint.
    is_back = stored[pair.id].fingerprint == pair.id
    if not (decision.rewritten or is_back) or new == stored[pair.id].fingerprint:
        return None
    if decision.vector is None:
        # A run that failed must not bar a later one with the same steps and other values.
        new = retired_fingerprint(new, pair.id)
    place = (pairs.c[name] == getattr(pair, name) for name in ("tenant", "domain", "space"))
    for row in change.rows(STORED_PAIRS.where(pairs.c.fingerprint == new, pairs.c.id != pair.id, *place)):
        # Only now does it turn out to be a duplicate. One that was retracted stays out.
        same, conditions = stored_pair(row), Conditions(gate="")
        retracted = [RetractedCopy(same, by_id=True)] if same.status == "retracted" else []
        if verdict := existing_verdict(same, pair, conditions, retracted):
            return _discard(change, pair, verdict)
        change.connection.execute(
            _UPDATE_ONE, {"pair_id": same.id, "fingerprint": retired_fingerprint(new, same.id)}
        )
    texts = {name: getattr(pair, name) for name in ("prompt", "answer", "evidence")}
    change.connection.execute(_UPDATE_ONE, texts | {"pair_id": pair.id, "fingerprint": new})
    return None


def _discard(change: Change, pair: Pair, verdict: Verdict) -> Verdict:
    change.forget([pair.id], "discarded", cause=pair.sharing)
    change.connection.execute(
        _UPDATE_ONE, {"pair_id": pair.id, "sharing": pair.sharing, "audience": pair.audience}
    )
    # A stored verdict's reason may quote its pair, so it is not copied.
    reason = (
        verdict.reason if verdict.status != "rejected" else "The same pair was rejected or retracted before."
    )
    its_run = update(runs).where(runs.c.id == pair.run_id, runs.c.pair_id == pair.id)
    change.connection.execute(
        its_run.values(status=verdict.status, reason=reason, pair_id=verdict.id or pair.id)
    )
    return replace(verdict, sharing=pair.sharing)


def _write(change: Change, decisions: Sequence[Decision], stored: dict[str, AnyRow], first_seq: int) -> None:
    if not decisions:
        return
    connection, seq = change.connection, first_seq
    any_failed = any(decision.verdict.status == "failed" for decision in decisions)
    now = connection.execute(select(change.database.now)).scalar_one() if any_failed else 0
    changes = []
    for decision in decisions:
        row = stored[decision.pair.id]
        changes.append(_new_values(decision, row, now) | {"seq": row.seq if decision.vector is None else seq})
        if decision.vector is not None:
            add_steps(connection, decision, seq + 1)
            seq += 1 + len(decision.steps)
    connection.execute(_UPDATE_ONE, changes)
    append_audit(connection, (_entry(change, decision) for decision in decisions))


def _new_values(decision: Decision, row: AnyRow, now: float) -> dict[str, object]:
    verdict = decision.verdict
    failed = verdict.status == "failed"
    return {
        "pair_id": verdict.id,
        "status": verdict.status,
        "score": verdict.score,
        "reason": row.reason if row.refuted and row.reason else verdict.reason,
        "verification": decision.pair.verification if decision.vector is None else verdict.verification,
        "plausibility": decision.plausibility,
        "ranges": dict(verdict.ranges),
        "judge": decision.judge,
        "gate": decision.gate,
        "rubric": decision.rubric,
        "confidence": decision.pair.confidence,
        **{name: getattr(decision.pair, name) for name in ("user", "audience", "passages", "sharing")},
        # Its document may have been invalidated while it waited.
        "expires_at": min(
            (at for at in (decision.pair.expires_at, row.expires_at) if at is not None), default=None
        ),
        "depth": decision.depth,
        # Feedback that arrived while the pair was pending overrides the initial standing.
        "standing": row.standing or decision.standing,
        "vector": None if decision.vector is None else pack(decision.vector),
        "owner": None,
        "failures": row.failures + failed,
        "retry_at": now + retry_delay(row.failures) if failed else None,
    }


def add_steps(connection: Connection, decision: Decision, first_seq: int) -> None:
    run, verdict = decision.pair, decision.verdict
    shared = vars(replace(run, kind="step", sources=(), derived_from=())) | {
        "parent_id": run.id,
        "status": verdict.status,
        "score": verdict.score,
        "verification": verdict.verification,
        "judge": decision.judge,
        "rubric": decision.rubric,
        "judge_strength": 0,
    }
    rows = [
        shared
        | step._asdict()
        | dict.fromkeys(("id", "fingerprint"), f"{run.id}.{place}")
        | {"seq": first_seq + place, "vector": pack(step.vector)}
        for place, step in enumerate(decision.steps)
    ]
    if rows:
        # A trajectory that was withdrawn and is now shared again has its old steps.
        connection.execute(delete(pairs).where(pairs.c.parent_id == run.id))
        connection.execute(insert(pairs), rows)


def _entry(change: Change, decision: Decision) -> dict[str, object]:
    verdict = decision.verdict
    action = "held for review" if verdict.status == "review" else verdict.status
    return audit_entry(
        change.at, change.actor, action, decision.pair.id, judge=decision.judge, score=verdict.score
    )


def _after_conflicts(change: Change, decision: Decision, before: AnyRow) -> Verdict:
    verdict = (
        replace(decision.verdict, reason=before.reason or decision.verdict.reason)
        if before.refuted
        else decision.verdict
    )
    conflicting = decision.conflict_check(change) if decision.conflict_check else []
    if not conflicting and verdict.status != "review":
        return verdict
    [row] = change.rows(STORED_PAIRS.where(pairs.c.id == verdict.id))
    if (after := stored_pair(row)).lost_in_review:
        return after.verdict()
    conflict = f" It contradicts {', '.join(conflicting)}." if conflicting else ""
    outcome = {"review": " It waits for review.", "superseded": " A newer answer supersedes it."}
    return replace(after.verdict(), reason=verdict.reason + conflict + outcome.get(row.status, ""))

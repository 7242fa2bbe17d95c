"""The ledger's writes for a pair: stored as pending, settled by a verdict, forgotten."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from inms.errors import EmbedderMismatchError, InputError
from inms.records import COMMON, Pair, RunNote, Vectors, Verdict
from inms.storage.database import Database
from inms.storage.fingerprints import fingerprint
from inms.storage.schema import AnyRow, pack, pairs, runs, staged_vectors
from inms.storage.state import advance

_FIRST_RETRY_SECONDS = 60

_STANDING = (pairs.c.id, pairs.c.status, pairs.c.score, pairs.c.reason, pairs.c.ranges, pairs.c.gate)
_SAME_PAIR = select(*_STANDING).where(
    pairs.c.domain == bindparam("domain"),
    pairs.c.tenant == bindparam("tenant"),
    pairs.c.fingerprint == bindparam("fingerprint"),
)
_ANY_TENANT = (
    select(pairs.c.id)
    .where(pairs.c.domain == bindparam("domain"), pairs.c.tenant > COMMON, pairs.c.status != "forgotten")
    .limit(1)
)
_AMONG_IDS = pairs.c.id.in_(bindparam("ids", expanding=True))
_BY_IDS = select(*_STANDING, pairs.c.failures, pairs.c.standing).where(_AMONG_IDS)
_ANSWERS = select(pairs.c.answer).where(_AMONG_IDS)
_UPDATE_ONE = update(pairs).where(pairs.c.id == bindparam("pair_id"))


class Claim(NamedTuple):
    """Who will judge new pairs, and how."""

    owner: str
    rigour: int
    gate: str


class Decision(NamedTuple):
    verdict: Verdict
    judge: str
    gate: str
    vector: Vectors | None
    standing: float = 0


class Intake:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert_pair = database.insert(pairs).on_conflict_do_nothing().returning(pairs.c.id)
        self._insert_run = database.insert(runs).on_conflict_do_nothing()

    def store(self, offered: Sequence[Pair], claim: Claim, run: RunNote | None) -> list[str | Verdict]:
        """For each pair, the id under which it now waits for the judge, or the verdict that it already has."""
        rows: list[dict[str, Any]] = [
            vars(pair)
            | {
                "fingerprint": fingerprint(pair.prompt, pair.answer),
                "status": "pending",
                "owner": claim.owner,
                "rigour": claim.rigour,
            }
            for pair in offered
        ]
        # In one order, so that two batches on PostgreSQL cannot wait on each other.
        in_order = sorted(rows, key=lambda row: row["fingerprint"])
        with self._database.write() as connection:
            new = set(connection.scalars(self._insert_pair, in_order))
            outcomes = {
                row["id"]: row["id"] if row["id"] in new else _meet_again(connection, row, claim)
                for row in in_order
            }
            if run:
                self._note(connection, run, outcomes[offered[0].id])
        return [outcomes[pair.id] for pair in offered]

    def note_run(self, run: RunNote, verdict: Verdict) -> None:
        with self._database.write() as connection:
            self._note(connection, run, verdict)

    def _note(self, connection: Connection, run: RunNote, outcome: str | Verdict) -> None:
        if isinstance(outcome, str):
            result = {"pair_id": outcome, "status": None, "reason": None}
        else:
            # A stored verdict's reason may quote the pair, which must be erasable in one place.
            own = outcome.id is None or outcome.status == "duplicate"
            result = {
                "pair_id": outcome.id,
                "status": outcome.status,
                "reason": outcome.reason if own else None,
            }
        connection.execute(self._insert_run, vars(run) | result)

    def holds_tenants(self, domain: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(_ANY_TENANT, {"domain": domain}) is not None

    def answers(self, ids: Sequence[str]) -> Sequence[str]:
        with self._database.read() as connection:
            return connection.execute(_ANSWERS, {"ids": list(ids)}).scalars().all()

    def settle(self, decisions: Sequence[Decision], space: str | None) -> list[Verdict]:
        """Record verdicts on pending pairs. A pair settled or forgotten meanwhile keeps what it has."""
        accepted = sum(decision.vector is not None for decision in decisions)
        with self._database.write() as connection:
            state = advance(connection, accepted)
            if accepted and state.space != space:
                raise EmbedderMismatchError(
                    "The pool was re-embedded meanwhile. Reopen it with its new embedder."
                )
            numbers = iter(range(state.head - accepted + 1, state.head + 1))
            ids = [decision.verdict.id for decision in decisions]
            stored = {row.id: row for row in connection.execute(_BY_IDS, {"ids": ids})}
            any_failed = any(decision.verdict.status == "failed" for decision in decisions)
            now = connection.execute(select(self._database.now)).scalar_one() if any_failed else 0
            verdicts, changes = [], []
            for decision in decisions:
                row = stored[decision.verdict.id]
                if row.status != "pending":
                    verdicts.append(_verdict_of(row))
                    continue
                verdicts.append(decision.verdict)
                seq = None if decision.vector is None else next(numbers)
                # Feedback that came while the pair waited knows better than the gate.
                standing = row.standing or decision.standing
                changes.append(_settled(decision, seq, row.failures, now) | {"standing": standing})
            if changes:
                connection.execute(_UPDATE_ONE, changes)
        return verdicts

    def forget(self, pair_id: str) -> None:
        """The row stays, emptied, so that every index and cache learns of the removal."""
        with self._database.write() as connection:
            emptied = {"prompt": "", "answer": "", "reason": "", "vector": None, "fingerprint": pair_id}
            change = emptied | {"pair_id": pair_id, "status": "forgotten", "seq": advance(connection, 1).head}
            if not connection.execute(_UPDATE_ONE, change).rowcount:
                raise InputError(f"The pool has no memory {pair_id!r}. Pass the id of a hit or a verdict.")
            connection.execute(delete(staged_vectors).where(staged_vectors.c.pair_id == pair_id))


def _meet_again(connection: Connection, offered: dict[str, Any], claim: Claim) -> str | Verdict:
    row = connection.execute(_SAME_PAIR, offered).one_or_none()
    if row is None:
        return Verdict(status="skipped", reason="The same pair was being forgotten at that moment.")
    if row.status == "rejected" and row.gate == claim.gate:
        return _verdict_of(row)
    if row.status not in ("accepted", "pending"):
        # It was never scored, or not by this gate: it starts again as the new writer's, unless another is quicker.
        renewed = {name: value for name, value in offered.items() if name != "id"}
        unchanged = _UPDATE_ONE.where(pairs.c.status == row.status)
        if connection.execute(
            unchanged, renewed | {"pair_id": row.id, "failures": 0, "score": None}
        ).rowcount:
            return str(row.id)
    return Verdict(status="duplicate", id=row.id, score=row.score, reason="The pool already has this pair.")


def _settled(decision: Decision, seq: int | None, failures: int, now: float) -> dict[str, object]:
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
        "seq": seq,
        "vector": None if decision.vector is None else pack(decision.vector),
        "owner": None,
        "failures": failures + failed,
        "retry_at": now + _FIRST_RETRY_SECONDS * 4**failures if failed else None,
    }


def _verdict_of(row: AnyRow) -> Verdict:
    if row.status == "forgotten":
        return Verdict(status="skipped", reason="The pair was forgotten before it was judged.")
    ranges = {name: tuple(bounds) for name, bounds in (row.ranges or {}).items()}
    return Verdict(status=row.status, id=row.id, score=row.score, reason=row.reason, ranges=ranges)

"""What it does to the ledger when an answer turns out right or wrong."""

from sqlalchemy import case, select, update

from inms.ledger.changes import LIVE, Change
from inms.ledger.records import PAIRS, pair_of
from inms.ledger.tables import IS_HELD, AnyRow, pairs, retracted, runs
from inms.moderation.conflicts import update_superseded
from inms.moderation.copies import Near, copies_of
from inms.text.comparison import is_same_answer
from inms.types import KINDS, PROVEN, Pair
from inms.verification.targets import Target

_STATE = select(
    *pairs.c["id", "answer", "status", "verification", "refuted", "reviewer", "superseded_by", "clashed"],
    IS_HELD.label("is_held"),
)
# Good news also ends the setback of an answer that copied another.
_VERIFIED = {
    "verification": case((pairs.c.verification == "correction", "correction"), else_="outcome"),
    "plausibility": None,
    "refuted": False,
    "standing": case((pairs.c.standing < 0, 0), else_=pairs.c.standing),
}


def note_outcome(change: Change, target: Target, good: bool) -> None:
    """The latest outcome of each run shows whether unchecked memories do harm in its domain."""
    run_id = target.run.id if target.run else target.pair and target.pair.run_id
    if run_id:
        change.connection.execute(update(runs).where(runs.c.id == run_id).values(outcome=good))


def verify(change: Change, target: Target, owner: str) -> list[Pair]:
    """Mark the target's work as right. Returns what was not shared, which `owner` must now put through the gate."""
    again: list[Pair] = []
    for row in _work_of(change, target):
        if _is_overruled(change, row):
            continue
        if row.status == "superseded" and not row.superseded_by:
            # It was dropped as one answer too many, and the same one may have been kept since.
            kept = [
                copy.id for copy in copies_of(change, row.id, {}) if is_same_answer(copy.answer, row.answer)
            ]
            row = change.rows(_STATE.where(pairs.c.id == kept[0]))[0] if kept else row
        if row.status == "accepted" and row.verification not in PROVEN:
            change.move([row.id], **_VERIFIED)
        elif _was_kept_out(row):
            waiting = {
                "status": "pending",
                "owner": owner,
                "failures": 0,
                "judge_strength": 0,
                "vector": None,
            }
            change.move([row.id], **_VERIFIED, **waiting, superseded_by=None)
            again += map(pair_of, change.rows(PAIRS.where(pairs.c.id == row.id)))
        else:
            change.connection.execute(update(pairs).where(pairs.c.id == row.id).values(_VERIFIED))
    return again


def refute(change: Change, target: Target, near: Near, reason: str) -> None:
    """Withdraw the target's work, and the copies of its answer."""
    copies = [row.id for row in copies_of(change, target.answer_id, near)] if target.answer_id else []
    rows = [*_work_of(change, target), *change.rows(_STATE.where(change.among(pairs.c.id, copies)))]
    ids = [row.id for row in rows if not _is_overruled(change, row)]
    # A pending pair is rejected by whoever judges it.
    shown = [row.id for row in rows if row.status in ("accepted", "review", "superseded")]
    change.move(shown, status="rejected", vector=None)
    change.connection.execute(
        update(pairs)
        .where(change.among(pairs.c.id, ids))
        .values(refuted=True, reason=reason, superseded_by=None)
    )
    # Undoing a retraction must not bring back what is now known to be wrong.
    undone = update(retracted).where(change.among(retracted.c.pair_id, ids))
    change.connection.execute(
        undone.where(retracted.c.status.in_(("accepted", "review"))).values(status="rejected")
    )
    change.note("withdrawn", shown)
    if any(row.clashed for row in rows):
        update_superseded(change)


def _work_of(change: Change, target: Target) -> list[AnyRow]:
    """Its answer and, for a run, also the steps or the method that it shared."""
    conditions = [pairs.c.id == target.answer_id] if target.answer_id else []
    conditions += [pairs.c.run_id == target.run.id] if target.run else []
    kept = ((pairs.c.kind + "").in_(KINDS), pairs.c.status + "" != "forgotten")
    return list(
        {row.id: row for each in conditions for row in change.rows(_STATE.where(each, *kept))}.values()
    )


def _is_overruled(change: Change, row: AnyRow) -> bool:
    """A reviewer's rejection, and a correction that still stands, outweigh feedback."""
    if row.status == "rejected" and row.reviewer and not row.refuted:
        return True
    winner = select(pairs.c.id).where(
        pairs.c.id == row.superseded_by, pairs.c.status.in_((*LIVE, "superseded"))
    )
    return bool(row.refuted and row.superseded_by and change.rows(winner))


def _was_kept_out(row: AnyRow) -> bool:
    if row.status == "superseded":
        # Otherwise it lost a conflict, which is for the domain's policy to decide.
        return bool(row.refuted or not row.superseded_by)
    return bool(row.is_held) or row.status in ("rejected", "skipped", "failed")

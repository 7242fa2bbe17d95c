"""Which memory supersedes which. A loser keeps its winner's id, so that it can come back, and go again."""

from collections.abc import Collection, Iterator

from sqlalchemy import select

from inms.ledger.changes import Change
from inms.ledger.tables import AnyRow, conflicts, pairs

_ROWS = select(pairs.c.id, pairs.c.status, pairs.c.superseded_by, pairs.c.needs_review)


def supersede(change: Change, losers: Collection[str], winner: str, *, by_review: bool = False) -> None:
    """What a reviewer ruled against comes back only through review."""
    change.move(losers, status="superseded", superseded_by=winner, needs_review=by_review)
    change.note("superseded", losers, by=winner)


def settle(change: Change) -> list[str]:
    """Call when winners were withdrawn or restored. Returns the memories that are shared again.

    Erasing a winner does not say that it was wrong, so what it superseded stays out.
    """
    rows = {
        row.id: row
        for which in (
            pairs.c.status == "superseded",
            pairs.c.id.in_(select(conflicts.c.older_id)),
            pairs.c.id.in_(select(conflicts.c.newer_id)),
        )
        for row in change.rows(_ROWS.where(which))
    }
    winners = {row.superseded_by for row in rows.values() if row.superseded_by} - rows.keys()
    rows |= {row.id: row for row in change.rows(_ROWS.where(change.among(pairs.c.id, winners)))}
    back, gone = list[AnyRow](), list[str]()
    for row in rows.values():
        above = {winner.status for winner in _winners_over(row, rows)}
        if above & {"accepted", "superseded"}:
            gone += [row.id] if row.status in ("accepted", "review") else []
        elif above and "forgotten" not in above and row.status == "superseded":
            back.append(row)
    shared = [row.id for row in back if not row.needs_review]
    change.move(gone, status="superseded")
    change.move(shared, status="accepted")
    change.move([row.id for row in back if row.needs_review], status="review")
    change.note("superseded", gone)
    change.note("revived", [row.id for row in back])
    return shared


def _winners_over(row: AnyRow, rows: dict[str, AnyRow]) -> Iterator[AnyRow]:
    seen = {row.id}
    while row.superseded_by in rows and row.superseded_by not in seen:
        row = rows[row.superseded_by]
        seen.add(row.id)
        yield row

"""Clashes between answers. They are found under the ledger's lock, so two writers cannot miss each other."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, delete, or_, select, update

from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.fingerprints import fingerprints_of
from inms.ledger.tables import AnyRow, conflicts, pairs, unpack
from inms.moderation.supersession import supersede

# Flagging every couple among many answers to one question would be quadratic, and tell no more.
_MOST_RIVALS = 20
_IN_PLAY = ("accepted", "review")
_FIELDS = ("id", "seq", "status", "prompt", "answer", "created_at", "unreviewed", "vector")
_PLACE = ("domain", "tenant", "space", "kind")
_ROWS = select(*(pairs.c[name] for name in _FIELDS + _PLACE))

older, newer = pairs.alias("older"), pairs.alias("newer")
OPEN = (
    select(conflicts)
    .join(older, older.c.id == conflicts.c.older_id)
    .join(newer, newer.c.id == conflicts.c.newer_id)
    # Adding "" has SQLite start from the few conflicts, and not from every accepted pair.
    .where(~conflicts.c.dismissed, (older.c.status + "").in_(_IN_PLAY), (newer.c.status + "").in_(_IN_PLAY))
)


class Contest(NamedTuple):
    """How to find one pair's rivals, and what then: "flag", "newest", "review", or "prevail" over them.

    Rivals are sought among pairs with its very prompt, `near_ids`, and those accepted past `searched_to`.
    """

    pair_id: str
    outcome: str
    is_rival: Callable[[str, str, float], bool]
    near_ids: Sequence[str] = ()
    searched_to: int | None = None
    least_cosine: float = 1
    kept_since: float | None = None


def hold(change: Change, contest: Contest) -> list[str]:
    """Settle the pair's clashes with those accepted before it. Returns its rivals."""
    [own] = change.rows(_ROWS.where(pairs.c.id == contest.pair_id))
    rivals = _rivals(change, contest, own) if own.status in _IN_PLAY else []
    if not rivals:
        return []
    ids = [rival.id for rival in rivals]
    rows = [
        {"older_id": first.id, "newer_id": second.id, "created_at": change.at, "dismissed": False}
        for first, second in (sorted((own, rival), key=_age) for rival in rivals)
    ]
    change.connection.execute(change.database.insert(conflicts).on_conflict_do_nothing(), rows)
    change.connection.execute(update(pairs).where(pairs.c.id.in_([own.id, *ids])).values(clashed=True))
    change.note("clashed", [own.id], rivals=ids)
    if own.status == "accepted":
        _rule(change, contest.outcome, own, rivals)
    return ids


def dismiss(change: Change, older_id: str, newer_id: str) -> None:
    change.connection.execute(update(conflicts).where(is_between(older_id, newer_id)).values(dismissed=True))
    change.note("kept both", [older_id, newer_id])


def clear(change: Change, pair_id: str) -> None:
    """For a pair whose text has changed."""
    either = or_(conflicts.c.older_id == pair_id, conflicts.c.newer_id == pair_id)
    change.connection.execute(delete(conflicts).where(either))


def is_between(older_id: str, newer_id: str) -> ColumnElement[bool]:
    return and_(conflicts.c.older_id == older_id, conflicts.c.newer_id == newer_id)


def rivals_of(
    database: Database, connection: Connection, ids: Collection[str], *, shared_only: bool = False
) -> dict[str, tuple[str, ...]]:
    """For each id, its rivals in open conflicts. `shared_only` leaves out those that wait for review."""
    found: dict[str, tuple[str, ...]] = dict.fromkeys(ids, ())
    for own, other in ((older, newer), (newer, older)) if ids else ():
        query = OPEN.with_only_columns(own.c.id, other.c.id, other.c.status)
        for id, rival, status in connection.execute(query.where(database.among(own.c.id, list(ids)))):
            if status == "accepted" or not shared_only:
                found[id] += (rival,)
    return found


def _rule(change: Change, outcome: str, own: AnyRow, rivals: Sequence[AnyRow]) -> None:
    # Work that user-facing agents cannot read must not push out work that they can.
    unseen = own.unreviewed and not all(rival.unreviewed for rival in rivals)
    if outcome == "review" or (outcome == "newest" and unseen):
        change.move([own.id], status="review")
        change.note("held for review", [own.id])
    elif outcome != "flag":
        newest = max(own, *rivals, key=_age) if outcome == "newest" else own
        supersede(
            change,
            [rival.id for rival in rivals] if newest is own else [own.id],
            newest.id,
            by_review=outcome == "prevail",
        )


def _rivals(change: Change, contest: Contest, own: AnyRow) -> list[AnyRow]:
    vector = unpack([own.vector])[0]
    place = [pairs.c[name] == getattr(own, name) for name in _PLACE]
    near_ids = list(contest.near_ids)
    if contest.searched_to is not None:
        since = (pairs.c.seq > contest.searched_to, pairs.c.seq < own.seq, pairs.c.vector.is_not(None))
        if meanwhile := change.rows(select(pairs.c.id, pairs.c.vector).where(*place, *since)):
            close = unpack([row.vector for row in meanwhile]) @ vector >= contest.least_cosine
            near_ids += [row.id for row, is_close in zip(meanwhile, close, strict=True) if is_close]
    asking: list[ColumnElement[bool]] = [pairs.c.fingerprint.between(*fingerprints_of(own.prompt))]
    asking += [change.among(pairs.c.id, near_ids)] if near_ids else []
    found = {row.id: row for condition in asking for row in change.rows(_earlier(own).where(condition))}
    return [
        row
        for row in found.values()
        if (contest.kept_since is None or row.created_at >= contest.kept_since)
        and contest.is_rival(row.prompt, row.answer, float(unpack([row.vector])[0] @ vector))
    ]


def _earlier(own: AnyRow) -> Select[*tuple[object, ...]]:
    beside = [pairs.c[name] + "" == getattr(own, name) for name in _PLACE]
    earlier = _ROWS.where(*beside, pairs.c.status + "" == "accepted", pairs.c.seq + 0 < own.seq)
    return earlier.order_by((pairs.c.seq + 0).desc()).limit(_MOST_RIVALS)


def _age(row: AnyRow) -> tuple[float, int]:
    return row.created_at, row.seq

"""What becomes of a pair that the ledger already holds, when it is offered again."""

from __future__ import annotations

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from inms.ingest.verdicts import STANDING, verdict_of
from inms.ledger.fingerprints import fingerprint, fingerprints_of
from inms.ledger.tables import AnyRow, pairs, retracted, retractions
from inms.types import Verdict

_ABOUT = ("gate", "author", "created_at", "unreviewed", "needs_review", "superseded_by")
_PLACE = ("tenant", "domain", "space")
_TWIN = select(*STANDING, *(pairs.c[name] for name in _ABOUT)).where(
    *(pairs.c[name] == bindparam(name) for name in ("fingerprint", *_PLACE))
)
_RETRACTED = (
    select(*STANDING, pairs.c.author, pairs.c.prompt, pairs.c.answer, retractions.c.criteria)
    .join(retracted, retracted.c.pair_id == pairs.c.id)
    .join(retractions, retractions.c.id == retracted.c.retraction_id)
    .where(pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest")))
    .where(*(pairs.c[name] + "" == bindparam(name) for name in _PLACE), retractions.c.undone_at.is_(None))
)


class Terms(NamedTuple):
    """`gate` identifies the judge that would hear it. A file's pairs are old news, and outrank nothing."""

    gate: str
    kept_since: float | None = None
    from_file: bool = False


def twin_of(connection: Connection, offered: dict[str, Any]) -> AnyRow | None:
    return connection.execute(_TWIN, offered).one_or_none()


def as_it_stands(
    connection: Connection, twin: AnyRow, offered: dict[str, Any], terms: Terms
) -> Verdict | None:
    """The verdict that its twin gives the pair, or None if it deserves a hearing of its own."""
    if twin.status == "forgotten":
        reason = f"A reviewer corrected this pair. The memory {twin.superseded_by} has its place."
        return Verdict(status="rejected", reason=reason)
    if twin.status in ("accepted", "pending", "review"):
        return duplicate(twin) if terms.from_file or not _is_out_of_sight(twin, offered, terms) else None
    if twin.status == "superseded" and terms.from_file:
        return duplicate(twin)
    # A reviewer's word holds under any gate.
    if twin.status == "rejected" and (twin.gate == terms.gate or twin.reviewer):
        return verdict_of(twin)
    return _barred(connection, offered, terms) if twin.status == "retracted" else None


def duplicate(twin: AnyRow) -> Verdict:
    return Verdict(status="duplicate", id=twin.id, score=twin.score, reason="The pool already has this pair.")


def _is_out_of_sight(twin: AnyRow, offered: dict[str, Any], terms: Terms) -> bool:
    """Whether readers of the new pair would be told that the pool has what they cannot recall."""
    expired = terms.kept_since is not None and twin.created_at < terms.kept_since
    # One that waits only for its clash to be settled would meet the same clash.
    held = twin.status in ("review", "pending") and twin.needs_review
    hidden = held or (twin.unreviewed and not offered["unreviewed"])
    return bool(expired or (hidden and not offered["needs_review"]))


def _barred(connection: Connection, offered: dict[str, Any], terms: Terms) -> Verdict | None:
    """Where an author's work was withdrawn, another author may still be right to say the same."""
    least, greatest = fingerprints_of(offered["prompt"])
    for row in connection.execute(_RETRACTED, offered | {"least": least, "greatest": greatest}).all():
        is_twin = row.status == "retracted" and fingerprint(row.prompt, row.answer) == offered["fingerprint"]
        if is_twin and ("id" in row.criteria or terms.from_file or row.author == offered["author"]):
            return verdict_of(row)
    return None

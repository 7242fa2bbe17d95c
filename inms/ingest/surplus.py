"""A question that is asked often keeps only its few best answers."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, select

from inms.ledger.changes import Change
from inms.ledger.tables import IS_HELD, AnyRow, conflicts, grants, pairs
from inms.retrieval.selection import is_persons_correction
from inms.retrieval.tasks import Task
from inms.text.comparison import content_words
from inms.text.fingerprints import fingerprint_range
from inms.types import VERIFICATIONS, Pair

_PLACE = ("domain", "tenant", "space", "kind")
_WORTH = ("verification", "standing", "score", "plausibility", "expires_at", "created_at", "status")
# Adding "" keeps SQLite to the index on fingerprint.
_ANSWERS = select(
    *pairs.c["id", "answer", "audience", "unreviewed", "task", "seq", "model", "reviewer", *_WORTH]
).where(
    pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest")),
    *(pairs.c[name] + "" == bindparam(name) for name in _PLACE),
    (pairs.c.status + "" == "accepted") | IS_HELD,
)


def drop_surplus(change: Change, added: Sequence[Pair], limit: int) -> set[str]:
    """Supersede all but the best `limit` answers to each of these pairs' questions. Returns the ids."""
    questions = {
        (*fingerprint_range(pair.prompt), *(getattr(pair, name) for name in _PLACE))
        for pair in added
        if limit and pair.kind == "pair"
    }
    surplus = set[str]()
    for question in questions:
        rows = change.connection.execute(
            _ANSWERS, dict(zip(("least", "greatest", *_PLACE), question, strict=True))
        )
        # Answers for other readers, or for another kind of task, do not compete.
        rivals = defaultdict(list)
        for row in rows:
            rivals[row.audience, row.unreviewed, Task.parse(row.task)[1:]].append(row)
        for answers in rivals.values():
            if len(answers) > limit:
                surplus.update(row.id for row in best_first(answers, change.at)[limit:])
    if surplus:
        # The agent that these were handed to could not read the ones that stay.
        handovers = select(grants.c.memory_ids).where(grants.c.space.is_(None), grants.c.revoked_at.is_(None))
        surplus.difference_update(*(row.memory_ids for row in change.rows(handovers)))
        reason = f"The question has {limit} better answers. The setting answers_per_question changes that."
        # With another fingerprint, they cost later reads and writes of this question nothing.
        gone = {"fingerprint": pairs.c.id, "vector": None, "superseded_by": None}
        change.move(surplus, status="superseded", reason=reason, **gone)
        for side in (conflicts.c.older_id, conflicts.c.newer_id):
            change.connection.execute(
                delete(conflicts).where(change.among(side, surplus), ~conflicts.c.dismissed)
            )
        change.note("superseded", surplus, cause="surplus")
    return surplus


def best_first(answers: Sequence[AnyRow], now: float) -> list[AnyRow]:
    """Among equals, a new fact goes before an old one, since facts change, and a rewording after its original."""
    facts_seen = set()
    worth: dict[str, tuple[float, ...]] = {}
    for row in sorted(answers, key=lambda row: (row.created_at, row.seq)):
        said = content_words(row.answer)
        facts = said.names_and_numbers, said.negated
        is_new = facts not in facts_seen
        facts_seen.add(facts)
        worth[row.id] = (
            row.expires_at is None or row.expires_at > now,
            row.status == "accepted",
            VERIFICATIONS.index(row.verification),
            is_persons_correction(row),
            max(row.standing, 0),
            row.score or 0,
            1 if row.plausibility is None else row.plausibility,
            len(worth) if is_new else -len(worth),
        )
    return sorted(answers, key=lambda row: worth[row.id], reverse=True)

"""Finds conflicts in the ledger, and applies what `conflict_rules` decides about them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import ColumnElement, Connection, and_, select, update

from inms.access.policy import DomainPolicy, Policy
from inms.access.scope import Scope, unexpired
from inms.access.store import AccessStore
from inms.ingest.verdicts import ConflictCheck
from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.records import IN_CONFLICT
from inms.ledger.state import read_state
from inms.ledger.tables import AnyRow, conflicts, pairs, unpack
from inms.moderation.conflict_rules import (
    Resolution,
    Side,
    Strategy,
    Succession,
    answers_agree,
    contradicts,
    may_conflict,
    resolve,
    status_after_change,
)
from inms.moderation.copies import Replacement, near_pairs
from inms.moderation.rulings import Rulings, recorded_conflicts
from inms.protocols import Clock
from inms.retrieval.search import Search
from inms.retrieval.tasks import Task
from inms.text.fingerprints import fingerprint_range
from inms.types import NO_TENANT, Pair, Record, Vectors

# Recording every conflict among many answers to one question would be quadratic, and add no information.
_MAX_COMPARED = 20
_PLACE = ("domain", "tenant", "space", "kind", "audience")
_ROWS = select(
    *(pairs.c[name] for name in (*Side._fields, "status", "prompt", "answer", "vector", "task", *_PLACE)),
    pairs.c.reviewer,
    ((pairs.c.verification == "correction") & pairs.c.model.is_(None)).label("is_by_person"),
)
_IS_ACCEPTED = pairs.c.status + "" == "accepted"
_COMPARED_WITH_STORED = _IS_ACCEPTED | ((pairs.c.status + "" == "review") & pairs.c.clashed)
_SUCCESSIONS = select(
    *(pairs.c[name] for name in Succession._fields[:-1]),
    (pairs.c.share == "verified") & (pairs.c.verification == "none"),
)


@dataclass(eq=False)
class ConflictDetector:
    _database: Database
    _search: Search
    _access: AccessStore
    _clock: Clock

    def prepare(
        self, pair: Pair | Record, vector: Vectors, policy: Policy, approved: bool = False
    ) -> ConflictCheck | None:
        """Do the slow part of the search, before the ledger is locked. None if the pair can have no conflict.

        The check that this returns finishes under the lock, so that two writers cannot miss each other.
        """
        if pair.corrects is None:
            return self._prepare(pair, vector, policy, approved)
        replace_wrong = Replacement(
            pair.id, pair.corrects, near_pairs(self._database, self._search, pair, vector)
        )
        check = self._prepare(pair, vector, policy, approved or not pair.unreviewed)

        def replace_then_check(change: Change) -> list[str]:
            replace_wrong(change)
            return check(change) if check else []

        return replace_then_check

    def prepare_listing(self, pair: Record, vector: Vectors, policy: Policy) -> ConflictCheck | None:
        """As `prepare`, for the side of a conflict that a reviewer kept. Its other conflicts are only recorded."""
        check = self._prepare(pair, vector, policy, approved=True)
        return check and replace(check, strategy="flag")

    def _prepare(
        self, pair: Pair | Record, vector: Vectors, policy: Policy, approved: bool
    ) -> "_Check | None":
        rules = policy.domain(pair.domain)
        if pair.kind != "pair" or pair.sharing == "method" or not may_conflict(pair, rules):
            return None
        space = self._access.space(pair.space)
        check = _Check(pair, rules, "flag", kept_since=space.kept_since(self._clock()) if space else None)
        if not rules.has_one_answer:
            return check
        state = read_state(self._database)
        scope = Scope(
            (pair.domain,),
            pair.tenant or NO_TENANT,
            (pair.space,),
            unreviewed=True,
            audiences=(pair.audience,),
        )
        nearest = self._search.nearest(state, vector, scope, _MAX_COMPARED)
        return replace(
            check,
            strategy="prevail" if approved and rules.on_conflict == "review" else rules.on_conflict or "flag",
            near_ids=[other.id for other in nearest if other.similarity >= rules.same_question],
            searched_to=state.head,
        )


@dataclass(frozen=True)
class _Check:
    """Compares a pair with those that have its exact prompt, with `near_ids`, and with any after `searched_to`."""

    pair: Pair | Record
    rules: DomainPolicy
    strategy: Strategy
    kept_since: float | None
    near_ids: Sequence[str] = ()
    searched_to: int | None = None

    def __call__(self, change: Change) -> list[str]:
        [row] = change.rows(_ROWS.where(pairs.c.id == self.pair.id))
        rivals = self._contradicting(change, row) if row.status in IN_CONFLICT else []
        if not rivals:
            return []
        agree = partial(answers_agree, row.prompt, self.rules)
        rulings = Rulings.about(change, [row.id, *(each.id for each in rivals)], _same_prompt(row), agree)
        _record(change, row, [each for each in rivals if rulings.keeps_both(row, each)], dismissed=True)
        rivals = [each for each in rivals if not rulings.keeps_both(row, each)]
        _record(change, row, rivals, dismissed=False)
        self._settle(change, row, [each for each in rivals if each.status == "accepted"], rulings)
        return [each.id for each in rivals]

    def _settle(self, change: Change, own: AnyRow, rivals: Sequence[AnyRow], rulings: Rulings) -> None:
        """Reviewers' decisions come first, and the domain's strategy settles the rest."""
        if winner := next((each for each in rivals if rulings.prefers(each, own)), None):
            supersede(change, [own.id], winner.id, by_review=True)
            return
        if own.status != "accepted":
            return
        overruled = [each.id for each in rivals if rulings.prefers(own, each)]
        supersede(change, overruled, own.id, by_review=True)
        # Only a reviewer chooses between two answers that reviewers have both approved.
        is_approved = own.reviewer and self.strategy != "prevail"
        left = [
            _side(each) for each in rivals if each.id not in overruled and not (is_approved and each.reviewer)
        ]
        if left:
            self._apply(change, resolve(self.strategy, _side(own), left))

    def _apply(self, change: Change, resolution: Resolution) -> None:
        if resolution.hold_for_review:
            change.move([self.pair.id], status="review")
            change.note("held for review", [self.pair.id])
        elif resolution.losers:
            supersede(change, resolution.losers, resolution.winner, by_review=self.strategy == "prevail")

    def _contradicting(self, change: Change, own: AnyRow) -> list[AnyRow]:
        vector = unpack([own.vector])[0]
        conditions = [_same_prompt(own)]
        near_ids = [*self.near_ids, *self._accepted_meanwhile(change, own, vector)]
        # A stored pair may have taken the place of one that others wait to replace. They now conflict with it.
        is_stored = isinstance(self.pair, Record) and own.status == "accepted"
        if near_ids := near_ids + (_rivals_of_rivals(change, own.id) if is_stored else []):
            conditions.append(change.among(pairs.c.id, near_ids))
        # Adding "" or 0 makes SQLite use the index on fingerprint or id.
        earlier = _ROWS.where(*(pairs.c[name] + "" == getattr(own, name) for name in _PLACE))
        earlier = earlier.where(
            _COMPARED_WITH_STORED if is_stored else _IS_ACCEPTED, pairs.c.seq + 0 < own.seq
        )
        earlier = earlier.where(unexpired(change.at), pairs.c.sharing.is_distinct_from("method"))
        earlier = earlier.order_by((pairs.c.seq + 0).desc()).limit(_MAX_COMPARED)
        found = {row.id: row for condition in conditions for row in change.rows(earlier.where(condition))}
        return [
            row
            for row in found.values()
            if (self.kept_since is None or row.created_at >= self.kept_since)
            and Task.parse(row.task).step == Task.parse(own.task).step
            and contradicts(
                self.pair, row.prompt, row.answer, float(unpack([row.vector])[0] @ vector), self.rules
            )
        ]

    def _accepted_meanwhile(self, change: Change, own: AnyRow, vector: Vectors) -> list[str]:
        if self.searched_to is None:
            return []
        place = [pairs.c[name] == getattr(own, name) for name in _PLACE if name != "audience"]
        since = (pairs.c.seq > self.searched_to, pairs.c.seq < own.seq, pairs.c.vector.is_not(None))
        if not (rows := change.rows(select(pairs.c.id, pairs.c.vector).where(*place, *since))):
            return []
        close = unpack([row.vector for row in rows]) @ vector >= self.rules.same_question
        return [row.id for row, is_close in zip(rows, close, strict=True) if is_close]


def supersede(change: Change, losers: Collection[str], winner: str, *, by_review: bool = False) -> None:
    """A loser keeps its winner's id, so that it can come back. One that a reviewer ruled against needs review first."""
    change.move(losers, status="superseded", superseded_by=winner, needs_review=by_review)
    change.note("superseded", losers, by=winner)


def update_superseded(change: Change) -> list[str]:
    """Call after winners were retracted or restored. Returns the memories that are shared again."""
    moves = succession_moves(change.database, change.connection)
    for status, ids in moves.items():
        change.move(ids, status=status, **({} if status == "superseded" else {"refuted": False}))
        change.note("superseded" if status == "superseded" else "revived", ids)
    return moves["accepted"]


def succession_moves(
    database: Database, connection: Connection, retracting: Collection[str] = ()
) -> dict[str, list[str]]:
    """By new status, the memories whose winners have come or gone, supposing that these are retracted too."""

    def read(condition: ColumnElement[bool]) -> dict[str, Succession]:
        return {row.id: Succession._make(row) for row in connection.execute(_SUCCESSIONS.where(condition))}

    known = read((pairs.c.status == "superseded") & pairs.c.superseded_by.is_not(None))
    for side in (conflicts.c.older_id, conflicts.c.newer_id):
        known |= read(pairs.c.id.in_(select(side)))
    winners = {memory.superseded_by for memory in known.values() if memory.superseded_by}
    known |= read(database.among(pairs.c.id, list(winners - known.keys())))
    known |= {id: known[id]._replace(status="retracted") for id in retracting if id in known}
    moves: dict[str, list[str]] = {"superseded": [], "accepted": [], "review": []}
    for memory in known.values():
        if (status := status_after_change(memory, known)) != memory.status:
            moves[status].append(memory.id)
    return moves


def dismiss_conflict(change: Change, older_id: str, newer_id: str) -> None:
    change.connection.execute(update(conflicts).where(is_between(older_id, newer_id)).values(dismissed=True))
    change.note("kept both", [older_id, newer_id])


def is_between(older_id: str, newer_id: str) -> ColumnElement[bool]:
    return and_(conflicts.c.older_id == older_id, conflicts.c.newer_id == newer_id)


def _record(change: Change, own: AnyRow, others: Sequence[AnyRow], *, dismissed: bool) -> None:
    if not others:
        return
    ids = [other.id for other in others]
    couples = (sorted((own, other), key=lambda row: _side(row).age_order) for other in others)
    rows = [
        {"older_id": first.id, "newer_id": second.id, "created_at": change.at, "dismissed": dismissed}
        for first, second in couples
    ]
    change.database.insert_missing(change.connection, conflicts, rows)
    if not dismissed:
        change.connection.execute(update(pairs).where(pairs.c.id.in_([own.id, *ids])).values(clashed=True))
        change.note("clashed", [own.id], rivals=ids)


def _same_prompt(row: AnyRow) -> ColumnElement[bool]:
    return pairs.c.fingerprint.between(*fingerprint_range(row.prompt))


def _rivals_of_rivals(change: Change, id: str) -> list[str]:
    ids = {id}
    for _ in range(2):
        ids = ids.union(*recorded_conflicts(change, ids))
    return list(ids - {id})


def _side(row: AnyRow) -> Side:
    return Side(*row[: len(Side._fields)])

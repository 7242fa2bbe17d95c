"""The ledger's part in learning: weights, trust and feedback. These tables hold no text of any pair."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, or_, select, update

from inms.learning.evidence import WINDOW, RatedRun
from inms.learning.ranker import STANDING_STEP, Ranker
from inms.ledger.changes import Change
from inms.ledger.database import Database
from inms.ledger.state import State
from inms.ledger.tables import AnyRow, feedback, pairs, producers, rankers, runs, state
from inms.retrieval.search import Candidate

Fields: TypeAlias = dict[str, Any]

_SHARE_TO_RELEARN = 0.02

_HISTORY = select(rankers).where(rankers.c.domain == bindparam("domain")).order_by(rankers.c.version)
_LATEST = _HISTORY.order_by(None).order_by(rankers.c.version.desc()).limit(1)
_IN_DOMAIN = select(producers.c.author, producers.c.evidence).where(producers.c.domain == bindparam("domain"))
_NAMED = _IN_DOMAIN.where(producers.c.author.in_(bindparam("authors", expanding=True)))
_WAS_UNDER_FLOOR = (func.json_array_length(runs.c.memory_ids) == 0) & (
    func.coalesce(runs.c.withheld, "") == "irrelevant"
)
_LATEST_OUTCOMES = (
    select(runs.c.outcome, runs.c.saw_unverified, _WAS_UNDER_FLOOR)
    .where(runs.c.domain == bindparam("domain"), runs.c.outcome.is_not(None))
    .order_by(runs.c.created_at.desc())
    .limit(WINDOW)
)
# A run's pair may still be with the judge, and has no vector until then.
_UNLEARNED = (
    select(feedback, runs.c.memory_ids)
    .outerjoin_from(feedback, runs, runs.c.id == feedback.c.run_id)
    .outerjoin(pairs, pairs.c.id == feedback.c.pair_id)
    .where(feedback.c.learned == False, pairs.c.status.is_distinct_from("pending"))  # noqa: E712 - for the index
    .order_by(feedback.c.created_at)
)


class Relearning(NamedTuple):
    """Every other domain has already learned from the pairs up to the seq `until`."""

    until: int = 0
    domains: Sequence[str] = ()

    def covers(self, pair: Candidate) -> bool:
        return pair.seq > self.until or pair.domain in self.domains


class LearningStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        put = database.insert(producers)
        self._put_producer = put.on_conflict_do_update(
            index_elements=["domain", "author"], set_={"evidence": put.excluded.evidence}
        )

    def latest(self, domain: str) -> AnyRow | None:
        return next(iter(self._database.rows(_LATEST, domain=domain)), None)

    def history(self, domain: str) -> Sequence[AnyRow]:
        return self._database.rows(_HISTORY, domain=domain)

    def producers(self, domain: str, authors: list[str] | None = None) -> dict[str, Fields]:
        rows = self._database.rows(_IN_DOMAIN if authors is None else _NAMED, domain=domain, authors=authors)
        return {row.author: row.evidence for row in rows}

    def authors(self, ids: Collection[str]) -> Sequence[AnyRow]:
        """The `id`, `domain` and `author` of those of these memories that still count for or against their author."""
        counted = (pairs.c.status + "").not_in(("forgotten", "retracted"))
        return self._database.rows(
            select(*pairs.c["id", "domain", "author"]).where(pairs.c.id.in_(ids), counted)
        )

    def latest_outcomes(self, domain: str) -> list[RatedRun]:
        return [RatedRun(*row) for row in self._database.plain_rows(_LATEST_OUTCOMES, domain=domain)]

    def relearning(self) -> Relearning:
        return Relearning(**self._database.value(select(state.c.relearning)) or {})

    def unlearned_feedback(self, limit: int) -> Sequence[AnyRow]:
        return self._database.rows(_UNLEARNED.limit(limit))

    def save(
        self,
        start: State,
        seq: int,
        new_rankers: Mapping[str, Fields],
        new_producers: Mapping[tuple[str, str], Fields],
        feedback_ids: Collection[str],
        now: float,
    ) -> bool:
        """Store a batch of learning, unless a rollback or a reset has come between."""
        with self._database.write() as connection:
            revision = _revise(connection, state.c.revision == start.revision, learned_seq=seq)
            if revision is None:
                return False
            _add_rankers(connection, new_rankers, revision, now)
            for (domain, author), evidence in new_producers.items():
                connection.execute(
                    self._put_producer, {"domain": domain, "author": author, "evidence": evidence}
                )
            if feedback_ids:
                connection.execute(
                    update(feedback).where(feedback.c.id.in_(feedback_ids)).values(learned=True)
                )
        return True

    def reset_for_embedder(self, embedding_id: str | None) -> None:
        """Drop all that was learned with another embedder's vectors."""
        differs = state.c.learned_embedding_id.is_distinct_from(embedding_id)
        with self._database.write() as connection:
            if _revise(
                connection, differs, learned_embedding_id=embedding_id, learned_seq=0, relearning=None
            ):
                connection.execute(delete(rankers))
                _unlearn(connection)

    def standing(self, pair_id: str) -> float | None:
        with self._database.read() as connection:
            return _standing(connection, pair_id)


def add_feedback(change: Change, run: AnyRow | None, pair_id: str | None, good: bool) -> None:
    """Feedback is on the run's own answer. A model can err whatever it is shown, so its memories are never blamed.

    They share the credit for a good run that left no answer of its own.
    """
    shares: dict[str, float] = {pair_id: 1} if pair_id else {}
    if run and good and not pair_id:
        shares = {used: 1 / len(run.memory_ids) for used in run.memory_ids}
    for credited, share in shares.items():
        move = share * STANDING_STEP * ((1 if good else -1) - pairs.c.standing)
        change.connection.execute(
            update(pairs).where(pairs.c.id == credited).values(standing=pairs.c.standing + move)
        )
    row = {"id": uuid.uuid4().hex, "created_at": change.at, "run_id": run and run.id, "pair_id": pair_id}
    change.connection.execute(insert(feedback), row | {"shares": shares, "good": good, "learned": False})


def restore_ranker(change: Change, domain: str, ranker: Fields) -> None:
    _add_rankers(change.connection, {domain: ranker}, _revise(change.connection), change.at)


def restart_learning(change: Change) -> None:
    """Queue every pair and all feedback to be learned from again. The history of checkpoints stays."""
    connection = change.connection
    revision = _revise(connection, learned_seq=0, relearning=None)
    domains = connection.scalars(select(rankers.c.domain).distinct())
    _add_rankers(connection, dict.fromkeys(domains, asdict(Ranker())), revision, change.at)
    _unlearn(connection)


def relearn_without(change: Change, ids: Collection[str]) -> None:
    """These memories were withdrawn, or put back. Learn again each domain of which they are a large part.

    One memory's influence cannot be taken out of the weights or the trust, but it is small, and fades.
    """
    connection = change.connection
    changed = (
        select(pairs.c.domain, func.count()).where(change.among(pairs.c.id, ids)).group_by(pairs.c.domain)
    )
    accepted = select(func.count()).where(pairs.c.status == "accepted", pairs.c.kind != "step")
    domains = {
        domain
        for domain, count in change.rows(changed)
        if count
        >= _SHARE_TO_RELEARN * connection.execute(accepted.where(pairs.c.domain == domain)).scalar_one()
    }
    if not domains:
        return
    [(learned_seq, stored)] = change.rows(select(state.c.learned_seq, state.c.relearning))
    earlier = Relearning(**stored or {})
    if learned_seq < earlier.until:
        domains.update(earlier.domains)
    relearning = Relearning(max(learned_seq, earlier.until), sorted(domains))
    revision = _revise(connection, learned_seq=0, relearning=relearning._asdict())
    trained = connection.scalars(select(rankers.c.domain).where(rankers.c.domain.in_(domains)).distinct())
    _add_rankers(connection, dict.fromkeys(trained, asdict(Ranker())), revision, change.at)
    connection.execute(delete(producers).where(producers.c.domain.in_(domains)))
    theirs = or_(
        feedback.c.pair_id.in_(select(pairs.c.id).where(pairs.c.domain.in_(domains))),
        feedback.c.run_id.in_(select(runs.c.id).where(runs.c.domain.in_(domains))),
    )
    connection.execute(update(feedback).where(theirs).values(learned=False))


def _revise(connection: Connection, *only_if: ColumnElement[bool], **values: object) -> int | None:
    change = update(state).where(*only_if).values(revision=state.c.revision + 1, **values)
    return connection.execute(change.returning(state.c.revision)).scalar_one_or_none()


def _add_rankers(connection: Connection, new: Mapping[str, Fields], version: int | None, now: float) -> None:
    for domain, ranker in new.items():
        row = {"domain": domain, "version": version, "created_at": now, "ranker": ranker}
        connection.execute(insert(rankers), row)


def _unlearn(connection: Connection) -> None:
    connection.execute(delete(producers))
    connection.execute(update(feedback).values(learned=False))


def _standing(connection: Connection, pair_id: str) -> float | None:
    query = select(pairs.c.standing).where(pairs.c.id == pair_id, pairs.c.status != "forgotten")
    return connection.execute(query).scalar_one_or_none()

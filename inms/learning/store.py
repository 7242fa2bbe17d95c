"""The ledger's part in learning: weights, trust and feedback. These tables hold no text of any pair."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Table,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    or_,
    select,
    update,
)

from inms.errors import InputError
from inms.ledger import audit
from inms.ledger.database import Database
from inms.ledger.state import State, advance
from inms.ledger.tables import AnyRow, metadata, pairs, runs, state, unpack
from inms.types import Candidate

Fields: TypeAlias = dict[str, Any]

# A domain's whole history; its last row is in use. `version` is the revision that wrote the row.
rankers = Table(
    "inms_rankers",
    metadata,
    Column("domain", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("ranker", JSON, nullable=False),
)

producers = Table(
    "inms_producers",
    metadata,
    Column("domain", Text, primary_key=True),
    Column("author", Text, primary_key=True),
    Column("evidence", JSON, nullable=False),
)

# `pair_id` is the memory, or the run's own pair. `shares` gives each pair's part of the credit or blame.
feedback = Table(
    "inms_feedback",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("run_id", Text),
    Column("pair_id", Text),
    Column("shares", JSON, nullable=False),
    Column("good", Boolean, nullable=False),
    Column("learned", Boolean, nullable=False),
    Index("inms_feedback_to_learn", "learned", "created_at"),
    Index("inms_feedback_by_run", "run_id"),
)

# How far one whole share of feedback moves a standing toward 1 or -1.
_STANDING_STEP = 1 / 3

# Adding "" keeps SQLite to the index on seq or id, where it would choose another and sort.
_PAIRS = select(*(pairs.c[name] for name in Candidate._fields[:-1])).where(
    pairs.c.status + "" == "accepted", pairs.c.kind + "" == "pair"
)
_HISTORY = select(rankers).where(rankers.c.domain == bindparam("domain")).order_by(rankers.c.version)
_LATEST = _HISTORY.order_by(None).order_by(rankers.c.version.desc()).limit(1)
_IN_DOMAIN = select(producers.c.author, producers.c.evidence).where(producers.c.domain == bindparam("domain"))
_NAMED = _IN_DOMAIN.where(producers.c.author.in_(bindparam("authors", expanding=True)))
# A run's pair may still be with the judge, and has no vector until then.
_UNLEARNED = (
    select(feedback, runs.c.memory_ids)
    .outerjoin_from(feedback, runs, runs.c.id == feedback.c.run_id)
    .outerjoin(pairs, pairs.c.id == feedback.c.pair_id)
    .where(feedback.c.learned == False, pairs.c.status.is_distinct_from("pending"))  # noqa: E712 - for the index
    .order_by(feedback.c.created_at)
)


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

    def accepted_after(self, seq: int, head: int, limit: int, domain: str | None = None) -> list[Candidate]:
        query = _PAIRS.where(pairs.c.seq > seq, pairs.c.seq <= head)
        if domain is not None:
            query = query.where(pairs.c.domain + "" == domain)
        return _candidates(self._database.rows(query.order_by(pairs.c.seq).limit(limit)))

    def accepted(self, ids: Collection[str]) -> dict[str, Candidate]:
        rows = self._database.rows(_PAIRS.where(pairs.c.id.in_(ids)))
        return {pair.id: pair for pair in _candidates(rows)}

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

    def enter(self, space: str | None) -> None:
        """Drop all that was learned with another embedder's vectors."""
        with self._database.write() as connection:
            if _revise(
                connection, state.c.learned_space.is_distinct_from(space), learned_space=space, learned_seq=0
            ):
                connection.execute(delete(rankers))
                _unlearn(connection)

    def add_feedback(self, target: str, good: bool, now: float, by: str) -> None:
        """A run's own pair takes a whole share, and the memories that it was shown divide another."""
        with self._database.write() as connection:
            advance(connection, 0)  # For its lock, which every change of several pairs takes first.
            run = connection.execute(select(runs).where(runs.c.id == target)).one_or_none()
            if run is None and _standing(connection, target) is None:
                raise InputError(
                    f"The pool has no memory and no finished run {target!r}. "
                    "Pass the id of a hit, of a verdict, or of a run that has ended."
                )
            pair_id = run.pair_id if run else target
            shares = {used: 1 / len(run.memory_ids) for used in run.memory_ids} if run else {}
            shares |= {pair_id: 1} if pair_id else {}
            for credited, share in shares.items():
                move = share * _STANDING_STEP * ((1 if good else -1) - pairs.c.standing)
                connection.execute(
                    update(pairs).where(pairs.c.id == credited).values(standing=pairs.c.standing + move)
                )
            row = {"id": uuid.uuid4().hex, "created_at": now, "run_id": run and run.id, "pair_id": pair_id}
            connection.execute(insert(feedback), row | {"shares": shares, "good": good, "learned": False})
            audit.note(connection, now, by, "feedback", target, good=good)

    def standing(self, pair_id: str) -> float | None:
        with self._database.read() as connection:
            return _standing(connection, pair_id)

    def outcomes(self, domain: str | None, by_judge: bool, since: float) -> Sequence[AnyRow]:
        """`held_out` and an `outcome` from 0 to 1, for runs that had or were denied memories.

        Only runs from the first held-out one to the last count: at other times there was no draw.
        """
        in_domain = [] if domain is None else [runs.c.domain == domain]
        span = select(func.min(runs.c.created_at).label("first"), func.max(runs.c.created_at).label("last"))
        [drawn] = self._database.rows(span.where(runs.c.held_out, runs.c.created_at >= since, *in_domain))
        if drawn.first is None:
            return []
        score = select(pairs.c.score / 100).where(pairs.c.id == runs.c.pair_id)
        thumbs = select(func.avg(case((feedback.c.good, 1.0), else_=0.0))).where(
            feedback.c.run_id == runs.c.id
        )
        outcome = (score if by_judge else thumbs).scalar_subquery()
        return self._database.rows(
            select(runs.c.held_out, outcome.label("outcome")).where(
                *in_domain,
                runs.c.created_at.between(drawn.first, drawn.last),
                *([] if by_judge else [runs.c.id.in_(select(feedback.c.run_id))]),
                or_(runs.c.held_out, func.json_array_length(runs.c.memory_ids) > 0),
                outcome.is_not(None),
            )
        )


def roll_back(connection: Connection, domain: str, ranker: Fields, now: float) -> None:
    _add_rankers(connection, {domain: ranker}, _revise(connection), now)


def start_over(connection: Connection, untrained: Fields, now: float) -> None:
    """Put every pair and all feedback back in line to be learned from. The history stays."""
    revision = _revise(connection, learned_seq=0)
    domains = connection.scalars(select(rankers.c.domain).distinct())
    _add_rankers(connection, dict.fromkeys(domains, untrained), revision, now)
    _unlearn(connection)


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


def _candidates(rows: Sequence[AnyRow]) -> list[Candidate]:
    return [Candidate._make((*row[:-1], unpack([row.vector])[0], 0.0)) for row in rows]

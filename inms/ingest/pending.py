"""A pair's first write to the ledger: it is stored as pending, with the run that made it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from inms.access.rights import SpaceRules, quota_refusal
from inms.access.store import space_size
from inms.ingest.duplicates import (
    Conditions,
    RetractedCopy,
    StoredPair,
    duplicate_of,
    existing_verdict,
    replaces_stored,
)
from inms.ingest.lineage import Source
from inms.ingest.plausibility import AGREED, is_models_answer
from inms.ingest.verdicts import STORED_PAIRS, add_passages, stored_pair
from inms.ledger.changes import append_audit, audit_entry, lock_ledger
from inms.ledger.database import Database
from inms.ledger.driver import insert_rows
from inms.ledger.tables import (
    instructions,
    lineage,
    pairs,
    passages,
    retracted,
    retractions,
    run_aliases,
    runs,
    uses,
)
from inms.protocols import Clock
from inms.text.fingerprints import fingerprint, fingerprint_range, retired_fingerprint
from inms.types import NO_TENANT, Pair, RunNote, Submission, Verdict

_ANY_TENANT = (
    select(pairs.c.id)
    .where(pairs.c.domain == bindparam("domain"), pairs.c.tenant > NO_TENANT, pairs.c.status != "forgotten")
    .limit(1)
)
_ERASED = (pairs.c.status == "forgotten") & (pairs.c.reason == "")
_SOURCES = select(*(pairs.c[name] for name in Source._fields[:-1]), _ERASED)
_OUTCOMES = select(pairs.c.id, pairs.c.verification, pairs.c.refuted)
_PLACE = ("tenant", "domain", "space")
_DUPLICATE = STORED_PAIRS.where(*(pairs.c[name] == bindparam(name) for name in ("fingerprint", *_PLACE)))
# A later copy may have taken over a retracted pair's fingerprint, so these are found by their prompt.
_RETRACTED = (
    STORED_PAIRS.add_columns(pairs.c.prompt, pairs.c.answer, pairs.c.audience, retractions.c.criteria)
    .join(retracted, retracted.c.pair_id == pairs.c.id)
    .join(retractions, retractions.c.id == retracted.c.retraction_id)
    .where(pairs.c.fingerprint.between(bindparam("least"), bindparam("greatest")))
    .where(*(pairs.c[name] + "" == bindparam(name) for name in _PLACE), retractions.c.undone_at.is_(None))
)


class Assignment(NamedTuple):
    """The worker that must judge new pairs, and the strength of its judge."""

    owner: str
    judge_strength: int


class PendingStore:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._sources = _SOURCES.where(database.among(pairs.c.id, "ids"))
        self._outcomes = _OUTCOMES.where(database.among(pairs.c.id, "ids"))
        self._insert_pair = database.insert(pairs).on_conflict_do_nothing().returning(pairs.c.id)

    def store(
        self,
        offered: Sequence[Pair],
        submission: Submission,
        space: SpaceRules,
        assignment: Assignment,
        gate: str,
    ) -> list[str | Verdict]:
        """For each pair, the id under which it now waits for the judge, or the verdict that it already has."""
        conditions = Conditions(gate, space.kept_since(offered[0].created_at), submission.from_file)
        with self._database.write() as connection:
            if space.quota is None:
                outcomes = self._store_all(connection, offered, assignment, conditions)
            else:
                outcomes = self._store_within_quota(connection, offered, assignment, conditions, space)
            in_order = [outcomes[pair.id] for pair in offered]
            stored = {id: pair for id, pair in zip(in_order, offered, strict=True) if isinstance(id, str)}
            self._note_provenance(connection, stored, submission)
            if run := submission.run:
                is_full = space.quota is not None and in_order[0] == _over_quota(space)
                self._note_run(connection, replace(run, refusal="quota") if is_full else run, in_order[0])
        return in_order

    def note_run(self, run: RunNote, verdict: Verdict) -> None:
        with self._database.write() as connection:
            self._note_run(connection, run, verdict)

    def note_refusal(self, pair: Pair, cause: str, count: int, reason: str | None) -> None:
        with self._database.write() as connection:
            self._note_refusal(connection, pair, cause, count, reason)

    def sources(self, offered: Sequence[Pair]) -> dict[str, Source]:
        """The memories that these pairs name. A forgotten one has no text, but still a tenant and a depth."""
        ids = list({source for pair in offered for source in pair.sources})
        rows = self._database.plain_rows(self._sources, ids=ids) if ids else ()
        return {source.id: source for source in map(Source._make, rows)}

    def with_outcomes(self, waiting: Sequence[Pair]) -> list[Pair]:
        """The pairs, with any check or feedback that has come since they were stored."""
        known = {
            row.id: row for row in self._database.rows(self._outcomes, ids=[pair.id for pair in waiting])
        }
        return [
            replace(pair, verification=row.verification, refuted=row.refuted)
            if (row := known.get(pair.id))
            else pair
            for pair in waiting
        ]

    def has_tenants(self, domain: str) -> bool:
        return bool(self._database.plain_rows(_ANY_TENANT, domain=domain))

    def _store_all(
        self, connection: Connection, offered: Sequence[Pair], assignment: Assignment, conditions: Conditions
    ) -> dict[str, str | Verdict]:
        # Sorted, so that two batches on PostgreSQL cannot deadlock.
        rows = sorted(
            ((_row(pair, assignment), pair) for pair in offered), key=lambda each: each[0]["fingerprint"]
        )
        new = set(insert_rows(connection, self._insert_pair, [row for row, _ in rows]))
        return {
            pair.id: pair.id if pair.id in new else self._store_duplicate(connection, pair, row, conditions)
            for row, pair in rows
        }

    def _store_within_quota(
        self,
        connection: Connection,
        offered: Sequence[Pair],
        assignment: Assignment,
        conditions: Conditions,
        space: SpaceRules,
    ) -> dict[str, str | Verdict]:
        # Two writers must not both take the quota's last free slot.
        lock_ledger(connection)
        size = space_size(connection, space.name)
        outcomes: dict[str, str | Verdict] = {}
        for pair in offered:
            if quota_refusal(space, size) is None:
                outcomes |= self._store_all(connection, [pair], assignment, conditions)
                size += isinstance(outcomes[pair.id], str)
            elif verdict := _find_duplicate(connection, pair, _row(pair, assignment), conditions)[1]:
                outcomes[pair.id] = verdict
            else:
                outcomes[pair.id] = _over_quota(space)
                self._note_refusal(connection, pair, "quota")
        return outcomes

    def _store_duplicate(
        self, connection: Connection, pair: Pair, row: dict[str, Any], conditions: Conditions
    ) -> str | Verdict:
        stored, verdict = _find_duplicate(connection, pair, row, conditions)
        if stored is None:
            return Verdict(status="skipped", reason="The same pair was being forgotten at that moment.")
        if verdict:
            _note_agreement(connection, stored, pair)
            return verdict
        # Another writer may get there first, in which case this pair is a duplicate of theirs.
        if_unchanged = update(pairs).where(pairs.c.id == stored.id, pairs.c.status == stored.status)
        if not replaces_stored(stored):
            connection.execute(
                if_unchanged.values(fingerprint=retired_fingerprint(row["fingerprint"], stored.id))
            )
            return connection.scalar(self._insert_pair, row) or duplicate_of(stored)
        if not connection.execute(
            if_unchanged.values(row | {"id": stored.id, "failures": 0, "score": None})
        ).rowcount:
            return duplicate_of(stored)
        for table in (lineage, passages):
            connection.execute(delete(table).where(table.c.pair_id == stored.id))
        return stored.id

    def _note_refusal(
        self, connection: Connection, pair: Pair, cause: str, count: int = 1, reason: str | None = None
    ) -> None:
        """`writes` counts those that were made outside a run."""
        outside = {} if pair.run_id else {"domain": pair.domain, "writes": count, "reason": reason}
        entry = audit_entry(self._clock(), pair.author, "refused", pair.space, cause=cause, **outside)
        append_audit(connection, [entry])

    def _note_provenance(
        self, connection: Connection, stored: dict[str, Pair], submission: Submission
    ) -> None:
        entries = (
            audit_entry(pair.created_at, pair.author, "offered", id, space=pair.space, grant=pair.grant_id)
            for id, pair in stored.items()
        )
        append_audit(connection, entries)
        links = [{"source_id": source, "pair_id": id} for id, p in stored.items() for source in p.sources]
        self._database.insert_missing(connection, lineage, links)
        add_passages(self._database, connection, stored)
        if submission.instructions and stored:
            version = next(iter(stored.values())).instructions
            row = {"version": version, "text": submission.instructions}
            self._database.insert_missing(connection, instructions, [row])

    def _note_run(self, connection: Connection, run: RunNote, outcome: str | Verdict) -> None:
        if isinstance(outcome, str):
            result = {"pair_id": outcome, "status": None, "reason": None}
        else:
            # A stored verdict's reason may quote the pair. It is not copied, so that erasing the pair erases it.
            reason = outcome.reason if outcome.id is None or outcome.status == "duplicate" else None
            result = {"pair_id": outcome.id, "status": outcome.status, "reason": reason}
        row = vars(run) | result
        del row["aliases"]
        aliases = [{"alias": alias, "run_id": run.id} for alias in run.aliases]
        shown = [{"memory_id": id, "run_id": run.id} for id in run.memory_ids]
        for table, rows in ((runs, [row]), (run_aliases, aliases), (uses, shown)):
            self._database.insert_missing(connection, table, rows)


def _over_quota(space: SpaceRules) -> Verdict:
    return Verdict(status="rejected", reason=quota_refusal(space, space.quota or 0) or "")


def _note_agreement(connection: Connection, stored: StoredPair, pair: Pair) -> None:
    """An unchecked answer is likelier right if the program gives it too, or an agent that was not shown it."""
    if stored.verification != "none" or stored.id in pair.sources:
        return
    if is_models_answer(pair) and stored.author == pair.author:
        return
    least = AGREED if is_models_answer(pair) else 1.0
    # Two agents that copied one memory do not agree independently.
    independent = [pairs.c.standing >= 0] if is_models_answer(pair) else []
    connection.execute(
        update(pairs)
        .where(pairs.c.id == stored.id, pairs.c.plausibility < least, *independent)
        .values(plausibility=least)
    )


def _row(pair: Pair, assignment: Assignment) -> dict[str, Any]:
    return (
        vars(pair)
        | assignment._asdict()
        | {"status": "pending", "fingerprint": fingerprint(pair.prompt, pair.answer, pair.audience)}
    )


def _find_duplicate(
    connection: Connection, pair: Pair, row: dict[str, Any], conditions: Conditions
) -> tuple[StoredPair | None, Verdict | None]:
    """The stored copy of a pair, and the verdict that the pair takes from it."""
    if (found := connection.execute(_DUPLICATE, row).one_or_none()) is None:
        return None, None
    stored, copies = StoredPair(*found), []
    if stored.status == "retracted":
        least, greatest = fingerprint_range(pair.prompt)
        copies = [
            RetractedCopy(stored_pair(each), by_id="id" in each.criteria)
            for each in connection.execute(_RETRACTED, row | {"least": least, "greatest": greatest})
            if each.status == "retracted"
            and fingerprint(each.prompt, each.answer, each.audience) == row["fingerprint"]
        ]
    return stored, existing_verdict(stored, pair, conditions, copies)

"""The ledger's first write for a pair: stored as pending, with the run that made it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from inms.access.store import space_size
from inms.ingest.duplicates import Terms, as_it_stands, duplicate, twin_of
from inms.ingest.verdicts import UPDATE_ONE
from inms.ledger import audit
from inms.ledger.database import Database
from inms.ledger.fingerprints import fingerprint, retired
from inms.ledger.state import advance
from inms.ledger.tables import instructions, lineage, pairs, runs, uses
from inms.protocols import Clock
from inms.types import COMMON, Offer, Pair, RunNote, Verdict

_ANY_TENANT = (
    select(pairs.c.id)
    .where(pairs.c.domain == bindparam("domain"), pairs.c.tenant > COMMON, pairs.c.status != "forgotten")
    .limit(1)
)


class Claim(NamedTuple):
    """Who will judge new pairs, and how; and how many memories their space may hold."""

    owner: str
    rigour: int
    terms: Terms
    quota: int | None = None


class Intake:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._insert_pair = database.insert(pairs).on_conflict_do_nothing().returning(pairs.c.id)
        self._insert = {
            table: database.insert(table).on_conflict_do_nothing()
            for table in (runs, uses, lineage, instructions)
        }

    def store(self, offered: Sequence[Pair], claim: Claim, offer: Offer) -> list[str | Verdict]:
        """For each pair, the id under which it now waits for the judge, or the verdict that it already has."""
        waiting = {"status": "pending", "owner": claim.owner, "rigour": claim.rigour}
        rows = [
            vars(pair) | waiting | {"fingerprint": fingerprint(pair.prompt, pair.answer)} for pair in offered
        ]
        with self._database.write() as connection:
            store = self._store_all if claim.quota is None else self._store_while_room
            outcomes = store(connection, rows, claim)
            in_order = [outcomes[pair.id] for pair in offered]
            self._note_provenance(connection, _stored(offered, in_order), offer)
            if offer.run:
                self._note_run(connection, offer.run, in_order[0])
        return in_order

    def note_run(self, run: RunNote, verdict: Verdict) -> None:
        with self._database.write() as connection:
            self._note_run(connection, run, verdict)

    def note_refusal(self, pair: Pair, cause: str) -> None:
        with self._database.write() as connection:
            audit.note(connection, self._clock(), pair.author, "refused", pair.space, cause=cause)

    def holds_tenants(self, domain: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(_ANY_TENANT, {"domain": domain}) is not None

    def _store_all(
        self, connection: Connection, rows: list[dict[str, Any]], claim: Claim
    ) -> dict[str, str | Verdict]:
        # In one order, so that two batches on PostgreSQL cannot wait on each other.
        rows = sorted(rows, key=lambda row: row["fingerprint"])
        new = set(connection.scalars(self._insert_pair, rows))
        return {
            row["id"]: row["id"] if row["id"] in new else self._meet_again(connection, row, claim)
            for row in rows
        }

    def _store_while_room(
        self, connection: Connection, rows: list[dict[str, Any]], claim: Claim
    ) -> dict[str, str | Verdict]:
        advance(connection, 0)  # For its lock: two writers must not both take the last place.
        space = rows[0]["space"]
        room = (claim.quota or 0) - space_size(connection, space)
        full = f"The space {space!r} is at its quota of {claim.quota:,}. Prune it, or raise the quota."
        outcomes: dict[str, str | Verdict] = {}
        for row in rows:
            if room > 0:
                outcomes |= self._store_all(connection, [row], claim)
                room -= isinstance(outcomes[row["id"]], str)
            else:
                same = twin_of(connection, row)
                known = same and as_it_stands(connection, same, row, claim.terms)
                outcomes[row["id"]] = known or Verdict(status="rejected", reason=full)
                if not known:
                    audit.note(connection, self._clock(), row["author"], "refused", space, cause="quota")
        return outcomes

    def _meet_again(self, connection: Connection, offered: dict[str, Any], claim: Claim) -> str | Verdict:
        same = twin_of(connection, offered)
        if same is None:
            return Verdict(status="skipped", reason="The same pair was being forgotten at that moment.")
        if known := as_it_stands(connection, same, offered, claim.terms):
            return known
        unchanged = UPDATE_ONE.where(pairs.c.status == same.status)
        if same.status not in ("failed", "rejected", "skipped"):
            # It passed the gate or may yet, so it keeps its record, and the new writer's gets another.
            freed = {"pair_id": same.id, "fingerprint": retired(offered["fingerprint"], same.id)}
            connection.execute(unchanged, freed)
            return connection.scalar(self._insert_pair, offered) or duplicate(same)
        # It was never scored, or not by this gate: it starts again as the new writer's, unless another is quicker.
        renewed = {name: value for name, value in offered.items() if name != "id"}
        if connection.execute(
            unchanged, renewed | {"pair_id": same.id, "failures": 0, "score": None}
        ).rowcount:
            connection.execute(delete(lineage).where(lineage.c.pair_id == same.id))
            return str(same.id)
        return duplicate(same)

    def _note_provenance(self, connection: Connection, stored: dict[str, Pair], offer: Offer) -> None:
        audit.append(
            connection,
            (
                audit.entry(
                    pair.created_at, pair.author, "offered", id, space=pair.space, grant=pair.grant_id
                )
                for id, pair in stored.items()
            ),
        )
        if links := [
            {"source_id": source, "pair_id": id} for id, p in stored.items() for source in p.sources
        ]:
            connection.execute(self._insert[lineage], links)
        if offer.instructions and stored:
            version = next(iter(stored.values())).instructions
            connection.execute(self._insert[instructions], {"version": version, "text": offer.instructions})

    def _note_run(self, connection: Connection, run: RunNote, outcome: str | Verdict) -> None:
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
        connection.execute(self._insert[runs], vars(run) | result)
        if run.memory_ids:
            connection.execute(
                self._insert[uses], [{"memory_id": id, "run_id": run.id} for id in run.memory_ids]
            )


def _stored(offered: Sequence[Pair], outcomes: Sequence[str | Verdict]) -> dict[str, Pair]:
    return {id: pair for id, pair in zip(outcomes, offered, strict=True) if isinstance(id, str)}

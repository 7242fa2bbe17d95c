"""Writes what a `Plan` takes of an export. Each batch is atomic, so an import that is cut short can be run again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import Table, select, update

from inms.access.store import put_policy, put_space, rules_changed
from inms.errors import EmbedderMismatchError
from inms.ingest.secrets import without_secrets
from inms.ingest.trajectories import step_keys
from inms.ingest.verdicts import Decision, StepKey, add_passages, add_steps
from inms.ingest.worker import Worker
from inms.ledger import tables
from inms.ledger.changes import Change, Changes, advance
from inms.ledger.tables import feedback, pack, pairs
from inms.retrieval.pool_embedder import PoolEmbedder
from inms.transfer.existing import Outcome
from inms.transfer.format import (
    Conflict,
    Feedback,
    Instructions,
    Memory,
    Retraction,
    Run,
    RunAlias,
    TaughtCall,
)
from inms.transfer.planning import BEGUN, FINISHED, Plan
from inms.transfer.submitting import Progress, submit_all
from inms.types import NO_TENANT, OPERATOR, Vectors, Verdict

BATCH = 512
_EMBEDDED = ("accepted", "review", "superseded")
_EMPTIED = {"status": "forgotten", "prompt": "", "answer": "", "tenant": NO_TENANT, "judge_strength": 0}


@dataclass(eq=False)
class Restoration:
    _plan: Plan
    _changes: Changes
    _embedder: PoolEmbedder
    _worker: Worker
    _wake: Callable[[], None]

    def __post_init__(self) -> None:
        self._export = self._plan.export
        self._instructions = {entry.version: entry.text for entry in self._plan.export.all(Instructions)}
        self._retractions: dict[str, list[Retraction]] = defaultdict(list)
        for retraction in self._plan.export.all(Retraction):
            for id in retraction.memories:
                self._retractions[id].append(retraction)
        self._retractions_written: set[str] = set()

    def run(self, progress: Progress) -> dict[int, Outcome]:
        """The rules go first, so that no memory is ever there without them."""
        plan, outcomes = self._plan, dict(self._plan.settled)
        progress(len(outcomes))
        self._write_rules()
        waiting = iter(sorted(plan.restored))
        while batch := list(islice(waiting, BATCH)):
            outcomes |= zip(batch, self._write_memories([plan.restored[at] for at in batch]), strict=True)
            progress(len(batch))
        judged = submit_all(self._worker, list(plan.offered.values()), progress)
        outcomes |= zip(plan.offered, judged, strict=True)
        if plan.keeps_verdicts:
            self._write_conflicts()
        if plan.is_first_import:
            self._write_history()
        self._wake()
        return outcomes

    def _write_rules(self) -> None:
        plan = self._plan
        with self._changes.by(OPERATOR) as change:
            if plan.is_first_import:
                change.note(BEGUN, [self._export.digest])
            if plan.new_policy:
                put_policy(change, plan.new_policy)
            for space in plan.spaces:
                put_space(change, space)
            if plan.grants:
                _insert(change, tables.grants, (grant.row() for grant in plan.grants))
                rules_changed(change, "imported", [grant.id for grant in plan.grants])
            _insert(
                change, pairs, (gone.row() | _EMPTIED | {"fingerprint": gone.id} for gone in plan.forgotten)
            )
            links = ({"source_id": id, "pair_id": gone.id} for gone in plan.forgotten for id in gone.sources)
            _insert(change, tables.lineage, links)

    def _write_memories(self, batch: Sequence[tuple[Memory, str]]) -> list[Outcome]:
        memories = [memory for memory, _ in batch]
        embedding_id, embedder = self._embedder.claim(), self._embedder
        searched = [memory for memory in memories if self._is_embedded(memory)]
        embedded = embedder.embed([memory.prompt for memory in searched]) if searched else ()
        vectors: dict[str, Vectors] = {m.id: vector for m, vector in zip(searched, embedded, strict=True)}
        steps = {m.id: step_keys(m.pair(), embedder) for m in searched if m.kind == "trajectory"}
        with self._changes.by(OPERATOR) as change:
            count = len(vectors) + sum(map(len, steps.values()))
            state = advance(change.connection, count)
            if state.embedding_id != embedding_id:
                raise EmbedderMismatchError("The pool was re-embedded meanwhile. Run the import again.")
            seqs, seq = {}, state.head - count + 1
            for id in vectors:
                seqs[id], seq = seq, seq + 1 + len(steps.get(id, ()))
            rows = [_row(m, fingerprint, vectors.get(m.id), seqs.get(m.id)) for m, fingerprint in batch]
            put = change.database.insert(pairs).on_conflict_do_nothing().returning(pairs.c.id)
            new = set(change.connection.scalars(put, rows))
            arrived = [memory for memory in memories if memory.id in new]
            for memory in arrived:
                if memory.id in steps:
                    add_steps(change.connection, _decision(memory, steps[memory.id]), seqs[memory.id] + 1)
            add_passages(change.database, change.connection, {memory.id: memory.pair() for memory in arrived})
            self._write_provenance(change, arrived)
        self._wake()
        return [Outcome("restored" if m.id in new else "duplicate", id=m.id) for m in memories]

    def _is_embedded(self, memory: Memory) -> bool:
        if memory.status != "retracted":
            return memory.status in _EMBEDDED
        return any(each.memories[memory.id] in _EMBEDDED for each in self._retractions[memory.id])

    def _write_provenance(self, change: Change, memories: list[Memory]) -> None:
        _insert(
            change, tables.lineage, ({"source_id": id, "pair_id": m.id} for m in memories for id in m.sources)
        )
        versions = {memory.instructions or "" for memory in memories} & self._instructions.keys()
        texts = ({"version": v, "text": without_secrets(self._instructions.pop(v))} for v in versions)
        _insert(change, tables.instructions, texts)
        withdrawn = [(each, memory.id) for memory in memories for each in self._retractions[memory.id]]
        unwritten = {each.id: each for each, _ in withdrawn if each.id not in self._retractions_written}
        self._retractions_written |= unwritten.keys()
        _insert(change, tables.retractions, map(_retraction_row, unwritten.values()))
        held = (
            {"retraction_id": each.id, "pair_id": id, "status": each.memories[id]} for each, id in withdrawn
        )
        _insert(change, tables.retracted, held)
        change.note("imported", [memory.id for memory in memories], export=self._export.digest)

    def _write_conflicts(self) -> None:
        conflicts = self._export.all(Conflict)
        named = {id for conflict in conflicts for id in (conflict.older_id, conflict.newer_id)}
        with self._changes.by(OPERATOR) as change:
            audience = (pairs.c.tenant, pairs.c.domain, pairs.c.space)
            rows = change.rows(select(pairs.c.id, *audience).where(change.among(pairs.c.id, named)))
            here = {row.id: row[1:] for row in rows}
            real = [each for each in conflicts if here.get(each.older_id, ()) == here.get(each.newer_id)]
            _insert(change, tables.conflicts, (conflict.row() for conflict in real))
            clashed = {id for conflict in real for id in (conflict.older_id, conflict.newer_id)}
            change.connection.execute(
                update(pairs).where(change.among(pairs.c.id, clashed)).values(clashed=True)
            )

    def _write_history(self) -> None:
        """For a new pool only: another may have forgotten the tenant whose runs these are."""
        runs = self._export.all(Run)
        with self._changes.by(OPERATOR) as change:
            _insert(change, tables.runs, (run.row() for run in runs))
            _insert(change, tables.run_aliases, (alias.row() for alias in self._export.all(RunAlias)))
            _insert(change, tables.taught_calls, (call.row() for call in self._export.all(TaughtCall)))
            _insert(
                change, tables.uses, ({"memory_id": id, "run_id": r.id} for r in runs for id in r.memory_ids)
            )
            _insert(
                change, feedback, (each.row() | {"learned": False} for each in self._export.all(Feedback))
            )
            change.note(FINISHED, [self._export.digest])


def _row(memory: Memory, fingerprint: str, vector: Vectors | None, seq: int | None) -> dict[str, Any]:
    return memory.row() | {
        "fingerprint": fingerprint,
        "vector": None if vector is None else pack(vector),
        "seq": seq,
        "retry_at": 0 if memory.status == "failed" else None,
    }


def _decision(run: Memory, steps: Sequence[StepKey]) -> Decision:
    verdict = Verdict(status=run.status, score=run.score, reason="", verification=run.verification)  # type: ignore[arg-type]
    return Decision(run.pair(), verdict, run.judge, rubric=run.rubric, steps=steps)


def _retraction_row(retraction: Retraction) -> dict[str, Any]:
    row = retraction.row() | {"reason": without_secrets(retraction.reason)}
    del row["memories"]
    return row


def _insert(change: Change, table: Table, rows: Iterable[dict[str, Any]]) -> None:
    if listed := list(rows):
        change.connection.execute(change.database.insert(table).on_conflict_do_nothing(), listed)

"""Ties the runs of a graph's nodes to its final answer, and the calls on one thread to each other.

The ties are labels among the runs' other ids, so they are exported and erased with their runs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select, update

from inms.access.audiences import EVERYONE
from inms.ledger.database import Database
from inms.ledger.tables import AnyRow, pairs, run_aliases, runs
from inms.retrieval.tasks import Task
from inms.verification.threads import MAX_STEPS, EarlierStep, ThreadHistory, step_label

_RESUMES, _THREAD, _TOOL = "inms resumes ", "inms thread ", "inms tool "
_UNFINISHED = "inms unfinished"


@dataclass(eq=False)
class GraphRuns:
    _database: Database

    def steps_of(self, ids: Collection[str]) -> Sequence[AnyRow]:
        """The runs that led to the answer that has these ids, oldest first."""
        return self._labelled([step_label(id) for id in ids])[::-1]

    def resumption_of(self, run_id: str) -> "AnyRow | None":
        """The latest call that carried on from this interrupted one."""
        return next(iter(self._labelled([_RESUMES + run_id])), None)

    def history(self, thread: str) -> ThreadHistory:
        last = select(run_aliases.c.run_id).where(run_aliases.c.alias == _THREAD + thread)
        rows = self._database.rows(select(run_aliases).where(run_aliases.c.run_id.in_(last)))

        def values(prefix: str) -> list[str]:
            return [row.alias.removeprefix(prefix) for row in rows if row.alias.startswith(prefix)]

        if not values(_UNFINISHED):
            return ThreadHistory(values(_TOOL))
        steps = self.steps_of([rows[0].run_id])
        public = select(*pairs.c["id", "prompt", "answer"]).where(
            self._database.among(pairs.c.id, [step.pair_id for step in steps if step.pair_id]),
            pairs.c.audience + "" == EVERYONE,
        )
        texts = {row.id: (row.id, row.prompt, row.answer) for row in self._database.rows(public)}
        return ThreadHistory(
            values(_TOOL),
            [*values(_RESUMES), rows[0].run_id],
            [EarlierStep(step.id, step.agent, *texts.get(step.pair_id, ())) for step in steps],
        )

    def note_call(self, run_id: str, thread: str, history: ThreadHistory, finished: bool) -> None:
        """Make this run the thread's latest, and hand it the history."""
        labels = [
            _THREAD + thread,
            *(_TOOL + tool for tool in history.tools),
            *(_RESUMES + call for call in history.calls),
            *([] if finished else [_UNFINISHED]),
        ]
        rows = [{"alias": label, "run_id": run_id} for label in labels]
        rows += [{"alias": step_label(run_id), "run_id": step.run_id} for step in history.steps]
        with self._database.write() as connection:
            connection.execute(delete(run_aliases).where(run_aliases.c.alias == _THREAD + thread))
            self._database.insert_missing(connection, run_aliases, rows)

    def pairs_of(self, run_ids: list[str]) -> Sequence[AnyRow]:
        """The id and the agent of each of these runs that has a pair, with its prompt and its answer."""
        return self._database.rows(
            select(*runs.c["id", "agent"], *pairs.c["prompt", "answer"])
            .join_from(runs, pairs, runs.c.pair_id == pairs.c.id)
            .where(self._database.among(runs.c.id, run_ids))
        )

    def detach(self, run_ids: Sequence[str]) -> None:
        """These runs no longer count as having led to any answer."""
        is_tie = run_aliases.c.alias.startswith(step_label(""))
        with self._database.write() as connection:
            connection.execute(delete(run_aliases).where(run_aliases.c.run_id.in_(run_ids), is_tie))

    def mark_final(self, memory_id: str) -> None:
        """A node's answer from before an interrupt has turned out to be the graph's."""
        with self._database.write() as connection:
            for row in connection.execute(
                select(*pairs.c["task", "answer"]).where(pairs.c.id == memory_id)
            ).all():
                if (task := Task.parse(row.task)).step:
                    final = task._replace(kind="").with_answer(row.answer)
                    connection.execute(update(pairs).where(pairs.c.id == memory_id).values(task=str(final)))

    def _labelled(self, labels: Collection[str]) -> Sequence[AnyRow]:
        """Newest first."""
        ids = select(run_aliases.c.run_id).where(run_aliases.c.alias.in_(labels))
        return self._database.rows(
            select(runs).where(runs.c.id.in_(ids)).order_by(runs.c.created_at.desc()).limit(MAX_STEPS)
        )

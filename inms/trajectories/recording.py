"""The write path for trajectories: a successful run goes to the gate, and every run's outcome is logged."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Protocol

from inms.errors import StorageError
from inms.retrieval.injection import without_injection
from inms.runtime import failures
from inms.runtime.executor import uncancellable
from inms.trajectories import keys
from inms.trajectories.steps import Step, Trajectory, shortened
from inms.trajectories.store import Consumer, TrajectoryStore
from inms.types import Pair, Submission, Verdict


class Submitter(Protocol):
    """Takes a memory through the gate. `inms.ingest.worker` implements it."""

    def judge_now(self, pair: Pair, submission: Submission) -> Verdict: ...

    def judge_later(self, offered: Sequence[Pair], submission: Submission) -> list[Future[Verdict]]: ...


@dataclass(eq=False)
class Recorder:
    _store: TrajectoryStore
    _submitter: Submitter
    _threshold_of: Callable[[str], float]

    def record(self, task: Pair, run: Trajectory, submission: Submission, *, wait: bool) -> Future[Verdict]:
        """`task` has the task as its prompt, and all that is known of the writer."""
        consumer = Consumer(task.author, task.domain, task.tenant)
        path = keys.path_hashes(task.prompt, tuple(Step("", shortened(step.action)) for step in run.steps))
        guidance = self._store.guidance_of(consumer, task.created_at, task.run_id, path)
        if reason := _why_unsuccessful(run, self._threshold_of(task.domain)):
            verdict = uncancellable(
                Verdict(status="rejected", reason=f"{reason} Only successful runs are shared.")
            )
        else:
            sources = tuple(dict.fromkeys((*task.sources, *guidance.values())))
            pair = replace(
                task, kind="trajectory", answer=run.mapped(without_injection).to_json(), sources=sources
            )
            if wait:
                verdict = uncancellable(self._submitter.judge_now(pair, submission))
            else:
                [verdict] = self._submitter.judge_later([pair], submission)
        outcome = {
            "run_id": task.run_id or uuid.uuid4().hex,
            "task": path[0],
            "score": float(run.success) if run.reward is None and run.success is not None else run.reward,
            "pair_id": verdict.result().id if verdict.done() else task.id,
        }
        try:
            self._store.note_outcome(consumer, task.created_at, guidance, **outcome)
        except StorageError as error:
            failures.report("attribution", error)
        if outcome["pair_id"] == task.id:
            verdict.add_done_callback(lambda done: self._follow(task.id, done.result().id))
        return verdict

    def _follow(self, offered_id: str, stored_id: str | None) -> None:
        """A run that turns out to be a duplicate is stored under another id, which its outcome must name."""
        try:
            if stored_id != offered_id:
                self._store.move_outcome(offered_id, stored_id)
        except StorageError as error:
            failures.report("attribution", error)


def _why_unsuccessful(run: Trajectory, threshold: float) -> str | None:
    if run.success is False:
        return "The run did not succeed."
    if run.success is None and run.reward is not None and 100 * run.reward < threshold:
        return f"The run's reward is {run.reward:g}; {threshold / 100:g} is needed."
    return None

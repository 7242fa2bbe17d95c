"""The write path for trajectories: a successful run goes to the gate, and every run's outcome is logged."""

import uuid
from concurrent.futures import Future
from dataclasses import replace

from inms.errors import StorageError
from inms.ingest.worker import promised
from inms.parts import Parts
from inms.retrieval.injection import without_injection
from inms.runtime import failures
from inms.trajectories import keys
from inms.trajectories.steps import (
    Step,
    Trajectory,
    shortened,
)
from inms.trajectories.store import Consumer
from inms.types import Offer, Pair, Verdict


def record(parts: Parts, pair: Pair, run: Trajectory, offer: Offer, *, wait: bool) -> Future[Verdict]:
    """`pair` has the task, and all that is known of the writer."""
    store, who = parts.guiding.store, Consumer(pair.author, pair.domain, pair.tenant)
    trails = keys.trails(pair.prompt, tuple(Step("", shortened(step.action)) for step in run.steps))
    had = store.guidance_of(who, pair.created_at, pair.run_id, trails)

    def note_outcome(pair_id: str | None) -> None:
        score = float(run.success) if run.reward is None and run.success is not None else run.reward
        about = {"run_id": pair.run_id or uuid.uuid4().hex, "task": trails[0], "score": score}
        try:
            store.note_outcome(who, pair.created_at, had, pair_id=pair_id, **about)
        except StorageError as error:
            failures.report("attribution", error)

    if reason := _why_unsuccessful(run, parts.judging.threshold(pair.domain)):
        note_outcome(None)
        return promised(Verdict(status="rejected", reason=f"{reason} Only successful runs are shared."))
    sources = tuple(dict.fromkeys((*pair.sources, *had.values())))
    pair = replace(pair, kind="trajectory", answer=run.mapped(without_injection).to_json(), sources=sources)
    verdict = (
        promised(parts.worker.judge_now(pair, offer)) if wait else parts.worker.judge_later([pair], offer)[0]
    )
    note_outcome(verdict.result().id if verdict.done() else pair.id)
    return verdict


def _why_unsuccessful(run: Trajectory, threshold: float) -> str | None:
    if run.success is False:
        return "The run did not succeed."
    if run.success is None and run.reward is not None and 100 * run.reward < threshold:
        return f"The run's reward is {run.reward:g}; {threshold / 100:g} is needed."
    return None

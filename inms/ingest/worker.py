"""Judges this process's pairs, now or in the background, and takes over those of workers that died."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeAlias

from inms.errors import BacklogFullError, InmsError, describe
from inms.ingest.admission import Admission
from inms.ingest.gate import Gate
from inms.ingest.judges.kinds import JudgeStrength
from inms.ingest.judging import Judging
from inms.ingest.leases import HEARTBEAT_SECONDS, Lease, LeaseStore
from inms.runtime import failures, monitoring
from inms.runtime.background import ForegroundCalls
from inms.runtime.executor import uncancellable
from inms.settings import PoolSettings
from inms.types import Pair, Submission, Verdict

_BATCH = 512
# Seconds to wait before judging, so that the caller can return its answer first and a batch can build up.
_HEAD_START = 0.1
_POLL_SECONDS = 0.05

Job: TypeAlias = tuple[Pair, Future[Verdict]]


@dataclass(eq=False)
class Worker:
    _admission: Admission
    _judging: Judging
    _gate: Gate
    _leases: LeaseStore
    _settings: PoolSettings
    _closing: threading.Event
    _on_accepted: Callable[[], None]
    _foreground: ForegroundCalls

    def __post_init__(self) -> None:
        self._lease = Lease(self._leases)
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._unfinished = 0
        self._waiters = 0
        self._drops = 0
        self._threads: list[threading.Thread] = []

    @property
    def batch_size(self) -> int:
        """How many pairs to give `judge_later` at a time, when loading many."""
        return min(_BATCH, self._settings.max_backlog)

    def judge_now(self, pair: Pair, submission: Submission) -> Verdict:
        [future], jobs = self._admit([pair], submission)
        self._judge(jobs)
        return future.result()

    def judge_later(self, offered: Sequence[Pair], submission: Submission) -> list[Future[Verdict]]:
        if self._unfinished + len(offered) > self._settings.max_backlog:
            raise BacklogFullError(
                f"{self._unfinished:,} pairs are waiting for the judge, and max_backlog is "
                f"{self._settings.max_backlog:,}. Nothing more was stored. Call flush(), check the judge, "
                "or raise judge_workers or max_backlog."
            )
        futures, jobs = self._admit(offered, submission)
        self._enqueue(jobs)
        return futures

    def resume(self) -> None:
        """Start work if an earlier process left some."""
        if self._leases.any_abandoned(self._gate.judge.strength):
            self._start()

    def flush(self, deadline: float, only: Collection[str] | None = None) -> bool:
        """Wait for every pair that is now unjudged, or for `only` these, whichever process holds them."""
        self._leases.hurry_retries()
        unjudged = self._leases.unjudged()
        if only is not None:
            unjudged.intersection_update(only)
        drops = self._drops
        while unjudged:
            if time.monotonic() >= deadline or self._closing.is_set() or self._drops > drops:
                return False
            self._adopt(max(JudgeStrength))
            if self._unfinished:
                self.finish(min(deadline, time.monotonic() + HEARTBEAT_SECONDS))
            else:
                time.sleep(_POLL_SECONDS)
            unjudged &= self._leases.unjudged()
        # A verdict reaches its future a moment after it reaches the ledger.
        self.finish(time.monotonic() + _POLL_SECONDS)
        return True

    def finish(self, deadline: float) -> None:
        """Wait for the pairs that this process holds."""
        with self._changed:
            self._waiters += 1
            self._changed.notify_all()
            try:
                self._changed.wait_for(lambda: not self._unfinished, max(0, deadline - time.monotonic()))
            finally:
                self._waiters -= 1

    def stop(self) -> None:
        """Call once `closing` is set. What is still unjudged is left to the next process."""
        with self._changed:
            left = list(self._queue)
            self._queue.clear()
            self._changed.notify_all()
        self._drop(left, "The pool closed before the judge was asked.")
        # A thread inside the embedder at exit would abort the process; one inside a slow judge is left behind.
        deadline = time.monotonic() + (1 if self._gate.judge.strength == JudgeStrength.MODEL else 30)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        self._lease.resign()

    def _admit(
        self, offered: Sequence[Pair], submission: Submission
    ) -> tuple[list[Future[Verdict]], list[Job]]:
        self._start()
        self._lease.renew()
        span = monitoring.observed(
            "offer", agent=offered[0].author, domain=offered[0].domain, pairs=len(offered)
        )
        try:
            with span, self._foreground.running():
                outcomes = self._admission.admit(offered, submission, self._lease.id)
        except BaseException:
            # The commit may have gone through all the same.
            self._lease.strand([pair.id for pair in offered])
            raise
        for pair, outcome in zip(offered, outcomes, strict=True):
            if isinstance(outcome, Verdict):
                monitoring.note_verdict(pair, outcome)
        futures = [uncancellable(outcome if isinstance(outcome, Verdict) else None) for outcome in outcomes]
        jobs = [
            (pair, future) for pair, future in zip(outcomes, futures, strict=True) if isinstance(pair, Pair)
        ]
        with self._changed:
            self._unfinished += len(jobs)
        return futures, jobs

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            self._queue.extend(jobs)
            self._changed.notify_all()

    def _judge(self, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        try:
            verdicts = self._judging.decide([pair for pair, _ in jobs])
        except Exception as error:  # noqa: BLE001 - the pairs are safe in the ledger
            failures.report("scoring", error)
            self._drops += 1
            self._drop(jobs, describe(error))
        except BaseException:
            self._drop(jobs, "Judging was interrupted.")
            raise
        else:
            self._lease.note_progress()
            if any(verdict.status == "accepted" for verdict in verdicts):
                self._on_accepted()
            self._deliver(jobs, verdicts)

    def _drop(self, jobs: Sequence[Job], cause: str) -> None:
        self._lease.strand([pair.id for pair, _ in jobs])
        reason = f"{cause} The pair is kept, and will be judged later."
        self._deliver(jobs, [Verdict(status="failed", id=pair.id, reason=reason) for pair, _ in jobs])

    def _deliver(self, jobs: Sequence[Job], verdicts: Sequence[Verdict]) -> None:
        for (pair, future), verdict in zip(jobs, verdicts, strict=True):
            monitoring.note_verdict(pair, verdict)
            future.set_result(verdict)
        with self._changed:
            self._unfinished -= len(jobs)
            self._changed.notify_all()

    def _adopt(self, judge_strength: int) -> None:
        """Take a batch of abandoned pairs, unless we have work waiting."""
        self._lease.release_stranded()
        if self._queue or not self._leases.any_abandoned(judge_strength):
            return
        self._start()
        adopted = self._lease.adopt(judge_strength, _BATCH)
        judge = self._gate.judge
        if any(wanted > judge.strength for _, wanted in adopted):
            failures.warn_once(
                f"flush() is judging leftover pairs with the judge {judge.name!r}, though the process that wrote "
                "them had a stricter one. Open the pool with that judge to use it."
            )
        with self._changed:
            self._unfinished += len(adopted)
        self._enqueue([(pair, uncancellable()) for pair, _ in adopted])

    def _start(self) -> None:
        with self._changed:
            if not self._threads:
                loops = [self._keep_lease, *[self._serve] * self._settings.judge_workers]
                self._threads = [
                    threading.Thread(target=loop, name="inms-judge", daemon=True) for loop in loops
                ]
                for thread in self._threads:
                    thread.start()

    def _keep_lease(self) -> None:
        for retry_is_due in self._lease.heartbeats(self._closing):
            try:
                if self._unfinished:
                    self._lease.renew()
                if retry_is_due:
                    self._adopt(self._gate.judge.strength)
            except InmsError as error:
                failures.report("lease", error)

    def _should_start_now(self) -> bool:
        return bool(self._waiters) or len(self._queue) >= _BATCH or self._closing.is_set()

    def _serve(self) -> None:
        while not self._closing.is_set():
            with self._changed:
                idle = not self._queue
                self._changed.wait_for(lambda: self._queue or self._closing.is_set())
                if idle:
                    self._changed.wait_for(self._should_start_now, _HEAD_START)
            size = 1 if self._gate.judge.strength == JudgeStrength.MODEL else _BATCH
            with self._changed:
                jobs = [self._queue.popleft() for _ in range(min(size, len(self._queue)))]
            self._judge(jobs)

"""Judges this process's pairs, now or in the background, and takes over those of workers that died."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import TypeAlias

from inms.errors import BacklogFullError, InmsError, describe
from inms.ingest.admission import Admission
from inms.ingest.judges.kinds import Rigour
from inms.ingest.judging import Judging
from inms.ingest.lease import BEAT_SECONDS, Lease
from inms.ingest.leases import Claims
from inms.runtime import failures, monitoring
from inms.runtime.priority import Traffic
from inms.settings import PoolSettings
from inms.types import Offer, Pair, Verdict

_BATCH = 512
# Lets the caller's answer out before judging competes with it, and lets a batch gather.
_HEAD_START = 0.1
_POLL_SECONDS = 0.05

Job: TypeAlias = tuple[Pair, Future[Verdict]]


def promised(verdict: Verdict | None = None) -> Future[Verdict]:
    """A future that cannot be cancelled: the pair is stored whether or not anyone waits."""
    future: Future[Verdict] = Future()
    future.set_running_or_notify_cancel()
    if verdict:
        future.set_result(verdict)
    return future


class Worker:
    def __init__(
        self,
        admission: Admission,
        judging: Judging,
        claims: Claims,
        settings: PoolSettings,
        closing: threading.Event,
        on_accepted: Callable[[], None],
        traffic: Traffic,
    ) -> None:
        self._admission = admission
        self._judging = judging
        self._claims = claims
        self._settings = settings
        self._closing = closing
        self._on_accepted = on_accepted
        self._traffic = traffic
        self._lease = Lease(claims)
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._in_hand = 0
        self._waiters = 0
        self._drops = 0
        self._threads: list[threading.Thread] = []

    def judge_now(self, pair: Pair, offer: Offer) -> Verdict:
        [future], jobs = self._offer([pair], offer)
        self._judge(jobs)
        return future.result()

    def judge_later(self, offered: Sequence[Pair], offer: Offer) -> list[Future[Verdict]]:
        if self._in_hand + len(offered) > self._settings.max_backlog:
            raise BacklogFullError(
                f"{self._in_hand:,} pairs are waiting for the judge, and max_backlog is "
                f"{self._settings.max_backlog:,}. Nothing more was stored. Call flush(), check the judge, "
                "or raise judge_workers or max_backlog."
            )
        futures, jobs = self._offer(offered, offer)
        self._enqueue(jobs)
        return futures

    def resume(self) -> None:
        """Start work if an earlier process left some."""
        if self._claims.any_abandoned(self._judging.judge.rigour):
            self._start()

    def flush(self, deadline: float, only: Collection[str] | None = None) -> bool:
        """Wait for every pair that is now unjudged, or for `only` these, whichever process holds them."""
        self._claims.hurry_retries()
        unjudged = self._claims.unjudged()
        if only is not None:
            unjudged.intersection_update(only)
        drops = self._drops
        while unjudged:
            if time.monotonic() >= deadline or self._closing.is_set() or self._drops > drops:
                return False
            self._adopt(max(Rigour))
            if self._in_hand:
                self.finish(min(deadline, time.monotonic() + BEAT_SECONDS))
            else:
                time.sleep(_POLL_SECONDS)
            unjudged &= self._claims.unjudged()
        # A verdict reaches its future a moment after it reaches the ledger.
        self.finish(time.monotonic() + _POLL_SECONDS)
        return True

    def finish(self, deadline: float) -> None:
        """Wait for the pairs that this process holds."""
        with self._changed:
            self._waiters += 1
            self._changed.notify_all()
            try:
                self._changed.wait_for(lambda: not self._in_hand, max(0, deadline - time.monotonic()))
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
        deadline = time.monotonic() + (1 if self._judging.judge.rigour == Rigour.MODEL else 30)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        self._lease.resign()

    def _offer(self, offered: Sequence[Pair], offer: Offer) -> tuple[list[Future[Verdict]], list[Job]]:
        self._start()
        self._lease.renew()
        try:
            with monitoring.offering(offered), self._traffic.waited_on():
                outcomes = self._admission.offer(offered, self._lease.id, offer)
        except BaseException:
            # The commit may have gone through all the same.
            self._lease.strand([pair.id for pair in offered])
            raise
        for pair, outcome in zip(offered, outcomes, strict=True):
            if isinstance(outcome, Verdict):
                monitoring.note_verdict(pair, outcome)
        futures = [promised(outcome if isinstance(outcome, Verdict) else None) for outcome in outcomes]
        jobs = [
            (pair, future) for pair, future in zip(outcomes, futures, strict=True) if isinstance(pair, Pair)
        ]
        with self._changed:
            self._in_hand += len(jobs)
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
            self._tell(jobs, verdicts)

    def _drop(self, jobs: Sequence[Job], cause: str) -> None:
        self._lease.strand([pair.id for pair, _ in jobs])
        reason = f"{cause} The pair is kept, and will be judged later."
        self._tell(jobs, [Verdict(status="failed", id=pair.id, reason=reason) for pair, _ in jobs])

    def _tell(self, jobs: Sequence[Job], verdicts: Sequence[Verdict]) -> None:
        for (pair, future), verdict in zip(jobs, verdicts, strict=True):
            monitoring.note_verdict(pair, verdict)
            future.set_result(verdict)
        with self._changed:
            self._in_hand -= len(jobs)
            self._changed.notify_all()

    def _adopt(self, rigour: int) -> None:
        """Take a batch of abandoned pairs, unless we have work waiting."""
        self._lease.release_stranded()
        if self._queue or not self._claims.any_abandoned(rigour):
            return
        self._start()
        adopted = self._lease.adopt(rigour, _BATCH)
        judge = self._judging.judge
        if any(wanted > judge.rigour for _, wanted in adopted):
            failures.warn_once(
                f"flush() is judging leftover pairs with the judge {judge.name!r}, though the process that wrote "
                "them had a stricter one. Open the pool with that judge to use it."
            )
        with self._changed:
            self._in_hand += len(adopted)
        self._enqueue([(pair, promised()) for pair, _ in adopted])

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
        for retry_is_due in self._lease.beats(self._closing):
            try:
                if self._in_hand:
                    self._lease.renew()
                if retry_is_due:
                    self._adopt(self._judging.judge.rigour)
            except InmsError as error:
                failures.report("lease", error)

    def _in_a_hurry(self) -> bool:
        return bool(self._waiters) or len(self._queue) >= _BATCH or self._closing.is_set()

    def _serve(self) -> None:
        while not self._closing.is_set():
            with self._changed:
                idle = not self._queue
                self._changed.wait_for(lambda: self._queue or self._closing.is_set())
                if idle:
                    self._changed.wait_for(self._in_a_hurry, _HEAD_START)
            size = 1 if self._judging.judge.rigour == Rigour.MODEL else _BATCH
            with self._changed:
                jobs = [self._queue.popleft() for _ in range(min(size, len(self._queue)))]
            self._judge(jobs)

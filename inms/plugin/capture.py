"""Stores a run's pair or trajectory at most once, and resolves its verdict future even on failure."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING

from inms.errors import InmsError, describe
from inms.plugin.client import PoolClient
from inms.runtime import failures, monitoring
from inms.runtime.executor import uncancellable
from inms.settings import RunSettings
from inms.types import Verdict

if TYPE_CHECKING:
    from inms.pool import SharedMemory

logger = logging.getLogger("inms")


class Capture:
    def __init__(
        self, client: PoolClient, name: str, amend: Callable[[Verdict], Verdict] = lambda verdict: verdict
    ) -> None:
        """`name` is for the log. `amend` adds to the verdict what only the run knows."""
        self._amend = amend
        self.verdict: Future[Verdict] = uncancellable()
        self._client = client
        self._name = name
        self._ending = threading.Lock()

    @property
    def ended(self) -> bool:
        return self._ending.locked()

    def end(
        self,
        store: Callable[[SharedMemory], Future[Verdict]],
        settings: RunSettings,
        reason: str | None,
        wait: bool,
    ) -> None:
        """Only the first call counts. `reason` says why nothing is to be stored, if that is so."""
        if not self._ending.acquire(blocking=False):
            return

        def capture(pool: SharedMemory) -> None:
            store(pool).add_done_callback(lambda done: self._settle(done.result()))

        def lost(error: BaseException) -> None:
            self._settle(Verdict(status="skipped" if reason else "failed", reason=reason or describe(error)))

        def report_unawaited(done: Future[None]) -> None:
            if error := done.exception():
                failures.report("capture", error)
                lost(error)

        if not wait:
            self._client.begin("capture", capture).add_done_callback(report_unawaited)
            return
        try:
            if failure := self._client.guarded("capture", settings, capture):
                lost(failure)
        except InmsError as error:
            lost(error)
            raise

    def skip(self, reason: str) -> None:
        """End without touching the pool."""
        if self._ending.acquire(blocking=False):
            self._settle(Verdict(status="skipped", reason=reason))

    def _settle(self, verdict: Verdict) -> None:
        # A judge's reason, or its error, may repeat the prompt.
        reason = verdict.reason if verdict.status == "skipped" or monitoring.shows_text() else ""
        logger.info("INMS %s: %s. %s", self._name, verdict.status, reason)
        # A capture that ran out of time already has a "failed" verdict.
        with suppress(InvalidStateError):
            self.verdict.set_result(self._amend(verdict))

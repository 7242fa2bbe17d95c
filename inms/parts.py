"""Builds a pool's parts for one process, and winds them down."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from inms.access.control import Guard
from inms.errors import InmsError
from inms.index.sync import Index
from inms.ingest.admission import Admission
from inms.ingest.judges.kinds import Judge, choose_judge
from inms.ingest.judges.rubrics import Rubrics
from inms.ingest.judging import Judging
from inms.ingest.leases import Claims
from inms.ingest.pending import Intake
from inms.ingest.screening import Redact, Screening
from inms.ingest.worker import Worker
from inms.learning.trainer import Training
from inms.ledger.changes import Change, changing
from inms.ledger.opening import index_site, open_ledger
from inms.ledger.records import Catalogue
from inms.ledger.state import read_state
from inms.limits import checked_name
from inms.moderation.conflict_detector import Arbiter
from inms.protocols import Clock, TextModel
from inms.retrieval.pool_embedder import VectorSpace
from inms.retrieval.recall import Recall
from inms.retrieval.search import Search
from inms.runtime import failures, monitoring
from inms.runtime.background import Upkeep
from inms.runtime.model_calls import ModelCalls, as_text_model
from inms.runtime.priority import Traffic
from inms.settings import PoolSettings
from inms.trajectories.guide import Guiding
from inms.trajectories.store import TrajectoryStore

# Reads do not wait for the index, so it can afford to gather a batch.
_INDEX_DELAY = 1.0
_LEARNING_DELAY = 0.2


class Parts:
    def __init__(
        self,
        settings: PoolSettings,
        clock: Clock,
        llm: object,
        judge: object,
        embedder: object,
        redact: Redact | None,
        visiting: bool,
    ) -> None:
        self.pid = os.getpid()
        self.settings = settings
        self.clock = clock
        self._visiting = visiting
        self._closing = threading.Event()
        self._rubrics = Rubrics(settings.rubrics)
        self.screening = Screening(redact)
        self.database = open_ledger(settings)
        try:
            self._build(llm, judge, embedder)
        except BaseException:
            self.database.close()
            raise
        monitoring.consents[id(self)] = settings.monitor_text

    def _build(self, llm: object, judge: object, embedder: object) -> None:
        settings, database, clock = self.settings, self.database, self.clock
        self.catalogue = Catalogue(database)
        self.intake = Intake(database, clock)
        self.guard = Guard(database, clock)
        self._claims = Claims(database)
        self.vector_space = VectorSpace(database, embedder, optional=self._visiting)
        self._calls = ModelCalls(settings.judge_timeout, self._spend_call, self._closing)
        chosen = self._judge(llm if judge is None else judge)

        self.index = Index(
            database, index_site(settings, database), on_stale=lambda: self._indexing.wake(owed=False)
        )
        self.index.refuse_foreign()
        self.search = Search(database, self.index, settings.exact_search_rows)
        self.arbiter = Arbiter(database, self.search, self.guard.store, clock)
        self.judging = Judging(
            database, clock, self.vector_space, self.guard, self.arbiter, chosen, self._rubrics, settings
        )
        traffic = Traffic()
        self.training = Training(database, self.search, settings, self._guarded(llm), clock, traffic)
        self.recall = Recall(self.catalogue, self.vector_space, self.search, self.training, traffic)
        self.guiding = Guiding(
            TrajectoryStore(database),
            self.vector_space,
            self.search,
            self.recall,
            self._guarded(llm),
            clock,
            settings.holdout,
        )

        self._indexing = Upkeep("index", self.index.sync, self._head, _INDEX_DELAY, self._closing)
        self._learning = Upkeep("learning", self.training.step, self._head, _LEARNING_DELAY, self._closing)
        admission = Admission(self.intake, self.guard, self.screening, self.judging)
        self.worker = Worker(
            admission, self.judging, self._claims, settings, self._closing, self.changed, traffic
        )
        self.resume()

    def resume(self) -> None:
        if not self._visiting:
            self.worker.resume()

    def use_judge(self, llm: object) -> None:
        self.judging.judge = self._judge(llm)

    @contextmanager
    def changing(self, by: str) -> Iterator[Change]:
        """A transaction in someone's name. Indexing and learning follow if it moved any memory."""
        with changing(self.database, checked_name(by, "name in by="), self.clock) as change:
            yield change
        if change.moved_any:
            self.changed()

    def today(self) -> int:
        return int(self.clock() // 86_400)

    def changed(self) -> None:
        if not self._closing.is_set():
            self._indexing.wake()
            self._learning.wake()

    def flush(self, deadline: float) -> bool:
        steps = [self.worker.flush, self._indexing.finish, self._learning.finish]
        return all([step(deadline) for step in steps])  # noqa: C419 - one step's failure does not excuse the rest

    def finish(self, deadline: float) -> None:
        """Unlike `flush`, see only to the work that this process began."""
        self.worker.finish(deadline)
        for upkeep in (self._indexing, self._learning):
            if upkeep.is_owed:
                upkeep.finish(deadline)

    def close(self, timeout: float) -> None:
        self.finish(time.monotonic() + timeout)
        self._closing.set()
        try:
            self.worker.stop()
        except InmsError as error:
            failures.report("close", error)
        self._indexing.stop(self.settings.storage_timeout)
        self._learning.stop(1)
        self.index.close()
        self.database.close()
        del monitoring.consents[id(self)]

    def _judge(self, choice: object) -> Judge:
        return choose_judge(choice, self.vector_space.embedder, self._rubrics, self._calls)

    def _head(self) -> int:
        return read_state(self.database).head

    def _spend_call(self) -> bool:
        return self._claims.spend_call(self.today(), self.settings.judge_calls_per_day)

    def _guarded(self, llm: object) -> TextModel | None:
        if llm is None:
            return None
        model = as_text_model(llm)
        return lambda prompt: self._calls(lambda: model(prompt))

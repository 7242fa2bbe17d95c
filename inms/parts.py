"""Builds the services of one pool in one process, and gives each the others that it needs."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from inms.access.control import AccessControl
from inms.access.management import Access, Handovers
from inms.access.store import AccessStore
from inms.index.opening import open_index
from inms.ingest.admission import Admission
from inms.ingest.checking import Checks
from inms.ingest.gate import Gate
from inms.ingest.judges.budget import CallBudget
from inms.ingest.judges.kinds import FunctionJudge, RubricJudge
from inms.ingest.judges.rubrics import Rubrics
from inms.ingest.judging import Judging
from inms.ingest.leases import LeaseStore
from inms.ingest.pending import PendingStore
from inms.ingest.plausibility import Plausibility
from inms.ingest.screening import Screening
from inms.ingest.secrets import without_secrets
from inms.ingest.verdicts import VerdictStore
from inms.ingest.worker import Worker
from inms.learning.management import Learning
from inms.learning.ranking import LearnedRanking
from inms.learning.store import LearningStore
from inms.learning.trainer import Trainer
from inms.ledger.changes import Changes
from inms.ledger.opening import open_ledger
from inms.ledger.records import RecordReader
from inms.ledger.state import read_state
from inms.moderation.conflicts import ConflictDetector
from inms.moderation.erasure import Erasure
from inms.moderation.history import HistoryPruner
from inms.moderation.invalidation import Invalidation
from inms.moderation.pruning import Pruner
from inms.moderation.retraction import Retractions
from inms.moderation.review import Review
from inms.moderation.review_store import ReviewQueue, ReviewScope
from inms.protocols import Clock, Redact
from inms.retrieval.floor import Floor
from inms.retrieval.hot_partitions import HotPartitions
from inms.retrieval.pool_embedder import PoolEmbedder
from inms.retrieval.recall import Recall
from inms.retrieval.search import Search
from inms.retrieval.sent_requests import SentRequests
from inms.runtime import monitoring
from inms.runtime.background import BackgroundTask, ForegroundCalls, Lifecycle
from inms.runtime.model_calls import ModelCalls
from inms.settings import PoolSettings
from inms.teaching.agreement import Agreement
from inms.teaching.store import TeachingStore
from inms.trajectories.guide import Guide
from inms.trajectories.management import Trajectories
from inms.trajectories.ranking import StepRanking
from inms.trajectories.recording import Recorder
from inms.trajectories.store import TrajectoryStore
from inms.verification.agents import AgentFeedback
from inms.verification.corrections import Corrections
from inms.verification.feedback import Feedback
from inms.verification.questions import Questions
from inms.verification.targets import Targets

# Reads do not wait for the index, so it can afford to gather a batch.
_INDEX_DELAY = 1.0
_LEARNING_DELAY = 0.2


class Models(NamedTuple):
    """The user's choices, as they were passed to `SharedMemory`."""

    llm: object
    judge: object
    embedder: object
    redact: Redact | None


class Parts:
    """Only `SharedMemory`, `Agent` and the interfaces for plugins and apps see this. No service does."""

    def __init__(
        self, settings: PoolSettings, models: Models, clock: Clock, check_embedder_later: bool
    ) -> None:
        self.settings = settings
        self.clock = clock
        self._closing = threading.Event()
        self._foreground = ForegroundCalls()
        # These check the user's values, so they come before anything is created on disk.
        self.screening = Screening(models.redact)
        self._rubrics = Rubrics(settings.rubrics)
        with ExitStack() as resources:
            resources.enter_context(monitoring.allowing_text(settings.monitor_text))
            self.database = resources.enter_context(closing(open_ledger(settings)))
            self.embedder = PoolEmbedder(
                self.database, models.embedder, check_embedder_later, settings.fast_queries
            )
            self.index = open_index(settings, self.database, lambda: self._indexing.wake(own_change=False))
            resources.callback(self.index.close)
            self._build_shared(models)
            self._build_ingest()
            self._build_retrieval()
            self._build_moderation()
            self._build_verification()
            self._build_teaching()
            self.lifecycle = Lifecycle(
                self.worker, self._background_tasks(), self._closing, resources.pop_all()
            )

    def _build_shared(self, models: Models) -> None:
        database, settings, clock = self.database, self.settings, self.clock
        self.records = RecordReader(database)
        self.changes = Changes(database, clock, lambda: self.lifecycle.wake())
        self.access_store = AccessStore(database)
        self.access_control = AccessControl(database, self.access_store, self.records, clock)
        self.budget = CallBudget(database, clock, settings.judge_calls_per_day)
        self._calls = ModelCalls(settings.judge_timeout, self.budget.spend, self._closing)
        self._user_calls = ModelCalls(settings.judge_timeout, None, self._closing)
        self._llm = None if models.llm is None else self._calls.text_model(models.llm)
        judge = models.llm if models.judge is None else models.judge
        self.gate = Gate(settings, self._rubrics, judge, self.embedder, self._calls)
        self.hot_partitions = HotPartitions(database, settings.search_memory_mb * 10**6, self._closing)
        uses_server = bool(settings.ledger_url or settings.chroma_url)
        self._search = Search(
            database, self.index, settings.exact_search_rows, self.hot_partitions, uses_server
        )
        self._trajectory_store = TrajectoryStore(database)
        self._detector = ConflictDetector(database, self._search, self.access_store, clock)

    def _build_ingest(self) -> None:
        database, access = self.database, self.access_control
        self.pending = PendingStore(database, self.clock)
        self.leases = LeaseStore(database)
        verdicts = VerdictStore(database, self.clock, self.settings.answers_per_question)

        self.checks = Checks(self._user_calls, lambda pair, good: self.feedback.note_check(pair, good))
        self.worker = Worker(
            Admission(self.pending, access, self.screening, self.gate),
            Judging(
                self.gate,
                self.embedder,
                access,
                self.pending,
                self.screening,
                verdicts,
                Plausibility(database, self._search),
                self._detector.prepare,
            ),
            self.checks,
            self.gate,
            self.leases,
            self.settings,
            self._closing,
            lambda: self.lifecycle.wake(),
            self._foreground,
        )
        self.recorder = Recorder(self._trajectory_store, self.worker, self.gate.threshold)

    def _build_retrieval(self) -> None:
        database, settings, clock, search = self.database, self.settings, self.clock, self._search
        weights, steps = LearningStore(database), self._trajectory_store
        self.ranking = LearnedRanking(weights, settings.learn)
        self.trainer = Trainer(database, weights, search, settings, self._llm, clock, self._foreground)
        self.learning = Learning(database, weights, self.changes, lambda: self.lifecycle.wake())
        floor = Floor(database, self.embedder)
        self.recall = Recall(self.records, self.embedder, search, self.ranking, self._foreground, floor)
        self.sent_requests = SentRequests(database, clock, settings.conversation_days)
        ranking = StepRanking(steps, clock)
        self.guide = Guide(
            steps,
            ranking,
            self.embedder,
            search,
            self.recall,
            self._llm,
            without_secrets,
            clock,
            settings.holdout,
        )
        self.trajectories = Trajectories(database, self.records, steps, ranking)

    def _build_moderation(self) -> None:
        database, records, changes, access = self.database, self.records, self.changes, self.access_control
        self.access = Access(self.access_store, changes, self.clock)
        self.handovers = Handovers(access, records, changes, partial(self.worker.flush, math.inf))
        self.review_queue = ReviewQueue(database, records, self.access_store)
        self.review: Callable[[ReviewScope | None], Review] = partial(
            Review,
            self.review_queue,
            records,
            changes,
            access,
            self.screening,
            self.embedder,
            self._detector,
            self.clock,
        )
        self.retractions = Retractions(database, records, changes, access, self._detector, self.clock)
        self.pruner = Pruner(database, records, changes, self.access_store, self._search, self.clock)
        self.history_pruner = HistoryPruner(database, changes, self.clock)
        self.invalidation = Invalidation(database, changes, self.clock)
        self.erasure = Erasure(database, changes, self.index)

    def _build_verification(self) -> None:
        database, records, changes, access = self.database, self.records, self.changes, self.access_control
        self.targets = Targets(database)
        withdraws = self.settings.bad_feedback == "withdraw"
        self.feedback = Feedback(
            database,
            records,
            changes,
            self._search,
            self.embedder,
            self.targets,
            self.worker,
            withdraws,
            lambda: self.lifecycle.wake(),
        )
        self.corrections = Corrections(records, changes, self.worker, self.feedback, self.clock)
        self.agent_feedback = AgentFeedback(
            access, records, self.targets, self.feedback, self.corrections, self.clock
        )
        self.questions = Questions(changes, access, self.screening, self.pending)

    def _build_teaching(self) -> None:
        judge = self.gate.judge
        self.teaching = TeachingStore(self.database)
        self.agreement = Agreement(
            self._user_calls,
            judge.model if isinstance(judge, RubricJudge) else None,
            self.gate.passes if isinstance(judge, FunctionJudge) else None,
        )

    def _background_tasks(self) -> list[BackgroundTask]:
        task = partial(BackgroundTask, head=lambda: read_state(self.database).head, closing=self._closing)
        self._indexing = task(
            "index", self.index.sync, delay=_INDEX_DELAY, grace=self.settings.storage_timeout
        )
        return [self._indexing, task("learning", self.trainer.step, delay=_LEARNING_DELAY, grace=1)]

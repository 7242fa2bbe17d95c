"""The gate's second half, for stored pairs: lineage, then the judge, then conflicts."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from inms.access.control import Guard
from inms.access.policy import Policy
from inms.errors import EmbedderMismatchError, describe
from inms.ingest import sources as lineage
from inms.ingest import trajectories as run_gate
from inms.ingest.judges.kinds import Judge, Rigour, RubricJudge
from inms.ingest.judges.rubrics import Rubrics
from inms.ingest.lineage import Source, descent, trespass
from inms.ingest.verdicts import Decision, settle
from inms.learning.terms import answer_terms, overlaps
from inms.ledger.database import Database
from inms.limits import without_unstorable
from inms.moderation.conflict_detector import Arbiter
from inms.protocols import Clock
from inms.retrieval.pool_embedder import VectorSpace
from inms.runtime import failures, monitoring
from inms.runtime.model_calls import BudgetSpentError
from inms.settings import PoolSettings
from inms.types import Assessment, Pair, Status, Vectors, Verdict


class Judging:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        vector_space: VectorSpace,
        guard: Guard,
        arbiter: Arbiter,
        judge: Judge,
        rubrics: Rubrics,
        settings: PoolSettings,
    ) -> None:
        self.judge = judge
        self._database = database
        self._sources = lineage.Sources(database)
        self._clock = clock
        self._vector_space = vector_space
        self._guard = guard
        self._arbiter = arbiter
        self._rubrics = rubrics
        self._settings = settings

    def gate(self, domain: str) -> str:
        """Identifies the judge, the rubric and the threshold together."""
        return _digest((self.judge.name, self._rubrics.of(domain), self.threshold(domain)))

    def trespasses(self, offered: Sequence[Pair]) -> list[str | None]:
        """The part of lineage that cannot wait until the pairs are on disk."""
        known = self._sources.of(offered)
        return [trespass(pair, _sources_of(pair, known)) for pair in offered]

    def decide(self, waiting: Sequence[Pair]) -> list[Verdict]:
        space = None
        try:
            with monitoring.judging(waiting, self.judge.name):
                space = self._vector_space.claim()
                decisions = self._decisions(waiting)
        except BudgetSpentError as error:
            failures.warn_once(f"INMS is skipping pairs. {error}")
            decisions = [_unscored(pair, "skipped", str(error), self.judge.name) for pair in waiting]
        except Exception as error:  # noqa: BLE001 - whatever broke, the pair is kept and retried ever more slowly
            failures.report("scoring", error)
            reason = without_unstorable(f"{describe(error)} The pair is kept for another try.")
            decisions = [_unscored(pair, "failed", reason, self.judge.name) for pair in waiting]
        try:
            return settle(self._database, self._clock, decisions, space)
        except EmbedderMismatchError:
            self._vector_space.check(None)
            raise

    def _decisions(self, waiting: Sequence[Pair]) -> list[Decision]:
        policy = self._guard.rules().policy
        known = self._sources.of(waiting)
        decisions: dict[str, Decision] = {}
        sound = []
        for pair in waiting:
            found = descent(pair, _sources_of(pair, known), policy.max_depth)
            marked = replace(pair, confidence=found.confidence)
            if pair.id in known:
                # What it inherits must pass on to a later pair of this batch.
                known[pair.id] = known[pair.id]._replace(confidence=found.confidence, depth=found.depth)
            if found.fault:
                decisions[pair.id] = _unscored(marked, "rejected", found.fault, None)._replace(
                    depth=found.depth
                )
            else:
                sound.append((marked, found.depth))
        for decision, (pair, depth) in zip(self._judged([p for p, _ in sound], policy), sound, strict=True):
            standing = self._first_standing(pair, _sources_of(pair, known))
            decisions[pair.id] = decision._replace(depth=depth, standing=standing)
        return [decisions[pair.id] for pair in waiting]

    def _judged(self, sound: Sequence[Pair], policy: Policy) -> list[Decision]:
        if not sound:
            return []
        # Embedding comes first, so that no judge call is spent on a pair that cannot be indexed.
        vectors = self._vector_space.embedder.embed([pair.prompt for pair in sound])
        assessed = zip(sound, run_gate.assess(sound, self.judge), vectors, strict=True)
        return [self._scored(pair, assessment, vector, policy) for pair, assessment, vector in assessed]

    def _scored(self, pair: Pair, assessment: Assessment, vector: Vectors, policy: Policy) -> Decision:
        score, threshold = assessment.score, self.threshold(pair.domain)
        passes = score is None or score >= threshold
        summary = "" if score is None else f"It scored {score:g}; {threshold:g} is needed."
        verdict = Verdict(
            status="rejected" if not passes else "review" if pair.needs_review else "accepted",
            id=pair.id,
            score=score,
            reason=without_unstorable(f"{summary} {assessment.reason}".strip()),
            ranges=assessment.ranges,
        )
        rubric = _digest(self._rubrics.of(pair.domain)) if isinstance(self.judge, RubricJudge) else None
        decision = Decision(pair, verdict, self.judge.name, self.gate(pair.domain), rubric)
        if not passes:
            return decision
        if pair.kind == "trajectory":
            return decision._replace(
                vector=vector, steps=run_gate.step_keys(pair, self._vector_space.embedder)
            )
        return decision._replace(vector=vector, contest=self._arbiter.contest(pair, vector, policy))

    def _first_standing(self, pair: Pair, sources: Sequence[Source]) -> float:
        """An answer whose truth nobody checked starts as far down as it repeats a memory that it was shown.

        Otherwise copies pass for agreement, crowd out what they copied, and are copied in their turn.
        """
        if self.judge.rigour != Rigour.LOCAL or not sources or pair.kind != "pair":
            return 0
        answers = [pair.answer, *(source.answer for source in sources)]
        return -float(overlaps([answer_terms(answer) for answer in answers])[0, 1:].max())

    def threshold(self, domain: str) -> float:
        return self._settings.thresholds.get(domain, self._settings.threshold)


def _sources_of(pair: Pair, known: dict[str, Source]) -> list[Source]:
    return [known[id] for id in pair.sources if id in known]


def _unscored(pair: Pair, status: Status, reason: str, judge: str | None) -> Decision:
    return Decision(pair, Verdict(status=status, id=pair.id, reason=reason), judge)


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()

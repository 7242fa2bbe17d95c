"""Feedback and corrections from an operator, with an account of what each one did."""

from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import select

from inms.errors import EmbedderMismatchError, ModelError
from inms.ledger.changes import ordered_id
from inms.ledger.tables import audit
from inms.pool import SharedMemory, parts_of
from inms.types import PROVEN, Hit, Record, Verdict

# "waiting": verified, but not yet embedded. "noted": counted, with no change in what is shared or verified.
Effect: TypeAlias = Literal["verified", "shared", "withdrawn", "waiting", "noted"]

# Older pools record the relevance judge as "local".
_RELEVANCE_JUDGES = ("relevance", "local")


class FeedbackResult(NamedTuple):
    """`memory` is the answer as it is now, or None for a run that stored none. `withdrawn` includes its copies."""

    effect: Effect
    run_id: str | None
    memory: Record | None
    withdrawn: list[str]


class CorrectionResult(NamedTuple):
    """`memory` is the correction as it was stored."""

    verdict: Verdict
    memory: Record | None
    redacted: bool

    @property
    def is_taken(self) -> bool:
        return self.verdict.status in ("accepted", "duplicate")


def give_feedback(pool: SharedMemory, id: str, good: bool, by: str) -> FeedbackResult:
    parts = parts_of(pool)
    target, started = parts.targets.find(id), ordered_id()
    before = pool.get(target.answer_id) if target.answer_id else None
    pool.feedback(target.id, good, by=by)
    after = pool.get(before.id) if before else None
    events = select(audit.c.subject).where(
        audit.c.id > started, audit.c.actor == by, audit.c.action == "withdrawn"
    )
    withdrawn = sorted({row.subject for row in parts.database.rows(events)})
    effect = "withdrawn" if withdrawn else feedback_effect(before, after, good)
    return FeedbackResult(effect, target.run.id if target.run else None, after, withdrawn)


def feedback_effect(before: Record | None, after: Record | None, good: bool) -> Effect:
    if before is None or after is None:
        return "noted"
    if not good:
        return "withdrawn" if after.status == "rejected" != before.status else "noted"
    if after.verification not in PROVEN:
        return "noted"
    if after.status == "accepted":
        return "verified" if before.status == "accepted" else "shared"
    return "waiting" if after.status in ("pending", "failed") else "noted"


def make_correction(
    pool: SharedMemory, id: str, answer: str, question: str | None, by: str
) -> CorrectionResult:
    """Raises, and changes nothing, if this process cannot embed."""
    parts = parts_of(pool)
    target = parts.targets.find(id)
    # Otherwise the correction would be stored, and this process would use up its retries.
    try:
        parts.embedder.claim()
        parts.embedder.embed_start([answer or "?"])
    except (EmbedderMismatchError, ModelError) as error:
        raise type(error)(
            f"A correction needs the pool's embedder, so this one was not stored. {error}"
        ) from error
    return correction_result(
        pool, pool.correct(target.id, answer, question=question, by=by), answer, question
    )


def correction_result(
    pool: SharedMemory, verdict: Verdict, answer: str, question: str | None = None
) -> CorrectionResult:
    stored = pool.get(verdict.id) if verdict.id else None
    texts = [(stored.answer, answer), (stored.prompt, question or stored.prompt)] if stored else []
    redacted = any(kept.casefold().split() != given.casefold().split() for kept, given in texts)
    return CorrectionResult(verdict, stored, redacted)


def quality_score(memory: Hit | Record) -> float | None:
    """The score, unless it is the relevance judge's, which says only that the answer is on the question's topic."""
    if isinstance(memory, Hit):
        return None if memory.verification == "none" else memory.score
    return None if memory.judge in _RELEVANCE_JUDGES else memory.score

"""What a pair must pass in this process: a judge, and its domain's rubric and threshold."""

import hashlib

from inms.ingest.causes import explain
from inms.ingest.judges.fingerprint import fingerprint
from inms.ingest.judges.kinds import RubricJudge, choose_judge
from inms.ingest.judges.rubrics import Rubrics
from inms.limits import without_unstorable
from inms.retrieval.embedders import TextEmbedder
from inms.runtime.model_calls import ModelCalls
from inms.settings import PoolSettings
from inms.types import NO_TENANT, Assessment, Pair, Verdict


class Gate:
    def __init__(
        self,
        settings: PoolSettings,
        rubrics: Rubrics,
        judge: object,
        embedder: TextEmbedder,
        calls: ModelCalls,
    ) -> None:
        self.rubrics = rubrics
        self._settings = settings
        self._embedder = embedder
        self._calls = calls
        self.use_judge(judge)

    def use_judge(self, choice: object) -> None:
        self.judge = choose_judge(choice, self._settings, self._embedder, self.rubrics, self._calls)
        is_built_in = choice is None or isinstance(choice, str)
        self._judge_id = (
            type(self.judge).__name__,
            self.judge.name,
            "" if is_built_in else fingerprint(choice),
        )

    def passes(self, prompt: str, answer: str, domain: str) -> bool:
        """Whether the judge would accept this answer. Nothing is stored."""
        pair = Pair(
            id="", prompt=prompt, answer=answer, author="", domain=domain, tenant=NO_TENANT, created_at=0
        )
        return self.verdict(pair, self.judge.assess([pair])[0]).status == "accepted"

    def threshold(self, domain: str) -> float:
        return self._settings.threshold_for(domain)

    def id(self, domain: str) -> str:
        """Identifies the judge, the rubric and the threshold together."""
        return _digest((self._judge_id, self.rubrics.of(domain), self.threshold(domain)))

    def rubric_version(self, domain: str) -> str | None:
        return _digest(self.rubrics.of(domain)) if isinstance(self.judge, RubricJudge) else None

    def verdict(self, pair: Pair, assessment: Assessment) -> Verdict:
        score, threshold = assessment.score, self.threshold(pair.domain)
        passes = not assessment.rejected and (score is None or score >= threshold)
        summary = "" if score is None else f"It scored {score:g}; {threshold:g} is needed."
        sharing = explain(pair.sharing) if pair.sharing and passes else ""
        return Verdict(
            sharing=pair.sharing,
            status="rejected" if not passes else "review" if pair.needs_review else "accepted",
            id=pair.id,
            score=score,
            reason=without_unstorable(f"{summary} {assessment.reason} {sharing}".strip()),
            ranges=assessment.ranges,
        )


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()

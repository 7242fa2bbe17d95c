"""One set-up of the stream experiment: three agents, their pool, and the signal that their runs get."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from inms import SharedMemory
from inms.plugin import Run
from inms_apps.datasets import Example
from inms_apps.evaluation.grading import Grade, TextGrader
from inms_apps.evaluation.options import Options, Signal
from inms_apps.models import Reply
from inms_apps.models.agents import ASK_IN

AGENTS = {"langchain-1": "LangChain", "llamaindex": "LlamaIndex", "langchain-2": "LangChain"}
# A chain in service would rather answer without its memories than wait. Here that would spoil the comparison.
PATIENT = {"strict": True, "timeout": 300}


class Policy(NamedTuple):
    """Of every ten runs, `marked` get feedback, and `flipped` of those get the opposite of the truth."""

    marked: int = 0
    corrects: bool = False
    flipped: int = 0


_POLICIES = {
    Signal.FROZEN: Policy(),
    Signal.NONE: Policy(),
    Signal.FEEDBACK: Policy(marked=10),
    Signal.SOME_CORRECTIONS: Policy(marked=3, corrects=True),
    Signal.CORRECTIONS: Policy(marked=10, corrects=True),
    Signal.OWN_POOLS: Policy(marked=10, corrects=True),
    Signal.NOISY: Policy(marked=10, corrects=True, flipped=1),
}


class Request(NamedTuple):
    """`place` counts from the start of the stream, skipped requests included."""

    place: int
    example: Example

    @property
    def agent(self) -> str:
        return list(AGENTS)[self.place % len(AGENTS)]

    @property
    def lot(self) -> int:
        """From 0 to 9, each once in every ten requests. It decides which runs get which signal."""
        ten, place = divmod(self.place, 10)
        return Random(ten).sample(range(10), 10)[place]


@dataclass(kw_only=True)
class StreamArm:
    """`pools` are by agent, and `references` by question."""

    signal: Signal
    pools: Mapping[str, SharedMemory]
    domain: str
    options: Options
    grader: TextGrader
    references: Mapping[str, str]
    replies: list[Reply] = field(default_factory=list)
    grades: list[Grade] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def ask(self, request: Request, model: BaseChatModel) -> Run:
        settings: dict[str, Any] = {"k": self.options.k, **PATIENT, **self.options.settings}
        settings |= {"pool": self.pools[request.agent], "agent": request.agent, "domain": self.domain}
        if self.signal is Signal.FROZEN:
            settings["capture"] = False
        _, run = ASK_IN[AGENTS[request.agent]](model, self.options.system, request.example.prompt, **settings)
        assert run is not None
        return run

    def settle(self, request: Request, run: Run, reply: Reply) -> None:
        """Score the answer, and give the run its signal."""
        grade = self.grader.grade(reply.text, request.example.answer)
        self.replies.append(reply)
        self.grades.append(grade)
        self._count_shown(run)
        if self.signal is Signal.FROZEN:
            return
        pool, policy = self.pools[request.agent], _POLICIES[self.signal]
        status = run.verdict.result().status
        self.counts[f"{'right' if grade.right else 'wrong'} answers, {status} at first"] += 1
        if request.lot < policy.marked:
            flipped = request.lot < policy.flipped
            corrected = policy.corrects and not grade.right and not flipped
            pool.feedback(run.id, grade.right != flipped)
            if corrected:
                pool.correct(run.id, request.example.answer, question=request.example.prompt)
            self.counts.update(
                {"feedback": 1, "feedback flipped": int(flipped), "corrections": int(corrected)}
            )
        # The next request then meets the same ranker in every run, so a rerun finds its replies in the cache.
        # It adds no work: the pool would do the same in the background.
        pool.flush()

    def summary(self) -> dict[str, float]:
        shown, wrong = self.counts["memories shown"], self.counts["wrong memories shown"]
        share = {"wrong memories shown, %": round(100 * wrong / shown, 1)} if shown else {}
        return dict(sorted({**self.counts, **share}.items()))

    def _count_shown(self, run: Run) -> None:
        self.counts["requests with no memories"] += not run.memories
        self.counts["memories shown"] += len(run.memories)
        for hit in run.memories:
            if reference := self.references.get(hit.prompt.strip()):
                self.counts["wrong memories shown"] += not self.grader.grade(hit.answer, reference).right
            else:
                self.counts["memories shown with a changed question, not graded"] += 1

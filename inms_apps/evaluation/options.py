"""What a run can be asked for. The command line reads this, so it imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inms.errors import InputError
from inms_apps.judges import BUILT_IN_JUDGES, JUDGE_TOKENS

if TYPE_CHECKING:
    from inms.admin import Price


class Experiment(StrEnum):
    SHOTS = "shots"
    RETRIEVERS = "retrievers"
    POOLS = "pools"
    MODELS = "models"
    GROWTH = "growth"
    RECOVERY = "recovery"
    JUDGE = "judge"
    STREAM = "stream"
    TEACHER = "teacher"


# The teacher's name where the reference answers stand in for one.
STAND_IN = "references"


class Signal(StrEnum):
    """The arms of the stream experiment."""

    FROZEN = "frozen"
    NONE = "none"
    FEEDBACK = "feedback"
    SOME_CORRECTIONS = "some-corrections"
    CORRECTIONS = "corrections"
    OWN_POOLS = "own-pools"
    NOISY = "noisy"


SIGNAL_NAMES = {
    Signal.FROZEN: "frozen",
    Signal.NONE: "no signal",
    Signal.FEEDBACK: "feedback",
    Signal.SOME_CORRECTIONS: "corrections on 3 in 10",
    Signal.CORRECTIONS: "corrections",
    Signal.OWN_POOLS: "corrections, a pool each",
    Signal.NOISY: "corrections, 1 in 10 flipped",
}


class Metric(StrEnum):
    F1 = "f1"
    ROUGE_2 = "rouge2"
    ROUGE_L = "rougel"
    BERTSCORE = "bertscore"
    JUDGE = "judge"


METRIC_NAMES = {
    Metric.F1: "Token F1",
    Metric.ROUGE_2: "ROUGE-2",
    Metric.ROUGE_L: "ROUGE-L",
    Metric.BERTSCORE: "BERTScore",
    Metric.JUDGE: "LLM judge",
}
DEFAULT_METRICS = (Metric.F1, Metric.ROUGE_2, Metric.ROUGE_L)


@dataclass(frozen=True, kw_only=True)
class Options:
    """With no `models`, the recalled answers are scored in place of a model's."""

    experiments: tuple[Experiment, ...] = (Experiment.RETRIEVERS,)
    models: tuple[str, ...] = ()
    metrics: tuple[Metric, ...] = DEFAULT_METRICS
    only: tuple[str, ...] = ()
    embedder: str | None = None
    judge: str = "local"
    judge_tokens: int = JUDGE_TOKENS
    threshold: float = 50
    k: int = 3
    max_tokens: int = 128
    questions: int | None = None
    stream: int | None = None
    phases: int = 3
    # The rest are for the stream and teacher experiments. `settings` go to the plugins.
    arms: tuple[Signal, ...] = tuple(Signal)
    first_pool: int = 21
    skip: int = 0
    system: str = ""
    database: Path | None = None
    logprobs: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    teacher: str | None = None
    quality: float = 0.95
    prefill: int = 0
    shift: bool = False
    prices: Mapping[str, "Price"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if Metric.JUDGE in self.metrics and self.judge in BUILT_IN_JUDGES:
            raise InputError(f"The judge metric needs a model, not {self.judge!r}. Name one with --judge.")
        if not 0 < self.quality <= 1:
            raise InputError(f"--quality cannot be {self.quality:g}. Pass a share, such as 0.95.")

"""A model's reply apart from its framework, and the reasons why one model answers and not the other."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from inms.trajectories.steps import ToolCall

Role: TypeAlias = Literal["student", "teacher"]
Answerer: TypeAlias = Literal["student", "teacher", "memory"]
Reason: TypeAlias = Literal[
    "confident",
    "teacher_failed",
    "reused",
    "learning",
    "unsure",
    "audit",
    "failed_check",
    "unusable",
    "student_failed",
    "student_behind",
    "no_pool",
]


class Usage(NamedTuple):
    """The tokens of one call to a model."""

    input: int = 0
    output: int = 0


class ModelReply(NamedTuple):
    """`calls` have no results yet. `usage` is None if the provider reports none.

    A reply is `broken` if it was cut off, or its tool calls or structured output cannot be read.
    """

    text: str
    calls: Sequence[ToolCall] = ()
    broken: bool = False
    usage: Usage | None = None
    log_probabilities: Sequence[float] = ()

    @property
    def is_usable(self) -> bool:
        return not self.broken and bool(self.calls or self.text.strip())

    @property
    def written_calls(self) -> list[str]:
        """In a fixed order, since parallel calls have none."""
        return sorted(f"{call.name}({as_json(call.arguments)})" for call in self.calls)

    def as_text(self) -> str:
        return "\n".join([self.text, *self.written_calls]).strip()

    def as_output(self) -> "ModelReply":
        """For a model that must call its only tool. The arguments are then its answer, as structured output."""
        if len(self.calls) != 1:
            return self
        return self._replace(
            text=json.dumps(self.calls[0].arguments, ensure_ascii=False, default=str), calls=()
        )


def as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)

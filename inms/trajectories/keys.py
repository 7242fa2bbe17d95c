"""An agent's current point in a task, and the text that is embedded to find similar points."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from inms.text import tokens
from inms.trajectories.steps import WINDOW, Step

# With five earlier steps these come to 236, within the 256 that the default embedder reads.
_TASK_TOKENS = 56
_OBSERVATION_TOKENS = 60
_ACTION_TOKENS = 14
_EARLIER_OBSERVATION_TOKENS = 10


@dataclass(frozen=True)
class Moment:
    """A task, the steps taken so far, and what the agent sees now."""

    task: str
    steps: tuple[Step, ...]
    observation: str

    @cached_property
    def goal(self) -> str:
        return _clipped(self.task, _TASK_TOKENS)

    @cached_property
    def state(self) -> str:
        return _clipped(self.observation, _OBSERVATION_TOKENS)

    @property
    def context(self) -> str:
        return "\n".join(_clipped(step.action, _ACTION_TOKENS) for step in self.steps[-WINDOW:])

    @property
    def key(self) -> str:
        """The newest comes first, so that an embedder which reads less loses only the oldest steps."""
        earlier = [
            f"{_clipped(action, _ACTION_TOKENS)}\n{_clipped(observation, _EARLIER_OBSERVATION_TOKENS)}"
            for observation, action in reversed(self.steps[-WINDOW:])
        ]
        return "\n".join([self.goal, self.state, *earlier])


def task_id(task: str) -> str:
    return _digest(" ".join(task.casefold().split()))


def path_hashes(task: str, steps: tuple[Step, ...]) -> list[str]:
    """For each moment of a run, a hash of the task and the actions so far. It links guidance to its run."""
    found = [task_id(task)]
    for step in steps:
        found.append(_digest(found[-1] + step.action))
    return found


def moment_of(task: str, steps: tuple[Step, ...], position: int) -> Moment:
    """The moment in a finished run just before the step at `position`."""
    return Moment(task, steps[:position], steps[position].observation)


def _clipped(text: str, budget: int) -> str:
    return " ".join(tokens.clip(text.strip(), budget).split())


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

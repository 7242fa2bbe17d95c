"""Shared memory for LLM agents.

Start at `SharedMemory`, or add a class from `langchain_inms` or `llamaindex_inms` to the code that you have.
"""

import importlib
from typing import TYPE_CHECKING

from inms.errors import (
    AccessError,
    BacklogFullError,
    EmbedderMismatchError,
    InmsError,
    InputError,
    MissingExtraError,
    ModelError,
    SettingsError,
    StorageError,
)
from inms.protocols import Embedder, Judge
from inms.trajectories.guidance import Guidance
from inms.trajectories.steps import Step
from inms.types import Hit, Record, RunRecord, Stats, Verdict

if TYPE_CHECKING:
    from inms.agent import Agent
    from inms.learning.lift import Lift
    from inms.learning.management import Checkpoint, Learning
    from inms.pool import SharedMemory
    from inms.process_pool import default_pool

__all__ = [
    "AccessError",
    "Agent",
    "BacklogFullError",
    "Checkpoint",
    "Embedder",
    "EmbedderMismatchError",
    "Guidance",
    "Hit",
    "InmsError",
    "InputError",
    "Judge",
    "Learning",
    "Lift",
    "MissingExtraError",
    "ModelError",
    "Record",
    "RunRecord",
    "SettingsError",
    "SharedMemory",
    "Stats",
    "Step",
    "StorageError",
    "Verdict",
    "default_pool",
]

# These bring SQLAlchemy and NumPy, which importing a plugin must not pay for.
_LAZY = {
    "Agent": "inms.agent",
    "Checkpoint": "inms.learning.management",
    "Learning": "inms.learning.management",
    "Lift": "inms.learning.lift",
    "SharedMemory": "inms.pool",
    "default_pool": "inms.process_pool",
}


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'inms' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)

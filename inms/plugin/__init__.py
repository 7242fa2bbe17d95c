"""All that the two plugins use of the core. It is quick to import, and is not a promise to users."""

from inms.options import RunOptions
from inms.plugin import reasons
from inms.plugin.endings import ran_out_of_tokens
from inms.plugin.guided_runs import GuidedRun
from inms.plugin.link import UNKNOWN_TENANT, Link, PoolOrPath
from inms.plugin.runs import Run
from inms.retrieval.injection import Injection, as_document, without_injection
from inms.runtime.failures import report, warn_once
from inms.runtime.model_calls import inside_judge
from inms.runtime.process import open_pools
from inms.settings import RunSettings
from inms.text.replies import without_opening_thoughts
from inms.trajectories.steps import ToolCall

__all__ = [
    "UNKNOWN_TENANT",
    "GuidedRun",
    "Injection",
    "Link",
    "PoolOrPath",
    "Run",
    "RunOptions",
    "RunSettings",
    "ToolCall",
    "as_document",
    "inside_judge",
    "open_pools",
    "ran_out_of_tokens",
    "reasons",
    "report",
    "warn_once",
    "without_injection",
    "without_opening_thoughts",
]

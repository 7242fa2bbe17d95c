"""Connects a plugin object to its pool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from llama_index.core import MockEmbedding
from llama_index.core.llms import MockLLM

from inms import InmsError
from inms.plugin import Link, PoolOrPath, TeachingLink, TeachingSettings, open_pools
from llamaindex_inms import instrumentation, internals

if TYPE_CHECKING:
    from inms import SharedMemory


def open_link(pool: PoolOrPath, settings: Mapping[str, Any]) -> Link:
    """Make a link, and start following LlamaIndex's calls if this is the first."""
    link = Link(pool, framework_models=_users_models, **settings)
    instrumentation.install()
    return link


def open_teaching_link(
    pool: PoolOrPath, teaching: TeachingSettings, settings: Mapping[str, Any]
) -> TeachingLink:
    link = TeachingLink(pool, teaching, framework_models=_users_models, **settings)
    instrumentation.install()
    return link


class OpenPoolLink(Link):
    """Finds a pool that is already open, by its repr. Reopening it would lose its judge and embedder."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        super().__init__(**settings)
        self._name = name

    def pool(self) -> SharedMemory:
        for pool in open_pools():
            if repr(pool) == self._name:
                return pool
        raise InmsError(
            f"This memory was saved with {self._name}, which is not open. Open it before the run."
        )


def _users_models() -> tuple[object, object]:
    # LlamaIndex replaces a model that is set to None with a mock.
    llm, embedder = internals.configured_models()
    return None if type(llm) is MockLLM else llm, None if type(embedder) is MockEmbedding else embedder

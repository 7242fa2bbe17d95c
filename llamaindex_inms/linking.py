"""Where a plugin object gets its pool, and a call its settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from llama_index.core import MockEmbedding, Settings
from llama_index.core.llms import MockLLM
from llama_index_instrumentation.dispatcher import active_instrument_tags

from inms import InmsError
from inms.plugin import Link, PoolOrPath, open_pools

if TYPE_CHECKING:
    from inms import SharedMemory

_TAG_PREFIX = "inms_"


def open_link(pool: PoolOrPath, arguments: Mapping[str, Any]) -> Link:
    link = Link(pool, framework_models=_models_that_the_user_set, **arguments)
    # Late, because it imports the agents, and because it reads the classes that call this.
    from llamaindex_inms.watcher import watch

    watch()
    return link


def tagged_settings() -> dict[str, Any]:
    """The settings that `instrument_tags({"inms_tenant": ...})` gives to the code within it."""
    return {
        name.removeprefix(_TAG_PREFIX): value
        for name, value in active_instrument_tags.get().items()
        if name.startswith(_TAG_PREFIX) and value is not None
    }


class LinkToOpenPool(Link):
    """For a restored memory whose pool was an object. To open it anew would lose its judge and embedder."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(**arguments)
        self._name = name

    def pool(self) -> SharedMemory:
        for pool in open_pools():
            if repr(pool) == self._name:
                return pool
        raise InmsError(
            f"This memory was saved with {self._name}, which is not open. Open it before the run."
        )


def _models_that_the_user_set() -> tuple[object, object]:
    # The public properties would resolve an unset model to OpenAI. A model set to None becomes a mock.
    llm, embedder = Settings._llm, Settings._embed_model
    return None if type(llm) is MockLLM else llm, None if type(embedder) is MockEmbedding else embedder

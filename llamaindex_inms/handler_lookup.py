"""Finds the `INMSCallbackHandler` that applies to an engine or agent, since agents fire no callbacks."""

from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager
from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from inms.plugin import Link

# Every INMSCallbackHandler in the process, with its link.
_links: WeakKeyDictionary[BaseCallbackHandler, Link] = WeakKeyDictionary()


def register_handler(handler: BaseCallbackHandler, link: Link) -> None:
    _links[handler] = link


def find_handler_link(*components: object) -> Link | None:
    """The link of the first handler on one of the components, or else in `Settings`."""
    if not _links:
        return None
    ours = (each for each in _handlers(components) if isinstance(each, Hashable) and each in _links)
    return next((_links[handler] for handler in ours), None)


def _handlers(components: tuple[object, ...]) -> Iterator[BaseCallbackHandler]:
    for component in components:
        if manager := getattr(component, "callback_manager", None):
            yield from manager.handlers
    # Reading an unset `Settings.callback_manager` creates it, and it then replaces the manager of `Settings.llm`.
    # A new manager gets the same handlers without that effect, unless there is a global handler.
    yield from (Settings.callback_manager if Settings.global_handler else CallbackManager()).handlers

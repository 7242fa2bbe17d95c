"""Shared memory for LangChain. docs/langchain.md says which of these suits which code."""

from typing import TYPE_CHECKING

from inms.errors import import_extra
from langchain_inms.handler import INMSCallbackHandler
from langchain_inms.memory import INMSMemory
from langchain_inms.retriever import INMSRetriever
from langchain_inms.selector import INMSExampleSelector
from langchain_inms.wrapper import with_shared_memory

if TYPE_CHECKING:
    from langchain_inms.middleware import INMSMiddleware

__all__ = [
    "INMSCallbackHandler",
    "INMSExampleSelector",
    "INMSMemory",
    "INMSMiddleware",
    "INMSRetriever",
    "with_shared_memory",
]


def __getattr__(name: str) -> object:
    if name != "INMSMiddleware":
        raise AttributeError(f"module 'langchain_inms' has no attribute {name!r}")
    return import_extra("langchain_inms.middleware", "agents").INMSMiddleware

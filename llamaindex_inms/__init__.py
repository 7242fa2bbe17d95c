"""Shared memory for LlamaIndex's chat engines, query engines and agents."""

from llamaindex_inms.block import INMSMemoryBlock
from llamaindex_inms.handler import INMSCallbackHandler
from llamaindex_inms.memory import INMSMemory
from llamaindex_inms.retriever import INMSRetriever
from llamaindex_inms.teacher import with_teacher

__all__ = ["INMSCallbackHandler", "INMSMemory", "INMSMemoryBlock", "INMSRetriever", "with_teacher"]

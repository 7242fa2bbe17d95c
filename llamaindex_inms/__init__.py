"""Shared memory for LlamaIndex."""

from llamaindex_inms.memory import INMSMemory

__all__ = ["INMSMemory"]

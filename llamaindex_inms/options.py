"""The keyword arguments of the public classes, typed so that an editor can complete and check them."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any, Literal

from llama_index.core.memory import BaseMemoryBlock
from llama_index.core.memory.memory import InsertMethod
from llama_index.core.prompts import RichPromptTemplate
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore

from inms import SettingsError
from inms.plugin import PoolOrPath, RunOptions


class MemoryOptions(RunOptions, total=False):
    """The run settings, and the fields of LlamaIndex's `Memory`."""

    session_id: str
    token_limit: int
    token_flush_size: int
    chat_history_token_ratio: float
    memory_blocks: list[BaseMemoryBlock[Any]]
    memory_blocks_template: RichPromptTemplate
    insert_method: InsertMethod | Literal["system", "user"]
    image_token_size_estimate: int
    audio_token_size_estimate: int
    video_token_size_estimate: int
    document_token_size_estimate: int
    tokenizer_fn: Callable[[str], list[Any]] | None
    sql_store: AsyncDBChatStore


class RestoreOptions(MemoryOptions, total=False):
    """The arguments that can replace those of a saved memory."""

    pool: PoolOrPath


class BlockOptions(RunOptions, total=False):
    """The run settings, and the fields of LlamaIndex's `BaseMemoryBlock`."""

    name: str
    description: str | None
    priority: int
    accept_short_term_memory: bool


def check_keywords(given: Iterable[str], own: Iterable[str] = ()) -> None:
    """Raise `SettingsError` for a keyword that is neither a run setting nor one of the class's `own` arguments."""
    known = sorted({"pool", *own, *RunOptions.__annotations__})
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(known)}."
            raise SettingsError(f"There is no setting {name!r}. {hint}")


def split_keywords(given: dict[str, Any], fields: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check the keywords, and split them into the base class's fields and the run settings."""
    names = set(fields)
    check_keywords(given, names)
    return (
        {name: value for name, value in given.items() if name in names},
        {name: value for name, value in given.items() if name not in names},
    )

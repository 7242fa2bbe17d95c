"""Replies from a named model, kept on disk so that no prompt is paid for twice."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from rich.progress import Progress

from inms.errors import StorageError
from inms_apps.models import Conversation, Reply, is_local, load_chat_model, public_name, reply_to_all


class Generations:
    """A model is loaded only when a reply is missing, so a finished run can be repeated without it."""

    def __init__(
        self, folder: Path, progress: Progress, load: Callable[..., BaseChatModel] = load_chat_model
    ) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._cache = sqlite3.connect(
                folder / "generations.sqlite", timeout=60, isolation_level=None, check_same_thread=False
            )
            self._cache.execute(
                "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, text TEXT, cut_off INT)"
            )
            self._cache.execute("CREATE TABLE IF NOT EXISTS logprobs (key TEXT PRIMARY KEY, tokens TEXT)")
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"The cache in {folder} cannot be opened ({error}). Pass another --cache."
            ) from error
        self._progress = progress
        self._load = load
        self._loaded: dict[tuple[str, int, bool], BaseChatModel] = {}
        # A pool asks its judge from threads of its own.
        self._lock = threading.Lock()

    def replies(
        self, model: str, conversations: Sequence[Conversation], max_tokens: int, logprobs: bool = False
    ) -> list[Reply]:
        keys = [_key(model, conversation, max_tokens) for conversation in conversations]
        with self._lock:
            missing = {
                key: asked
                for key, asked in zip(keys, conversations, strict=True)
                if not self._find(key, logprobs)
            }
            if missing:
                self._generate(model, missing, max_tokens, logprobs)
            return [reply for key in keys for reply in self._find(key, logprobs)]

    def close(self) -> None:
        self._cache.close()

    def _find(self, key: str, logprobs: bool) -> list[Reply]:
        if logprobs:
            query = "SELECT text, cut_off, tokens FROM replies JOIN logprobs USING (key) WHERE key = ?"
            return [
                Reply(text, bool(cut_off), tuple(map(tuple, json.loads(tokens))))
                for text, cut_off, tokens in self._cache.execute(query, (key,))
            ]
        rows = self._cache.execute("SELECT text, cut_off FROM replies WHERE key = ?", (key,))
        return [Reply(text, bool(cut_off)) for text, cut_off in rows]

    def _generate(
        self, model: str, missing: dict[str, Conversation], max_tokens: int, logprobs: bool
    ) -> None:
        task = self._progress.add_task(f"  {public_name(model)}", total=len(missing))
        # A local model gives them for nothing, and a later run may want them.
        logprobs = logprobs or is_local(model)
        if (setup := (model, max_tokens, logprobs)) not in self._loaded:
            self._loaded[setup] = self._load(model, max_tokens=max_tokens, logprobs=logprobs)
        keys = list(missing)
        for index, reply in reply_to_all(self._loaded[setup], list(missing.values())):
            key = keys[index]
            self._cache.execute("REPLACE INTO replies VALUES (?, ?, ?)", (key, reply.text, reply.cut_off))
            if logprobs:
                self._cache.execute("REPLACE INTO logprobs VALUES (?, ?)", (key, json.dumps(reply.logprobs)))
            self._progress.advance(task)
        self._progress.remove_task(task)


def _key(model: str, conversation: Conversation, max_tokens: int) -> str:
    asked = json.dumps([public_name(model), max_tokens, conversation], sort_keys=True)
    return hashlib.sha256(asked.encode()).hexdigest()

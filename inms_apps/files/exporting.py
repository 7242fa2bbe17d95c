"""`inms export`: the three forms, and a file that appears whole or not at all."""

import csv
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from inms.admin import Snapshot
from inms.errors import InputError
from inms.types import as_datetime
from inms_apps.files.fields import OWN_ID
from inms_apps.files.formulas import guarded

_COPIED = (
    "prompt",
    "answer",
    "author",
    "domain",
    "tenant",
    "space",
    "model",
    "score",
    "confidence",
    "evidence",
)


def write_whole(snapshot: Snapshot, file: TextIO) -> None:
    file.writelines(_one_line(entry.line()) for entry in snapshot.entries())


def write_chats(snapshot: Snapshot, file: TextIO) -> None:
    """Nothing but `messages`, since fine-tuning services refuse other keys."""
    for memory in snapshot.memories():
        turns = [{"role": "user", "content": memory.prompt}, {"role": "assistant", "content": memory.answer}]
        file.write(_one_line(json.dumps({"messages": turns}, ensure_ascii=False)))


def write_table(snapshot: Snapshot, file: TextIO) -> None:
    # Without the mark, Excel reads the file in the machine's code page.
    file.write("\ufeff")
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow([*_COPIED, "common", "created_at", "verification", OWN_ID])
    for memory in snapshot.memories():
        common, created_at = str(memory.tenant is None).lower(), as_datetime(memory.created_at).isoformat()
        cells = [
            *(getattr(memory, name) for name in _COPIED),
            common,
            created_at,
            memory.verification,
            memory.id,
        ]
        writer.writerow("" if cell is None else guarded(str(cell)) for cell in cells)


WRITERS: dict[str, Callable[[Snapshot, TextIO], None]] = {
    "inms": write_whole,
    "chat": write_chats,
    "csv": write_table,
}


def _one_line(text: str) -> str:
    """JSON allows these breaks within a string, but many readers split at them."""
    return text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n"


@contextmanager
def destination(path: Path | None, *, overwrite: bool) -> Iterator[TextIO]:
    """None is standard output. Only its owner can read a new file, as with the pool's own."""
    if path is None:
        with _as_text(sys.stdout.buffer) as text:
            yield text
    elif path.is_fifo() or path.is_char_device():
        with path.open("w", encoding="utf-8", newline="") as text:
            yield text
    else:
        with _replacing(path, overwrite) as file, _as_text(file) as text:
            yield text


@contextmanager
def _as_text(file: BinaryIO) -> Iterator[TextIO]:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    try:
        yield text
    finally:
        text.detach()


@contextmanager
def _replacing(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    _check_free(path, overwrite)
    target = path.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".inms-", suffix=".part")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Check its folder.") from error
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        _check_free(path, overwrite)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)


def _check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already. Name another file, or pass --force to replace it.")

"""Private folders and file locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from inms.errors import StorageError

PRIVATE_FILE = 0o600


def private_folder(folder: Path) -> None:
    """A folder that already exists keeps the access that its owner gave it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"The folder {folder} cannot be made: {error.strerror}. "
            "Give a folder that you can write to, as the pool's path or in INMS_PATH."
        ) from error


@contextmanager
def file_lock(path: Path, wait: float) -> Iterator[bool]:
    lock = FileLock(path, mode=PRIVATE_FILE)
    try:
        lock.acquire(timeout=wait, poll_interval=0.02)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()

"""Starts and stops `sync_process`, which writes the embedded index when doing so here would stall or hang."""

import subprocess
import sys
import threading
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO

from inms.errors import StorageError
from inms.settings import PoolSettings


class SyncHelper:
    def __init__(self, settings: PoolSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        # In a frozen program, the executable is the program itself.
        self.is_reliable = bool(sys.executable) and not getattr(sys, "frozen", False)

    def start(self) -> None:
        settings = self._settings
        storage = settings.model_dump_json(include={"path", "chroma_collection", "storage_timeout"})
        url = settings.ledger_url.get_secret_value() if settings.ledger_url else ""
        with self._lock:
            if self._running is None:
                # `wait` sets it back to True if this process succeeds.
                self.is_reliable = False
                errors = TemporaryFile()  # noqa: SIM115 - closed in `wait`
                command = [sys.executable, "-m", "inms.index.sync_process"]
                process = subprocess.Popen(
                    command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors
                )
                self._running = process, errors
                # Through a pipe, because any user can read a command line.
                _send(process, f"{storage}\n{url}\n")

    def wait(self, seconds: float) -> bool:
        """True if none is running any more. Raises if it failed."""
        if (running := self._running) is None:
            return True
        process, errors = running
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        with self._lock:
            if self._running is not running:
                return True
            self._running, self.is_reliable = None, not status
        with process, errors:
            errors.seek(0)
            error_output = errors.read().decode(errors="replace").strip()
        if status:
            raise StorageError(f"The process that writes the index failed: {error_output[-500:]}")
        return True

    def stop(self) -> None:
        """Lets the batch under way end: cutting one short would cost a rebuild."""
        if running := self._running:
            _send(running[0], "stop\n")
            self.wait(self._settings.storage_timeout)


def _send(process: subprocess.Popen[bytes], text: str) -> None:
    # If it has ended, `wait` says how.
    with suppress(OSError, ValueError):
        assert process.stdin
        process.stdin.write(text.encode())

"""One process's hold on the pairs that it must judge: kept alive, given back, and extended to abandoned ones."""

import itertools
import threading
import time
import uuid
from collections.abc import Collection, Iterator

from inms.ingest.leases import LEASE_SECONDS, Claims
from inms.types import Pair

BEAT_SECONDS = LEASE_SECONDS / 5
_MOST_DOUBLINGS = 5
_RELEASED_AT_ONCE = 512


class Lease:
    def __init__(self, claims: Claims) -> None:
        self.id = uuid.uuid4().hex
        self._claims = claims
        self._lock = threading.Lock()
        # Ours in the ledger, but dropped when the ledger failed.
        self._stranded: set[str] = set()
        # How often dropped pairs were put up again since the ledger last took a verdict.
        self._setbacks = 0
        self._renewed_at: float | None = None

    def renew(self) -> None:
        now = time.monotonic()
        if self._renewed_at is None or now - self._renewed_at >= BEAT_SECONDS / 2:
            self._claims.renew(self.id)
            self._renewed_at = now

    def resign(self) -> None:
        if self._renewed_at is not None:
            self._claims.resign(self.id)

    def strand(self, pair_ids: Collection[str]) -> None:
        with self._lock:
            self._stranded.update(pair_ids)

    def release_stranded(self) -> None:
        with self._lock:
            stranded = list(itertools.islice(self._stranded, _RELEASED_AT_ONCE))
        if stranded:
            self._claims.release(self.id, stranded)
            with self._lock:
                self._stranded.difference_update(stranded)
                self._setbacks += 1

    def note_progress(self) -> None:
        self._setbacks = 0

    def adopt(self, rigour: int, limit: int) -> list[tuple[Pair, int]]:
        self.renew()
        return self._claims.adopt(self.id, rigour, limit)

    def beats(self, closing: threading.Event) -> Iterator[bool]:
        """Ticks until `closing`. True where a retry is due: each costs judge calls, so setbacks thin them out."""
        for beat in itertools.count():
            if closing.wait(BEAT_SECONDS if beat else 0):
                return
            yield beat % 2 ** min(self._setbacks, _MOST_DOUBLINGS) == 0

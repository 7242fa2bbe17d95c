"""An operator's tools for one pool."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from inms.admin.browsing import Browsing
from inms.admin.counts import PoolCounts
from inms.admin.names import require_known
from inms.ledger.opening import open_ledger
from inms.maintenance import require_pool
from inms.pool import SharedMemory, parts_of
from inms.settings import pool_settings
from inms.transfer.importers import Importer, PoolImporter
from inms.transfer.snapshot import Selection, Snapshot


class PoolAdmin:
    def __init__(self, pool: SharedMemory) -> None:
        self._parts = parts = parts_of(pool)
        self.location = parts.database.location
        self.browsing = Browsing(parts.database)
        self.counts = PoolCounts(parts.database)

    def today(self) -> int:
        """In UTC days since 1970, by the pool's clock."""
        return self._parts.budget.today()

    def rubric_points(self, domain: str) -> dict[str, float]:
        return {criterion.name: criterion.points for criterion in self._parts.gate.rubrics.of(domain)}

    def require_known(self, **names: str | None) -> None:
        require_known(self._parts.database, **names)

    def importer(self) -> Importer:
        parts = self._parts
        return PoolImporter(parts.database, parts.changes, parts.embedder, parts.worker, parts.lifecycle.wake)


@contextmanager
def open_snapshot(path: Path | None, selection: Selection) -> Iterator[Snapshot]:
    """Part or all of an existing pool, as of one moment. This needs no embedder, and starts no background work."""
    require_pool(path)
    with closing(open_ledger(pool_settings(path))) as database:
        require_known(database, **selection.names())
        with database.snapshot() as connection:
            yield Snapshot(database, connection, selection)

"""Opens a ledger for a dry run of an import. It needs no embedder, and starts no background work."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from inms.access.management import Access
from inms.access.policy import read_policy
from inms.access.store import AccessStore
from inms.errors import InputError, StorageError
from inms.ledger import migrations
from inms.ledger.changes import Changes
from inms.ledger.opening import connect_ledger, has_ledger, open_ledger, pool_folder
from inms.settings import PoolSettings
from inms.transfer.importers import DryRunImporter, Importer


@contextmanager
def dry_run_importer(chosen: PoolSettings) -> Iterator[Importer]:
    """Nothing is created or upgraded. If there is no pool yet, a temporary one with the settings' policy stands in."""
    folder = pool_folder(chosen)
    if file := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise StorageError(f"{file} is a file, so {folder} cannot hold a pool. Name a folder.")
    policy = None if chosen.policy is None else read_policy(chosen.policy).as_data()
    if has_ledger(chosen):
        with closing(connect_ledger(chosen)) as database:
            if migrations.is_current(database):
                if policy not in (None, AccessStore(database).policy()):
                    raise InputError(
                        "INMS_POLICY differs from the pool's policy, which an import would replace and a dry "
                        "run cannot. Put it in force with `inms policy apply`, or unset INMS_POLICY."
                    )
                yield DryRunImporter(database)
                return
            if migrations.stored_format(database):
                raise StorageError(
                    f"The pool at {database.location} has an older format, which a dry run leaves as it is. "
                    "Upgrade it first, with `inms doctor`."
                )
    with TemporaryDirectory() as scratch, closing(open_ledger(PoolSettings(path=Path(scratch)))) as empty:
        if policy is not None:
            Access(AccessStore(empty), Changes(empty, time.time), time.time).apply_policy(policy)
        yield DryRunImporter(empty)

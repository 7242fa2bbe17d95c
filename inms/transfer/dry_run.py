"""Opens a ledger for reading alone. It needs no embedder, and starts no background work."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

from inms import settings
from inms.access.management import Access
from inms.access.policy import read_policy
from inms.access.store import AccessStore
from inms.errors import InputError, StorageError
from inms.ledger import migrations
from inms.ledger.database import Database
from inms.ledger.opening import connect_ledger, has_ledger, open_ledger, pool_folder
from inms.parts import Parts
from inms.settings import PoolSettings


@contextmanager
def untouched(chosen: PoolSettings) -> Iterator[Database]:
    """For a dry run: nothing is made or upgraded. Where there is no pool yet, an empty one stands in,
    under the policy that the settings name.
    """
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
                yield database
                return
            if migrations.stored_format(database):
                raise StorageError(
                    f"The pool at {database.location} has an older format, which a dry run leaves as it is. "
                    "Upgrade it first, with `inms doctor`."
                )
    with TemporaryDirectory() as scratch:
        stand_in = settings.checked(PoolSettings, {"path": scratch})
        if chosen.policy is not None:
            parts = Parts(
                stand_in, time.time, llm=None, judge="none", embedder=None, redact=None, visiting=True
            )
            try:
                Access(parts).apply_policy(chosen.policy)
            finally:
                parts.close(0)
        with closing(open_ledger(stand_in)) as empty:
            yield empty

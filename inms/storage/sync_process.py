"""Catches the embedded index up on behalf of a forked worker, in which Chroma would hang."""

import json
import sys

from inms.settings import PoolSettings
from inms.storage.index import Index
from inms.storage.opening import index_site, open_ledger


def main() -> None:
    storage, _, url = sys.stdin.read().partition("\n")
    settings = PoolSettings(**json.loads(storage), ledger_url=url or None)  # type: ignore[arg-type]
    database = open_ledger(settings)
    index = Index(database, index_site(settings, database))
    index.catch_up()
    index.close()


if __name__ == "__main__":
    main()

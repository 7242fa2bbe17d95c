"""Fixtures that do slow set-up once, for tests of programs that open their own pools."""

from functools import cache

import pytest

from inms.ledger import opening
from inms.retrieval import embedders
from tests.conftest import copy_as_new_ledger

_load_once = cache(embedders._load_by_name)


@pytest.fixture(autouse=True)
def migrate_once(monkeypatch, empty_ledger):
    """A new pool starts from a copy of an empty ledger."""
    connect = opening.connect_ledger

    def connect_to_a_copy(settings):
        folder = opening.pool_folder(settings)
        if not settings.ledger_url and not any(folder.glob("*")):
            if folder.exists():
                folder.rmdir()
            copy_as_new_ledger(empty_ledger, folder)
        return connect(settings)

    monkeypatch.setattr(opening, "connect_ledger", connect_to_a_copy)


@pytest.fixture(autouse=True)
def load_embedders_once(monkeypatch):
    monkeypatch.setattr(embedders, "_load_by_name", _load_once)

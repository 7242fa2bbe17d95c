import uuid

import pytest

from inms import SharedMemory
from inms.testing import FastEmbedder
from tests.storage.servers import Chroma, Postgres, postgres_programs


@pytest.fixture(scope="session")
def postgres():
    if not postgres_programs():
        pytest.skip("PostgreSQL is not installed: initdb was not found")
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture(scope="session")
def chroma():
    server = Chroma()
    yield server
    server.remove()


@pytest.fixture
def folder(tmp_path):
    return {"path": str(tmp_path / "pool")}


@pytest.fixture
def servers(tmp_path, postgres, chroma):
    return {
        "path": str(tmp_path / "unused"),
        "ledger_url": postgres.new_database(),
        "chroma_url": chroma.url,
        "chroma_collection": f"pool-{uuid.uuid4().hex}",
    }


@pytest.fixture(params=["folder", "servers"])
def place(request):
    """The settings that name a new pool, for each of the two set-ups."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_pool(place):
    """With no exact search, so that even a small pool is read through Chroma."""

    def open_pool(**options):
        defaults = {"judge": "none", "embedder": FastEmbedder(), "exact_search_rows": 0}
        return SharedMemory(**place | defaults | options)

    return open_pool

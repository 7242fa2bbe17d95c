import pytest
from llama_index.core import Settings

from tests.contract.llamaindex_models import ScriptedLLM
from tests.contract.rows import Script
from tests.llamaindex.common import TAUGHT


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    for name in ("_llm", "_embed_model", "_callback_manager"):
        monkeypatch.setattr(Settings, name, None)


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def llm(script):
    return ScriptedLLM(script=script)


@pytest.fixture
def taught(pool):
    return pool.agent("teacher").remember(*TAUGHT)

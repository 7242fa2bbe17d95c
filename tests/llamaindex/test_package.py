import inspect
import pydoc
import subprocess
import sys

import pytest
from llama_index.core import MockEmbedding, Settings
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.callbacks.base_handler import BaseCallbackHandler
from llama_index.core.llms import MockLLM
from llama_index.core.memory import BaseMemoryBlock, Memory
from llama_index.core.retrievers import BaseRetriever

import llamaindex_inms
from inms import SettingsError, default_pool
from inms.plugin import RunOptions
from inms.testing import FastEmbedder, ScriptedJudge
from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever
from llamaindex_inms.options import BlockOptions, MemoryOptions
from tests.contract.llamaindex_rows import as_model, function_agent, simple, tagged
from tests.llamaindex.common import QUESTION, records

BASES = {
    INMSCallbackHandler: BaseCallbackHandler,
    INMSMemory: Memory,
    INMSMemoryBlock: BaseMemoryBlock,
    INMSRetriever: BaseRetriever,
}


class WordEmbedding(MockEmbedding):
    def _get_text_embedding(self, text):
        return FastEmbedder().embed_query(text)

    _get_query_embedding = _get_text_embedding


def test_the_exports():
    assert llamaindex_inms.__all__ == [*(kind.__name__ for kind in BASES), "with_teacher"]
    assert set(llamaindex_inms.__all__) <= set(dir(llamaindex_inms))
    manual = pydoc.plain(pydoc.render_doc(llamaindex_inms))
    assert all(f"{name}(" in manual for name in llamaindex_inms.__all__)


@pytest.mark.parametrize("kind", BASES)
def test_each_export_is_the_frameworks_own_kind_and_opens_nothing(kind, tmp_path):
    made = kind()
    assert isinstance(made, BASES[kind])
    assert made.last_run is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("make", [*BASES, INMSMemory.from_defaults])
def test_a_misspelt_argument_is_refused_at_once(make):
    with pytest.raises(SettingsError, match="Did you mean 'tenant'"):
        make(tennant="north")


@pytest.mark.parametrize(
    ("make", "misspelt", "meant"),
    [
        (INMSMemory, "token_limt", "token_limit"),
        (INMSMemory.from_defaults, "chat_histroy", "chat_history"),
        (INMSMemoryBlock, "priorty", "priority"),
        (INMSRetriever, "when_emtpy", "when_empty"),
        (INMSCallbackHandler, "pol", "pool"),
    ],
)
def test_the_suggestion_covers_the_classes_own_arguments(make, misspelt, meant):
    with pytest.raises(SettingsError, match=f"Did you mean '{meant}'"):
        make(**{misspelt: 1})


@pytest.mark.parametrize(("options", "stock"), [(MemoryOptions, Memory), (BlockOptions, BaseMemoryBlock)])
def test_every_stock_field_is_typed(options, stock):
    assert set(options.__annotations__) - set(RunOptions.__annotations__) == set(stock.model_fields)


def test_from_defaults_has_the_stock_arguments_in_order_with_their_defaults():
    ours, stock = (
        [(each.name, each.default) for each in inspect.signature(kind.from_defaults).parameters.values()]
        for kind in (INMSMemory, Memory)
    )
    assert ours[: len(stock)] == stock


async def test_looking_for_a_handler_leaves_the_global_models_own_callbacks(llm, pool):
    unused = INMSCallbackHandler(pool=pool)
    llm.callback_manager = manager = CallbackManager([TokenCountingHandler()])
    Settings.llm = llm
    await function_agent(llm).run(QUESTION)
    assert Settings.llm.callback_manager is manager
    assert unused.last_run is None


def test_importing_loads_no_store_and_hooks_nothing():
    program = """
import sys, threading
from llama_index.core.instrumentation import root_dispatcher as root
from llama_index_instrumentation import dispatcher
hooks = lambda: (
    len(root.span_handlers), len(root.event_handlers), threading.active_count(), dispatcher.active_instrument_tags
)
before = hooks()
import llamaindex_inms
assert hooks() == before
assert not {"chromadb", "onnxruntime", "alembic", "langchain_core", "inms.pool"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_models_in_settings_judge_and_embed(llm):
    judge = ScriptedJudge()
    Settings.llm, Settings.embed_model = as_model(judge), WordEmbedding(embed_dim=128)
    simple(llm, INMSMemory()).chat(QUESTION)
    assert len(records(default_pool())) == len(judge.calls) == 1
    assert "WordEmbedding" in default_pool().stats().embedder


@pytest.mark.parametrize("models", [(None, None), (MockLLM(), MockEmbedding(embed_dim=1))])
def test_unset_and_mock_models_are_neither_resolved_nor_used(models, monkeypatch, pool):
    Settings._llm, Settings._embed_model = models
    offered = []
    monkeypatch.setattr("inms.process_pool.process_pool", lambda *given: offered.append(given) or pool)
    INMSRetriever(strict=True).retrieve(QUESTION)
    assert offered == [(None, None, None)]
    assert (Settings._llm, Settings._embed_model) == models


def test_arguments_win_over_tags_and_tags_over_variables(llm, pool, monkeypatch):
    for name in ("AGENT", "DOMAIN", "TENANT"):
        monkeypatch.setenv(f"INMS_{name}", "variable")
    with tagged({"agent": "tag", "domain": "tag"}):
        simple(llm, INMSMemory(pool=pool, agent="argument")).chat(QUESTION)
    [record] = records(pool)
    assert (record.author, record.domain, record.tenant) == ("argument", "tag", "variable")


def test_a_misspelt_tag_is_refused_before_the_model_is_called(llm, pool, script):
    with tagged({"tennant": "north"}), pytest.raises(SettingsError, match="Did you mean 'tenant'"):
        simple(llm, INMSMemory(pool=pool)).chat(QUESTION)
    assert script.calls == []

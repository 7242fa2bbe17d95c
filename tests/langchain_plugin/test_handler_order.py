import pytest
from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import FakeListChatModel

from langchain_inms import tracking, with_shared_memory
from tests.langchain_plugin.helpers import pairs


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_pair_is_stored_when_a_merge_has_shuffled_the_callbacks(pool, is_async):
    model = with_shared_memory(FakeListChatModel(responses=["The fjord."]), pool=pool)
    shuffled = [tracking._DeferredWorkRunner(), tracking._Tracker()]
    arguments = "What should I see in Oslo?", {"callbacks": CallbackManager(list(shuffled), list(shuffled))}
    await model.ainvoke(*arguments) if is_async else model.invoke(*arguments)
    assert pairs(pool) == [("What should I see in Oslo?", "The fjord.")]

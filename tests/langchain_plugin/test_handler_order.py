from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import FakeListChatModel

from langchain_inms import tracking, with_shared_memory
from tests.langchain_plugin.helpers import pairs


def test_a_pair_is_stored_when_a_merge_has_shuffled_the_callbacks(pool):
    model = with_shared_memory(FakeListChatModel(responses=["The fjord."]), pool=pool)
    shuffled = [tracking._Chores(), tracking._Tracker()]
    model.invoke("What should I see in Oslo?", {"callbacks": CallbackManager(list(shuffled), list(shuffled))})
    assert pairs(pool) == [("What should I see in Oslo?", "The fjord.")]

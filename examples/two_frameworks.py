"""A LangChain chain and a LlamaIndex chat engine teach each other."""

from tempfile import TemporaryDirectory

from langchain_classic.chains import ConversationChain
from langchain_core.language_models import FakeListChatModel
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM

import langchain_inms
import llamaindex_inms
from inms import SharedMemory

# These two stand in for your models.
langchain_llm = FakeListChatModel(
    responses=[
        "Hike the Dolomites from hut to hut, starting at Lago di Braies.",
        "Pack light for the Dolomites: boots, a raincoat and a sheet for the huts.",
    ]
)
llamaindex_llm = MockFunctionCallingLLM(
    response_generator=lambda messages, **_: ChatMessage(
        role="assistant", content="Train for the Dolomites by hiking hills with a full pack every weekend."
    )
)

with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    travel_memory = langchain_inms.INMSMemory(pool=pool, agent="travel", domain="plans")
    fitness_memory = llamaindex_inms.INMSMemory(pool=pool, agent="fitness", domain="plans")
    travel = ConversationChain(llm=langchain_llm, memory=travel_memory)
    fitness = SimpleChatEngine.from_defaults(llm=llamaindex_llm, memory=fitness_memory)

    travel.invoke("How should I spend a week hiking in the Dolomites?")
    pool.flush()  # Answers are judged in the background.

    fitness.chat("How do I train for a hike in the Dolomites?")
    pool.flush()
    for hit in fitness_memory.last_run.memories:
        print(f"fitness was shown, from {hit.author}: {hit.answer}")

    travel.invoke("What should I pack for hiking in the Dolomites?")
    for hit in travel_memory.last_run.memories:
        print(f"travel was shown, from {hit.author}: {hit.answer}")

"""A LangChain model that is shown what other agents answered, and shares what it answers."""

from tempfile import TemporaryDirectory

from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate

from inms import SharedMemory
from langchain_inms import with_shared_memory

# Stands in for your chat model.
model = FakeListChatModel(
    responses=["Train on your touring bike three times a week, with a long ride on Sundays."]
)
prompt = ChatPromptTemplate([("system", "You are a fitness coach."), ("human", "{question}")])

with TemporaryDirectory() as folder, SharedMemory(folder) as pool:
    pool.agent("travel", domain="plans").remember(
        "Where should I go for a first cycling tour?",
        "Tour the Danube by bike, on the flat cycle path from Passau to Vienna.",
    )

    coach = with_shared_memory(model, pool=pool, agent="fitness", domain="plans")
    print((prompt | coach).invoke({"question": "How do I train for a cycling tour?"}).text)

    print("shown the answers of:", [hit.author for hit in coach.last_run.memories])
    print("its own answer was:", coach.last_run.verdict.result().status)

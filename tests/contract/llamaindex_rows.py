"""Every way of running LlamaIndex, for the contract suite."""

import asyncio
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from llama_index.core import Settings, get_response_synthesizer
from llama_index.core.agent.workflow import AgentStream, AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.memory import ChatMemoryBuffer, Memory, StaticMemoryBlock
from llama_index.core.query_engine import CustomQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.workflow import Context, StartEvent, StopEvent, Workflow, step
from llama_index_instrumentation.dispatcher import instrument_tags

from llamaindex_inms import INMSCallbackHandler, INMSMemory, INMSMemoryBlock, INMSRetriever
from tests.contract.llamaindex_models import ScriptedLLM, as_model, docs_model
from tests.contract.rows import SYSTEM, Driver, Row

__all__ = ["ROWS", "as_model", "docs_model"]

ENGINE_MODES = ("invoke", "stream", "ainvoke", "astream")
AGENT_MODES = ("ainvoke", "astream")
PICTURE = "https://example.com/town.png"


class Guidebook(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text="Ferries leave every hour."), score=0.1)]


def forecast() -> str:
    """The weather for the weekend."""
    return "Sunny."


def tagged(config):
    return instrument_tags({f"inms_{name}": value for name, value in (config or {}).items()})


def query_engine(llm, retriever=None, streaming=False):
    synthesizer = get_response_synthesizer(llm=llm, streaming=streaming)
    return RetrieverQueryEngine(retriever or Guidebook(), synthesizer)


def simple(llm, memory):
    return SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt=SYSTEM)


def context(llm, memory):
    return ContextChatEngine.from_defaults(Guidebook(), llm=llm, memory=memory)


def condense(llm, memory):
    return CondenseQuestionChatEngine.from_defaults(query_engine(llm), llm=llm, memory=memory)


def condense_plus_context(llm, memory):
    return CondensePlusContextChatEngine.from_defaults(Guidebook(), llm=llm, memory=memory)


def function_agent(llm):
    return FunctionAgent(llm=llm, tools=[forecast], system_prompt=SYSTEM)


def react_agent(llm):
    return ReActAgent(llm=llm, tools=[forecast])


def hand_off(llm):
    desk = FunctionAgent(name="desk", description="Greets.", llm=llm)
    guide = FunctionAgent(name="guide", description="Plans.", llm=llm, tools=[forecast], system_prompt=SYSTEM)
    return AgentWorkflow([desk, guide], root_agent="desk")


class Attached(Driver):
    """`attach` gives each tenant's memory, or what stands for it, and the handler to set for the process."""

    def __init__(self, make, attach, script, **arguments):
        self.make = make
        self.llm = ScriptedLLM(script=script)
        new_memory, self.handler = attach(arguments)
        self.memories = defaultdict(new_memory)
        if self.handler:
            Settings.callback_manager.add_handler(self.handler)
            self.llm.callback_manager = Settings.callback_manager

    def memory(self, config):
        return self.memories[(config or {}).get("tenant")]

    def ask(self, question, mode, *, config=None, image=False):
        return asyncio.run(self.aask(question, mode, config=config, image=image))

    def saved(self):
        return str(self.memory(None).get_all())

    def close(self):
        if self.handler:
            Settings.callback_manager.remove_handler(self.handler)


class Chat(Attached):
    def engine(self, config):
        return self.make(self.llm, self.memory(config))

    def ask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            if mode == "invoke":
                return self.engine(config).chat(question).response
            response = self.engine(config).stream_chat(question)
        return "".join(response.response_gen)

    async def aask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            if mode == "ainvoke":
                return (await self.engine(config).achat(question)).response
            response = await self.engine(config).astream_chat(question)
        return "".join([piece async for piece in response.async_response_gen()])

    def abandon(self, question):
        next(self.engine(None).stream_chat(question).response_gen)


class Wrapper(CustomQueryEngine):
    """A user's query engine that calls a chat engine, under tags of its own."""

    chat: Any

    def custom_query(self, query_str):
        with instrument_tags({"step": "inner"}):
            return self.chat(query_str).response

    async def acustom_query(self, query_str):
        return await asyncio.to_thread(self.custom_query, query_str)


class NestedChat(Chat):
    def wrapper(self, config):
        return Wrapper(chat=self.engine(config).chat)

    def ask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            return str(self.wrapper(config).query(question))


class ThreadedChat(NestedChat):
    """The chat engine runs on an executor, which is handed the context."""

    def wrapper(self, config):
        def chat(question):
            with ThreadPoolExecutor() as executor:
                return executor.submit(copy_context().run, self.engine(config).chat, question).result()

        return Wrapper(chat=chat)


class AsyncOverSyncChat(NestedChat):
    async def aask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            return str(await self.wrapper(config).aquery(question))


class ChatInWorkflow(Chat):
    """A step of the user's workflow calls the chat engine, under tags of its own."""

    async def aask(self, question, mode, *, config=None, image=False):
        engine = self.engine(config)

        class Outer(Workflow):
            @step
            async def chat(self, ev: StartEvent) -> StopEvent:
                with instrument_tags({"step": "inner"}):
                    return StopEvent((await engine.achat(question)).response)

        with tagged(config):
            running = Outer().run()
        try:
            return await running
        except asyncio.CancelledError:
            await running.cancel_run()
            raise


class Agent(Attached):
    async def aask(self, question, mode, *, config=None, image=False):
        blocks = [TextBlock(text=question), *([ImageBlock(url=PICTURE)] if image else [])]
        with tagged(config):
            running = await self.start(ChatMessage(blocks=blocks), config)
        try:
            if mode == "ainvoke":
                return str(await running)
            deltas = [
                event.delta async for event in running.stream_events() if isinstance(event, AgentStream)
            ]
            await running
            return "".join(deltas)
        except asyncio.CancelledError:
            await running.cancel_run()
            raise

    async def start(self, message, config):
        return self.make(self.llm).run(message, memory=self.memory(config))


class RestoredAgent(Agent):
    """Its memory goes through a saved `Context` before each run."""

    async def start(self, message, config):
        agent = self.make(self.llm)
        before = Context(agent)
        # Only a context that has been run can be saved.
        await self.make(docs_model()).run("Hello.", ctx=before)
        await before.store.set("memory", self.memory(config))
        restored = Context.from_dict(agent, json.loads(json.dumps(before.to_dict())))
        running = agent.run(message, ctx=restored)
        self.memories[(config or {}).get("tenant")] = await restored.store.get("memory")
        return running


class Query(Driver):
    def __init__(self, attach, script, **arguments):
        self.llm = ScriptedLLM(script=script)
        self.retriever, self.handler = attach(self.llm, arguments)
        if self.handler:
            Settings.callback_manager.add_handler(self.handler)

    def ask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            engine = query_engine(self.llm, self.retriever, streaming=mode == "stream")
            response = engine.query(QueryBundle(question, image_path=PICTURE if image else None))
        return "".join(response.response_gen) if mode == "stream" else str(response)

    async def aask(self, question, mode, *, config=None, image=False):
        with tagged(config):
            response = await query_engine(self.llm, self.retriever, mode == "astream").aquery(question)
        if mode == "astream":
            return "".join([piece async for piece in response.async_response_gen()])
        return str(response)

    def abandon(self, question):
        next(query_engine(self.llm, self.retriever, streaming=True).query(question).response_gen)

    close = Attached.close


def with_memory(arguments):
    memory = INMSMemory(**arguments)
    return lambda: memory, None


def with_block(arguments):
    blocks = [INMSMemoryBlock(**arguments)]
    return lambda: Memory.from_defaults(memory_blocks=blocks), None


def with_block_among_others(arguments):
    blocks = [StaticMemoryBlock(static_content="The visitor walks."), INMSMemoryBlock(**arguments)]
    return lambda: Memory.from_defaults(memory_blocks=blocks, insert_method="user"), None


def with_handler(arguments):
    return lambda: ChatMemoryBuffer.from_defaults(token_limit=100_000), INMSCallbackHandler(**arguments)


def with_memory_and_handler(arguments):
    return with_memory(arguments)[0], INMSCallbackHandler(**arguments)


def retriever_alone(llm, arguments):
    return INMSRetriever(when_empty="No shared memory yet.", **arguments), None


def retriever_in_fusion(llm, arguments):
    retrievers = [INMSRetriever(**arguments), Guidebook()]
    return QueryFusionRetriever(retrievers, llm=llm, num_queries=1, similarity_top_k=5), None


def handler_alone(llm, arguments):
    return None, INMSCallbackHandler(**arguments)


def retriever_and_handler(llm, arguments):
    return retriever_alone(llm, arguments)[0], INMSCallbackHandler(**arguments)


def conversation_row(driver, make, attach):
    def build(script, **arguments):
        return driver(make, attach, script, **arguments)

    is_agent = issubclass(driver, Agent)
    form = None if attach is with_handler else "turns" if make is simple else "block"
    return Row(
        name=f"llamaindex-{'restored-' * (driver is RestoredAgent)}{make.__name__}-{attach.__name__}",
        build=build,
        modes=AGENT_MODES if is_agent else ENGINE_MODES,
        form=form,
        system=make in (simple, function_agent, hand_off),
        conversation=True,
        images=is_agent,
    )


def nested_row(name, driver, mode):
    def build(script, **arguments):
        return driver(simple, with_memory, script, **arguments)

    return Row(f"llamaindex-{name}", build, (mode,), "turns", system=True, conversation=True)


def query_row(attach, form, captures):
    def build(script, **arguments):
        return Query(attach, script, **arguments)

    return Row(f"llamaindex-query-{attach.__name__}", build, ENGINE_MODES, form, captures, images=True)


ENGINES = (simple, context, condense, condense_plus_context)
AGENTS = (function_agent, react_agent, hand_off)

ROWS = [
    *(conversation_row(Chat, make, attach) for attach in (with_memory, with_handler) for make in ENGINES),
    *(conversation_row(Agent, make, attach) for attach in (with_memory, with_handler) for make in AGENTS),
    conversation_row(RestoredAgent, function_agent, with_memory),
    conversation_row(Chat, simple, with_block),
    conversation_row(Agent, react_agent, with_block),
    conversation_row(Agent, function_agent, with_block_among_others),
    conversation_row(Chat, simple, with_memory_and_handler),
    conversation_row(Agent, function_agent, with_memory_and_handler),
    nested_row("nested", NestedChat, "invoke"),
    nested_row("nested-in-workflow", ChatInWorkflow, "ainvoke"),
    nested_row("threaded", ThreadedChat, "invoke"),
    nested_row("async-over-sync", AsyncOverSyncChat, "ainvoke"),
    query_row(handler_alone, None, captures=True),
    query_row(retriever_alone, "text", captures=False),
    query_row(retriever_in_fusion, "text", captures=False),
    query_row(retriever_and_handler, "text", captures=True),
]

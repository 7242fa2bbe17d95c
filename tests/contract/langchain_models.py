"""Scripted LangChain models."""

import asyncio
import json
import re
from typing import Any

from langchain_core.language_models import LLM, BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, Generation, LLMResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from tests.contract.rows import ModelDown

_ROLES = {"human": "user", "ai": "assistant"}


class ScriptedChat(BaseChatModel):
    """Follows a `Script`, after giving any `replies`. With `calls_tools`, it first calls the first tool bound."""

    script: Any
    replies: Any = ()
    calls_tools: bool = False
    model_name: str = "scripted-chat"
    received: list = []  # noqa: RUF012 - pydantic copies it

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self._hear(messages)
        if self.script.proceed:
            self.script.proceed.wait()
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, options))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        self._hear(messages)
        while self.script.proceed and not self.script.proceed.is_set():
            await asyncio.sleep(0.005)
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, options))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield from _chunks(self._generate(messages, **options))

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for chunk in _chunks(await self._agenerate(messages, **options)):
            yield chunk

    def _hear(self, messages):
        self.received.append(messages)
        self.script.calls.append([(_ROLES.get(sent.type, sent.type), str(sent.text)) for sent in messages])
        self.script.started.set()

    def _reply(self, messages, options):
        if self.script.fails:
            raise ModelDown
        if self.replies:
            return self.replies.pop(0)
        if self.calls_tools and options.get("tools") and messages[-1].type != "tool":
            return tool_call(options["tools"][0]["function"]["name"], city="Stockholm")
        ending = "length" if self.script.cut_off else "stop"
        return AIMessage(self.script.answer, response_metadata={"finish_reason": ending})


class ScriptedText(LLM):
    """A completion model that follows a `Script`."""

    script: Any

    @property
    def _llm_type(self):
        return "scripted-text"

    def _call(self, prompt, stop=None, run_manager=None, **options):
        return ScriptedChat(script=self.script)._generate([HumanMessage(prompt)]).generations[0].text

    def _generate(self, prompts, stop=None, run_manager=None, **options):
        ending = {"finish_reason": "length" if self.script.cut_off else "stop"}
        return LLMResult(
            generations=[[Generation(text=self._call(prompt), generation_info=ending)] for prompt in prompts]
        )


class FunctionChat(BaseChatModel):
    function: Any

    @property
    def _llm_type(self):
        return "function"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.function(messages[-1].text)))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        yield from _chunks(self._generate(messages))


def tool_call(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call-{name}"}])


def _chunks(result):
    reply = result.generations[0].message
    for piece in re.findall(r"\s*\S+", reply.content) if isinstance(reply.content, str) else [reply.content]:
        yield ChatGenerationChunk(message=AIMessageChunk(piece))
    calls = [
        {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": index}
        for index, call in enumerate(reply.tool_calls)
    ]
    yield ChatGenerationChunk(
        message=AIMessageChunk("", tool_call_chunks=calls, response_metadata=reply.response_metadata)
    )

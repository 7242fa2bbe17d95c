"""A scripted student and teacher in each framework, and each way of calling them."""

import asyncio
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage
from llama_index.core.base.llms.types import ChatMessage

import langchain_inms
import llamaindex_inms
from tests.conftest import judged
from tests.contract.langchain_models import ScriptedChat
from tests.contract.llamaindex_models import ScriptedLLM
from tests.contract.rows import Script

QUESTION = "How do I reset a forgotten password?"
DRAFT = "Reset a forgotten password by asking a friend."
ANSWER = "Reset a forgotten password from the sign-in page."

FRAMEWORKS = ("langchain", "llamaindex")
WAYS = ("plain", "stream", "async", "async stream")


@dataclass
class Scripts:
    """A script's `answer` may be a function of the messages, as (role, text)."""

    student: Script = field(default_factory=lambda: Script(DRAFT))
    teacher: Script = field(default_factory=lambda: Script(ANSWER))


def _text(script):
    return script.answer(script.calls[-1]) if callable(script.answer) else script.answer


class Chat(ScriptedChat):
    def _reply(self, messages, options):
        if callable(self.script.answer):
            return AIMessage(_text(self.script))
        return super()._reply(messages, options)


class LLM(ScriptedLLM):
    name: str

    @property
    def metadata(self):
        return super().metadata.model_copy(update={"model_name": self.name})

    def _usual_reply(self, messages, tools):
        return _text(self.script) if callable(self.script.answer) else super()._usual_reply(messages, tools)


def taught_model(framework, scripts, pool, **settings):
    settings = {"pool": pool, "timeout": 60, "seed": 0} | settings
    named = (("small", scripts.student), ("large", scripts.teacher))
    if framework == "langchain":
        return langchain_inms.with_teacher(
            *(Chat(script=each, model_name=name) for name, each in named), **settings
        )
    return llamaindex_inms.with_teacher(*(LLM(script=each, name=name) for name, each in named), **settings)


def ask(model, question=QUESTION, way="plain", system=None):
    """The text that the caller got, and the label on it. The pool has stored the run."""
    messages = [*([("system", system)] if system else []), ("user", question)]
    is_langchain = hasattr(model, "invoke")
    if is_langchain:
        names = ("invoke", "stream", "ainvoke", "astream")
    else:
        names = ("chat", "stream_chat", "achat", "astream_chat")
        messages = [ChatMessage(role=role, content=text) for role, text in messages]
    call = getattr(model, names[WAYS.index(way)])

    async def awaited():
        if way == "async":
            return [await call(messages)]
        return [piece async for piece in (call(messages) if is_langchain else await call(messages))]

    if way.startswith("async"):
        pieces = asyncio.run(awaited())
    else:
        pieces = list(call(messages)) if way == "stream" else [call(messages)]
    judged(model.pool)
    if is_langchain:
        whole = sum(pieces[1:], pieces[0])
        return whole.text, whole.response_metadata["inms"]
    text = "".join(piece.delta for piece in pieces) if "stream" in way else pieces[0].message.content
    return text, pieces[-1].additional_kwargs["inms"]


def stored(pool):
    judged(pool)
    return [(each.prompt, each.answer, each.verification) for each in pool.records(status="accepted")]

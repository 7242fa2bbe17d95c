"""A sample agent in each framework, joined to the pool as a user's own would be."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.base.llms.types import LogProb
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    CompletionResponseGen,
    CustomLLM,
    LLMMetadata,
)
from llama_index.core.llms.callbacks import llm_chat_callback

from inms.plugin import Run
from inms_apps.models import as_reply
from langchain_inms import with_shared_memory
from llamaindex_inms import INMSMemory


def ask_langchain(model: BaseChatModel, role: str, question: str, **settings: Any) -> tuple[str, Run | None]:
    remembering = with_shared_memory(model, **settings)
    prompt = ChatPromptTemplate([*([SystemMessage(role)] if role else []), ("human", "{question}")])
    answer = (prompt | remembering | StrOutputParser()).invoke({"question": question})
    return answer, remembering.last_run


def ask_llamaindex(model: BaseChatModel, role: str, question: str, **settings: Any) -> tuple[str, Run | None]:
    memory = INMSMemory(**settings)
    engine = SimpleChatEngine.from_defaults(
        llm=BorrowedLLM(model=model), system_prompt=role or None, memory=memory
    )
    return engine.chat(question).response, memory.last_run


ASK_IN = {"LangChain": ask_langchain, "LlamaIndex": ask_llamaindex}


class BorrowedLLM(CustomLLM):
    """A LangChain chat model as a LlamaIndex one, so that one `--model` serves both frameworks."""

    model: BaseChatModel

    @property
    def metadata(self) -> LLMMetadata:
        name = getattr(self.model, "model_name", None) or getattr(self.model, "model", "unknown")
        return LLMMetadata(is_chat_model=True, model_name=str(name))

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **_: Any) -> ChatResponse:
        reply = as_reply(self.model.invoke([(turn.role.value, turn.content or "") for turn in messages]))
        return ChatResponse(
            message=ChatMessage(role="assistant", content=reply.text),
            raw={"choices": [reply.metadata()]},
            logprobs=[[LogProb(token=token, logprob=value)] for token, value in reply.logprobs] or None,
        )

    def complete(self, prompt: str, formatted: bool = False, **_: Any) -> CompletionResponse:
        return CompletionResponse(text=self.model.invoke(prompt).text)

    def stream_complete(self, prompt: str, formatted: bool = False, **_: Any) -> CompletionResponseGen:
        text = self.complete(prompt).text
        yield CompletionResponse(text=text, delta=text)

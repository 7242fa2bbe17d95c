"""`with_teacher`: an LLM in which a cheap model answers what it has learned from a strong one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from llama_index.core.base.llms import generic_utils
from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import BaseTool, ToolSelection
from pydantic import PrivateAttr

from inms import SettingsError
from inms.plugin import Agrees, PoolOrPath, Role, RunOptions, TaughtRun, TeachingLink, teaching_settings
from llamaindex_inms.links import open_teaching_link
from llamaindex_inms.messages import as_message
from llamaindex_inms.options import check_keywords
from llamaindex_inms.taught_calls import BothModels, TaughtCall, ToolRequest

if TYPE_CHECKING:
    from inms import SharedMemory


def with_teacher(
    student: LLM,
    teacher: LLM,
    quality: float = 0.95,
    *,
    pool: PoolOrPath = None,
    reuse: bool = False,
    agrees: Agrees | None = None,
    seed: int | None = None,
    **settings: Unpack[RunOptions],
) -> LLMWithTeacher:
    """Make an LLM that asks the teacher only where the student is not yet likely to match it.

    The teacher's answers go into the pool as corrections, and the student is shown them. See docs/teacher.md.

    Args:
        student: The cheap model.
        teacher: The strong model, whose answers you trust.
        quality: The share of all answers that should agree with the teacher's.
        pool: A `SharedMemory` or its folder. Defaults to the pool that the `INMS_*` variables name.
        reuse: Return a verified answer to the very same question, and call no model.
        agrees: A function, plain or async, of the question, the student's text and the teacher's: True if they
            agree. By default the pool's judge compares prose, and other answers must be equal.
        seed: Makes the choice of answers to audit repeatable.
        **settings: `agent`, `domain`, `check` and the other run settings, listed in docs/settings.md.

    Returns:
        An LLM. Each response's `additional_kwargs["inms"]` says who answered, and why.

    Raises:
        SettingsError: Either model is not an LLM, a keyword is unknown, or a setting is invalid.
    """
    check_keywords(settings, ["quality", "reuse", "agrees", "seed"])
    models: dict[Role, LLM] = {"student": student, "teacher": teacher}
    for role, model in models.items():
        if not isinstance(model, LLM):
            raise SettingsError(f"The {role} cannot be a {type(model).__name__}. Pass a LlamaIndex LLM.")
    names = {role: _name_of(model) for role, model in models.items()}
    teaching = teaching_settings(**names, quality=quality, reuse=reuse, agrees=agrees, seed=seed)
    return LLMWithTeacher.of(models, open_teaching_link(pool, teaching, settings))


def _name_of(model: LLM) -> str:
    name = model.metadata.model_name
    return type(model).__name__ if name == "unknown" else name


class LLMWithTeacher(FunctionCallingLLM):
    """The LLM that `with_teacher` returns. It calls tools if both of its models can."""

    _link: TeachingLink = PrivateAttr()
    _models: dict[Role, LLM] = PrivateAttr()

    @classmethod
    def of(cls, models: dict[Role, LLM], link: TeachingLink) -> Self:
        model = cls(system_prompt=models["teacher"].system_prompt)
        model._models, model._link = models, link
        return model

    @classmethod
    def class_name(cls) -> str:
        return "INMSWithTeacher"

    @property
    def last_run(self) -> TaughtRun | None:
        """The most recent call: who answered, why, and its tokens. None before the first."""
        return cast("TaughtRun | None", self._link.last_run)

    @property
    def pool(self) -> SharedMemory:
        """The pool, for feedback and corrections. Reading this opens it if need be."""
        return self._link.pool()

    @property
    def metadata(self) -> LLMMetadata:
        """The teacher's limits. A prompt that is too long for the student goes to the teacher."""
        calls_tools = all(model.metadata.is_function_calling_model for model in self._models.values())
        return self._models["teacher"].metadata.model_copy(
            update={"is_chat_model": True, "is_function_calling_model": calls_tools}
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        [response] = self._start(messages, kwargs, streams=False).answer()
        return response

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        [response] = [piece async for piece in self._start(messages, kwargs, streams=False).aanswer()]
        return response

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._start(messages, kwargs, streams=True).answer()

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseAsyncGen:
        return self._start(messages, kwargs, streams=True).aanswer()

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return generic_utils.chat_to_completion_decorator(self.chat)(prompt, **kwargs)

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return await generic_utils.achat_to_completion_decorator(self.achat)(prompt, **kwargs)

    @llm_completion_callback()
    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return generic_utils.stream_chat_to_completion_decorator(self.stream_chat)(prompt, **kwargs)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return await generic_utils.astream_chat_to_completion_decorator(self.astream_chat)(prompt, **kwargs)

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        """As the model that wrote the response reads them."""
        by_student = response.additional_kwargs.get("inms", {}).get("answered_by") == "student"
        model = cast(FunctionCallingLLM, self._models["student" if by_student else "teacher"])
        return model.get_tool_calls_from_response(
            response, error_on_no_tool_call=error_on_no_tool_call, **kwargs
        )

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Each model prepares the tools in its own provider's way, once it is asked."""
        messages = [*(chat_history or ()), *([as_message(user_msg)] if user_msg else ())]
        request = ToolRequest(tools, allow_parallel_tool_calls, tool_required)
        return {"messages": messages, "tool_request": request, **kwargs}

    def _start(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any], *, streams: bool) -> TaughtCall:
        tools = kwargs.pop("tool_request", None)
        return TaughtCall(self._link, BothModels(self._models, list(messages), tools, kwargs, streams))

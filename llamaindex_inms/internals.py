"""Everything that the plugin needs from LlamaIndex and cannot get through a public API.

tests/llamaindex/test_internals.py checks each item against the installed version.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Token
from typing import Any, TypeAlias

from llama_index.core import Settings
from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.workflow import Context
from llama_index_instrumentation import dispatcher
from llama_index_instrumentation.dispatcher import active_instrument_tags
from workflows.runtime.types.results import WaitingForEvent

# The tool that AgentWorkflow adds for hand-offs. Only its name tells it from the user's tools.
HANDOFF_TOOL = "handoff"
# The argument of a workflow's run span that holds the question. A resumed run has None there.
START_EVENT_ARGUMENT = "start_event"
RUN_TAG = "llamaindex.run_id"
_CONTEXT_TEMPLATES = (
    "_context_template",
    "_context_refine_template",
    "_context_prompt_template",
    "_context_refine_prompt_template",
)

# Called with the tags of a block that is about to start. It may return a function to call when the block ends.
TagsObserver: TypeAlias = Callable[[Mapping[str, Any]], Callable[[], None] | None]


def configured_models() -> tuple[object, object]:
    """The LLM and embedder in `Settings`, or None. The public properties resolve an unset one to OpenAI."""
    return Settings._llm, Settings._embed_model


def count_tokens(memory: Memory, messages: Sequence[ChatMessage]) -> int:
    """The count that `Memory` holds against its own token limit, which it does not expose."""
    return sum(map(memory._estimate_token_count, messages))


def chat_engine_prompts(engine: object) -> tuple[list[ChatMessage], list[BasePromptTemplate]]:
    """The messages that a stock chat engine puts first, and its templates for retrieved text."""
    prefix = list(getattr(engine, "_prefix_messages", ()))
    if system_prompt := getattr(engine, "_system_prompt", None):
        prefix.append(ChatMessage(role="system", content=system_prompt))
    return prefix, [getattr(engine, name) for name in _CONTEXT_TEMPLATES if hasattr(engine, name)]


def span_method(span_id: str) -> str:
    """The method that a span covers. A handler learns it only from the id, "Class.method-uuid"."""
    return span_id.partition("-")[0].rpartition(".")[2]


def is_waiting_for_event(outcome: object) -> bool:
    """Whether a tool paused in `wait_for_event`, which raises an exception that is not exported."""
    return isinstance(outcome, WaitingForEvent)


def inside_workflow_run() -> bool:
    """Whether a workflow is starting or running. It saves a reused context then, and only its tag shows that."""
    return RUN_TAG in active_instrument_tags.get()


def starts_workflow_run(tags: Mapping[str, Any]) -> bool:
    """Whether a workflow is setting these tags as it starts. Its caller's context gets no span for that."""
    return tags.get(RUN_TAG) not in (None, active_instrument_tags.get().get(RUN_TAG))


async def current_agent_name(context: Context) -> str:
    """Whose turn it is in an AgentWorkflow. No event announces that before the agent reads its memory."""
    name: str = await context.store.get("current_agent_name")
    return name


async def saved_tool_calls(context: Context) -> list[ToolCallResult]:
    """An agent's tool calls so far. A resumed run does not repeat the events of the earlier ones."""
    calls: list[ToolCallResult] = await context.store.get("current_tool_calls", default=[])
    return calls


def observe_tag_blocks(observer: TagsObserver) -> None:
    """Report each `with instrument_tags(...)` block to the observer.

    LlamaIndex has no hook for this. Without it, a block that hands its work straight to another thread cannot
    be seen at all, and that work would pass for a call with no tenant. So the context variable that
    `instrument_tags` sets is wrapped. The tags are still stored in the original variable.
    """
    if not isinstance(dispatcher.active_instrument_tags, _ObservedTags):
        dispatcher.active_instrument_tags = _ObservedTags(observer)  # type: ignore[assignment]


class _BlockToken:
    def __init__(self, token: Token[dict[str, Any]], on_end: Callable[[], None]) -> None:
        self.token = token
        self._on_end: Callable[[], None] | None = on_end

    def end(self) -> None:
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end()

    # LlamaIndex also sets tags that it never resets, and drops the token.
    __del__ = end


class _ObservedTags:
    def __init__(self, observer: TagsObserver) -> None:
        self._observer = observer

    def __getattr__(self, name: str) -> Any:
        return getattr(active_instrument_tags, name)

    def set(self, tags: dict[str, Any]) -> Token[dict[str, Any]] | _BlockToken:
        on_end = self._observer(tags)
        token = active_instrument_tags.set(tags)
        return _BlockToken(token, on_end) if on_end else token

    def reset(self, token: Token[dict[str, Any]] | _BlockToken) -> None:
        if isinstance(token, _BlockToken):
            token.end()
            token = token.token
        active_instrument_tags.reset(token)

"""`with_shared_memory`, for a model or an LCEL chain."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar

from langchain_core.messages import get_buffer_string
from langchain_core.prompt_values import ChatPromptValue, StringPromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import run_in_executor
from langchain_core.runnables.utils import ConfigurableFieldSpec

from inms import SettingsError
from inms.plugin import Link, PoolOrPath, Run, inside_judge, warn_once
from langchain_inms import tracking, tree
from langchain_inms.callers import call_settings
from langchain_inms.messages import as_messages, memory_messages, with_memories
from langchain_inms.reading import Key, Reader
from langchain_inms.structure import AnyRunnable, has_tools, is_prompt, replace_last, takes_prompts
from langchain_inms.turn import Turn

Input = TypeVar("Input")
Output = TypeVar("Output")


def with_shared_memory(
    runnable: Runnable[Input, Output],
    *,
    pool: PoolOrPath = None,
    input_key: Key = None,
    output_key: Key = None,
    **settings: Any,
) -> RunnableWithSharedMemory[Input, Output]:
    """The model or chain, shown the pool's best memories and leaving its own pair. The original is unchanged.

    In a chain, the memories go to the last model, which is the one that writes the answer.
    """
    if not isinstance(runnable, Runnable):
        raise SettingsError(
            f"with_shared_memory cannot wrap a {type(runnable).__name__}. Pass a LangChain model or chain."
        )
    return RunnableWithSharedMemory(runnable, Link(pool, **settings), Reader(input_key, output_key))


class _Around(Runnable[Input, Output]):
    """Has the types and the configurable fields of the runnable that it wraps."""

    bound: Runnable[Input, Output]

    @property
    def InputType(self) -> type[Input]:
        return self.bound.InputType

    @property
    def OutputType(self) -> type[Output]:
        return self.bound.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.bound.config_specs

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.bound.get_output_schema(config)


class RunnableWithSharedMemory(_Around[Input, Output]):
    name = "with_shared_memory"

    def __init__(self, bound: Runnable[Input, Output], link: Link, reader: Reader) -> None:
        tracking.install()
        self.bound = bound
        self._link = link
        self._reader = reader
        self._chain: Runnable[Input, Output] = _with_injection(bound, link)

    @property
    def last_run(self) -> Run | None:
        return self._link.last_run

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> AnyRunnable:
        return self._derive("bind_tools", tools, **options)

    def with_structured_output(self, schema: Any, **options: Any) -> AnyRunnable:
        return self._derive("with_structured_output", schema, **options)

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        def call(input: Input, run_manager: object, config: RunnableConfig) -> Output:
            return self._begin(input, config).invoke(input, config, **kwargs)

        return self._call_with_config(call, input, config)

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        async def call(input: Input, run_manager: object, config: RunnableConfig) -> Output:
            return await self._begin(input, config).ainvoke(input, config, **kwargs)

        return await self._acall_with_config(call, input, config)

    def stream(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Output]:
        def chunks(_: Iterator[Input], run_manager: object, config: RunnableConfig) -> Iterator[Output]:
            yield from self._begin(input, config).stream(input, config, **kwargs)

        return self._transform_stream_with_config(iter([input]), chunks, config)

    def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        async def inputs() -> AsyncIterator[Input]:
            yield input

        async def chunks(
            _: AsyncIterator[Input], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Output]:
            async for chunk in self._begin(input, config).astream(input, config, **kwargs):
                yield chunk

        return self._atransform_stream_with_config(inputs(), chunks, config)

    def _derive(self, method: str, *arguments: Any, **options: Any) -> AnyRunnable:
        derived = getattr(self.bound, method)(*arguments, **options)
        return RunnableWithSharedMemory(derived, self._link, self._reader)

    def _begin(self, input: Input, config: RunnableConfig) -> Runnable[Input, Output]:
        node = tree.current(config)
        if node is None or inside_judge():
            return self.bound
        if any(turn.injects for turn in node.turns()):
            warn_once("with_shared_memory is within a run that already has shared memory, and stands aside.")
            return self.bound
        bound_config = vars(self.bound).get("config")
        turn = Turn(
            self._link, self._reader, call_settings(config, bound_config), self._chain is not self.bound
        )
        node.hold(turn)
        if turn.injects:
            with tracking.contained(turn):
                turn.read_question(input)
        return self._chain


def _with_injection(runnable: AnyRunnable, link: Link) -> Any:
    def after_prompt(prompt: AnyRunnable) -> AnyRunnable:
        return prompt | _Injecting(RunnableLambda(lambda value: value, name="with_memories"), link)

    places: list[tuple[Callable[[object], bool], Callable[[Any], AnyRunnable]]] = [
        (takes_prompts, lambda model: _Injecting(model, link)),
        # A model that is called from a function cannot be seen, but its prompt can.
        (is_prompt, after_prompt),
    ]
    for wanted, replace in places:
        if (chain := replace_last(runnable, wanted, replace)) is not runnable:
            return chain
    warn_once(
        f"with_shared_memory sees no model or prompt in this {type(runnable).__name__}, so it stores pairs but "
        "shows no memories. Wrap the model or the chain within it; for create_agent, use INMSMiddleware."
    )
    return runnable


class _Injecting(_Around[Any, Any]):
    """A model whose prompt is given the memories of the turn that it is called in."""

    def __init__(self, bound: AnyRunnable, link: Link) -> None:
        self.bound = bound
        self._link = link

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.bound.invoke(self._prompt(input, config, kwargs), config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        prompt = await run_in_executor(None, self._prompt, input, config, kwargs)
        return await self.bound.ainvoke(prompt, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        yield from self.bound.stream(self._prompt(input, config, kwargs), config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        prompt = await run_in_executor(None, self._prompt, input, config, kwargs)
        async for chunk in self.bound.astream(prompt, config, **kwargs):
            yield chunk

    def _prompt(self, prompt: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> Any:
        node = tree.current(config)
        turn = next((turn for turn in node.turns() if turn.link is self._link), None) if node else None
        messages = as_messages([prompt] if isinstance(prompt, str) else prompt)
        if turn is None or turn.question is None or not messages:
            return prompt
        is_text = isinstance(prompt, StringPromptValue) or self.bound.OutputType is str
        uses_tools = (
            "tools" in kwargs or has_tools(self.bound) or any(sent.type == "tool" for sent in messages)
        )
        injection = turn.started().recall(plain_chat=not (is_text or uses_tools or turn.under_way))
        if not injection:
            return prompt
        if is_text and isinstance(prompt, str | StringPromptValue):
            memories = (
                injection.block
                if injection.form == "block"
                else get_buffer_string(memory_messages(injection))
            )
            return StringPromptValue(text=f"{memories}\n\n{messages[0].text}")
        return ChatPromptValue(messages=with_memories(messages, injection))

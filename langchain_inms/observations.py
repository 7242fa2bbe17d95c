"""The things that happen in a run and decide who may see its answer. `context.py` sums them up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage

from inms.plugin import Run, ToolCall
from langchain_inms.chain_inspection import system_messages
from langchain_inms.messages import as_messages


@dataclass(eq=False)
class FilledPrompt:
    """A prompt template, or None if it is not known, with the variables that it was given."""

    template: Any
    inputs: Any
    # The text of each message that it produced. None for a classic chain, which does not report them.
    output: set[str] | None = None

    @property
    def variables(self) -> dict[str, Any]:
        """The variables that the template uses, except those that a function fills in."""
        template, inputs = self.template, self.inputs
        if template is None:
            return dict(inputs) if isinstance(inputs, Mapping) else {}
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(template.input_variables, inputs)
        used = {*template.input_variables, *template.optional_variables, *template.partial_variables}
        # Only a partial variable can be a function. An input may be a message's `text`, which is callable too.
        partials = {name: value for name, value in template.partial_variables.items() if not callable(value)}
        return {name: value for name, value in {**partials, **inputs}.items() if name in used}

    @property
    def is_complete(self) -> bool:
        """Whether the template's fixed text and `variables` account for all that it produced."""
        template = self.template
        return template is not None and self.variables.keys() >= {
            *template.input_variables,
            *template.partial_variables,
        }


@dataclass(eq=False)
class ModelCall:
    """What a model was given, or is about to be given."""

    messages: Sequence[BaseMessage]
    tools: Sequence[str] = ()
    prompt: FilledPrompt | None = None
    # The tools that only carry structured output.
    output_tools: Sequence[str] = ()
    reply: str = ""
    # False if the prompt has not been formatted yet, so that `messages` has only its system text and history.
    is_formatted: bool = True
    # The ids by which the application may know the call or its reply. Empty until the model has replied.
    ids: frozenset[str] = frozenset()
    log_probabilities: Sequence[float] = ()

    @classmethod
    def expected(
        cls, prompt: FilledPrompt, history: Sequence[BaseMessage] = (), tools: Sequence[str] = ()
    ) -> "ModelCall":
        """Return what is known of a call whose prompt has not been formatted yet."""
        return cls(
            [*system_messages(prompt.template, prompt.variables), *history], tools, prompt, is_formatted=False
        )


@dataclass(eq=False)
class Thread:
    """A graph's messages. They may hold tool results that were trimmed from the model's prompt."""

    messages: Sequence[BaseMessage]

    @classmethod
    def of(cls, state: object) -> "Thread":
        return cls(as_messages(state.get("messages")) if isinstance(state, Mapping) else [])


# A `Run` is a retriever's, a selector's or a sub-agent's recall. A `str` is text that INMS added to a prompt.
Observation: TypeAlias = ToolCall | Document | ModelCall | Thread | Run | str


def documents_in(value: object) -> Iterator[Document]:
    """Yield the documents in a list, or in the lists that a dict holds."""
    for held in value.values() if isinstance(value, dict) else [value]:
        if isinstance(held, list | tuple) and held and isinstance(held[0], Document):
            yield from (item for item in held if isinstance(item, Document))

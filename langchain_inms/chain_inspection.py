"""Finds the prompts and the model in a user's chain."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValueConcrete
from langchain_core.runnables import Runnable, RunnableSequence
from pydantic import BaseModel

from inms.plugin import warn_once
from langchain_inms.internals import is_lcel_class
from langchain_inms.messages import is_system

AnyRunnable = Runnable[Any, Any]

# Fields of a chain that never hold the prompt for its final answer.
_SKIPPED_FIELDS = (
    "memory",
    "tools",
    "llm",
    "retriever",
    "question_generator",
    "metadata",
    "kwargs",
    "config",
)
# The fields in which the kinds of template keep their text, or the templates that they are made of.
_TEXT_FIELDS = ("messages", "prompt", "prefix", "template", "suffix")
_TEXT_HOLDERS = (str, list, BaseModel)


def is_prompt(part: object) -> bool:
    """Return whether this is a prompt template."""
    # Imported late, because it loads Jinja and YAML and would double the plugin's import time.
    from langchain_core.prompts import BasePromptTemplate

    return isinstance(part, BasePromptTemplate)


def takes_prompts(part: object) -> bool:
    """Return whether this is a model, possibly wrapped with tools, retries, fallbacks or configurable fields."""
    try:
        return isinstance(part, Runnable) and ChatPromptValueConcrete in get_args(part.InputType)
    except TypeError:
        return False


def bound_arguments(model: Any) -> dict[str, Any]:
    """Return the arguments, such as tools, that are bound to this model or to one that it wraps."""
    arguments: dict[str, Any] = {}
    while model is not None:
        arguments = {**vars(model).get("kwargs", {}), **arguments}
        model = next(
            (vars(model)[name] for name in ("bound", "runnable", "first") if name in vars(model)), None
        )
    return arguments


def template_text(template: Any) -> str:
    """Return a prompt template's fixed text, with its slots unfilled."""
    if isinstance(template, BaseMessage):
        return str(template.text)
    if template is None or isinstance(template, str):
        return template or ""
    # Pydantic is slow to say that it lacks an attribute.
    parts = (
        template if isinstance(template, list) else map(getattr(template, "__dict__", {}).get, _TEXT_FIELDS)
    )
    return "\n".join(filter(None, (template_text(part) for part in parts if isinstance(part, _TEXT_HOLDERS))))


def system_messages(template: Any, variables: Mapping[str, Any]) -> list[BaseMessage]:
    """Return a template's system messages, with any variable that is not known yet left empty."""
    from langchain_core.prompts import SystemMessagePromptTemplate

    messages: list[BaseMessage] = []
    for part in getattr(template, "messages", ()):
        if isinstance(part, SystemMessagePromptTemplate):
            messages.append(part.format(**{name: variables.get(name, "") for name in part.input_variables}))
        elif isinstance(part, BaseMessage) and is_system(part):
            messages.append(part)
    return messages


def answering_prompt(chain: Any, slot: str) -> Any:
    """Return the prompt that a classic chain answers with: the one with this variable, or else its first."""
    prompts = list(_prompts_in(chain))
    with_slot = [one for one in prompts if slot in (*one.input_variables, *one.optional_variables)]
    return next(iter(with_slot or prompts), None)


def slot_in(chain: Any, name: str) -> tuple[bool, bool]:
    """Return whether a classic chain's prompt has this variable, and whether the variable takes messages."""
    prompts = list(_prompts_in(chain))
    # LLMChain passes on only the variables that its prompt requires.
    optional = (
        [] if hasattr(chain, "prompt") else [slot for one in prompts for slot in one.optional_variables]
    )
    slots = {slot for prompt in prompts for slot in prompt.input_variables}.union(optional)
    has_slot = not prompts or name in slots
    if not has_slot:
        warn_once(
            f"The prompt has no slot {{{name}}}, so the model is shown no memories. "
            f"Add one, or pass memory_key= to INMSMemory. The prompt's slots are {sorted(slots)}."
        )
    parts = (part for prompt in prompts for part in getattr(prompt, "messages", ()))
    return has_slot, any(getattr(part, "variable_name", None) == name for part in parts)


def _prompts_in(part: object) -> Iterator[Any]:
    if is_prompt(part):
        yield part
    elif isinstance(part, list | tuple):
        for item in part:
            yield from _prompts_in(item)
    elif isinstance(part, Mapping):
        yield from _prompts_in(list(part.values()))
    elif isinstance(part, BaseModel):
        yield from _prompts_in([value for name, value in vars(part).items() if name not in _SKIPPED_FIELDS])


def replace_last(part: Any, wanted: Callable[[object], bool], replace: Callable[[Any], AnyRunnable]) -> Any:
    """Return a copy with the last wanted step of each branch replaced, or `part` itself if there is none."""
    if isinstance(part, RunnableSequence):
        steps = part.steps
        for at in reversed(range(len(steps))):
            if (step := replace_last(steps[at], wanted, replace)) is not steps[at]:
                return RunnableSequence(*steps[:at], step, *steps[at + 1 :], name=part.name)
        return part
    if wanted(part):
        return replace(part)
    if type(part) in (list, tuple):
        items = [replace_last(item, wanted, replace) for item in part]
        return part if all(new is old for new, old in zip(items, part, strict=True)) else type(part)(items)
    # Look only inside LCEL's containers. A classic chain or a retriever would reject a wrapped model.
    is_container = isinstance(part, BaseModel) and is_lcel_class(part)
    if not is_container and not isinstance(part, dict):
        return part
    fields = vars(part) if is_container else part
    replaced = {name: replace_last(value, wanted, replace) for name, value in fields.items()}
    changed = {name: value for name, value in replaced.items() if value is not fields[name]}
    if not changed:
        return part
    return part.model_copy(update=changed) if is_container else replaced

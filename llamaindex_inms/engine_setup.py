"""Reads the instructions and tools of an engine or agent. Memories are recalled before any prompt shows them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from llama_index.core.agent.react.prompts import CONTEXT_REACT_CHAT_SYSTEM_HEADER, REACT_CHAT_SYSTEM_HEADER
from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
    condense_plus_context,
    context,
)
from llama_index.core.prompts import BasePromptTemplate, ChatPromptTemplate, SelectorPromptTemplate
from llama_index.core.prompts.default_prompt_selectors import (
    DEFAULT_TEXT_QA_PROMPT_SEL,
    DEFAULT_TREE_SUMMARIZE_PROMPT_SEL,
)
from llama_index.core.tools import BaseTool

from llamaindex_inms import internals
from llamaindex_inms.messages import system_text

_CHAT_ENGINES = (
    SimpleChatEngine,
    ContextChatEngine,
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
)
_ANSWER_PROMPTS = ("text_qa_template", "summary_template")
_STOCK_REACT_HEADERS = (REACT_CHAT_SYSTEM_HEADER, CONTEXT_REACT_CHAT_SYSTEM_HEADER)


@dataclass(frozen=True)
class EngineSetup:
    tools: Sequence[str] = ()
    system_text: str = ""
    # The template for the answer, and the values that it was given in advance.
    template: str = ""
    values: dict[str, str] = field(default_factory=dict)
    all_templates: Sequence[str] = ()
    is_stock_chat_engine: bool = False


def setup_of(engine: object) -> EngineSetup:
    if isinstance(engine, AgentWorkflow):
        return _agents_setup(list(engine.agents.values()))
    if isinstance(engine, BaseWorkflowAgent):
        return _agents_setup([engine])
    if isinstance(engine, BaseQueryEngine):
        return _query_setup(engine.get_prompts())
    if isinstance(engine, _CHAT_ENGINES):
        return _chat_setup(engine)
    return EngineSetup()


def _agents_setup(agents: list[BaseWorkflowAgent]) -> EngineSetup:
    """A team counts as one agent, so that its setup is the same whoever answers."""
    texts = [agent.system_prompt for agent in agents]
    for formatter in (agent.formatter for agent in agents if isinstance(agent, ReActAgent)):
        texts.append(formatter.context)
        if formatter.system_header not in _STOCK_REACT_HEADERS:
            texts.append(formatter.system_header)
    tools = (tool for agent in agents for tool in agent.tools or () if isinstance(tool, BaseTool))
    return EngineSetup(
        tools=[tool.metadata.get_name() for tool in tools],
        system_text="\n".join(dict.fromkeys(filter(None, texts))),
    )


def _query_setup(prompts: dict[str, BasePromptTemplate]) -> EngineSetup:
    all_templates = [text for prompt in prompts.values() for text in _texts(prompt)]
    answer = next((prompt for name, prompt in prompts.items() if name.endswith(_ANSWER_PROMPTS)), None)
    if answer is None:
        return EngineSetup(all_templates=all_templates)
    # LlamaIndex's own templates say nothing about the task.
    return EngineSetup(
        system_text=_users_text(answer),
        template=_users_text(answer),
        values={name: str(value) for name, value in answer.kwargs.items()},
        all_templates=all_templates,
    )


def _chat_setup(engine: object) -> EngineSetup:
    prefix, prompts = internals.chat_engine_prompts(engine)
    system = system_text(prefix)
    templates = [text for prompt in prompts for text in _texts(prompt)]
    return EngineSetup(
        system_text="\n".join(filter(None, [*map(_users_text, prompts), system])),
        # The context engines append the system prompt to their template, with nothing between.
        all_templates=[template + system.strip() for template in templates],
        is_stock_chat_engine=True,
    )


def _users_text(prompt: BasePromptTemplate) -> str:
    """A template of the user's own may be an f-string with a customer's data, so it counts as a system message."""
    return "\n".join(text for text in _texts(prompt) if text not in _stock_templates())


def _texts(prompt: BasePromptTemplate) -> Iterator[str]:
    if isinstance(prompt, SelectorPromptTemplate):
        for variant in (prompt.default_template, *(variant for _, variant in prompt.conditionals or ())):
            yield from _texts(variant)
    elif isinstance(prompt, ChatPromptTemplate):
        yield from (message.content or "" for message in prompt.message_templates)
    else:
        yield prompt.get_template()


@cache
def _stock_templates() -> set[str]:
    prompts = (DEFAULT_TEXT_QA_PROMPT_SEL, DEFAULT_TREE_SUMMARIZE_PROMPT_SEL)
    return {
        *(text for prompt in prompts for text in _texts(prompt)),
        context.DEFAULT_CONTEXT_TEMPLATE,
        context.DEFAULT_REFINE_TEMPLATE,
        condense_plus_context.DEFAULT_CONTEXT_PROMPT_TEMPLATE,
        condense_plus_context.DEFAULT_CONTEXT_REFINE_PROMPT_TEMPLATE,
    }

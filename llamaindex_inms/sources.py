"""Records what a call's models were given, and turns that into the `RunContext` that decides who sees the answer."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Literal, TypeAlias
from weakref import WeakSet

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.schema import MetadataMode, NodeWithScore

from inms.plugin import Document, RunContext, ToolCall, without_injection
from llamaindex_inms import internals
from llamaindex_inms.engine_setup import EngineSetup, setup_of
from llamaindex_inms.messages import SYSTEM_ROLES, last_question_index, tools_used

# "manual": the user's own code calls a memory's `put` and `get`.
Kind: TypeAlias = Literal["chat", "query", "agent", "tool", "manual"]

_VARIABLE = re.compile(r"\{+[^{}\n]*\}+")
# A completion model gets a chat as one text, with a label ahead of each message.
_ROLE_LABEL = re.compile(r"^(system|user|assistant): ?")
_MAX_LOOSE_SOURCES = 100

current_sources: ContextVar[Sources | None] = ContextVar("inms_sources", default=None)
# Work done outside any call. It is kept only while a manual turn, which may use it, awaits its answer.
loose_sources: ContextVar[tuple[Sources, ...]] = ContextVar("inms_loose_sources", default=())
open_manual_turns: WeakSet[object] = WeakSet()


def start_sources(kind: Kind = "manual", engine: object = None) -> Sources:
    """A new record for work that starts now, within the current record if there is one."""
    sources = Sources(kind, engine, current_sources.get())
    if sources.outer:
        sources.outer.inner.append(sources)
    elif open_manual_turns:
        loose_sources.set((*loose_sources.get(), sources)[-_MAX_LOOSE_SOURCES:])
    return sources


def sources_here() -> Sources:
    return current_sources.get() or start_sources()


class Sources:
    """The data that one call, or one retrieval, came across. Nested work has records of its own, in `inner`."""

    def __init__(self, kind: Kind, engine: object = None, outer: Sources | None = None) -> None:
        self.kind = kind
        self.engine = engine
        self.outer = outer
        self.inner: list[Sources] = []
        self.tool_calls: list[ToolCall] = []
        self.tools_in_prompts: set[str] = set()
        # Names that a model called, but that gave it no data.
        self.non_tools = {internals.HANDOFF_TOOL}
        self.retrieved: list[Document] = []
        self.synthesized: list[Document] = []
        # The nodes that are not documents: our own memories, and rows that are reported as a tool's result.
        self.other_nodes: set[str | None] = set()
        # Text in the prompts that needs no reporting, such as the question and our own memories.
        self.explained: set[str] = set()
        self.history: list[str] = []
        self.system_in_history: list[str] = []
        # What an `INMSMemory` returned: the history, and the text of the user's other blocks.
        self.memory_output: list[str] = []
        # Each distinct message that a model was sent, and whether it was a system message.
        self.prompts: dict[str, bool] = {}

    @cached_property
    def setup(self) -> EngineSetup:
        return setup_of(self.engine)

    def tree(self) -> Iterator[Sources]:
        yield self
        for inner in list(self.inner):
            yield from inner.tree()

    def root(self) -> Sources:
        return self.outer.root() if self.outer else self

    def note_history(self, messages: Sequence[ChatMessage]) -> None:
        """Record a conversation that ends with the question, or with the steps taken to answer it."""
        earlier = messages[: last_question_index(messages)]
        self.history = [each.content for each in earlier if each.content and each.role not in SYSTEM_ROLES]
        self.system_in_history = [each.content or "" for each in messages if each.role in SYSTEM_ROLES]
        self.tools_in_prompts |= tools_used(messages)

    def note_prompt(self, messages: Iterable[ChatMessage]) -> None:
        self.prompts.update({each.content: each.role in SYSTEM_ROLES for each in messages if each.content})

    def exclude_nodes(self, nodes: Iterable[NodeWithScore]) -> None:
        """Keep these nodes from being reported as documents, wherever in the outermost call they end up."""
        root = self.root()
        for document in as_documents(nodes):
            root.other_nodes.add(document.id)
            root.explained.add(document.text)

    def report_as_tool(self, call: ToolCall) -> None:
        """Report everything in this record as one tool's result."""
        self.inner, self.retrieved, self.synthesized, self.prompts = [], [], [], {}
        self.tool_calls.append(call)

    def context(self) -> RunContext:
        """All that this call may draw on so far. That includes the calls around it, which wrote its question."""
        own, everything = list(self.tree()), list(self.root().tree())
        # A manual turn is not among the inner records of the call around it.
        everything = list(dict.fromkeys([*own, *everything]))
        context = RunContext(
            tools=set(self.setup.tools),
            tool_calls=[call for each in own for call in each.tool_calls],
            template=self.setup.template,
            system_text=self.system_text(),
        )
        other_nodes = {node for each in everything for node in each.other_nodes}
        documents = (found for each in everything for found in each.synthesized or each.retrieved)
        context.documents = list(dict.fromkeys(each for each in documents if each.id not in other_nodes))
        context.history = list(dict.fromkeys(text for each in everything for text in each.history))
        for each in everything:
            context.values |= each.setup.values
            context.earlier_tools |= each.tools_in_prompts - each.non_tools
            context.earlier_tools |= {call.name for call in each.tool_calls}
        context.earlier_tools -= {call.name for call in context.tool_calls}
        # Another call's instructions may hold the user's data, but they do not describe this call's task.
        context.history += dict.fromkeys(filter(None, (each.system_text() for each in everything[1:])))
        self._add_other_prompt_text(context, everything)
        return context

    def system_text(self) -> str:
        return "\n".join(text for text in (self.setup.system_text, *self.system_in_history) if text)

    def _add_other_prompt_text(self, context: RunContext, everything: Sequence[Sources]) -> None:
        """Report the text that reached a model by a way that no hook sees, such as an f-string or a memory block."""
        known = _KnownLines(
            texts=[
                *(text for each in everything for text in list(each.explained)),
                *(call.result for each in everything for call in each.tool_calls),
                *(document.text for document in context.documents),
                *context.history,
                *context.values.values(),
                context.system_text,
            ],
            templates={template for each in everything for template in each.setup.all_templates},
        )
        for prompt in (prompt for each in everything for prompt in each.memory_output):
            if text := known.remove_from(prompt):
                context.history.append(text)
                known.add(text)
        filled_in = []
        for each in everything:
            # In these, only a memory block or an agent's state can add text, and both describe the user.
            is_stock = each.kind == "agent" or each.setup.is_stock_chat_engine
            for prompt, is_system in list(each.prompts.items()):
                if not (text := known.remove_from(prompt)):
                    continue
                if is_stock:
                    context.history.append(text)
                elif is_system and each.kind in ("chat", "manual"):
                    context.system_text = f"{context.system_text}\n{text}".strip()
                else:
                    filled_in.append(text)
        if filled_in:
            context.values["prompt"] = "\n".join(filled_in)


def as_documents(nodes: Iterable[NodeWithScore]) -> list[Document]:
    """The nodes as a model sees them, which includes some of their metadata."""
    return [
        Document(each.node.get_content(MetadataMode.LLM), each.node_id, each.node.ref_doc_id)
        for each in nodes
    ]


class _KnownLines:
    def __init__(self, texts: Iterable[str], templates: Collection[str]) -> None:
        self._lines = {line.strip() for text in (*texts, *templates, "\n") for line in text.splitlines()}
        # The text around a template's variable, such as "Query: " in "Query: {query_str}".
        pieces = (_VARIABLE.split(line.strip()) for template in templates for line in template.splitlines())
        self._frames = {(each[0], each[-1]) for each in pieces if len(each) > 1} | {("", "")}

    def add(self, text: str) -> None:
        self._lines.update(text.splitlines())

    def remove_from(self, text: str) -> str:
        lines = map(str.strip, without_injection(text).splitlines())
        return "\n".join(line for line in lines if not self._is_known(line))

    def _is_known(self, line: str) -> bool:
        return any(
            text.removeprefix(before).removesuffix(after).strip() in self._lines
            for text in (line, _ROLE_LABEL.sub("", line))
            for before, after in self._frames
        )

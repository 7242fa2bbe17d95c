"""Records the data that tools, retrievers and query engines return, as their spans end."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.indices.struct_store.sql_query import BaseSQLTableQueryEngine
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import NLSQLRetriever, SQLRetriever
from llama_index.core.tools import BaseTool, ToolOutput
from llama_index.core.workflow import Context

from inms.plugin import ToolCall
from llamaindex_inms import internals
from llamaindex_inms.calls import Call
from llamaindex_inms.sources import as_documents, current_sources, sources_here, start_sources

# Takes a span's result, or the error that ended it.
OnExit: TypeAlias = Callable[[Any], None]


def enter_data_span(instance: object, method: str, arguments: Mapping[str, Any]) -> OnExit | None:
    """Handle the start of a span that may bring in data. Returns the function that records its result."""
    if isinstance(instance, BaseTool):
        return _enter_tool(instance, arguments)
    if isinstance(instance, BaseRetriever) and method in ("retrieve", "aretrieve"):
        return _enter_retriever(instance, arguments)
    if isinstance(instance, BaseNodePostprocessor):
        return _enter_node_step(replaces={each.node_id for each in arguments.get("nodes", ())})
    return None


def note_workflow_start() -> None:
    """A workflow or agent works in tasks of its own, where a manual turn cannot see what it uses."""
    if current_sources.get() is None:
        start_sources().tools_in_prompts.add("workflow")


def note_query_result(call: Call, answer: object) -> None:
    """A query engine that used no retriever, tool or other engine has data of its own, such as a table."""
    sources = call.sources
    # The SQL engines may use a retriever, but only to choose their tables.
    has_own_data = isinstance(call.engine, BaseSQLTableQueryEngine) or not sources.inner
    if call.kind == "query" and call.question and has_own_data:
        result = "\n".join(document.text for document in sources.synthesized) or str(answer)
        sources.report_as_tool(ToolCall(type(call.engine).__name__, {"query": call.question.text}, result))


def _enter_tool(tool: BaseTool, arguments: Mapping[str, Any]) -> OnExit | None:
    name, sources = tool.metadata.get_name(), sources_here()
    # A tool's methods call each other, and an async adapter calls the tool that it wraps.
    is_repeat = isinstance(sources.engine, BaseTool) and sources.engine.metadata.get_name() == name
    if is_repeat or name == internals.HANDOFF_TOOL:
        return None
    given = {**arguments, **arguments.get("kwargs", {})}
    given = {
        key: value
        for key, value in given.items()
        if not (key == "kwargs" or isinstance(value, Context) or (key == "args" and not value))
    }

    def record(outcome: Any) -> None:
        if not internals.is_waiting_for_event(outcome):
            failed = (
                outcome.is_error if isinstance(outcome, ToolOutput) else isinstance(outcome, BaseException)
            )
            sources.tool_calls.append(ToolCall(name, given, str(outcome), failed))

    return record


def _enter_retriever(retriever: BaseRetriever, arguments: Mapping[str, Any]) -> OnExit:
    sources = sources_here()
    record_nodes = _enter_node_step(replaces=set())

    def record(outcome: Any) -> None:
        record_nodes(outcome)
        if isinstance(retriever, SQLRetriever | NLSQLRetriever) and isinstance(outcome, list):
            sources.exclude_nodes(outcome)
            rows = "\n".join(document.text for document in as_documents(outcome))
            query = {"query": str(next(iter(arguments.values())))}
            sources.tool_calls.append(ToolCall(type(retriever).__name__, query, rows))

    return record


def _enter_node_step(replaces: set[str]) -> OnExit:
    """Follow a retriever or postprocessor. Only the nodes that it returns count, as it may enforce access rights."""
    outer, step = current_sources.get(), start_sources("tool")
    current_sources.set(step)

    def record(outcome: Any) -> None:
        current_sources.set(outer)
        step.retrieved, step.prompts = [], {}
        sources = outer or step
        if isinstance(outcome, list):
            sources.retrieved[:] = [each for each in sources.retrieved if each.id not in replaces]
            sources.retrieved += as_documents(outcome)

    return record

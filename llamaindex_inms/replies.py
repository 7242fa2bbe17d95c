"""Facts about a model's reply: which model gave it, whether it is complete, and which tools its provider ran."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from llama_index.core.base.llms.types import ChatResponse, CompletionResponse

from inms.plugin import ran_out_of_tokens

# Where providers list the parts of a reply, or of one piece of a stream.
_PART_FIELDS = ("built_in_tool_calls", "output", "content", "content_block", "item", "response", "candidates")
# A reply with one of these cites what the provider looked up.
_CITATION_FIELDS = ("grounding_metadata", "citations", "annotations", "search_results")
# The application runs these calls itself.
_CLIENT_CALLS = ("function_call", "custom_tool_call", "tool_call")
_MAX_DEPTH = 3


@dataclass
class Reply:
    """The latest model call of a run."""

    model: str | None = None
    instructions: str = ""
    cut_off: bool = False


def is_cut_off(response: ChatResponse | CompletionResponse) -> bool:
    return ran_out_of_tokens(*_details(response))


def provider_tools(response: ChatResponse | CompletionResponse) -> set[str]:
    """The tools that the provider ran by itself for this reply, such as a web search."""
    return set(_provider_tools(_details(response), _MAX_DEPTH))


def field_of(part: object, name: str) -> object:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)


def _provider_tools(part: object, depth: int) -> Iterator[str]:
    if isinstance(part, list):
        for each in part:
            yield from _provider_tools(each, depth)
    elif part and not isinstance(part, str):
        kind = str(field_of(part, "type"))
        if kind.endswith("_tool_use") or (kind.endswith("_call") and kind not in _CLIENT_CALLS):
            yield str(field_of(part, "name") or kind.removesuffix("_call"))
        if any(field_of(part, name) for name in _CITATION_FIELDS):
            yield "web_search"
        for name in _PART_FIELDS if depth else ():
            yield from _provider_tools(field_of(part, name), depth - 1)


def _details(response: ChatResponse | CompletionResponse) -> list[object]:
    places = [response.raw, response.additional_kwargs]
    if isinstance(response, ChatResponse):
        places.append(response.message.additional_kwargs)
    return places

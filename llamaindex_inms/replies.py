"""Facts about a model's reply: which model gave it, and whether it is complete."""

from dataclasses import dataclass

from llama_index.core.base.llms.types import ChatResponse, CompletionResponse

from inms.plugin import ran_out_of_tokens


@dataclass
class Reply:
    """The latest model call of a run."""

    model: str | None = None
    instructions: str = ""
    cut_off: bool = False


def is_cut_off(response: ChatResponse | CompletionResponse) -> bool:
    places = [response.raw, response.additional_kwargs]
    if isinstance(response, ChatResponse):
        places.append(response.message.additional_kwargs)
    return ran_out_of_tokens(*places)

"""From a model's name to a LangChain chat model that is known to answer."""

import os
from pathlib import Path
from urllib.parse import urldefrag, urlsplit

from langchain_core.language_models import BaseChatModel

from inms.errors import InmsError, InputError, ModelError, describe, import_extra
from inms_apps.models.local import LocalChatModel, load_weights

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_TIMEOUT_SECONDS = 120
_NAMES = (
    f"Name a Hugging Face model or a folder ({DEFAULT_MODEL}), a provider's model (openai:gpt-4o-mini), "
    "or an OpenAI-compatible server (http://localhost:8000/v1#model)."
)


def load_chat_model(
    name: str = DEFAULT_MODEL, *, max_tokens: int = 256, logprobs: bool = False
) -> BaseChatModel:
    """A Hugging Face name or folder, `provider:model`, or a URL with an optional `#model`.

    Decoding is greedy. A remote model is asked for one word here, so that a wrong name, key or
    address is reported before any work starts. `logprobs` asks for each token's log-probability.
    """
    name = name.strip()
    if not name:
        raise InputError(f"The model's name is empty. {_NAMES}")
    if max_tokens < 1:
        raise InputError(f"The token limit cannot be {max_tokens}. Pass 1 or more.")
    if is_local(name):
        load_weights(name)
        return LocalChatModel(model_name=name, max_tokens=max_tokens, logprobs=logprobs)
    connect = _server if name.lower().startswith(("http://", "https://")) else _provider
    try:
        model = connect(name, max_tokens, {"logprobs": True} if logprobs else {})
        model.invoke("Reply with one word.")
    except InmsError:
        raise
    except Exception as error:  # Each provider raises errors of its own.
        raise ModelError(
            f"The model {public_name(name)} cannot be reached ({describe(error).splitlines()[0]}). "
            f"Check its name, its API key, and that its server is running. {_NAMES}"
        ) from error
    return model


def is_local(name: str) -> bool:
    return ":" not in name or Path(name).is_dir()


def public_name(name: str) -> str:
    """The name without any password that a URL holds."""
    host = urlsplit(name).netloc
    return name.replace(host, host.rpartition("@")[2], 1)


def _provider(name: str, max_tokens: int, extras: dict[str, bool]) -> BaseChatModel:
    limit = "num_predict" if name.startswith("ollama:") else "max_tokens"
    model: BaseChatModel = import_extra("langchain.chat_models", "providers").init_chat_model(
        name, temperature=0, timeout=_TIMEOUT_SECONDS, **{limit: max_tokens}, **extras
    )
    return model


def _server(name: str, max_tokens: int, extras: dict[str, bool]) -> BaseChatModel:
    chat_openai = import_extra("langchain_openai", "providers").ChatOpenAI
    url, served = urldefrag(name)
    # The client insists on a key, which local servers ignore.
    key = os.environ.get("OPENAI_API_KEY") or "none"
    model: BaseChatModel = chat_openai(
        model=served or _only_model(url, key),
        base_url=url,
        api_key=key,
        temperature=0,
        timeout=_TIMEOUT_SECONDS,
        use_responses_api=False,
        # ChatOpenAI would rename it to max_completion_tokens, which not every server reads.
        extra_body={"max_tokens": max_tokens},
        **extras,
    )
    return model


def _only_model(url: str, key: str) -> str:
    with import_extra("openai", "providers").OpenAI(
        base_url=url, api_key=key, timeout=_TIMEOUT_SECONDS
    ) as client:
        served: list[str] = [model.id for model in client.models.list()]
    if len(served) != 1:
        raise ModelError(
            f"The server {public_name(url)} has {len(served)} models ({', '.join(served[:10])}). "
            "Add one's name to the URL, after a #."
        )
    return served[0]

"""Reads a reply's id and log-probabilities. Both frameworks pass these on in the provider's own shape."""

from collections.abc import Mapping

from inms.runtime import failures

_ID_FIELDS = ("id", "response_id", "responseId")
# The events of a stream that carry the reply that they belong to.
_EVENT_FIELDS = ("response", "message")
_TOKEN_FIELDS = ("logprob", "log_probability", "logProbability")
# The fields that lead to the tokens. Of several alternative replies, the frameworks use the first.
_ALTERNATIVES = ("choices", "candidates")
_CONTAINERS = (
    *_ALTERNATIVES,
    "logprobs",  # OpenAI and Ollama
    "content",
    "token_logprobs",  # OpenAI's completions
    "output",  # OpenAI's Responses API
    "response",
    "logprobs_result",  # Gemini
    "logprobsResult",
    "chosen_candidates",
    "chosenCandidates",
)
_MAX_DEPTH = 8


def response_id(details: object) -> str | None:
    """The provider's id for a reply, from its raw form or from a message's metadata."""
    if details is None:
        return None
    holders = (details, *(_field(details, name) for name in _EVENT_FIELDS))
    found = (_field(holder, name) for holder in holders if holder is not None for name in _ID_FIELDS)
    return next((id for id in found if isinstance(id, str) and id), None)


def log_probabilities(*details: object) -> list[float]:
    """One for each token, from the first of these that has any. Empty if the shape is unknown."""
    try:
        return next(filter(None, (_tokens_in(part, _MAX_DEPTH) for part in details)), [])
    except Exception as error:  # noqa: BLE001 - a provider's object may raise anything
        failures.warn_once(f"INMS ignores log-probabilities that it cannot read ({type(error).__name__}).")
        return []


def _tokens_in(part: object, depth: int) -> list[float]:
    if not depth or part is None or isinstance(part, str | int | float):
        return []
    if isinstance(part, list | tuple):
        tokens = [_of_token(each) for each in part]
        if known := [value for value in tokens if value is not None]:
            return known
        return [value for each in part for value in _tokens_in(each, depth - 1)]
    for name in _CONTAINERS:
        inner = _field(part, name)
        if name in _ALTERNATIVES and isinstance(inner, list | tuple):
            inner = inner[:1]
        if found := _tokens_in(inner, depth - 1):
            return found
    return []


def _of_token(token: object) -> float | None:
    if isinstance(token, list):
        # LlamaIndex lists a token's likeliest alternatives, without saying which was chosen.
        return max((value for value in map(_number_in, token) if value is not None), default=None)
    return _number_in(token)


def _number_in(token: object) -> float | None:
    for value in (token, *(_field(token, name) for name in _TOKEN_FIELDS)):
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
    return None


def _field(part: object, name: str) -> object:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)

"""Reads from a model's reply how likely each token's alternatives were, wherever its framework puts that."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Token(NamedTuple):
    """`alternatives` has the probability of each likely token at this place, this one included."""

    text: str
    alternatives: Mapping[str, float]


def tokens_of(reply: object) -> list[Token]:
    """Empty if the reply has no log-probabilities, or has them in a form that we do not know."""
    try:
        return [_token(place) for place in _places(reply)]
    except (TypeError, ValueError, LookupError, OverflowError):
        return []


def _places(reply: object) -> Sequence[Any]:
    found = (
        _field(_field(reply, "response_metadata"), "logprobs")  # LangChain
        or _field(reply, "logprobs")  # LlamaIndex, whose chat models leave them only in `raw`
        or _field((_field(_field(reply, "raw"), "choices") or [None])[0], "logprobs")
    )
    return _field(found, "content") or found or ()


def _token(place: Any) -> Token:
    # LlamaIndex lists the alternatives alone, without saying which was chosen.
    likely = place if isinstance(place, list) else [place, *(_field(place, "top_logprobs") or ())]
    alternatives = {str(_field(each, "token")): math.exp(_field(each, "logprob")) for each in likely}
    chosen = max(alternatives, key=alternatives.__getitem__) if likely is place else _field(place, "token")
    return Token(str(chosen), alternatives)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)

"""Reads how a model's reply ended. Neither framework has a finish reason of its own: each passes on the provider's."""

import re
from collections.abc import Mapping

_REASON_FIELDS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "reason")
_NESTED_FIELDS = (
    "choices",
    "candidates",
    "delta",
    "messageStop",
    "response",
    "incomplete_details",
    "details",
)
_OUT_OF_TOKENS = re.compile("length|max_(output_)?tokens|context_window", re.IGNORECASE)
_MAX_DEPTH = 2


def ran_out_of_tokens(*details: object) -> bool:
    """Whether any of these (a provider's raw reply, or a message's metadata) says that the reply was cut off."""
    return any(
        _OUT_OF_TOKENS.search(reason) for part in details for reason in _finish_reasons(part, _MAX_DEPTH)
    )


def _finish_reasons(part: object, depth: int) -> list[str]:
    if isinstance(part, list):
        part = next(iter(part), None)
    if part is None:
        return []
    # Some providers give an enum.
    reasons = [str(getattr(found, "name", found)) for name in _REASON_FIELDS if (found := _field(part, name))]
    nested = [_field(part, name) for name in _NESTED_FIELDS] if depth else []
    return reasons + [reason for inner in nested for reason in _finish_reasons(inner, depth - 1)]


def _field(part: object, name: str) -> object:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)

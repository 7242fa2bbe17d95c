"""Runs every recogniser over a text, and merges what they find."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from inms.ingest.personal_data.redaction import find_redactable, whole_values
from inms.runtime import forking

_PLACEHOLDER = re.compile(r"\[(?:e-mail address|card number)\]")


class Detail(NamedTuple):
    kind: str
    start: int
    end: int


def find_details(text: str, public_values: Sequence[str] = (), name_model: str | None = None) -> list[Detail]:
    # Imported here, so that importing a plugin does not load their libraries.
    with forking.delay_forks():
        from inms.ingest.personal_data import identifiers, model, names, patterns

    text = _PLACEHOLDER.sub(_masked, text)
    if public_values:
        text = whole_values(public_values).sub(_masked, text)
    found = [
        *find_redactable(text),
        *patterns.find_by_pattern(text),
        *identifiers.find_checked_numbers(text),
        *identifiers.find_phone_numbers(text, public_values),
        *names.find_names(text, model.find_people(text, name_model) if name_model else []),
    ]
    details: list[Detail] = []
    for kind, start, end in sorted(found, key=lambda span: (span[1], -span[2])):
        if details and start < details[-1].end:
            details[-1] = details[-1]._replace(end=max(end, details[-1].end))
        else:
            details.append(Detail(kind, start, end))
    return details


def _masked(found: re.Match[str]) -> str:
    """Of the same length, so that offsets still fit the original text."""
    return "\N{FULL BLOCK}" * len(found[0])

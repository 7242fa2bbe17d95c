"""Finds names with a named-entity model from the Hugging Face hub, for the policy's `name_model`."""

import threading
from functools import cache
from typing import Any

from inms.errors import SettingsError, describe, import_extra
from inms.runtime import failures, forking

# In characters. Even at one token a character, a piece fits a model that reads 512 tokens.
_PIECE = 500
_OVERLAP = 50
_MIN_SCORE = 0.7
# A pipeline's tokenizer cannot be used by two threads at once.
_in_use = threading.Lock()


def find_people(text: str, model: str) -> list[tuple[int, int]]:
    spans = []
    for offset in range(0, max(1, len(text) - _OVERLAP), _PIECE - _OVERLAP):
        with forking.delay_forks(), _in_use:
            if (pipeline := _pipeline(model)) is None:
                return []
            entities = pipeline(text[offset : offset + _PIECE])
        spans += [
            (offset + entity["start"], offset + entity["end"])
            for entity in entities
            if entity["entity_group"] in ("PER", "PERSON") and entity["score"] >= _MIN_SCORE
        ]
    return spans


@cache
def _pipeline(model: str) -> Any:
    """None if the model cannot be loaded, which is reported once."""
    try:
        import_extra("torch", "ner")
        transformers = import_extra("transformers", "ner")
        return transformers.pipeline(
            "token-classification", model, aggregation_strategy="first", device="cpu"
        )
    except Exception as error:  # noqa: BLE001
        advice = "Until this process restarts, names are found without it."
        problem = f"The policy's name_model {model!r} cannot be loaded. {advice} {describe(error)}"
        failures.report("name recognition", SettingsError(problem))
        return None

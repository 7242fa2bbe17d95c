"""The consumer of every arm. It has no LLM, and knows nothing of any task.

It takes the valid action nearest to a chunk's next one, and a random one if it has no chunk to follow.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from inms.retrieval.embedders import DEFAULT_EMBEDDER, TextEmbedder

# Of near actions, it leans to those about a thing that it has already handled as its task asks.
_FAMILIARITY = 0.5


class Embedder:
    """The default model, with every text embedded once."""

    def __init__(self) -> None:
        self._model = TextEmbedder(DEFAULT_EMBEDDER)
        self._known: dict[str, np.ndarray] = {}

    def embed_documents(self, texts: Sequence[str]) -> np.ndarray:
        if new := [text for text in texts if text not in self._known]:
            self._known.update(zip(new, self._model.embed(new), strict=True))
        return np.array([self._known[text] for text in texts])


embedder = Embedder()


def follow(chunk: Sequence[str], valid: tuple[str, ...], task: str, taken: Sequence[str]) -> str | None:
    """A step that cannot be taken is passed over if the next one can, or if nothing valid has its verb."""
    for place, action in enumerate(chunk):
        alike = _by_verb(valid).get(action.split()[0], ())
        if action in alike:
            return action
        if alike and not any(after in valid for after in chunk[place + 1 : place + 2]):
            asked = [earlier.split() for earlier in taken if earlier.split()[0] in task.lower().split()]
            return _nearest(action, alike, frozenset(word for words in asked for word in words[1:]))
    return None


def _nearest(action: str, alike: Sequence[str], familiar: frozenset[str]) -> str:
    # Embedding all of several hundred would take most of the benchmark's time.
    alike = [other for other in alike if other.split()[-1] == action.split()[-1]] or alike
    wanted, *others = embedder.embed_documents([action, *alike])
    shares = np.array([len(familiar.intersection(other.split())) / (len(familiar) or 1) for other in alike])
    return alike[(np.array(others) @ wanted + _FAMILIARITY * shares).argmax()]


@cache
def _by_verb(valid: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    verbs: dict[str, list[str]] = {}
    for action in valid:
        verbs.setdefault(action.split()[0], []).append(action)
    return {verb: tuple(actions) for verb, actions in verbs.items()}

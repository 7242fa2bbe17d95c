"""What you can pass as `judge=`, `embedder=` and `llm=`. Implement a protocol's method; there is nothing to inherit.

Any of these methods may be `async`. INMS then runs it on an event loop of its own, in a background thread.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Embedder", "Judge"]


class Judge(Protocol):
    """Scores answers. A function of two arguments is a judge too."""

    def __call__(self, prompt: str, answer: str, /) -> float | Awaitable[float]:
        """Score one pair. If this raises, the pair is kept and tried again later.

        Args:
            prompt: The question.
            answer: The answer to score.

        Returns:
            A score from 0 to 100, or True for 100 and False for 0.
        """


class Embedder(Protocol):
    """Turns texts into vectors. If it has a `model_name`, the pool uses that in its messages."""

    def embed(self, texts: list[str], /) -> ArrayLike | Awaitable[ArrayLike]:
        """Embed a batch. It may be called from several threads at once.

        Args:
            texts: One or more texts.

        Returns:
            One vector for each text, as lists of numbers or a matrix. They need not be normalised.
        """


# The core imports neither framework, so their classes are described by the one method that it calls.
class LangChainModel(Protocol):
    def invoke(self, input: Any, config: Any, /) -> Any: ...


class LlamaIndexModel(Protocol):
    def complete(self, prompt: str, /) -> Any: ...


class LangChainEmbeddings(Protocol):
    def embed_documents(self, texts: list[str], /) -> Sequence[Sequence[float]]: ...


class LlamaIndexEmbedding(Protocol):
    def get_text_embedding_batch(self, texts: list[str], /) -> Sequence[Sequence[float]]: ...


AnyModel: TypeAlias = LangChainModel | LlamaIndexModel | Callable[[str], str | Awaitable[str]]
# The names are "local", "relevance" and "none".
AnyJudge: TypeAlias = str | Judge | AnyModel
AnyEmbedder: TypeAlias = str | Embedder | LangChainEmbeddings | LlamaIndexEmbedding

TextModel: TypeAlias = Callable[[str], str]
Redact: TypeAlias = Callable[[str], str]
Clock: TypeAlias = Callable[[], float]

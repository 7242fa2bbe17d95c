"""One face for every kind of embedder: loaded on first use, normalised, with recent texts cached."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from inms.errors import InmsError, ModelError, SettingsError, describe, import_extra
from inms.runtime import forking
from inms.runtime.executor import resolved
from inms.types import Vectors

DEFAULT_EMBEDDER = "all-MiniLM-L6-v2"
_ONNX_WEIGHTS = {DEFAULT_EMBEDDER: "onnx/model.onnx", f"{DEFAULT_EMBEDDER}-int8": "onnx/model_quantized.onnx"}
_OBJECT = "object:"
# Far past what the default model reads, and within what hosted ones take.
_MAX_CHARS = 6_000
# A run's prompt is embedded for its recall, and found here when its pair is stored.
_CACHED_TEXTS = 2_048

Encode: TypeAlias = Callable[[list[str]], Any]


class _Model(NamedTuple):
    documents: Encode
    # The same vectors, for one text that someone is waiting on.
    query: Encode


def is_model_name(name: str) -> bool:
    """Whether an embedder can be loaded again from this name alone."""
    return not name.startswith(_OBJECT)


class TextEmbedder:
    def __init__(self, source: object) -> None:
        """`source` is a model's name, an `Embedder`, or a LangChain or LlamaIndex embedding object."""
        self._model: _Model | None = None
        if isinstance(source, str):
            self.name = source.removeprefix("sentence-transformers/")
            if self.name not in _ONNX_WEIGHTS and not find_spec("sentence_transformers"):
                # Said now, though the import itself waits for the first use.
                import_extra("sentence_transformers", "local")
        else:
            self._model = _Model(*[_encode_method(source)] * 2)
            model = getattr(source, "model_name", None) or getattr(source, "model", None)
            self.name = _OBJECT + type(source).__name__ + (f"({model})" if isinstance(model, str) else "")
        self._loading = threading.Lock()
        self._caching = threading.Lock()
        self._cache: OrderedDict[str, Vectors] = OrderedDict()

    def embed(self, texts: Sequence[str]) -> Vectors:
        return self._embed(texts, urgent=False)

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._embed([text], urgent=True)[0]
        return vector

    def _embed(self, texts: Sequence[str], urgent: bool) -> Vectors:
        clipped = [text[:_MAX_CHARS] for text in texts]
        with self._caching:
            found = {text: self._cache[text] for text in clipped if text in self._cache}
        if missing := [text for text in dict.fromkeys(clipped) if text not in found]:
            fresh = dict(zip(missing, self._compute(missing, urgent), strict=True))
            found |= fresh
            with self._caching:
                self._cache.update(fresh)
                while len(self._cache) > _CACHED_TEXTS:
                    self._cache.popitem(last=False)
        return np.array([found[text] for text in clipped])

    def _compute(self, texts: list[str], urgent: bool) -> Vectors:
        model = self._model or self._load()
        encode = model.query if urgent else model.documents
        try:
            vectors = np.asarray(resolved(encode(texts)), np.float32)
        except Exception as error:
            raise ModelError(f"The embedder {self.name} failed: {describe(error)}") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ModelError(
                f"The embedder {self.name} gave an array of shape {vectors.shape} for {len(texts)} texts. "
                "It must give one vector of finite numbers for each."
            )
        unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return unit

    def _load(self) -> _Model:
        with forking.delay_forks(), self._loading:
            try:
                self._model = self._model or _load_by_name(self.name)
            except InmsError:
                raise
            except Exception as error:
                raise ModelError(
                    f"The embedding model {self.name!r} could not be downloaded or loaded. Check its name "
                    "and that huggingface.co can be reached, or copy the Hugging Face cache (HF_HOME) from "
                    f"a machine that has it, or pass an embedding object as embedder=. ({describe(error)})"
                ) from error
            return self._model


def _load_by_name(name: str) -> _Model:
    if name in _ONNX_WEIGHTS:
        from inms.retrieval.onnx import OnnxMiniLM

        onnx = OnnxMiniLM(_ONNX_WEIGHTS[name])
        return _Model(onnx.documents, onnx.query)
    model = import_extra("sentence_transformers", "local").SentenceTransformer(name)
    return _Model(*[partial(model.encode, show_progress_bar=False)] * 2)


def _encode_method(source: object) -> Encode:
    # Prompts are compared with prompts, so both sides are embedded alike: as documents.
    for name in ("embed_documents", "get_text_embedding_batch", "embed"):
        if method := getattr(source, name, None):
            encode: Encode = method
            return encode
    raise SettingsError(
        f"embedder= cannot be a {type(source).__name__}. Pass a sentence-transformers model's name, "
        "a LangChain or LlamaIndex embedding object, or an object with a method embed(texts)."
    )

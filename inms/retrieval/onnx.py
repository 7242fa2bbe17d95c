"""Runs an embedding model on ONNX Runtime, with no torch, as its sentence-transformers config files describe it."""

import ctypes
import json
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from inms.errors import MissingExtraError
from inms.retrieval.long_texts import normalised
from inms.retrieval.model_files import ModelFiles
from inms.runtime import forking
from inms.runtime.executor import DaemonExecutor
from inms.runtime.process import this_process
from inms.types import Vectors

_USUAL_MAX_TOKENS = 512
_BATCH_TOKENS = 512
# Fewer texts than this are everyday background work, which keeps to one core.
_BULK_TEXTS = 64
_CORES = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

_Layer: TypeAlias = Callable[[Vectors], Vectors]
_Ids: TypeAlias = NDArray[np.integer]

_INPUTS: dict[str, Callable[[_Ids], _Ids]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.indices(ids.shape)[1],
}

# By each mode's name, and the flag that older config files set for it. Batches have no padding to mask.
_POOLINGS: dict[tuple[str, str], _Layer] = {
    ("cls", "cls_token"): lambda tokens: tokens[:, 0],
    ("max", "max_tokens"): lambda tokens: tokens.max(axis=1),
    ("mean", "mean_tokens"): lambda tokens: tokens.mean(axis=1),
    ("lasttoken", "lasttoken"): lambda tokens: tokens[:, -1],
}
_ACTIVATIONS: dict[str, _Layer] = {"Identity": lambda vectors: vectors, "Tanh": np.tanh}

# The pools of one process share these.
_graphs: dict[object, "_Graph"] = {}
_loading = threading.Lock()


class OnnxModel:
    """ONNX Runtime's own threads wait for each other by spinning, which on a busy machine multiplies the work.

    So only a query, for which someone waits, uses them. Batches run on one thread each.
    """

    def __init__(self, files: ModelFiles, max_tokens: int | None = None) -> None:
        self._tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens or _max_tokens(files))
        self._lower_case = files.config("sentence_bert_config.json").get("do_lower_case", False)
        self._layers = _layers(files)
        self._weights = files.weights
        self._version = files.weights.stat().st_mtime_ns
        self._queries: list[None] = []
        # More at once would take the core from the thread that holds the interpreter lock, which all callers need.
        self._slots = threading.Semaphore(max(1, _CORES - 1))
        self._bulk = DaemonExecutor("inms-embed", _CORES)
        # An int8 model scales by the whole batch, so that a text's vector would depend on its neighbours.
        self._batch_tokens = 1 if "quantized" in files.weights.name else _BATCH_TOKENS

    def reads_whole(self, text: str) -> bool:
        return not self._encode(text).overflowing

    def query(self, texts: Sequence[str]) -> Vectors:
        # When several callers wait at once, they already keep the cores busy.
        self._queries.append(None)
        try:
            with forking.delay_forks(), self._slots:
                is_alone = len(self._queries) == 1 and not this_process().turns.is_taken
                return self._embed(texts, _CORES if is_alone else 1)
        finally:
            self._queries.pop()

    def documents(self, texts: Sequence[str]) -> Vectors:
        return self._embed(texts, 1)

    def _encode(self, text: str) -> Encoding:
        return self._tokenizer.encode((text.lower() if self._lower_case else text).strip())

    def _embed(self, texts: Sequence[str], threads: int) -> Vectors:
        tokens = [self._encode(text).ids for text in texts]
        vectors: dict[int, Vectors] = {}

        def embed(batches: list[list[int]], threads: int) -> None:
            for batch in batches:
                vectors.update(
                    zip(batch, self._run([tokens[place] for place in batch], threads), strict=True)
                )

        batches = self._batches(tokens)
        if len(texts) < _BULK_TEXTS or threads > 1:
            embed(batches, threads)
        else:
            for share in [
                self._bulk.start(partial(embed, batches[core::_CORES], 1)) for core in range(_CORES)
            ]:
                share.result()
        return np.array([vectors[place] for place in range(len(texts))])

    def _batches(self, tokens: list[list[int]]) -> list[list[int]]:
        """Texts of one length go together, so that no work is spent on padding."""
        by_length: dict[int, list[int]] = {}
        for place, ids in enumerate(tokens):
            by_length.setdefault(len(ids), []).append(place)
        batches = []
        for length, places in sorted(by_length.items()):
            size = max(1, self._batch_tokens // max(length, 1))
            batches += [places[start : start + size] for start in range(0, len(places), size)]
        return batches

    def _run(self, batch: list[list[int]], threads: int) -> Vectors:
        vectors = self._graph(threads).run(np.array(batch))
        # Some graphs do their own pooling, and give a vector for each text rather than for each token.
        for layer in self._layers if vectors.ndim == 3 else ():
            vectors = layer(vectors)
        return vectors

    def _graph(self, threads: int) -> "_Graph":
        if (key := (os.getpid(), self._weights, self._version, threads)) not in _graphs:
            with forking.delay_forks(), _loading:
                if key not in _graphs:
                    _graphs[key] = _Graph(_new_session(self._weights, threads))
        return _graphs[key]


class _Graph:
    """A loaded model, with the inputs that it takes and the output that is wanted."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs = {
            wanted.name: np.int32 if "int32" in wanted.type else np.int64
            for wanted in session.get_inputs()
            if wanted.name in _INPUTS
        }
        names = [output.name for output in session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in names else names[0]

    def run(self, ids: _Ids) -> Vectors:
        inputs = {name: _INPUTS[name](ids).astype(kind, copy=False) for name, kind in self._inputs.items()}
        vectors: Vectors = self._session.run([self._output], inputs)[0]
        return vectors


def _new_session(weights: Path, threads: int) -> Any:
    # Only this variable stops the runtime's uploader, and it is read at import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
    # Never freed, even at exit: its destructor joins threads, which hangs a forked child that does not have them.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    return session


def _max_tokens(files: ModelFiles) -> int:
    limits = (
        files.config("tokenizer_config.json").get("model_max_length"),
        files.config("config.json").get("max_position_embeddings"),
    )
    # A tokenizer with no limit states a huge one.
    stated = [int(limit) for limit in limits if limit and 0 < limit < 1e9]
    own = files.config("sentence_bert_config.json").get("max_seq_length")
    return int(own or min(stated, default=_USUAL_MAX_TOKENS))


def _layers(files: ModelFiles) -> list[_Layer]:
    """What turns the tokens' vectors into the text's. With no config it is their mean, as in sentence-transformers."""
    layers: list[_Layer] = []
    for module in files.config("modules.json"):
        kind, path = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            layers.append(_pooling(files.config(f"{path}/config.json")))
        elif kind == "Dense":
            layers.append(_dense(files, path))
        elif kind == "Normalize":
            layers.append(normalised)
        elif kind != "Transformer":
            raise _unsupported(f"{kind} module")
    return layers or [_POOLINGS["mean", "mean_tokens"]]


def _pooling(config: dict[str, object]) -> _Layer:
    flags = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    for (mode, flag), pooling in _POOLINGS.items() if config.get("include_prompt", True) else ():
        if config.get("pooling_mode") in (mode, [mode]) or flags == [f"pooling_mode_{flag}"]:
            return pooling
    raise _unsupported(f"pooling, {config},")


def _dense(files: ModelFiles, path: str) -> _Layer:
    activation = files.config(f"{path}/config.json").get("activation_function", "Tanh").rpartition(".")[2]
    file = files.folder / path / "model.safetensors"
    if activation not in _ACTIVATIONS or not file.is_file():
        raise _unsupported(f"module {path}")
    # A safetensors file is the length of a JSON header, the header, and then the tensors' bytes.
    content = file.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:data_start]), content[data_start:]

    def tensor(name: str) -> Vectors:
        if header[name]["dtype"] != "F32":
            raise _unsupported(f"module {path}")
        return np.frombuffer(data[slice(*header[name]["data_offsets"])], "<f4").reshape(header[name]["shape"])

    weight, bias = (
        tensor("linear.weight"),
        tensor("linear.bias") if "linear.bias" in header else np.float32(0),
    )
    return lambda vectors: _ACTIVATIONS[activation](vectors @ weight.T + bias)


def _unsupported(part: str) -> MissingExtraError:
    return MissingExtraError(
        f"The embedding model's {part} needs sentence-transformers, which comes with the extra inms[local]."
    )

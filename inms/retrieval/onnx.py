"""all-MiniLM-L6-v2 on ONNX Runtime: the default embedder, with no torch."""

import os
import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from inms.runtime import forking
from inms.runtime.executor import DaemonExecutor
from inms.types import Vectors

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_SIZE = 384
_MAX_TOKENS = 256
_BATCH_TOKENS = 512
# Fewer texts than this are everyday background work, which keeps to one core.
_BULK_TEXTS = 64
_CORES = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def _model_file(name: str) -> str:
    """Once a file is cached, no connection is made."""
    cached = try_to_load_from_cache(_REPOSITORY, name)
    return cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name)


class OnnxMiniLM:
    """ONNX Runtime's own threads wait for each other by spinning, which on a busy machine multiplies the work.

    So only a query, for which someone waits, uses them. Batches run on one thread each.
    """

    def __init__(self, weights: str) -> None:
        self._tokenizer = Tokenizer.from_file(_model_file("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._weights = _model_file(weights)
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        self._loading = threading.Lock()
        self._bulk = DaemonExecutor("inms-embed", _CORES)
        # The int8 model scales by the whole batch, so that a text's vector would depend on its neighbours.
        self._batch_tokens = 1 if "quantized" in weights else _BATCH_TOKENS

    def query(self, texts: Sequence[str]) -> Vectors:
        [text] = texts
        return self._mean_of_tokens([self._tokenizer.encode(text).ids], _CORES)

    def documents(self, texts: Sequence[str]) -> Vectors:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        vectors = np.empty((len(texts), _SIZE), np.float32)

        def embed(batches: list[list[int]]) -> None:
            for batch in batches:
                vectors[batch] = self._mean_of_tokens([tokens[place] for place in batch], 1)

        batches = self._batches(tokens)
        if len(texts) < _BULK_TEXTS:
            embed(batches)
        else:
            for share in [self._bulk.start(partial(embed, batches[core::_CORES])) for core in range(_CORES)]:
                share.result()
        return vectors

    def _batches(self, tokens: list[list[int]]) -> list[list[int]]:
        """Texts of one length go together, so that no work is spent on padding."""
        by_length: dict[int, list[int]] = {}
        for place, ids in enumerate(tokens):
            by_length.setdefault(len(ids), []).append(place)
        batches = []
        for length, places in sorted(by_length.items()):
            size = max(1, self._batch_tokens // length)
            batches += [places[start : start + size] for start in range(0, len(places), size)]
        return batches

    def _mean_of_tokens(self, batch: list[list[int]], threads: int) -> Vectors:
        ids = np.array(batch, np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        means: Vectors = self._session(threads).run(None, inputs)[0].mean(axis=1)
        return means

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            with forking.delay_forks(), self._loading:
                if threads not in self._sessions:
                    onnxruntime.disable_telemetry_events()
                    options = onnxruntime.SessionOptions()
                    options.intra_op_num_threads = threads
                    options.add_session_config_entry("session.force_spinning_stop", "1")
                    self._sessions[threads] = onnxruntime.InferenceSession(
                        self._weights, options, providers=["CPUExecutionProvider"]
                    )
        return self._sessions[threads]

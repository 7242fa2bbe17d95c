"""all-MiniLM-L6-v2 on ONNX Runtime: the default embedder, with no torch."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from inms.records import Vectors

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
# Small enough that a recall never waits long behind a batch for the processor.
_BATCH_TOKENS = 512


def _model_file(name: str) -> str:
    """Once a file is cached, no connection is made."""
    cached = try_to_load_from_cache(_REPOSITORY, name)
    return cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name)


class OnnxMiniLM:
    def __init__(self, weights: str) -> None:
        self._tokenizer = Tokenizer.from_file(_model_file("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # ONNX Runtime's own threads wait for each other by spinning: on a busy machine, ten times the work.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            _model_file(weights), options, providers=["CPUExecutionProvider"]
        )
        # The int8 model scales by the whole batch, so that a text's vector would depend on its neighbours.
        self._batch_tokens = 1 if "quantized" in weights else _BATCH_TOKENS

    def __call__(self, texts: Sequence[str]) -> Vectors:
        # Texts of one length go together, so that no work is spent on padding.
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        by_length: dict[int, list[int]] = {}
        for position, ids in enumerate(tokens):
            by_length.setdefault(len(ids), []).append(position)
        vectors = np.empty((len(texts), 384), np.float32)
        for length, positions in by_length.items():
            size = max(1, self._batch_tokens // length)
            for start in range(0, len(positions), size):
                batch = positions[start : start + size]
                vectors[batch] = self._mean_of_tokens([tokens[position] for position in batch])
        return vectors

    def _mean_of_tokens(self, batch: list[list[int]]) -> Vectors:
        ids = np.array(batch, np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        means: Vectors = self._session.run(None, inputs)[0].mean(axis=1)
        return means

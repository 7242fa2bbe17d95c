"""Greedy decoding for Llama-shaped models on a CPU, where every token that is computed counts.

It chooses the same tokens as `generate`, apart from rounding, and saves work in three ways:

- The sequences of a batch are packed into one row, so nothing is padded.
- A prompt that starts like a recent one reuses that prompt's keys and values.
- Where a reply repeats earlier text, the tokens that followed it there are checked in the same step
  (prompt lookup decoding). Replies copy much from their examples.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch
from transformers import AttentionInterface

_MODEL_TYPES = ("llama", "granite", "qwen2", "qwen3", "smollm3")
_ATTENTION = "inms_packed"
_CACHE_BYTES = 1 << 30
_LONGEST_MATCH = 12


@dataclass
class _Sequence:
    """`memory` holds, by layer, the keys and values of the first `computed` tokens."""

    tokens: list[int]
    memory: torch.Tensor
    computed: int
    reply: list[tuple[int, float]] = field(default_factory=list)


def supports(network: Any) -> bool:
    return (
        network.device.type == "cpu"
        and network.config.model_type in _MODEL_TYPES
        and not getattr(network.config, "sliding_window", None)
        and network.generation_config.repetition_penalty in (None, 1)
    )


class PackedDecoder:
    """Takes over the network, which can then no longer `generate`."""

    def __init__(self, network: Any) -> None:
        AttentionInterface.register(_ATTENTION, _attend)
        network.set_attn_implementation(_ATTENTION)
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        if is_x86 and hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
            _prepack(network)
        self._network = network
        self._recent: deque[tuple[list[int], torch.Tensor]] = deque()

    def complete(
        self, prompts: Sequence[list[int]], max_tokens: int, ends: Collection[int]
    ) -> list[list[tuple[int, float]]]:
        """Each reply's tokens with their log-probabilities, up to and including an end token."""
        with torch.inference_mode():
            sequences = [self._read_prompt(prompt, max_tokens, ends) for prompt in prompts]
            while active := [s for s in sequences if len(s.reply) < max_tokens and s.tokens[-1] not in ends]:
                drafts = [draft(s.tokens)[: max_tokens - len(s.reply) - 1] for s in active]
                self._step(active, drafts, ends)
        return [sequence.reply for sequence in sequences]

    def _read_prompt(self, prompt: list[int], max_tokens: int, ends: Collection[int]) -> _Sequence:
        config = self._network.config
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        shape = (config.num_hidden_layers, 2, config.num_key_value_heads, len(prompt) + max_tokens, width)
        sequence = _Sequence(list(prompt), torch.empty(shape, dtype=self._network.dtype), 0)
        if self._recent:
            # The last token is always computed, since its output is needed.
            shared = [_shared_start(prompt[:-1], tokens) for tokens, _ in self._recent]
            sequence.computed = length = max(shared)
            sequence.memory[..., :length, :] = self._recent[shared.index(length)][1][..., :length, :]
        self._step([sequence], [[]], ends)
        self._recent.append((prompt, sequence.memory))
        while sum(memory.nbytes for _, memory in self._recent) > _CACHE_BYTES:
            self._recent.popleft()
        return sequence

    def _step(self, sequences: list[_Sequence], drafts: list[list[int]], ends: Collection[int]) -> None:
        """Add a token to each sequence, and one more for each token of its draft that proves right."""
        tokens: list[int] = []
        positions: list[int] = []
        outputs: list[int] = []
        segments = []
        for sequence, guesses in zip(sequences, drafts, strict=True):
            new = sequence.tokens[sequence.computed :] + guesses
            segments.append((sequence, slice(len(tokens), len(tokens) + len(new))))
            tokens += new
            positions += range(sequence.computed, sequence.computed + len(new))
            outputs += range(len(tokens) - len(guesses) - 1, len(tokens))
        logits = self._network(
            torch.tensor([tokens]),
            position_ids=torch.tensor([positions]),
            logits_to_keep=torch.tensor(outputs),
            use_cache=False,
            segments=segments,
        ).logits[0]
        rows = logits.float().log_softmax(-1).split([len(guesses) + 1 for guesses in drafts])
        for sequence, guesses, row in zip(sequences, drafts, rows, strict=True):
            best = row.max(-1)
            choices = zip(best.indices.tolist(), best.values.tolist(), [*guesses, None], strict=True)
            for token, log_probability, guess in choices:
                sequence.tokens.append(token)
                sequence.reply.append((token, log_probability))
                if token != guess or token in ends:
                    break
            sequence.computed = len(sequence.tokens) - 1


def draft(tokens: list[int]) -> list[int]:
    """What followed the longest earlier match of the last tokens. A longer match earns a longer guess."""
    ending = tokens[: -_LONGEST_MATCH - 1 : -1]
    length, place = max(
        (
            (_shared_start(ending, tokens[place::-1]), place)
            for place, token in enumerate(tokens[:-1])
            if token == tokens[-1]
        ),
        default=(0, 0),
    )
    return tokens[place + 1 : place + 1 + length]


def _shared_start(one: list[int], other: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: object,
    *,
    scaling: float,
    segments: list[tuple[_Sequence, slice]],
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Causal attention within each sequence of the packed row."""
    results = []
    for sequence, span in segments:
        start, count = sequence.computed, span.stop - span.start
        keys, values = sequence.memory[module.layer_idx, :, None, :, : start + count]
        keys[:, :, start:], values[:, :, start:] = key[:, :, span], value[:, :, span]
        visible = torch.ones(count, start + count, dtype=torch.bool).tril(start) if count > 1 else None
        results.append(
            torch.nn.functional.scaled_dot_product_attention(
                query[:, :, span], keys, values, visible, scale=scaling, enable_gqa=True
            )
        )
    return torch.cat(results, dim=2).transpose(1, 2).contiguous(), None


class _PrepackedLinear(torch.nn.Module):  # type: ignore[misc]
    """Keeps its weights in oneDNN's layout. A plain Linear converts them again on every call."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)  # noqa: SLF001
        self._bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")  # noqa: SLF001


def _prepack(module: torch.nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, torch.nn.Linear):
            setattr(module, name, _PrepackedLinear(child))
        else:
            _prepack(child)

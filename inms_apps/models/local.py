"""A Hugging Face chat model, run in this process."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult

from inms.errors import ModelError, describe, import_extra

# A step of decoding costs little more for 32 rows than for one. The token cap bounds memory.
_BATCH_ROWS = 32
_BATCH_TOKENS = 12_000
# Padding is paid for like text, so a batch ends where its prompts grow this much longer than its first.
_MOST_PADDING = 1.5


class Weights(NamedTuple):
    tokenizer: Any
    network: Any
    # From prompts, a token limit and the end tokens, to each reply's tokens with their log-probabilities.
    complete: Callable[[list[list[int]], int, list[int]], list[list[tuple[int, float]]]]
    pads: bool
    # None of these is safe to share between threads.
    lock: threading.Lock


class LocalChatModel(BaseChatModel):
    """Greedy. `response_metadata["finish_reason"]` is "length" when the token limit cut the reply.

    With `logprobs`, `response_metadata["logprobs"]` holds each token's log-probability, as OpenAI gives it.
    """

    model_name: str
    max_tokens: int = 256
    logprobs: bool = False

    @property
    def _llm_type(self) -> str:
        return "inms-local"

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **_: Any
    ) -> ChatResult:
        [(_index, message)] = self.answer_all([convert_to_openai_messages(messages)], stop or ())
        return ChatResult(generations=[ChatGeneration(message=message)])

    def answer_all(
        self, conversations: Sequence[Sequence[Mapping[str, str]]], stop: Sequence[str] = ()
    ) -> Iterator[tuple[int, AIMessage]]:
        """Each conversation's position and reply, a batch of similar lengths at a time."""
        weights = load_weights(self.model_name)
        with weights.lock:
            prompts = [self._encode(weights, conversation) for conversation in conversations]
        for batch in _batches([len(prompt) for prompt in prompts], self.max_tokens, padded=weights.pads):
            with weights.lock:
                messages = self._complete(weights, [prompts[index] for index in batch], stop)
            yield from zip(batch, messages, strict=True)

    def _encode(self, weights: Weights, conversation: Sequence[Mapping[str, str]]) -> list[int]:
        tokens: list[int] = weights.tokenizer.apply_chat_template(
            list(conversation), add_generation_prompt=True, return_dict=False
        )
        window = getattr(weights.network.config, "max_position_embeddings", None)
        if window and len(tokens) + self.max_tokens > window:
            raise ModelError(
                f"A prompt of {len(tokens):,} tokens and a reply of {self.max_tokens:,} do not fit the "
                f"{window:,} that {self.model_name} takes. Shorten the prompt or lower the token limit."
            )
        return tokens

    def _complete(self, weights: Weights, prompts: list[list[int]], stop: Sequence[str]) -> list[AIMessage]:
        tokenizer = weights.tokenizer
        ends = weights.network.generation_config.eos_token_id or tokenizer.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        messages = []
        for reply in weights.complete(prompts, self.max_tokens, ends):
            written = list(takewhile(lambda choice: choice[0] not in ends, reply))
            whole = text = tokenizer.decode([token for token, _ in written], skip_special_tokens=True)
            for marker in stop:
                text = text.partition(marker)[0]
            reason = "length" if len(written) == len(reply) and text == whole else "stop"
            metadata: dict[str, Any] = {"finish_reason": reason, "model_name": self.model_name}
            if self.logprobs:
                content = [{"token": tokenizer.decode(token), "logprob": value} for token, value in written]
                metadata["logprobs"] = {"content": content}
            messages.append(AIMessage(text.strip(), response_metadata=metadata))
        return messages


@functools.lru_cache(maxsize=2)
def load_weights(name: str) -> Weights:
    """Two stay in memory: one that answers, and one that judges."""
    torch = import_extra("torch", "local")
    transformers = import_extra("transformers", "local")
    transformers.logging.disable_progress_bar()
    on_gpu = torch.cuda.is_available()
    # bfloat16 is twice as quick where the processor has it, and far slower where it is emulated.
    # Older versions of torch cannot list the processor's capabilities.
    processor: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    has_bfloat16 = torch.cuda.is_bf16_supported() if on_gpu else processor.get("avx512_bf16", False)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        if not tokenizer.chat_template:
            raise ModelError(f"The model {name} has no chat template. Choose an instruction-tuned model.")
        network = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.bfloat16 if has_bfloat16 else torch.float32
        )
    except (OSError, ValueError) as error:
        raise ModelError(
            f"The model {name} cannot be downloaded or loaded ({describe(error).splitlines()[0]}). Check the "
            "name and the network, or pass a folder that holds the model. A provider's model is named "
            "like openai:gpt-4o-mini."
        ) from error
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    network = network.to("cuda" if on_gpu else "cpu")

    from inms_apps.models import decoding  # It imports torch, which is an extra.

    if decoding.supports(network):
        return Weights(tokenizer, network, decoding.PackedDecoder(network).complete, False, threading.Lock())
    return Weights(
        tokenizer, network, functools.partial(_generate_padded, tokenizer, network), True, threading.Lock()
    )


def _generate_padded(
    tokenizer: Any, network: Any, prompts: list[list[int]], max_tokens: int, ends: list[int]
) -> list[list[tuple[int, float]]]:
    steps = []

    def note_best(_tokens: Any, scores: Any) -> Any:
        steps.append(scores.log_softmax(-1).amax(-1).tolist())
        return scores

    inputs = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(network.device)
    output = network.generate(
        **inputs,
        max_new_tokens=max_tokens,
        do_sample=False,
        eos_token_id=ends,
        pad_token_id=tokenizer.pad_token_id,
        logits_processor=[note_best],
    )
    replies = output[:, inputs["input_ids"].shape[1] :].tolist()
    return [
        [(token, steps[place][row]) for place, token in enumerate(reply)] for row, reply in enumerate(replies)
    ]


def _batches(lengths: Sequence[int], reply_tokens: int, *, padded: bool = True) -> Iterator[list[int]]:
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        width = lengths[index] + reply_tokens
        if batch and (
            len(batch) == _BATCH_ROWS
            or (len(batch) + 1) * width > _BATCH_TOKENS
            or (padded and width > _MOST_PADDING * (lengths[batch[0]] + reply_tokens))
        ):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch

"""The packed decoder against `generate`, on a tiny network with random weights."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, BatchEncoding

from inms_apps.models.decoding import PackedDecoder, draft, supports
from inms_apps.models.local import _generate_padded

UNPADDED = SimpleNamespace(pad=lambda inputs, **_: BatchEncoding(inputs, tensor_type="pt"), pad_token_id=15)
END = 3


def tiny(model_type, **config):
    torch.manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    tokens = {"pad_token_id": 15, "bos_token_id": 0, "eos_token_id": END}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, **sizes, **tokens, **config)
    ).eval()


@pytest.mark.parametrize("model_type", ["llama", "granite", "qwen2", "qwen3", "smollm3"])
def test_it_chooses_the_tokens_that_generate_does(model_type):
    network = tiny(model_type)
    prompts = [[1, 2, 4, 5, 1, 2, 4], [1, 2, 4, 9], [1, 2, 4, 9], [7], [*range(4, 15), *range(4, 9)]]
    expected = [_generate_padded(UNPADDED, network, [prompt], 12, [END])[0] for prompt in prompts]
    assert supports(network)
    for ours, theirs in zip(PackedDecoder(network).complete(prompts, 12, [END]), expected, strict=True):
        assert [token for token, _ in ours] == [token for token, _ in theirs]
        assert [value for _, value in ours] == pytest.approx([value for _, value in theirs], abs=1e-4)


def test_other_networks_are_left_to_generate():
    assert not supports(tiny("mistral"))
    assert not supports(tiny("qwen2", use_sliding_window=True, sliding_window=4))


def test_a_draft_continues_the_longest_match():
    assert draft([1, 2, 3, 4, 5, 9, 2, 7, 1, 2]) == [3, 4]
    assert draft([1, 2, 3]) == []

import pytest
import torch

import flopcore
from tests.hf.tiny import decoder_macs, tiny, weightless

TOKENS, WIDTH, RANK = 128, 4096, 8


class LowRank(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(WIDTH, RANK, bias=False, device="meta")
        self.up = torch.nn.Linear(RANK, WIDTH, bias=False, device="meta")

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def backward_macs(model):
    return flopcore.count(model, (1, TOKENS), training=True).backward_macs


@pytest.mark.filterwarnings("ignore:.*checkpointing_enable")
@pytest.mark.parametrize("name", ["LlamaForCausalLM", "MixtralForCausalLM"])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_full_training_is_twice_the_forward_pass(name, reentrant):
    model = weightless(name, num_hidden_layers=2)
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert backward_macs(model) == 2 * decoder_macs(model.config, TOKENS)


def test_a_frozen_backbone_leaves_the_heads_weight():
    model = weightless("LlamaForCausalLM", num_hidden_layers=2)
    model.model.requires_grad_(False)
    assert backward_macs(model) == TOKENS * WIDTH * 32000


def test_low_rank_adapters_on_the_values():
    model = weightless("LlamaForCausalLM", num_hidden_layers=2).requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.v_proj = LowRank(layer.self_attn.v_proj)
    square, product, adapter = WIDTH * WIDTH, TOKENS * WIDTH, WIDTH * RANK
    mlp, head = 3 * WIDTH * 11008, WIDTH * 32000
    # Nothing before the first adapter needs a gradient, nor do the first queries and keys.
    first = 3 * adapter + product + square + mlp
    second = 4 * adapter + 4 * product + 4 * square + mlp
    assert backward_macs(model) == TOKENS * (first + second + head)


def test_randomly_dropped_layers_all_count():
    settings = {"ffn_dim": 48, "word_embed_proj_dim": 32}
    dropping = tiny("OPTForCausalLM", layerdrop=0.99, **settings)
    assert backward_macs(dropping) == backward_macs(tiny("OPTForCausalLM", **settings))
    assert dropping.model.decoder.layerdrop == 0.99

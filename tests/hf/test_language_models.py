import copy
import logging

import pytest
import torch
import transformers

import flopcore
from tests.hf.tiny import (
    block_macs,
    cross_macs,
    decoder_macs,
    needs_stacked_experts,
    tiny,
    weightless,
    without_angles,
)

LLAMA, MIXTRAL = "LlamaForCausalLM", "MixtralForCausalLM"
MIXTURES = [MIXTRAL, "Qwen2MoeForCausalLM", "DeepseekV3ForCausalLM"]


def count_both_ways(model, shape=(2, 10), **options):
    shapes = flopcore.count(model, shape, mode="shapes", **options)
    assert shapes.layers == flopcore.count(model, shape, mode="real", **options).layers
    return shapes


@pytest.mark.parametrize(
    ("name", "macs", "params"),
    [(LLAMA, 850_000_871_424, 6_738_415_616), (MIXTRAL, 1_636_114_104_320, 46_702_792_704)],
)
def test_reference_figures(name, macs, params):
    model = weightless(name)
    report = flopcore.count(model, (1, 128))
    assert (without_angles(report), report.params) == (macs, params)
    assert decoder_macs(model.config, 128) == macs


@pytest.mark.parametrize("name", MIXTURES[1:])
def test_published_mixtures_match_their_formulas(name):
    model = weightless(name)
    assert without_angles(flopcore.count(model, (1, 64))) == decoder_macs(model.config, 64)


def test_405b_at_full_context():
    sizes = {"hidden_size": 16384, "intermediate_size": 53248, "vocab_size": 128256}
    heads = {"num_attention_heads": 128, "num_key_value_heads": 8}
    model = weightless(LLAMA, num_hidden_layers=126, **sizes, **heads)
    report = flopcore.count(model, (1, 131072))
    assert without_angles(report) == decoder_macs(model.config, 131072)
    assert report.params // 10**9 == 405


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_tiny_models_match_their_formulas(attention):
    logits = 10 * 32 * 100
    llama = tiny(LLAMA, attn_implementation=attention)
    assert without_angles(count_both_ways(llama)) == 2 * decoder_macs(llama.config, 10)
    gpt2 = tiny("GPT2LMHeadModel", attn_implementation=attention)
    assert count_both_ways(gpt2).macs == 2 * (2 * block_macs(10, 32, 128) + logits)
    # Older releases have only eager attention for T5, and choose it themselves.
    t5 = tiny(
        "T5ForConditionalGeneration", attn_implementation=None if attention == "sdpa" else attention
    )
    layer = block_macs(7, 32, 48) + block_macs(10, 32, 48) + cross_macs(10, 7, 32)
    assert count_both_ways(t5, [(2, 7), (2, 10)]).macs == 2 * (2 * layer + logits)


@needs_stacked_experts
@pytest.mark.parametrize("experts", ["eager", "grouped_mm", "batched_mm"])
@pytest.mark.parametrize("name", MIXTURES)
def test_experts_cost_the_same_however_they_run(name, experts):
    model = tiny(name, experts_implementation=experts)
    report = count_both_ways(model)
    with flopcore.counting(model) as run, torch.no_grad():
        model(torch.randint(3, 100, (2, 10)))
    assert without_angles(report) == 2 * decoder_macs(model.config, 10)
    assert (report.macs, report.flops) == (run.report.macs, run.report.flops)
    twin = tiny(name, "meta", experts_implementation=experts)
    assert flopcore.count(twin, (2, 10)).layers == report.layers
    assert model.config._experts_implementation == experts


@pytest.mark.parametrize("name", MIXTURES)
def test_experts_cost_the_same_without_weights(name):
    model = tiny(name)
    with flopcore.counting(model) as run, torch.no_grad():
        model(torch.randint(3, 100, (2, 10)))
    report = flopcore.count(tiny(name, "meta"), (2, 10))
    assert without_angles(report) == 2 * decoder_macs(model.config, 10)
    assert (report.macs, report.flops) == (run.report.macs, run.report.flops)


@needs_stacked_experts
def test_eager_experts_of_any_size():
    model = tiny(MIXTRAL, experts_implementation="eager", intermediate_size=21)
    for mode in "shapes", "real":
        report = flopcore.count(model, (1, 6), mode=mode)
        assert without_angles(report) == decoder_macs(model.config, 6)


@pytest.mark.parametrize("kernel", ["flash_attention_2", "flex_attention", "some/kernel"])
def test_attention_kernels_need_not_be_installed(kernel):
    model = tiny(LLAMA)
    expected, config = flopcore.count(model, (2, 10)), model.config
    config._attn_implementation = kernel
    assert count_both_ways(model).layers == expected.layers
    assert config._attn_implementation == kernel
    assert model.model.layers[0].self_attn.config is config


def test_a_model_that_reads_its_routing_really_runs_if_it_has_weights():
    settings = {"kv_channels": 8, "num_local_experts": 4, "num_experts_per_tok": 2}
    assert flopcore.count(tiny("JetMoeForCausalLM", **settings), (1, 6)).mode == "real"
    assert flopcore.count(tiny("JetMoeForCausalLM", "meta", **settings), (1, 6)).mode == "shapes"


@pytest.mark.parametrize("name", [LLAMA, "BertForMaskedLM", "GPT2LMHeadModel"])
def test_masks_and_positions_need_no_weights(name):
    mask = torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1]])
    inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    expected = flopcore.count(tiny(name), (2, 4), kwargs=inputs, mode="real")
    assert flopcore.count(tiny(name, "meta"), (2, 4), kwargs=inputs).layers == expected.layers


def test_a_weightless_model_has_real_position_buffers_only_while_counted():
    model, seen = tiny("BertForMaskedLM", "meta"), []
    embeddings = model.bert.embeddings
    embeddings.register_forward_pre_hook(lambda one, _: seen.append(one.position_ids.tolist()))
    flopcore.count(model, (1, 4))
    assert seen == [[list(range(512))]]
    assert embeddings.position_ids.is_meta


class Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.head = model, torch.nn.Linear(100, 3)

    def forward(self, tokens):
        return self.head(self.model(tokens).logits)


class Adapter(torch.nn.Module):
    """Hands on calls and attributes, as PEFT's wrappers do."""

    def __init__(self, model):
        super().__init__()
        self.base_model = model

    def __getattr__(self, name):
        base_model = self._modules.get("base_model")
        return base_model if name == "base_model" else getattr(base_model, name)

    def forward(self, *args, **kwargs):
        return self.base_model(*args, **kwargs)


@pytest.mark.parametrize("wrap", [Adapter, torch.compile(backend="eager"), torch.nn.DataParallel])
def test_wrappers_are_looked_through(wrap):
    model = tiny("T5ForConditionalGeneration")
    assert flopcore.count(wrap(model), (1, 4)).macs == flopcore.count(model, (1, 4)).macs
    sizes = {"prompt": 4, "new_tokens": 3}
    generation = flopcore.count_generation(wrap(model), **sizes)
    assert generation.flops == flopcore.count_generation(model, **sizes).flops


def test_a_model_inside_a_users_module():
    model = tiny(MIXTRAL, "meta", experts_implementation="eager")
    report = flopcore.count(Classifier(model).to("meta"), (1, 6))
    assert without_angles(report) == decoder_macs(model.config, 6) + 6 * 100 * 3


def test_a_users_own_pretrained_model_takes_what_it_asks_for():
    class Stem(transformers.PreTrainedModel):
        def __init__(self):
            super().__init__(transformers.PretrainedConfig())
            self.conv = torch.nn.Conv2d(3, 2, 1)

        def forward(self, image, input_ids=None):
            return self.conv(image)

    assert flopcore.count(Stem(), (1, 3, 4, 4)).macs == 16 * 3 * 2


def test_switches_alone_leave_the_default_input():
    model = tiny(LLAMA)
    report = flopcore.count(model, kwargs={"logits_to_keep": 1})
    assert without_angles(report) == decoder_macs(model.config, 128, logits=1)


def test_token_ids_stay_integers():
    model = tiny(LLAMA).bfloat16()
    labelled = {"input_ids": (1, 4), "labels": (1, 4)}
    assert flopcore.count(model, labelled, dtype="bfloat16") == flopcore.count(model, labelled)
    assert flopcore.count(model, (1, 4), dtype="bfloat16") == flopcore.count(model, (1, 4))
    assert flopcore.count(model, dtype="bfloat16") == flopcore.count(model)
    with pytest.raises(flopcore.InputError, match=r"integers.*model_options"):
        flopcore.count(tiny(LLAMA), (1, 4), dtype="bfloat16")


def test_counting_is_silent_and_changes_no_setting(capfd, caplog, recwarn):
    # Its slow path, and checkpointing with a cache, each make transformers log.
    model = tiny("MambaForCausalLM")
    model.gradient_checkpointing_enable()
    logger = logging.getLogger("transformers")
    logger.addHandler(caplog.handler)
    transformers.utils.logging.warning_once.cache_clear()
    before = logger.level, copy.deepcopy((vars(model.config), model.generation_config))
    capfd.readouterr()
    caplog.clear()
    recwarn.clear()
    try:
        flopcore.count(model, (1, 4), training=True)
        flopcore.count_generation(model, prompt=2, new_tokens=2)
    finally:
        logger.removeHandler(caplog.handler)
    assert (logger.level, (vars(model.config), model.generation_config)) == before
    assert (capfd.readouterr(), caplog.records, list(recwarn)) == (("", ""), [], [])

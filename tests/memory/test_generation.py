"""The memory of generating, against a real `generate` and by derivation."""

import pytest
import torch
import transformers

from benchmarks.memory.torch_oracle import LiveStorages
from flopcore import Hardware, InputError, estimate, estimate_generation
from tests.hf.tiny import RELEASE_4, SIZES, tiny, weightless

# Two layers of keys and values, each with two heads of eight.
TOKEN = 2 * 2 * 2 * 8
MODELS = {
    "LlamaForCausalLM": {},
    "MistralForCausalLM": {"sliding_window": 16},
    "T5ForConditionalGeneration": {},
    "MambaForCausalLM": {},
}


@pytest.mark.parametrize(
    ("name", "prompt", "new_tokens"),
    [("LlamaForCausalLM", 40, 2), *((it, 10, 24) for it in MODELS)],
)
def test_the_peak_is_that_of_a_real_generation(name, prompt, new_tokens):
    model, ids = tiny(name, **MODELS[name]), torch.full((16, prompt), 5)
    sizes = {"prompt": prompt, "new_tokens": new_tokens, "batch": 16}
    result = estimate_generation(model, **sizes, serving=False)
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=4)
    with LiveStorages([*model.parameters(), *model.buffers(), ids]) as live:
        model.generate(ids, max_new_tokens=new_tokens, do_sample=False, use_cache=True)
    # A jump over steps leaves out the token ids, which show beside so small a model.
    assert result.memory.peak == pytest.approx(live.peak, rel=0.02 if new_tokens > 2 else 0.01)
    assert result.memory.kv_cache == result.report.kv_cache_bytes


@pytest.mark.parametrize(("kv_dtype", "size"), [(None, 4), (torch.float16, 2), ("fp8", 1)])
def test_the_cache_has_its_own_type(kv_dtype, size):
    sizes = {"prompt": 10, "new_tokens": 991, "batch": 3}
    memory = estimate_generation(tiny("LlamaForCausalLM"), **sizes, kv_dtype=kv_dtype).memory
    assert memory.kv_cache == 3 * 1000 * TOKEN * size
    assert memory.kv_cache < memory.peak - memory.weights < 2 * memory.kv_cache


def test_a_window_bounds_the_cache():
    model = tiny("MistralForCausalLM", sliding_window=16)
    assert estimate_generation(model, prompt=4, new_tokens=500).memory.kv_cache == 15 * TOKEN * 4


def test_latent_attention_is_served_from_its_small_cache():
    # The experts of transformers 4 read their routing, so there each step runs.
    prompt = 995 if RELEASE_4 else 10
    model, sizes = tiny("DeepseekV3ForCausalLM"), {"prompt": prompt, "new_tokens": 1001 - prompt}
    served, reference = (estimate_generation(model, **sizes, serving=it) for it in (True, False))
    assert served.memory.kv_cache == 1000 * 2 * (8 + 4) * 4
    assert served.memory.peak <= reference.memory.peak


def test_the_small_cache_outlasts_the_steps_that_are_skipped():
    model = tiny("DeepseekV3ForCausalLM", first_k_dense_replace=2)
    short, long = (estimate_generation(model, prompt=2, new_tokens=it).memory for it in (999, 1999))
    assert long.kv_cache - short.kv_cache == (more := 1000 * 2 * (8 + 4) * 4)
    # Only one layer's cache is held twice, while a token is added.
    assert more <= long.peak - short.peak <= 2 * more


@pytest.mark.parametrize("batch", [1, 5])
def test_the_largest_batch_fits_and_the_next_does_not(batch):
    def at(size):
        sizes = {"prompt": 30, "new_tokens": 100, "batch": size}
        return estimate_generation(model, **sizes, hardware=Hardware(memory=10**7))

    model = tiny("LlamaForCausalLM")
    largest = at(batch).max_batch
    assert (at(largest).fits, at(largest + 1).fits) == (True, False)


def test_the_largest_batch_of_several_prompts_is_a_multiple_of_them():
    model, options = tiny("LlamaForCausalLM"), {"new_tokens": 3, "hardware": Hardware(memory=10**7)}
    one = estimate_generation(model, prompt=8, **options).max_batch
    four = estimate_generation(model, prompt={"input_ids": (4, 8)}, **options)
    assert (four.max_batch, four.notes) == (one // 4 * 4, [])


@pytest.mark.parametrize("kv_dtype", ["float7", "int64", "bool", 8, ["float16"]])
def test_a_cache_type_that_makes_no_sense_is_refused(kv_dtype):
    with pytest.raises(InputError, match="kv_dtype"):
        estimate_generation(tiny("LlamaForCausalLM"), prompt=2, new_tokens=2, kv_dtype=kv_dtype)


def test_a_quantised_config_has_smaller_weights_and_no_gradients_for_them(tmp_path):
    config = transformers.LlamaConfig(**SIZES | {"hidden_size": 256, "intermediate_size": 512})
    config.quantization_config = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(tmp_path)
    result = estimate(f"hf:{tmp_path}", (2, 8), training=True, dtype="float16")
    # The two tables and the five norms are not quantised.
    plain = 2 * (2 * 100 * 256 + 5 * 256)
    assert result.memory.weights < result.report.params
    assert (result.memory.gradients, result.memory.optimizer) == (plain, 2 * plain)


def test_a_large_model_needs_no_memory():
    model = weightless("LlamaForCausalLM", num_hidden_layers=2).to(torch.bfloat16)
    result = estimate(model, (512, 2048), training=True, hardware="h100")
    assert result.memory.optimizer == 2 * result.memory.gradients == 4 * result.report.params
    assert result.memory.activations > 2 * 512 * 2048 * 32000
    assert (result.fits, result.notes) == (False, [])
    assert 1 < result.max_batch < 512

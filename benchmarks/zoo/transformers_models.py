"""transformers: every causal language model, and encoder, vision and speech models, shrunken.

The second zoo checks `count_generation` against a count of a real `generate`, step by step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import flopcore
from benchmarks.zoo.check import Case, Zoo
from benchmarks.zoo.torch_oracle import oracle_case
from benchmarks.zoo.transformers_configs import shrunken

CAUSAL = sorted(set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()))
_TEXT, _IMAGE = {"input_ids": (2, 12)}, {"pixel_values": (1, 3, 224, 224)}
_SOUND, _REPLY = {"input_values": (1, 8000)}, {"decoder_input_ids": (1, 5)}
_TRANSLATION = _TEXT | {"decoder_input_ids": (2, 5)}
OTHERS = {
    **dict.fromkeys(
        (
            "AlbertForMaskedLM", "BertForMaskedLM", "ConvBertForMaskedLM", "DebertaV2ForMaskedLM",
            "DistilBertForSequenceClassification", "ElectraForPreTraining", "LongformerForMaskedLM",
            "MobileBertForMaskedLM", "ModernBertForMaskedLM", "MPNetForMaskedLM",
            "RobertaForQuestionAnswering",
        ),
        _TEXT,
    ),
    **dict.fromkeys(
        (
            "BartForConditionalGeneration", "T5ForConditionalGeneration",
            "M2M100ForConditionalGeneration", "SwitchTransformersForConditionalGeneration",
        ),
        _TRANSLATION,
    ),
    **dict.fromkeys(
        (
            "BeitForImageClassification", "ConvNextV2ForImageClassification",
            "DetrForObjectDetection", "Dinov2Model", "MobileViTForImageClassification",
            "ResNetForImageClassification", "SegformerForSemanticSegmentation",
            "SwinForImageClassification", "ViTForImageClassification",
        ),
        _IMAGE,
    ),
    "CLIPModel": _TEXT | _IMAGE,
    "SiglipModel": _TEXT | _IMAGE,
    "VideoMAEForVideoClassification": {"pixel_values": (1, 16, 3, 224, 224)},
    **dict.fromkeys(
        ("HubertForCTC", "Wav2Vec2ConformerForCTC", "Wav2Vec2ForCTC", "WavLMForCTC"), _SOUND
    ),
    "ASTForAudioClassification": {"input_values": (1, 1024, 128)},
    "EncodecModel": {"input_values": (1, 1, 8000)},
    "MoonshineForConditionalGeneration": _SOUND | _REPLY,
    "Speech2TextForConditionalGeneration": {"input_features": (1, 100, 80)} | _REPLY,
    "WhisperForConditionalGeneration": {"input_features": (1, 80, 3000)} | _REPLY,
}  # fmt: skip
# What a default config lacks before its model can run.
_HEADS, _EXPERTS = {"head_dim": 16}, {"n_routed_experts": 8, "num_experts_per_tok": 2}
_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_SETTINGS: dict[str, dict[str, Any]] = {
    "BambaForCausalLM": {"attn_layer_indices": [1]},
    "BlenderbotForCausalLM": {"encoder_layers": 4},
    "BltForCausalLM": {"use_cache": False},
    "CohereCompassForCausalLM": {
        "rope_parameters": {"full_attention": _ROPE | {"mrope_section": [3, 3, 2]}}
    },
    "DbrxForCausalLM": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8}},
    "DeepseekV2ForCausalLM": _EXPERTS,
    "DetrForObjectDetection": {"backbone_config": {"model_type": "resnet"}},
    "DoryForCausalLM": {
        "num_hidden_layers": 4,
        "n_input_layers": 1,
        "n_recurrent_layers": 2,
        "n_output_layers": 1,
    },
    "Dots1ForCausalLM": _EXPERTS | {"n_shared_experts": 1},
    "GPTNeoForCausalLM": {"attention_types": [[["global", "local"], 2]], "num_layers": 4},
    "GraniteMoeHybridForCausalLM": {
        "layer_types": ["mamba", "attention"] * 2,
        "num_hidden_layers": 4,
    },
    "HunYuanDenseV1ForCausalLM": _HEADS,
    "HunYuanMoEV1ForCausalLM": _HEADS | {"num_experts": 8, "moe_topk": 2},
    "JambaForCausalLM": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "Lfm2MoeForCausalLM": {"layer_types": ["conv", "full_attention"] * 2, "num_hidden_layers": 4},
    "Mamba2ForCausalLM": {"hidden_size": 64, "num_heads": 8, "head_dim": 16},
    "MinistralForCausalLM": _HEADS,
    "MusicgenForCausalLM": {"num_codebooks": 1},
    "MusicgenMelodyForCausalLM": {"num_codebooks": 1},
    "NemotronForCausalLM": {"num_key_value_heads": 2},
    "Qwen4ExpForCausalLM": {
        "head_dim": 16,
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "Wav2Vec2ConformerForCTC": {"vocab_size": 32},
    "XmodForCausalLM": {"default_language": "en_XX"},
}
_EXPLAINED = {
    "LongformerForMaskedLM": "each of 4 layers spreads its mask with an einsum that sums over a "
    "size of 1, 2 x 512 x 512 MACs, which PyTorch runs as a multiplication"
}
_MOST_PARAMETERS = 400_000_000
_PROMPT, _NEW_TOKENS = 5, 48


def _tensor(name: str, shape: tuple[int, ...]) -> Any:
    return torch.randint(4, 20, shape) if name.endswith("_ids") else torch.rand(shape)


def small_model(name: str, use: Callable[[Any], Any]) -> Any:
    """What `use` gives for the smallest version of the model that it works on."""
    transformers.logging.set_verbosity_error()
    model_class = getattr(transformers, name)
    settings = _SETTINGS.get(name, {})
    if name in CAUSAL and hasattr(model_class.config_class, "is_decoder"):
        settings = {"is_decoder": True, **settings}
    errors = []
    for make_config in shrunken(model_class.config_class, settings):
        try:
            with torch.device("meta"):
                size = model_class(make_config()).num_parameters()
            if size <= _MOST_PARAMETERS:
                torch.manual_seed(0)
                return use(model_class(make_config()).eval())
            errors.append(MemoryError(f"it still has {size:,} parameters"))
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _forward_case(name: str) -> Case:
    def case(model: Any) -> Case:
        shapes = OTHERS.get(name, _TEXT)
        inputs = {key: _tensor(key, shape) for key, shape in shapes.items()}
        if "input_ids" in inputs:
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
            inputs["attention_mask"][1, -3:] = 0
        return oracle_case(model, **inputs)

    return small_model(name, case)


def real_generation(model: Any, prompt: int, new_tokens: int, batch: int = 1) -> flopcore.Report:
    """A count of every step of a real greedy generation."""
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=4)
    ids = _tensor("input_ids", (batch, prompt))
    with flopcore.counting(model) as run:
        model.generate(ids, max_new_tokens=new_tokens, do_sample=False, use_cache=True)
    return run.report


def _generation_case(name: str) -> Case:
    def case(model: Any) -> Case:
        # Otherwise the run would leave tables that the count then need not make.
        twin = type(model)(model.config).eval()
        twin.load_state_dict(model.state_dict())
        expected = real_generation(twin, _PROMPT, _NEW_TOKENS)

        def differences(_: flopcore.Report) -> str:
            ours = flopcore.count_generation(model, prompt=_PROMPT, new_tokens=_NEW_TOKENS)
            # Where the model reads its routing, which expert runs depends on the prompt.
            layers = expected.layers if ours.decode.mode == "shapes" else expected.layers[:1]
            for layer in reversed(layers):
                first, rest = ours.prefill[layer.name], ours.decode[layer.name]
                figures = first.macs + rest.macs, first.flops + rest.flops
                if figures != (layer.macs, layer.flops):
                    return f"{layer.name!r}: {figures}, not {layer.macs, layer.flops}"
            return "" if ours.complete else "incomplete"

        return Case(model, {"shape": (1, _PROMPT)}, differences)

    return small_model(name, case)


ZOOS = {
    "transformers": Zoo(lambda: [*CAUSAL, *OTHERS], _forward_case, 0.95, _EXPLAINED),
    "transformers-generation": Zoo(
        lambda: [*CAUSAL, *(name for name in OTHERS if OTHERS[name] is _TRANSLATION)],
        _generation_case,
        target=0.95,
    ),
}

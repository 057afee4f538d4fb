"""Building the model that a config describes, without weights."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from flopcore._adapters import require
from flopcore._errors import InputError
from flopcore._inputs import dtype_name
from flopcore._source import Source

transformers = require("transformers", "hf")

from flopcore_torch.hf import hub  # noqa: E402 - it needs what transformers brings along
from flopcore_torch.hf.kernels import PLAIN_ATTENTION  # noqa: E402
from flopcore_torch.hf.quiet import quiet  # noqa: E402
from flopcore_torch.state import kept_random_state  # noqa: E402

_DTYPE_OPTIONS = "torch_dtype", "dtype"
_BUILD_OPTIONS = (
    "trust_remote_code", "attn_implementation", "experts_implementation", *_DTYPE_OPTIONS,
)  # fmt: skip


def source(name: str, options: Mapping[str, Any] | None) -> Source:
    """The model that `name` stands for: a name or URL on the hub, a folder or a config file."""
    options = dict(options or {})
    trusted = options.get("trust_remote_code") or False
    if not isinstance(trusted, bool):
        raise InputError(f"trust_remote_code must be True or False; got {trusted!r}.")
    location = hub.locate(name, options)
    with quiet, hub.no_progress_bars, kept_random_state:
        file, content = hub.read_config(location)
        try:
            config = _config(location, file, content, trusted)
            model = _build(location, _changed(config, content, options), options, trusted)
            return Source(model, f"hf:{location.name}")
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
    raise InputError(
        hub.without_tokens(f"{location.name} cannot be built from its config: {cause}", location)
    )


def _config(location: hub.Location, file: Path, content: dict[str, Any], trusted: bool) -> Any:
    if trusted and content.get("auto_map"):
        # The folder is where the code is looked for, so the file is named apart.
        named_file = {"_configuration_file": file.name} if location.local else {}
        return transformers.AutoConfig.from_pretrained(
            location.repository, trust_remote_code=True, **location.options, **named_file
        )
    kind = content.get("model_type")
    if kind is None and "pretrained_cfg" in content:
        kind = "timm_wrapper"
    if kind not in transformers.CONFIG_MAPPING:
        what = f"the model type {kind!r}" if kind else "a config without a model_type"
        raise _unsupported(location, content.get("auto_map"), what)
    return transformers.AutoConfig.from_pretrained(str(file), trust_remote_code=False)


def _unsupported(location: hub.Location, has_own_code: Any, what: str) -> InputError:
    if has_own_code:
        return InputError(
            f"{location.name} needs its own remote code, which is not run unless you ask. If you "
            'trust it, pass model_options={"trust_remote_code": True} or --trust-remote-code.'
        )
    return InputError(
        f"{location.name} is unsupported: transformers {transformers.__version__} does not know "
        f"{what}. A newer transformers may."
    )


def _changed(config: Any, content: dict[str, Any], options: dict[str, Any]) -> Any:
    """The config with the user's settings. It is made anew, so that derived sizes follow."""
    changes = {
        key: value
        for key, value in options.items()
        if key not in hub.FETCH_OPTIONS + _BUILD_OPTIONS
    }
    if unknown := [key for key in changes if not hasattr(config, key)]:
        raise InputError(
            f"{unknown[0]!r} is neither a setting of {type(config).__name__} nor one of "
            f"{', '.join(hub.FETCH_OPTIONS + _BUILD_OPTIONS)}."
        )
    if not changes:
        return config
    content = dict(content)
    if "num_labels" in changes:
        content = {key: content[key] for key in content.keys() - {"id2label", "label2id"}}
    for key, value in changes.items():
        key = config.attribute_map.get(key, key)
        if key == "architectures" and isinstance(value, str):
            value = [value]
        merge = isinstance(value, dict) and key in config.sub_configs
        content[key] = {**content.get(key, {}), **value} if merge else value
    changed = type(config).from_dict(content)
    changed.name_or_path = config.name_or_path
    return changed


def _build(location: hub.Location, config: Any, options: dict[str, Any], trusted: bool) -> Any:
    build: dict[str, Any] = {}
    for key in _DTYPE_OPTIONS:
        if options.get(key) not in (None, "auto"):
            build["dtype"] = getattr(torch, dtype_name(options[key]))
    attention = options.get("attn_implementation")
    _defuse(config, attention if attention in PLAIN_ATTENTION else None)
    own_code = getattr(config, "auto_map", None) or {}
    names = config.architectures or []
    with torch.device("meta"):
        if trusted and (auto_class := _auto_class(own_code, names)):
            code = transformers.dynamic_module_utils.get_class_from_dynamic_module
            model_class = code(own_code[auto_class], location.repository, **location.options)
        else:
            model_class = _library_class(config, names)
        if model_class is None:
            what = f"the class {names[0]}" if names else f"a model for {type(config).__name__}"
            what += " (the option `architectures` can name another)"
            raise _unsupported(location, own_code and not trusted, what)
        model = model_class._from_config(config, **build)
    # Some releases leave this to the loading of weights.
    model.tie_weights()
    return model.eval()


def _defuse(config: Any, attention: str | None) -> None:
    """A config can name kernels to fetch and run, and a backbone's weights to download."""
    config._attn_implementation_internal = attention
    config._experts_implementation_internal = None
    if getattr(config, "use_pretrained_backbone", False):
        config.use_pretrained_backbone = False
    for inner in vars(config).values():
        if isinstance(inner, transformers.PretrainedConfig):
            _defuse(inner, attention)


def _auto_class(own_code: dict[str, Any], names: list[str]) -> str | None:
    """The entry of `auto_map` for the class that the config names, or else its first model."""
    models = [key for key in own_code if key.startswith("AutoModel")]
    named = [key for key in models if str(own_code[key]).rpartition(".")[2] in names]
    return next(iter(named + models), None)


def _library_class(config: Any, names: list[str]) -> Any:
    for name in names:
        # Early checkpoints differ from today's classes in case, as LLaMAForCausalLM does.
        spellings = [name] if hasattr(transformers, name) else dir(transformers)
        for spelling in spellings:
            found = getattr(transformers, spelling) if spelling.lower() == name.lower() else None
            if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
                return found
    if names:
        return None
    # With no class named, it is the model that the family is known for.
    mappings = [transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING]
    mappings += [transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING]
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        mappings += [transformers.MODEL_FOR_CAUSAL_LM_MAPPING]
    if config.model_type == "timm_wrapper":
        mappings += [transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING]
    for mapping in (*mappings, transformers.MODEL_MAPPING):
        if type(config) in mapping:
            found = mapping[type(config)]
            return found[0] if isinstance(found, tuple) else found
    return None

"""Builds the transformers model that a config describes, without weights."""

from __future__ import annotations

import json
from collections.abc import Mapping
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers

from flopcore.sources.hub.class_names import auto_classes, own_class, usual_auto_classes
from flopcore.sources.hub.config_changes import changed
from flopcore.sources.hub.configs import read_config
from flopcore.sources.hub.locations import CONFIG
from flopcore.sources.hub.recipes import Recipe
from flopcore.sources.hub.settings import configs_in
from flopcore.sources.hub.stored_sizes import OLD_SETTING, SETTING, quantisation_of
from flopcore.trace.errors import InputError
from flopcore_torch.hf import internals
from flopcore_torch.hf.adapter import NAMED_CLASS
from flopcore_torch.hf.kernels import PLAIN_ATTENTION, is_kernel


def build(recipe: Recipe) -> Any:
    """Return the model, on the meta device."""
    location, content, changes = recipe.location, recipe.content, dict(recipe.changes)
    attention = changes.pop("attn_implementation", None)
    changes.pop("experts_implementation", None)
    if attention not in (None, *PLAIN_ATTENTION) and not is_kernel(str(attention)):
        raise InputError(f"attn_implementation must be 'eager' or 'sdpa'; got {attention!r}.")
    if isinstance(changes.get("architectures"), str):
        changes["architectures"] = [changes["architectures"]]
    # A repository can keep other configs for later releases of transformers.
    filename = internals.versioned_config(content.get("configuration_files") or [])
    if filename != CONFIG and not location.is_file:
        recipe = recipe._replace(content=read_config(location.beside(filename)))
    chosen = [changes.pop(SETTING)] if SETTING in changes else []
    config = changed(_config(recipe), recipe.content, changes)
    quantisation = _checked(*chosen) if chosen else quantisation_of(config)
    for part in configs_in(config):
        # A config can name kernels to fetch and run, and a backbone's weights to download.
        vars(part)[internals.ATTENTION] = attention if attention in PLAIN_ATTENTION else None
        vars(part)[internals.EXPERTS] = None
        for name in SETTING, OLD_SETTING:
            vars(part).pop(name, None)
        if getattr(part, "use_pretrained_backbone", False):
            part.use_pretrained_backbone = False
    names = config.architectures or []
    names = [names] if isinstance(names, str) else names
    with torch.device("meta"):
        model_class = _model_class(recipe, config, names)
        part = _part_for(model_class, config)
        dtype = getattr(torch, recipe.dtype) if recipe.dtype else config.dtype or part.dtype
        model = internals.from_config(model_class, part, dtype=dtype)
    for layer in model.modules() if attention not in (None, *PLAIN_ATTENTION) else ():
        # Only now, so that nothing is fetched, and where a count puts PyTorch's in its place.
        if isinstance(layer, transformers.PreTrainedModel):
            vars(layer.config)[internals.ATTENTION] = attention
    if names and model_class.__name__.lower() not in map(str.lower, names):
        vars(model)[NAMED_CLASS] = names[0]
    if quantisation:
        setattr(model.config, SETTING, quantisation)
    # Some releases leave this to the loading of weights.
    model.tie_weights()
    return model.eval()


def _checked(quantisation: Any) -> Any:
    if isinstance(quantisation, Mapping | None) or hasattr(quantisation, "to_dict"):
        return quantisation
    raise InputError(f"{SETTING} must be a dict, as in a config, or None; got {quantisation!r}.")


def _config(recipe: Recipe) -> Any:
    content = recipe.content
    kind = content.get("model_type") or ("timm_wrapper" if "pretrained_cfg" in content else None)
    if recipe.trusted and (own := (content.get("auto_map") or {}).get("AutoConfig")):
        config_class = _remote_class(recipe, own)
    elif kind in transformers.CONFIG_MAPPING:
        config_class = transformers.AutoConfig
        _check_sizes(transformers.CONFIG_MAPPING[kind], content)
    else:
        raise recipe.unsupported(transformers.__version__, f"the model type {kind!r}")
    # transformers chooses the class only as it reads a file, and it reads only plain UTF-8.
    with TemporaryDirectory() as folder:
        Path(folder, CONFIG).write_text(json.dumps(content | {"configuration_files": []}))
        config = config_class.from_pretrained(folder, trust_remote_code=False)
    config.name_or_path = recipe.location.repository
    return config


def _check_sizes(config_class: Any, content: Mapping[str, Any]) -> None:
    """Name a size that is given as text. Release 4 would fail somewhere else, if at all."""
    for name, setting in signature(config_class).parameters.items():
        is_size = type(setting.default) is int and name.endswith(("size", "heads", "layers"))
        if is_size and type(content.get(name)) is str and internals.IS_RELEASE_4:
            raise TypeError(f"{name} is a number; got {content[name]!r}")


def _remote_class(recipe: Recipe, reference: str) -> Any:
    return internals.remote_class(reference, recipe.location.repository, **recipe.location.options)


def _model_class(recipe: Recipe, config: Any, names: list[str]) -> Any:
    own_code = getattr(config, "auto_map", None) or {}
    if recipe.trusted and (own := own_class(own_code, names)):
        return _remote_class(recipe, own)
    for name in names:
        # Early checkpoints differ from today's classes in case, as LLaMAForCausalLM does.
        spellings = [name] if hasattr(transformers, name) else dir(transformers)
        for found in (getattr(transformers, it) for it in spellings if it.lower() == name.lower()):
            is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
            if is_model and not _needs_more_parts(found, config):
                return found
    if names:
        # A name that is gone still tells the head, unless it is of the repository's own code.
        candidates = [] if own_class(own_code, names) else auto_classes(names[0])
    else:
        fills_masks = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        candidates = usual_auto_classes(config.model_type, fills_masks)
    for classes in map(internals.classes_by_config, candidates):
        if type(config) in classes:
            found = classes[type(config)]
            return found[0] if isinstance(found, tuple) else found
    what = f"the class {names[0]}" if names else f"a model for {type(config).__name__}"
    what += " (the option `architectures` can name another)"
    raise recipe.unsupported(transformers.__version__, what)


def _needs_more_parts(model_class: Any, config: Any) -> bool:
    """Return whether the config describes only one part of this class, such as its text model."""
    whole = model_class.config_class
    mappings = map(internals.classes_by_config, auto_classes(model_class.__name__))
    # A part's class may inherit the whole's config class, but is never what `Auto` builds for it.
    return (
        whole not in (None, type(config))
        and type(config) in whole.sub_configs.values()
        and any(classes.get(whole, None) is model_class for classes in mappings)
    )


def _part_for(model_class: Any, config: Any) -> Any:
    """Return the config, or the part of it that this class takes, such as its text model's."""
    kind = model_class.config_class
    built_in = kind and model_class.__module__.startswith("transformers.")
    if not (built_in and config.sub_configs):
        return config
    parts = (part for part in configs_in(config) if isinstance(part, kind))
    return next(parts, None) or (config if kind.sub_configs else config.get_text_config())

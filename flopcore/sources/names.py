"""Resolves a model's name to the model."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from flopcore.guard.undo import restoring
from flopcore.results.saved import is_saved_report
from flopcore.sources import user_code
from flopcore.sources.building import did_you_mean, undisturbed
from flopcore.sources.source import Source
from flopcore.trace.errors import InputError
from flopcore.trace.frameworks import ADAPTERS, FORMATS, require
from flopcore.tracing.inputs import dtype_name

# Prefix → the framework, and the function of its adapter's `zoo` module that builds the model.
_ZOOS = {
    "torchvision": ("torch", "from_torchvision"),
    "timm": ("torch", "from_timm"),
    "paddle": ("paddle", "from_paddle_vision"),
}
_PREFIXES = (*_ZOOS, "hf")
_OTHER_SPELLINGS = {
    "torch": "torchvision", "pytorch": "torchvision", "tv": "torchvision",
    "paddlepaddle": "paddle", "huggingface": "hf", "transformers": "hf", "hf-hub": "hf",
}  # fmt: skip
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/", re.IGNORECASE)
HUB_FILES = "config.json", "model_index.json"
WEIGHT_FILES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pdparams", ".pdiparams")
_PRECISIONS = {"float16", "bfloat16", "float32", "float64"}
_FORMS = (
    "A model's name is torchvision:NAME, timm:NAME, paddle:NAME, hf:ORG/NAME, "
    "package.module:name, path/file.py:name, or the path of an exported model."
)


@restoring
def resolve(model: Any, options: Mapping[str, Any] | None, dtype: Any = None) -> Source:
    """Returns `model` itself, or builds the model that it names. `dtype` is as for `count`."""
    if options is not None and not (
        isinstance(options, Mapping) and all(isinstance(key, str) for key in options)
    ):
        raise InputError(f"model_options must map argument names to values; got {brief(options)}.")
    # One that the command has built, to count it several times.
    if isinstance(model, Source):
        return model
    if not isinstance(model, (str, os.PathLike)):
        if options:
            raise InputError(
                "model_options is for a model given by name; this one is already built."
            )
        return Source(model)
    name = os.fsdecode(model)
    source = _named(name, dict(options or {}), dtype)
    return source if source.name else source._replace(name=name)


def is_on_hub(name: str) -> bool:
    return name.startswith("hf:") or bool(_HUB_URL.match(name))


def is_code(name: str) -> bool:
    """Whether the name is `package.module:name` or `path/file.py:name`."""
    # The last colon, and only before a Python name: a Windows drive has a colon too.
    place, _, attribute = name.rpartition(":")
    if name.partition(":")[0] in _PREFIXES or "://" in name or not _is_dotted(attribute):
        return False
    return user_code.is_script(place) or (_is_dotted(place) and not _looks_exported(Path(name)))


def _named(name: str, options: dict[str, Any], dtype: Any) -> Source:
    prefix, colon, rest = name.partition(":")
    if colon and prefix in _ZOOS:
        framework, function = _ZOOS[prefix]
        with undisturbed():
            require(framework, framework)
            require(prefix, "all")
        # A zoo's models are float32 as they come.
        precision = None if _precision(dtype) == "float32" else _precision(dtype)
        return _call(framework, "sources.zoo", function, rest, options, precision)
    if is_on_hub(name):
        defaults = {"dtype": precision} if (precision := _precision(dtype)) else {}
        return _from_hub(name.removeprefix("hf:"), defaults | options)
    if "://" in name:
        # Not repeated, since a URL may hold a password.
        raise InputError(f"The only URLs that name a model are huggingface.co's. {_FORMS}")
    if not is_code(name):
        return _from_path(name, Path(os.path.expanduser(name)), options)
    place, _, attribute = name.rpartition(":")
    return user_code.from_code(place, attribute, options, _prefix_hint(name))


def _precision(dtype: Any) -> str | None:
    """Returns the floating type that a named model must be built in to accept such inputs."""
    each = dtype.values() if isinstance(dtype, Mapping) else dtype
    each = each if isinstance(dtype, (Mapping, list, tuple)) else [dtype]
    names = {dtype_name(one) for one in each if one is not None}
    return names.pop() if len(names) == 1 and names <= _PRECISIONS else None


def _from_hub(name: str, options: dict[str, Any]) -> Source:
    if not name:
        raise InputError("hf: needs a model's name, such as hf:openai-community/gpt2, or a folder.")
    from flopcore.sources.hub.recipes import read_recipe

    with undisturbed():
        require("torch", "hf")
        require("transformers", "hf")
    recipe = read_recipe(name, options)
    with undisturbed():
        require(recipe.library, "all")
    return _call("torch", "sources.hub_models", "source", recipe)


def _from_path(name: str, path: Path, options: dict[str, Any]) -> Source:
    if not name or not os.path.exists(path):
        # Paddle's own functions take a saved model's path without its suffix.
        files = (Path(f"{path}{suffix}") for suffix in (".json", ".pdmodel"))
        saved = [file for file in files if os.path.isfile(file) and _is_paddle_export(file)]
        if not saved:
            raise InputError(_unknown(name, path))
        path = saved[0]
    if path.suffix.lower() == ".pt2":
        framework = "torch"
    elif path.suffix.lower() == ".onnx":
        framework = "onnx"
    elif _is_paddle_export(path):
        framework = "paddle"
    else:
        raise InputError(_not_a_model(name, path))
    if options:
        raise InputError(f"{name} is already built, so model options can have no effect.")
    with undisturbed():
        require(framework, framework)
    return _call(framework, "sources.files", "source", path)


def _is_paddle_export(path: Path) -> bool:
    if path.is_dir():
        files = [*path.glob("*.pdmodel"), *path.glob("*.json")]
        return any(_is_paddle_export(file) for file in files if file.is_file())
    suffix = path.suffix.lower()
    return suffix == ".pdmodel" or (suffix == ".json" and not is_saved_report(path))


def _not_a_model(name: str, path: Path) -> str:
    """Returns the error message for a path that exists but holds no model."""
    suffix = path.suffix.lower()
    if path.name in HUB_FILES or any(os.path.isfile(path / file) for file in HUB_FILES):
        return f"{name} looks like a Hugging Face model: name it hf:{name}"
    if path.is_dir():
        return f"The folder {name} holds no Paddle inference model and no config.json."
    if suffix == ".py":
        return f"Say which model of the file to count: {name}:NAME.{user_code.offer(path)}"
    if suffix == ".json":
        return f"{name} is not an exported model. If it is a saved report, use flopcore.load."
    if suffix in (".html", ".htm", ".csv", ".md", ".tex", ".txt"):
        return f"{name} is not a model, and a report can be read back only from JSON."
    if suffix in WEIGHT_FILES:
        return (
            f"{name} is a checkpoint, which flopcore does not open. Name the code that builds "
            f"the model, as path/file.py:name, or an exported model."
        )
    return f"{name} is not a .pt2 file, an .onnx file or a Paddle inference model. {_FORMS}"


def _unknown(name: str, path: Path) -> str:
    """Returns the error message for an unknown name, with a suggestion if there is one."""
    if hint := _prefix_hint(name):
        return f"Unknown model {name!r}.{hint}"
    if _looks_exported(path) or path.suffix.lower() in (".py", *WEIGHT_FILES):
        return f"There is no file {name}."
    if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*){1,2}", name):
        return f"There is no file or folder {name}. For a model on the hub, write hf:{name}"
    place, _, attribute = name.replace("::", ":").replace(":", ".").rpartition(".")
    # A capital tells a class from timm's tags, as in resnet50.a1_in1k.
    if ("::" in name or attribute[:1].isupper()) and is_code(f"{place}:{attribute}"):
        return f"Unknown model {name!r}. Did you mean {place}:{attribute}?"
    if re.fullmatch(r"\w[\w.-]*", name):
        return (
            f"Say where the model {name!r} comes from: torchvision:{name}, timm:{name}, "
            f"paddle:{name}, hf:{name}, or path/file.py:{name}."
        )
    return f"Unknown model {name!r}. {_FORMS}"


def _prefix_hint(name: str) -> str:
    prefix, colon, rest = name.partition(":")
    if not colon:
        return ""
    prefix = _OTHER_SPELLINGS.get(prefix.lower(), prefix)
    return did_you_mean(prefix, _PREFIXES, lambda known: f"{known}:{rest}")


def _looks_exported(path: Path) -> bool:
    return path.suffix.lower() in (".pt2", ".onnx", ".pdmodel", ".json")


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _call(framework: str, module: str, function: str, *arguments: Any) -> Source:
    """Calls a function of a framework's adapter, which is imported only now."""
    adapter = importlib.import_module(f"{(ADAPTERS | FORMATS)[framework]}.{module}")
    source: Source = getattr(adapter, function)(*arguments)
    return source

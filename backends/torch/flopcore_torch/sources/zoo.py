"""The models of torchvision and timm, built without weights and without any download."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from flopcore.guard.undo import Undo
from flopcore.sources.building import cannot_build, check_zoo_request, explained, undisturbed
from flopcore.sources.source import Source
from flopcore_torch.capture.modes import keep_modes
from flopcore_torch.internals import inference_mode
from flopcore_torch.model.process import kept_random_state

__all__ = ["from_timm", "from_torchvision", "kept_random_state"]

_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "constant_", "fill_", "zero_", "erfinv_"}
# The inputs for which torchvision publishes its figures, where its weights do not tell.
_FRAMES = 16
_FLOW_FRAME = (1, 3, 512, 512)
# What detection models hand on to their image transform.
_TRANSFORM_OPTIONS = {"size_divisible", "fixed_size", "_skip_resize"}


def from_torchvision(name: str, options: Mapping[str, Any], dtype: str | None) -> Source:
    from torchvision import models

    check_zoo_request("torchvision", name, models.list_models(), options)
    builder = models.get_model_builder(name)
    kind = builder.__module__.split(".")[2]
    build = partial(_torchvision_model, builder, kind, {**_published_options(builder), **options})
    failure = cannot_build(f"torchvision:{name}", options)
    # Detection picks boxes by their scores, and quantising calibrates on a real run.
    source = _source(build, failure, dtype, weightless=kind not in ("detection", "quantization"))
    weights = models.get_model_weights(name).DEFAULT
    return source._replace(default_shape=_torchvision_shape(source.model, kind, weights))


def from_timm(name: str, options: Mapping[str, Any], dtype: str | None) -> Source:
    import timm

    # After the dot comes the tag of some weights, which may have their own input size.
    architecture = name.partition(".")[0]
    known = [architecture] if timm.is_model(architecture) else timm.list_models()
    check_zoo_request("timm", architecture, known, options)
    build = partial(timm.create_model, name, **options)
    source = _source(build, cannot_build(f"timm:{name}", options), dtype, weightless=True)
    channels, *size = source.model.pretrained_cfg.get("input_size", (3, 224, 224))
    size = options.get("img_size") or size
    size = (size, size) if isinstance(size, int) else size
    return source._replace(default_shape=(1, options.get("in_chans") or channels, *size))


def _source(
    build: Callable[[], Any], failure: str, dtype: str | None, *, weightless: bool
) -> Source:
    def with_weights() -> Any:
        with explained(failure):
            return _built(build, dtype)

    if weightless:
        # Some constructors compute with their weights. A true fault shows again below.
        with suppress(Exception):
            with Undo() as undo:
                keep_modes(undo)
                _NoWeights().__enter__()
                model = _built(build, dtype)
            if not _holds_loose_meta(model):
                return Source(model, with_weights=with_weights)
    return Source(with_weights())


def _built(build: Callable[[], Any], dtype: str | None) -> Any:
    """The same weights each time, so that a count that depends on them can be repeated."""
    with undisturbed() as undo, inference_mode(False):
        kept_random_state.hold(undo)
        torch.default_generator.manual_seed(0)
        return build().to(getattr(torch, dtype)) if dtype else build()


class _NoWeights(TorchFunctionMode):  # type: ignore[misc]
    """Puts on the meta device only what is allocated empty, as weights are.

    Under `torch.device("meta")`, constructors could not compute their widths and index tables.
    """

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            return func(*args, **kwargs | {"device": "meta"})
        if getattr(func, "__name__", "") in _FILLS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, torch.Tensor) and target.is_meta:
                return target
        return func(*args, **kwargs)


def _holds_loose_meta(model: Any) -> bool:
    """A count has stand-ins only for parameters and buffers."""
    values = (value for module in model.modules() for value in vars(module).values())
    return any(isinstance(value, torch.Tensor) and value.is_meta for value in values)


def _published_options(builder: Any) -> dict[str, Any]:
    """What a builder would choose if it were given its published weights."""
    parameters = inspect.signature(builder).parameters
    chosen = {"weights_backbone": None, "aux_loss": True, "quantize": True}
    options: dict[str, Any] = {key: value for key, value in chosen.items() if key in parameters}
    if builder.__name__ in ("googlenet", "inception_v3"):
        # Their own initialisation is slow, and draws from SciPy in older releases.
        options["init_weights"] = False
    if builder.__name__ == "googlenet":
        options["aux_logits"] = False
    return options


def _torchvision_model(builder: Any, kind: str, options: Mapping[str, Any]) -> Any:
    with Undo() as undo:
        undo.add(_use_engine, torch.backends.quantized.engine)
        model = builder(**options)
    if kind in ("detection", "segmentation"):
        _refuse_idle_options(builder, model, options)
    if kind == "detection" and builder.__name__.endswith("_fpn"):
        _freeze_norms(model.backbone)
    return model


def _use_engine(name: str) -> None:
    if torch.backends.quantized.engine != name:
        torch.backends.quantized.engine = name


def _refuse_idle_options(builder: Any, model: Any, options: Mapping[str, Any]) -> None:
    """These builders take any keyword, and drop those that they do not know."""
    known = {*inspect.signature(builder).parameters, *inspect.signature(type(model)).parameters}
    known |= _TRANSFORM_OPTIONS | {"aux_loss", "norm_layer", "pretrained", "pretrained_backbone"}
    for option in options:
        if option not in known:
            raise TypeError(f"{builder.__name__}() has no use for the argument {option!r}")


def _freeze_norms(backbone: Any) -> None:
    """As published: these builders freeze their batch norms only when they load weights."""
    from torchvision.ops import FrozenBatchNorm2d

    for module in list(backbone.modules()):
        for key, child in module.named_children():
            if isinstance(child, torch.nn.BatchNorm2d):
                setattr(module, key, FrozenBatchNorm2d(child.num_features, child.eps))


def _torchvision_shape(model: Any, kind: str, weights: Any) -> Any:
    if kind == "optical_flow":
        return [_FLOW_FRAME, _FLOW_FRAME]
    if kind == "detection":
        size = model.transform.fixed_size or model.transform.min_size[-1:]
    elif hasattr(model, "image_size"):
        size = [model.image_size]
    else:
        transform = weights.transforms()
        size = getattr(transform, "crop_size", None) or transform.resize_size
    return (1, 3, *[_FRAMES] * (kind == "video"), size[0], size[-1])

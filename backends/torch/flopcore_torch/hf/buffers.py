"""Computes the positions, masks and frequencies that a weightless model keeps in buffers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from flopcore.trace.layers import Node
from flopcore.tracing.adapter import REAL_ELEMENTS
from flopcore_torch.hf.internals import IS_RELEASE_4, initialise
from flopcore_torch.internals import buffers_of, inference_mode, unsaved_buffer_names, version_of
from flopcore_torch.stand_in import StandIn


def fill_buffers(nodes: Sequence[Node], large: bool = False) -> None:
    """Have the model fill the buffers that no checkpoint holds, as it does when it is loaded.

    The `large` ones are for a run from shapes to fill, which follows masks without building them.
    """
    for node in nodes:
        if names := _derived_buffers(node.layer, large):
            with inference_mode(False), torch.no_grad():
                _fill(node, names)


def model_around(node: Node) -> Any:
    """Return the nearest transformers model that holds a layer, or else the root."""
    while node.parent and not isinstance(node.layer, PreTrainedModel):
        node = node.parent
    return node.layer


def _derived_buffers(layer: Any, large: bool) -> list[str]:
    return [
        name
        for name in unsaved_buffer_names(layer)
        if (buffer := buffers_of(layer).get(name)) is not None
        and _is_blank(buffer)
        and (buffer.numel() > REAL_ELEMENTS) == large
    ]


def _is_blank(tensor: Any) -> bool:
    return type(tensor) is StandIn or bool(tensor.is_meta)


def _fill(node: Node, names: list[str]) -> None:
    layer, owner = node.layer, model_around(node)
    if IS_RELEASE_4:
        config = getattr(layer, "config", None) or getattr(owner, "config", None)
        _fill_from_twin(layer, config, names)
        return
    # Initialising a layer would overwrite any real tensor in it.
    held = [*layer.parameters(), *buffers_of(layer).values()]
    if not all(tensor is None or _is_blank(tensor) for tensor in held):
        return
    attributes, before = dict(vars(layer)), dict(buffers_of(layer))
    blanks = {name: torch.zeros_like(before[name], device="cpu") for name in names}
    versions = {name: version_of(blank) for name, blank in blanks.items()}
    buffers_of(layer).update(blanks)
    # A buffer that this does not fill stays without values, which is safe.
    with suppress(Exception), torch.device("cpu"):
        initialise(owner, layer)
    vars(layer).clear()
    vars(layer).update(attributes)
    for name, blank in blanks.items():
        if buffers_of(layer)[name] is blank and version_of(blank) == versions[name]:
            buffers_of(layer)[name] = before[name]


class _WithoutWeights(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        placed = {"device": "meta"} if function is torch.empty else {}
        return function(*args, **(kwargs or {}) | placed)


def _fill_from_twin(layer: Any, config: Any, names: list[str]) -> None:
    """Build the layer again, as release 4 computes buffers only then, if its config says all."""
    if set(signature(type(layer)).parameters) - {"device"} != {"config"}:
        return
    with suppress(Exception), torch.device("cpu"), _WithoutWeights():
        made = buffers_of(type(layer)(config))
        for name in names:
            if made[name].shape == (blank := buffers_of(layer)[name]).shape:
                buffers_of(layer)[name] = made[name].to(blank.dtype)

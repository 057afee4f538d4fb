"""Changes a model's settings for a count, which restores the layers' attributes afterwards."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from transformers import PretrainedConfig

from flopcore.sources.hub.settings import parts_of
from flopcore.trace.events import Settings
from flopcore.trace.layers import Node
from flopcore_torch.hf.internals import IS_RELEASE_4, UNHOOKED_FORWARD, accelerate_hooks
from flopcore_torch.hf.kernels import SCORE_CAP, plain_attention, plain_experts, plain_functions

_PADDING_WARNING = "warn_if_padding_and_no_attention_mask"
Changes = dict[int, dict[str, Any]]


def override(nodes: Sequence[Node], settings: Settings) -> None:
    """Give the layers changed copies of their configs, which other models may share."""
    layers = [node.layer for node in nodes]
    holders = [one for one in layers if isinstance(vars(one).get("config"), PretrainedConfig)]
    changes: Changes = {}
    for layer in holders:
        change = plain_attention(layer, settings.serving) | plain_experts(
            layer, settings.shapes_only
        )
        if settings.training:
            change |= _without_layer_drop(layer.config)
        if change:
            changes.setdefault(id(layer.config), {}).update(change)
    copies: dict[int, Any] = {}
    for layer in holders if changes else ():
        vars(layer)["config"] = _copied(layer.config, changes, copies)
    for layer in layers:
        vars(layer).update(plain_functions(layer))
    for layer in holders if IS_RELEASE_4 and settings.shapes_only else ():
        # It reads the ids only to warn, and a model that reads them is run again with others.
        if hasattr(layer, _PADDING_WARNING):
            vars(layer)[_PADDING_WARNING] = lambda *_, **__: None
    for layer in layers if settings.training else ():
        vars(layer).update(_without_layer_drop(layer))
    for layer in layers if settings.serving else ():
        # PyTorch's fused attention cannot cap its scores.
        if vars(layer).get(SCORE_CAP):
            vars(layer)[SCORE_CAP] = None
    for layer in layers if settings.shapes_only else ():
        # Such a hook fetches the layer's weights for each call, and a shapes run needs none.
        if any(getattr(hook, "offload", False) for hook in accelerate_hooks(layer)):
            vars(layer)["forward"] = vars(layer)[UNHOOKED_FORWARD]


def substitutes(nodes: Sequence[Node], settings: Settings) -> Iterator[str]:
    """Yield a note for each change of kernel that makes an estimate's memory another."""
    for layer in (node.layer for node in nodes):
        if not isinstance(vars(layer).get("config"), PretrainedConfig):
            continue
        if "eager" in plain_attention(layer, settings.serving).values():
            yield "Attention is estimated as written out. The config's kernel needs less memory."
        if not settings.serving and (change := plain_experts(layer, settings.shapes_only)):
            (way,) = change.values()
            yield f"The experts are estimated as {way} runs them, and not as the config asks."


def _without_layer_drop(owner: Any) -> dict[str, Any]:
    """Return the settings for a training step that skips no layers at random."""
    return {
        name: 0.0 for name in ("layerdrop", "layer_drop") if type(vars(owner).get(name)) is float
    }


def _copied(config: Any, changes: Changes, copies: dict[int, Any]) -> Any:
    if id(config) not in copies:
        twin = copies[id(config)] = copy.copy(config)
        for name, part in parts_of(config).items():
            vars(twin)[name] = _copied(part, changes, copies)
        vars(twin).update(changes.get(id(config), {}))
    return copies[id(config)]

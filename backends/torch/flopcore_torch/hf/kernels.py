"""Swapping kernels that cannot be watched for PyTorch's own, which do the same arithmetic."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import PretrainedConfig, PreTrainedModel

from flopcore._structure import Node
from flopcore_torch.operators.table import TABLE

PLAIN_ATTENTION = "eager", "sdpa"
_ATTENTION = "_attn_implementation_internal"
_EXPERTS = "_experts_implementation_internal"
_KERNEL_MARKS = "flash", "flex_attention", "paged|", "/"
_EXPERT_KERNELS = "deepgemm", "sonicmoe"
# Up to PyTorch 2.10, transformers looks at a tensor's address before a grouped product.
_GROUPS_FROM_SHAPES = torch.__version__ >= (2, 11)

# What transformers runs where PyTorch has no grouped product.
TABLE["transformers::grouped_mm_fallback"] = TABLE["_grouped_mm"]


def use_plain_kernels(nodes: Sequence[Node], shapes_only: bool) -> None:
    """Give the layers changed copies of their configs, which other models may share."""
    holders = [
        node.layer for node in nodes if isinstance(vars(node.layer).get("config"), PretrainedConfig)
    ]
    changes: dict[int, dict[str, Any]] = {}
    for layer in holders:
        if change := _attention(layer) | _experts(layer, shapes_only):
            changes.setdefault(id(layer.config), {}).update(change)
    if changes:
        copies: dict[int, Any] = {}
        for layer in holders:
            vars(layer)["config"] = _copied(layer.config, changes, copies)


def _copied(config: Any, changes: dict[int, dict[str, Any]], copies: dict[int, Any]) -> Any:
    if id(config) not in copies:
        twin = copies[id(config)] = copy.copy(config)
        for name, inner in vars(config).items():
            if isinstance(inner, PretrainedConfig):
                vars(twin)[name] = _copied(inner, changes, copies)
        vars(twin).update(changes.get(id(config), {}))
    return copies[id(config)]


def _attention(layer: Any) -> dict[str, str]:
    current = vars(layer.config).get(_ATTENTION) or ""
    if not any(mark in current for mark in _KERNEL_MARKS):
        return {}
    if isinstance(layer, PreTrainedModel):
        # Fused attention cannot cap its scores.
        capped = getattr(layer.config, "attn_logit_softcapping", None)
        return {_ATTENTION: "sdpa" if layer._supports_sdpa and not capped else "eager"}
    return {}


def _experts(layer: Any, shapes_only: bool) -> dict[str, str]:
    """Eager experts read the routing, and loop over it. Grouped ones cost the same without."""
    if "has_gate" not in vars(layer) or "is_transposed" not in vars(layer):
        return {}
    current = vars(layer.config).get(_EXPERTS)
    if shapes_only and not _GROUPS_FROM_SHAPES and current in (None, "eager", "auto", "grouped_mm"):
        return {_EXPERTS: "batched_mm"}
    if current not in (None, "eager", *_EXPERT_KERNELS):
        return {}
    # A real run takes the same route where it can, so that both modes give the same rows.
    grouped = shapes_only or all(map(_can_group, layer.parameters(recurse=False)))
    return {_EXPERTS: "grouped_mm" if grouped else "eager"}


def _can_group(weight: Any) -> bool:
    aligned = all(size * weight.element_size() % 16 == 0 for size in weight.shape[1:])
    return aligned and weight.dtype in (torch.float32, torch.float16, torch.bfloat16)

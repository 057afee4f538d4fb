"""Swapping kernels that cannot be watched for PyTorch's own, which do the same arithmetic."""

from __future__ import annotations

from typing import Any

import torch
from transformers import PreTrainedModel

from flopcore_torch.operators.table import TABLE

PLAIN_ATTENTION = "eager", "sdpa"
_ATTENTION = "_attn_implementation_internal"
_EXPERTS = "_experts_implementation_internal"
_KERNEL_MARKS = "flash", "flex_attention", "paged|", "/"
_EXPERT_KERNELS = "deepgemm", "sonicmoe"
# The attributes that transformers gives to experts whose implementation can be chosen.
_MARKS_OF_EXPERTS = {"has_bias", "is_transposed"}
# Up to PyTorch 2.10, transformers looks at a tensor's address before a grouped product.
_GROUPS_FROM_SHAPES = torch.__version__ >= (2, 11)

# What transformers runs where PyTorch has no grouped product.
TABLE["transformers::grouped_mm_fallback"] = TABLE["_grouped_mm"]


def is_kernel(attention: str) -> bool:
    return any(mark in attention for mark in _KERNEL_MARKS)


def plain_attention(layer: Any) -> dict[str, Any]:
    current = vars(layer.config).get(_ATTENTION) or ""
    if not (isinstance(layer, PreTrainedModel) and is_kernel(current)):
        return {}
    # PyTorch's fused attention cannot cap its scores.
    capped = getattr(layer.config, "attn_logit_softcapping", None)
    return {_ATTENTION: "sdpa" if layer._supports_sdpa and not capped else "eager"}


def plain_experts(layer: Any, shapes_only: bool) -> dict[str, Any]:
    """Eager experts read the routing, and loop over it. Grouped ones cost the same without."""
    if not vars(layer).keys() >= _MARKS_OF_EXPERTS:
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

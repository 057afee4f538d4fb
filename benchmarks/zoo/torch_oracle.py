"""An independent count: PyTorch's `FlopCounterMode`, with its known faults worked around."""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.zoo.check import Case, against

aten = torch.ops.aten


def _grouped(left: Any, right: Any, *_: Any, **__: Any) -> int:
    return int(2 * prod(left) * right[-1])


# The products to which it gives no cost. Each function gets shapes and returns FLOPs.
_MISSING = {
    aten.mv: lambda matrix, *_, **__: 2 * prod(matrix),
    aten.addmv: lambda _, matrix, *__, **___: 2 * prod(matrix),
    aten.dot: lambda vector, *_, **__: 2 * prod(vector),
    aten.addbmm: lambda _, left, right, **__: _grouped(left, right),
    aten._grouped_mm: _grouped,
}


def oracle_macs(model: Any, *args: Any, **kwargs: Any) -> int:
    """The MACs of one real call in eval mode, with the fused kernels that it cannot see off."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    # Its layer tracker fails on views of trainable weights when gradients are off.
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    model.eval().requires_grad_(False)
    # oneDNN has a fused LSTM, but is the fast way to convolve.
    fused_rnn = any(isinstance(module, torch.nn.LSTM) for module in model.modules())
    try:
        with (
            torch.no_grad(),
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=not fused_rnn),
            FlopCounterMode(display=False, custom_mapping=_MISSING) as counter,
        ):
            model(*args, **kwargs)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for weight in trainable:
            weight.requires_grad_(True)
    return int(counter.get_total_flops()) // 2


def oracle_case(model: Any, *args: Any, **kwargs: Any) -> Case:
    """A case that must match the oracle's MACs and the model's own parameter list exactly."""
    macs = oracle_macs(model, *args, **kwargs)
    params = sum(weight.numel() for weight in model.parameters())
    return Case(model, {"args": args, "kwargs": kwargs}, against(macs, params))

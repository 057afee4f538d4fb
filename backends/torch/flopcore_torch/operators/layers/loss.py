"""Losses and distances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from math import prod
from typing import Any

import torch

from flopcore.formulas import loss
from flopcore.formulas.linear import Product, biased
from flopcore.formulas.loss import Loss
from flopcore.formulas.operation import Backward, Operand
from flopcore.shapes import broadcast
from flopcore_torch.operators.table import AtenCall, Operations, prices

# The functions of `torch.nn.functional` that have a term for each element.
_FUNCTIONS = {
    "l1_loss": "l1",
    "mse_loss": "mse",
    "huber_loss": "huber",
    "smooth_l1_loss": "huber",
    "binary_cross_entropy": "bce",
    "binary_cross_entropy_with_logits": "bce_with_logits",
    "kl_div": "kl_div",
    "soft_margin_loss": "soft_margin",
    "multilabel_soft_margin_loss": "multilabel_soft_margin",
    "margin_ranking_loss": "margin_ranking",
    "hinge_embedding_loss": "hinge_embedding",
    "multi_margin_loss": "multi_margin",
    "poisson_nll_loss": "poisson_nll",
    "gaussian_nll_loss": "gaussian_nll",
}
_OPERATORS = (
    "mse_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits "
    "soft_margin_loss multi_margin_loss"
)


def _arguments(call: AtenCall, args: Any, kwargs: Any) -> dict[str, Any]:
    function: Callable[..., Any] = getattr(torch.nn.functional, call.key.removeprefix("python::"))
    return dict(signature(function).bind(*args, **kwargs).arguments)


def _loss(call: AtenCall, name: str, weighted: bool) -> Operations:
    """Price a term for each element of the operands, which broadcast unless one holds classes."""
    operands = call.inputs[: {"multi_margin": 1, "margin_ranking": 3}.get(name, 2)]
    shape = broadcast(*(tensor.shape for tensor in operands))
    return [Loss(name, max(prod(shape), call.outputs), call.output.dim() < len(shape), weighted)]


@prices(" ".join(f"python::{name}" for name in _FUNCTIONS), whole=True)
def _loss_function(call: AtenCall, /, *args: Any, **kwargs: Any) -> Operations:
    weighted = _arguments(call, args, kwargs).get("weight") is not None
    return _loss(call, _FUNCTIONS[call.key.removeprefix("python::")], weighted)


@prices(_OPERATORS)
def _loss_operator(call: AtenCall, *_: Any) -> Operations:
    return _loss(call, _FUNCTIONS[call.key], len(call.inputs) > 2)


@prices("nll_loss_forward nll_loss2d_forward")
def _nll(
    call: AtenCall, _input: Any, target: Any, weight: Any, reduction: int, *_: Any
) -> Operations:
    return [Loss("nll", target.numel(), reduction != 0, weight is not None)]


@prices("cross_entropy_loss", whole=True)
def _cross_entropy(
    _call: AtenCall, input: Any, target: Any, weight: Any = None, reduction: int = 1,
    ignore_index: int = -100, label_smoothing: float = 0,
) -> Operations:  # fmt: skip
    return loss.cross_entropy(
        input.numel(),
        input.shape[min(input.dim() - 1, 1)],
        soft=target.is_floating_point() or label_smoothing > 0,
        reduced=reduction != 0,
        weighted=weight is not None,
    )


@prices("_ctc_loss _cudnn_ctc_loss miopen_ctc_loss")
def _ctc_kernel(_call: AtenCall, log_probs: Any, targets: Any, *_: Any, **__: Any) -> Operations:
    return [loss.Ctc(log_probs.shape[0], log_probs.shape[1], targets.numel())]


@prices("ctc_loss", whole=True)
def _ctc(
    _call: AtenCall, log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any,
    blank: int = 0, reduction: int = 1, zero_infinity: bool = False,
) -> Operations:  # fmt: skip
    sizes = log_probs.shape[0], prod(log_probs.shape[1:-1]), targets.numel()
    return [loss.Ctc(*sizes, ("none", "mean", "sum")[reduction], zero_infinity)]


def _paired(first: Any, second: Any) -> int:
    return prod(broadcast(first.shape, second.shape))


@prices("cosine_similarity", whole=True)
def _cosine_similarity(call: AtenCall, x1: Any, x2: Any, *_: Any, **__: Any) -> Operations:
    return loss.cosine_similarity(_paired(x1, x2), call.outputs)


@prices("cosine_embedding_loss", whole=True)
def _cosine_embedding(
    call: AtenCall, input1: Any, input2: Any, target: Any, *_: Any, **__: Any
) -> Operations:
    vectors = broadcast(input1.shape, input2.shape)
    pairs = broadcast(vectors[:-1], target.shape)
    return loss.cosine_embedding(prod(vectors), prod(pairs), call.output.dim() < len(pairs))


@prices("triplet_margin_loss", whole=True)
def _triplet(
    call: AtenCall, anchor: Any, positive: Any, negative: Any, margin: float = 1, p: float = 2,
    eps: float = 0, swap: bool = False, reduction: int = 1,
) -> Operations:  # fmt: skip
    shape = broadcast(anchor.shape, positive.shape, negative.shape)
    return loss.triplet_margin(shape, p, swap, reduction != 0)


@prices("pairwise_distance", whole=True)
@prices("dist")
def _distance(call: AtenCall, x1: Any, x2: Any, p: float = 2, *_: Any, **__: Any) -> Operations:
    return loss.distance(_paired(x1, x2), call.outputs, p)


@prices("cdist", whole=True)
@prices("_cdist_forward _euclidean_dist")
def _all_distances(
    call: AtenCall, x1: Any, x2: Any, p: float = 2, *_: Any, **__: Any
) -> Operations:
    return loss.distance(call.outputs * x1.shape[-1], call.outputs, p)


@prices("_pdist_forward")
def _own_distances(call: AtenCall, points: Any, p: float = 2) -> Operations:
    return _all_distances(call, points, points, p)


@prices("torch_nn::_linear_cross_entropy_batch_chunked")
@prices("torch_nn::_linear_cross_entropy_batch_chunked_no_reduction")
def _linear_cross_entropy(
    call: AtenCall, input: Any, weight: Any, target: Any, bias: Any, class_weight: Any, *args: Any
) -> Operations:
    rows, (classes, width) = input.shape[0], weight.shape
    product = Product(rows, width, classes, (call.activation(input), call.weight(weight)))
    soft, reduced = target.is_floating_point(), not call.output.dim()
    steps = [
        *biased(product, bias is not None),
        *loss.cross_entropy(
            rows * classes, classes, soft=soft, reduced=reduced, weighted=class_weight is not None
        ),
    ]
    if not (reduced and any(args[-3:])) or call.tensors.tracks_gradients:
        return steps
    # It has found the gradients too, and no derived backward pass will count them.
    product = replace(product, operands=(Operand(args[-3]), Operand(args[-2])))
    return [*steps, *map(Backward, [product, *steps[1:]])]

"""Losses: Paddle's loss operators, and the Python functions that are priced whole."""

from __future__ import annotations

from math import prod

from flopcore.formulas.elementwise import Elementwise, Reduction, Softmax
from flopcore.formulas.loss import Ctc, Loss, cosine_embedding, cross_entropy, triplet_margin
from flopcore.shapes import broadcast
from flopcore_paddle.operators.call import Describer, OpCall, Priced, each


def _reduced(call: OpCall, at: int) -> bool:
    # `kl_div` takes any other word for "none".
    return call.get(at, "reduction", "mean") in ("mean", "sum", "batchmean")


def _loss(name: str, reduction_at: int | None, weight_at: int | None = None) -> Describer:
    """Returns a loss's entry. An operator with no `reduction_at` leaves the sum to another."""

    def describe(call: OpCall) -> Priced:
        reduced = reduction_at is not None and _reduced(call, reduction_at)
        weighted = weight_at is not None and call.has(weight_at, "weight")
        return [Loss(name, prod(call.broadcast_shape()), reduced, weighted)]

    return describe


def _gaussian_nll(call: OpCall) -> Priced:
    # A variance always fits the input, but may lack its last axis.
    return [Loss("gaussian_nll", call.broadcast_size, _reduced(call, 5))]


def _nll(call: OpCall) -> Priced:
    return [Loss("nll", call.tensor(1, "label").size, _reduced(call, 4), call.has(2, "weight"))]


def _softmax_with_cross_entropy(call: OpCall) -> Priced:
    x, soft = call.tensor(0, "input"), bool(call.get(2, "soft_label"))
    classes = x.shape[call.get(6, "axis", -1)]
    steps = cross_entropy(x.size, classes, soft=soft, reduced=False, weighted=False)
    return steps if call.get(3, "use_softmax", True) else [Elementwise(x.size), *steps[1:]]


def _cross_entropy(call: OpCall) -> Priced:
    x = call.tensor(0, "input")
    steps = cross_entropy(
        x.size,
        x.shape[call.get(6, "axis", -1)],
        soft=bool(call.get(5, "soft_label") or call.get(8, "label_smoothing")),
        reduced=_reduced(call, 4),
        weighted=call.has(2, "weight"),
    )
    return steps if call.get(7, "use_softmax", True) else [Elementwise(x.size), *steps[1:]]


def _ctc(call: OpCall, reduction: str = "none", zero_infinity: bool = False) -> Priced:
    """Prices a log-softmax too, since Paddle takes logits where PyTorch takes their result."""
    logits, labels = call.inputs[:2]
    if len(logits.shape) != 3:
        return None
    frames, sequences, classes = logits.shape
    return [
        Softmax(logits.size, classes, log=True),
        Ctc(frames, sequences, labels.size, reduction, zero_infinity),
    ]


def _ctc_function(call: OpCall) -> Priced:
    return _ctc(call, call.get(5, "reduction", "mean"), bool(call.get(7, "zero_infinity")))


def _multi_margin(call: OpCall) -> Priced:
    return [Loss("multi_margin", call.tensor(0, "input").size, True, call.has(4, "weight"))]


def _multilabel_soft_margin(call: OpCall) -> Priced:
    return [
        Loss("multilabel_soft_margin", prod(call.broadcast_shape()), True, call.has(2, "weight"))
    ]


def _cosine_embedding(call: OpCall) -> Priced:
    vectors = call.broadcast_shape(2)
    pairs = prod(broadcast(vectors[:-1], call.shape(2, "label")))
    return cosine_embedding(prod(vectors), pairs, _reduced(call, 4))


def _triplet_margin(call: OpCall) -> Priced:
    order, swap = call.get(4, "p", 2), call.get(6, "swap", False)
    return triplet_margin(call.broadcast_shape(3), order, swap, _reduced(call, 7))


TABLE: dict[str, Describer] = {
    **each("bce_loss log_loss", _loss("bce", None)),
    "sigmoid_cross_entropy_with_logits": _loss("bce_with_logits", None),
    "huber_loss": _loss("huber", None),
    "hinge_loss": _loss("hinge_embedding", None),
    "kldiv_loss": _loss("kl_div", 2),
    "nll_loss": _nll,
    "cross_entropy_with_softmax": _softmax_with_cross_entropy,
    "warpctc": _ctc,
    "identity_loss": lambda call: [Reduction(call.inputs[0].size - call.output.size + 1)],
}
FUNCTIONS: dict[str, Describer] = {
    "l1_loss": _loss("l1", 2),
    "mse_loss": _loss("mse", 2),
    "smooth_l1_loss": _loss("huber", 2),
    "binary_cross_entropy": _loss("bce", 3, 2),
    "binary_cross_entropy_with_logits": _loss("bce_with_logits", 3, 2),
    "kl_div": _loss("kl_div", 2),
    "soft_margin_loss": _loss("soft_margin", 2),
    "margin_ranking_loss": _loss("margin_ranking", 4),
    "hinge_embedding_loss": _loss("hinge_embedding", 3),
    "poisson_nll_loss": _loss("poisson_nll", 5),
    "gaussian_nll_loss": _gaussian_nll,
    "multi_label_soft_margin_loss": _multilabel_soft_margin,
    "multi_margin_loss": _multi_margin,
    "cosine_embedding_loss": _cosine_embedding,
    "triplet_margin_loss": _triplet_margin,
    "nll_loss": _nll,
    "cross_entropy": _cross_entropy,
    "ctc_loss": _ctc_function,
}

"""Losses and distances, priced as written out so that both frameworks agree."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from flopcore.formulas.elementwise import Elementwise, Reduction, Softmax
from flopcore.formulas.norm import vector_norm
from flopcore.trace.cost import Cost
from flopcore.trace.operation import Operation
from flopcore.trace.tensors import Shape

# FLOPs per term of each loss, with the form they are read from.
_STEPS = {
    "l1": 2,  # |x − y|
    "mse": 2,  # (x − y)²
    "huber": 5,  # d = |x − y|; d < δ; then d²/2 or δ·(d − δ/2)
    "nll": 1,  # −x[y]
    "bce": 8,  # −(y·log x + (1 − y)·log(1 − x))
    "bce_with_logits": 9,  # the same after a sigmoid
    "kl_div": 3,  # y·(log y − x)
    "soft_margin": 4,  # log1p(exp(−y·x))
    "multilabel_soft_margin": 9,  # as bce_with_logits
    "margin_ranking": 4,  # max(0, m − y·(x₁ − x₂))
    "hinge_embedding": 3,  # y = 1; max(0, m − x)
    "multi_margin": 3,  # max(0, m − x[y] + x)
    "poisson_nll": 3,  # exp x − y·x
    "gaussian_nll": 7,  # (log max(v, ε) + (x − y)² / v) / 2
    "soft_cross_entropy": 2,  # −y·x
}


@dataclass(frozen=True)
class Loss(Operation):
    """A loss of `terms` values, each weighted and then summed or averaged if asked."""

    name: str
    terms: int
    reduced: bool
    weighted: bool = False

    kind = "loss"

    def forward(self) -> Cost:
        return Cost(0, self.terms * (_STEPS[self.name] + self.weighted + self.reduced))


@dataclass(frozen=True)
class Ctc(Operation):
    """The CTC loss of log-probabilities, written out over the padded batch.

    A target of S labels has 2S + 1 states, with the blanks. For each frame, a state takes the
    log-sum-exp of three earlier ones (7) and adds its log-probability (1). A sequence's loss is
    minus the log-sum-exp of its last two states (6).
    """

    frames: int
    sequences: int
    labels: int  # in all the targets together
    reduction: str = "none"
    zero_infinity: bool = False

    kind = "loss"

    def forward(self) -> Cost:
        states = 2 * self.labels + self.sequences
        # A mean first divides each loss by its target's length.
        last = 6 + self.zero_infinity + {"sum": 1, "mean": 2}.get(self.reduction, 0)
        return Cost(0, 8 * self.frames * states + last * self.sequences)


def cross_entropy(
    logits: int, classes: int, *, soft: bool, reduced: bool, weighted: bool
) -> list[Operation]:
    """Returns a log-softmax, then a term per sample, or per logit for soft or smoothed labels."""
    softmax = Softmax(logits, classes, log=True)
    if soft:
        return [softmax, Loss("soft_cross_entropy", logits, True, weighted)]
    return [softmax, Loss("nll", logits // max(classes, 1), reduced, weighted)]


def cosine_similarity(elements: int, outputs: int) -> list[Operation]:
    """Returns the steps of `x·y / max(‖x‖·‖y‖, ε)`: three dot products, then five scalar steps."""
    return [Elementwise(elements, 3), Reduction(elements, 3), Elementwise(outputs, 5)]


def distance(elements: int, outputs: int, order: float) -> list[Operation]:
    """Returns the steps of `outputs` p-norms of differences, over `elements` coordinates in all."""
    return [Elementwise(elements), *vector_norm(elements, outputs, order)]


def cosine_embedding(elements: int, pairs: int, reduced: bool) -> list[Operation]:
    """Returns the steps of a hinge loss on the cosine similarity of each pair."""
    return [*cosine_similarity(elements, pairs), Loss("hinge_embedding", pairs, reduced)]


def triplet_margin(shape: Shape, order: float, swap: bool, reduced: bool) -> list[Operation]:
    """Returns the steps of a margin loss on two distances for each row, or three with `swap`."""
    rows = prod(shape[:-1])
    return [*distance(prod(shape), rows, order) * (2 + swap), Loss("multi_margin", rows, reduced)]

"""Work is priced over the shape that its operands have once they are broadcast."""

import paddle
import paddle.nn.functional as F
import pytest

import flopcore
from tests.contract.kit import EARLY_PADDLE
from tests.paddle_adapter.helpers import count, function, ints


def flags(*values):
    return paddle.to_tensor(values, "bool")


# From a 4×8 tensor, with the FLOPs.
CASES = {
    # A difference, a square and a sum for each element, and one root.
    "dist": (lambda x: paddle.dist(x[:, :1], x[:1], 2), 32 * 3 + 1),
    "margin ranking": (lambda x: F.margin_ranking_loss(x[:1], x[:1], x), 32 * (4 + 1)),
    "l1": (lambda x: F.l1_loss(x[:, :1], x[:1]), 32 * (2 + 1)),
    "weighted bce": (lambda x: F.binary_cross_entropy_with_logits(x[0], x[0], x), 32 * (9 + 2)),
    "weighted soft margin": (lambda x: F.multi_label_soft_margin_loss(x[:1], x[:1], x), 32 * 11),
    "one label for all pairs": (lambda x: F.cosine_embedding_loss(x, x, ints([1])), 32 * 6 + 4 * 9),
    "one value in two rows": (lambda x: paddle.index_put(x, (ints([0, 1]),), x[0, 0], True), 16),
    "one row in three": (
        lambda x: paddle.index_put_(x.clone(), (ints([0, 1, 1]),), x[0], True),
        24,
    ),
    "a grid of places": (
        lambda x: paddle.index_put(x, (ints([[0], [1]]), ints([0, 1, 2])), x[0, 0], True),
        6,
    ),
    "a mask of rows": (lambda x: paddle.index_put(x, (flags(1, 0, 1, 1),), x[0], True), 24),
    "a mask and as many rows": (
        lambda x: paddle.index_put(x, (flags(1, 0, 0, 1),), x[:2], True),
        16,
    ),
    "a mask and a column": (
        lambda x: paddle.index_put(x, (flags(1, 0, 1, 1), ints([2])), x[0, 0], True),
        3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_broadcast_operands(name):
    forward, flops = CASES[name]
    assert count(function(forward), (4, 8)).flops == flops


def test_a_variance_for_each_row_is_no_broadcast_operand():
    model = function(lambda x: F.gaussian_nll_loss(x, x, paddle.ones([4])))
    assert count(model, (4, 8)).flops == 32 * (7 + 1)


def test_a_computed_mask_is_read_to_count_what_it_selects():
    model = function(lambda x: paddle.index_put(x, (x == x,), x[0, 0], True))
    report = flopcore.count(model, (4, 8))
    assert (report.mode, report.flops) == ("real", 32 + 32)


@pytest.mark.skipif(EARLY_PADDLE, reason="this Paddle refuses it")
def test_an_empty_distance_needs_no_common_shape():
    assert count(function(lambda x: paddle.dist(x[:, :0], x[:0], 1)), (4, 8)).flops == 0

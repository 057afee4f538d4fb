"""Every shape rule against the real operator, on seeded random operands, valid or not."""

import random

import bitsandbytes  # noqa: F401 - it defines operators
import pytest
import torch

from flopcore.trace.errors import ShapeError
from flopcore.trace.nested import find, replace
from flopcore_torch.schema import operator_of
from flopcore_torch.shapes.rules import RULES, pointwise, recurrent_layer
from flopcore_torch.stand_in import Spec, spec_of

aten = torch.ops.aten


class Draw(random.Random):
    def sizes(self, rank, most=5):
        return [self.randint(1, most) for _ in range(rank)]

    def usually(self, size):
        return size if self.random() < 0.93 else size + 1

    def tensor(self, *shape, dtype=torch.float32):
        """Row-major, channels-last or permuted, and now and then of the wrong size or type."""
        shape = [size if self.random() < 0.98 else size + 1 for size in shape]
        order = list(range(len(shape)))
        if self.random() < 0.25:
            self.shuffle(order)
        elif self.random() < 0.3 and len(shape) == 4:
            order = [0, 2, 3, 1]
        dtype = dtype if self.random() < 0.97 else torch.float64
        return torch.empty_permuted(shape, order, dtype=dtype).fill_(1)

    def maybe(self, *shape):
        return self.tensor(*shape) if self.random() < 0.7 else None

    def any_tensor(self, shape=None):
        dtype = self.choice([torch.float32, torch.float32, torch.float16, torch.int64, torch.bool])
        return self.tensor(
            *(self.sizes(self.randint(0, 4)) if shape is None else shape), dtype=dtype
        )

    def axis(self, tensor):
        return self.randint(-tensor.dim() - 1, tensor.dim())


def elementwise(d):
    x = d.any_tensor()
    other = d.any_tensor([d.choice([1, size]) for size in x.shape[d.randint(0, 1) :]])
    binary = d.choice([aten.add.Tensor, aten.mul_.Tensor, aten.div.Tensor, aten.gt.Tensor])
    return d.choice(
        [
            (binary, x, other),
            (binary, other, x),
            (aten.mul.Scalar, x, d.choice([2, 0.5, True])),
            (aten.where.self, x > 0, x, other),
            (aten.floor_divide.default, x, other),
            (aten._prelu_kernel.default, x, other),
            (d.choice([aten.relu, aten.sigmoid, aten.clone, aten.hardswish]).default, x),
            (d.choice([aten._to_copy, aten.tril, aten.triu]).default, x),
            (d.choice([aten._softmax, aten._log_softmax]).default, x, d.axis(x), False),
            (aten.native_dropout.default, x.float(), 0.5, True),
            (d.choice([aten._safe_softmax, aten.cumsum]).default, x, d.axis(x)),
        ]
    )


def reduction(d):
    x = d.any_tensor()
    axes, keep = [d.axis(x) for _ in range(d.randint(0, 2))], d.random() < 0.5
    several = d.choice([aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default])
    one = d.choice([aten.any.dim, aten.all.dim])
    return d.choice([(several, x, axes, keep), (one, x, d.axis(x), keep), (aten.sum.default, x)])


def moving(d):
    x = d.any_tensor()
    return d.choice(
        [
            (aten.cat.default, [x, d.any_tensor(x.shape)], d.axis(x)),
            (aten.repeat.default, x, d.sizes(d.randint(1, 5), 3)),
            (aten._unsafe_view.default, x, [-1, d.randint(1, 2)]),
            (aten.constant_pad_nd.default, x, d.sizes(2 * d.randint(1, 2), 2)),
            (aten.embedding.default, d.tensor(3, 4), d.any_tensor()),
        ]
    )


def product(d):
    batch, rows, inner, columns = d.sizes(4)
    left, right = d.tensor(rows, inner), d.tensor(d.usually(inner), columns)
    lefts, rights = d.tensor(batch, rows, inner), d.tensor(batch, inner, columns)
    added = d.tensor(d.choice([1, rows]), columns)
    return d.choice(
        [
            (aten.mm.default, left, right),
            (aten.addmm.default, added, left, right),
            (aten.bmm.default, lefts, rights),
            (aten.baddbmm.default, added, lefts, rights),
        ]
    )


def grouped_product(d):
    groups, (rows, inner, columns) = d.randint(1, 3), (8 * size for size in d.sizes(3, 3))
    left = torch.ones(*d.choice([(), (groups,)]), rows, inner)
    right = torch.ones(*d.choice([(), (groups,)]), inner, columns)
    if right.dim() == 3 and d.random() < 0.2:
        right = torch.ones(groups, 32, columns)
    offsets = None if left.dim() == right.dim() == 3 else torch.full([groups], 8, dtype=torch.int32)
    return aten._grouped_mm.default, left, right, offsets


def convolution(d):
    rank, groups, transposed = d.randint(1, 3), d.randint(1, 3), d.random() < 0.4
    first, second = d.sizes(2, 3)
    inputs, outputs = (first * groups, second * groups)[:: 1 if transposed else -1]
    x = d.tensor(d.randint(1, 2), d.usually(inputs), *d.sizes(rank, 8))
    weight = d.tensor(first * groups, second, *d.sizes(rank, 3))
    padding, extra = ([size - 1 for size in d.sizes(rank, most)] for most in (3, 1 + transposed))
    bias = d.choice([None, torch.ones(d.usually(outputs), dtype=x.dtype)])
    options = d.sizes(rank, 3), padding, d.sizes(rank, 2), transposed, extra, groups
    if d.random() < 0.5:
        return (
            aten._convolution.default,
            x,
            weight,
            bias,
            *options,
            False,
            False,
            True,
            True,
        )
    return aten.convolution.default, x, weight, bias, *options


def pooling(d):
    x = d.tensor(*d.sizes(d.choice([3, 4, 4, 4, 2]), 9))
    window = d.sizes(2, 4), d.choice([[], d.sizes(2, 3)]), [d.randint(0, 1), d.randint(0, 1)]
    return d.choice(
        [
            (aten.max_pool2d_with_indices.default, x, *window, d.sizes(2, 2), d.random() < 0.5),
            (aten.avg_pool2d.default, x, *window, d.random() < 0.5),
            (d.choice([aten._adaptive_avg_pool2d, aten.upsample_nearest2d]).default, x, d.sizes(2)),
            (
                d.choice([aten.upsample_bilinear2d, aten.upsample_bicubic2d]).default,
                x,
                d.sizes(2),
                False,
            ),
        ]
    )


def norm(d):
    x = d.tensor(*d.sizes(d.randint(2, 4)))
    (batch, channels), tail = x.shape[:2], list(x.shape[-d.randint(1, 2) :])
    # These kernels trust their callers to have checked the sizes.
    affine = [torch.ones(channels, dtype=d.tensor().dtype)] * 4
    group_sizes = batch, channels, x[0, 0].numel(), d.choice([1, channels])
    return d.choice(
        [
            (aten.native_layer_norm.default, x, tail, d.maybe(*tail), d.maybe(*tail), 1e-5),
            (aten.native_batch_norm.default, x, *affine, d.random() < 0.5, 0.1, 1e-5),
            (aten.native_group_norm.default, x.contiguous(), *affine[:2], *group_sizes, 1e-5),
        ]
    )


def attention(d):
    batch, heads, queries, keys, size = d.sizes(5)
    query, key = (torch.ones(batch, n, heads, size).transpose(1, 2) for n in (queries, keys))
    query = d.choice([query, query.contiguous()])
    return aten._scaled_dot_product_flash_attention_for_cpu.default, query, key, key


def fused_transformer(d):
    batch, tokens, heads, size = d.sizes(4, 3)
    width = heads * size
    x, vector, square = (
        torch.ones(batch, tokens, d.usually(width)),
        torch.ones(width),
        torch.ones(width, width),
    )
    weights = width, heads, square.repeat(3, 1), vector.repeat(3), square, vector
    rest = False, False, 1e-5, *[vector] * 4, square, vector, square, vector
    flags = None, d.random() < 0.5, d.random() < 0.5
    return d.choice(
        [
            (aten._native_multi_head_attention.default, x, x, x, *weights, *flags),
            (aten._transformer_encoder_layer_fwd.default, x, *weights, *rest),
        ]
    )


def least_squares(d):
    batch, (rows, columns, sides) = d.sizes(d.randint(0, 2), 2), d.sizes(3)
    matrix = torch.eye(rows, columns).repeat(*batch, 1, 1)
    right = torch.ones(*batch, d.usually(rows), *d.choice([[], [sides]]))
    if right.dim() < matrix.dim() and right.shape[-1] != rows:
        return aten.geqrf.default, matrix
    return d.choice([(aten.geqrf.default, matrix), (aten.linalg_lstsq.default, matrix, right)])


def ctc(d):
    frames, batch, classes, labels = d.sizes(4)
    x, targets = d.tensor(frames, batch, classes), torch.zeros(d.usually(batch), labels).long()
    targets = d.choice([targets, torch.zeros(x.shape[1] * labels).long()])
    lengths = [frames] * d.usually(batch), [labels] * batch
    form = d.choice(["default", "Tensor"])
    lengths = lengths if form == "default" else map(torch.tensor, lengths)
    if d.random() < 0.7:
        return getattr(aten._ctc_loss, form), x, targets, *lengths
    frames, batch, _ = x.shape
    given = x, torch.zeros(batch, labels).long(), [frames] * batch, [labels] * batch
    losses, table = aten._ctc_loss(*given)
    return aten._ctc_loss_backward.default, losses, *given, losses, table, 0


def rare(d):
    rows, columns, outputs = d.sizes(3)
    x, volume, ops = torch.ones(rows, columns), torch.ones(rows, 1, 2, 2, 2), torch.ops.bitsandbytes
    packed = x.char(), torch.ones(outputs, columns).char(), torch.ones(rows), torch.ones(outputs)
    corner = volume[..., :1, :1, :1]
    window = [2] * 3, [1] * 3, corner.long()
    return d.choice(
        [
            (aten.histogram.bin_ct, x, outputs),
            (aten.histogram.bins_tensor, x, torch.arange(outputs + 1.0)),
            (aten.batch_norm_update_stats.default, x, None, None, 0.1),
            (aten.multi_margin_loss_backward.default, x[0, 0], x, x[:, 0].long() * 0, 1, 1),
            (aten.fractional_max_pool3d_backward.default, corner, volume, *window),
            (aten._weight_norm_interface_backward.default, x, x, *[torch.ones(rows, 1)] * 2, 0),
            (ops.int8_vectorwise_quant.default, x.half()),
            (ops.int8_mixed_scaled_mm.default, x, *packed),
            *[(getattr(torch.ops.prims, it).default, x, x) for it in ("add", "sub", "mul", "div")],
        ]
    )


# These have no result, no CPU kernel to compare with, or a workspace that the kernel sizes.
NOT_DRAWN = """
    record_stream _fused_sgd _fused_adagrad _fused_adam _fused_adamw _thnn_fused_gru_cell
    _thnn_fused_gru_cell_backward _cudnn_rnn_backward cudnn_grid_sampler cudnn_grid_sampler_backward
    batch_norm_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_elemt
    batch_norm_backward_elemt bitsandbytes::int8_double_quant mkldnn_rnn_layer
"""
FAMILIES = [
    elementwise, reduction, moving, product, grouped_product, convolution, pooling, norm, attention,
    fused_transformer, least_squares, ctc, rare,
]  # fmt: skip


def calls(family):
    draw = Draw(0)
    return [family(draw) for _ in range(600)]


def essentials(spec):
    strides = [stride for stride, size in zip(spec.strides, spec.shape, strict=True) if size > 1]
    return spec.shape, spec.dtype, strides


def as_spec(value):
    return spec_of(value) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("family", FAMILIES)
def test_rule_agrees_with_the_real_operator(family):
    answered = 0
    for overload, *args in calls(family):
        operator, specs = operator_of(overload), replace(args, as_spec)
        try:
            expected = [essentials(spec_of(one)) for one in find(overload(*args), torch.Tensor)]
        except (RuntimeError, IndexError):
            expected = "refused"
        if operator.key.endswith("convolution") and expected != "refused" and 0 in expected[0][0]:
            continue  # Of the kernels for a transposed convolution, some refuse an empty output.
        try:
            inferred = RULES.get(operator.key, pointwise)(operator, *specs)
        except (ShapeError, RuntimeError):
            inferred = "refused"
        if inferred is not None:
            answered += 1
            got = inferred if inferred == "refused" else list(map(essentials, find(inferred, Spec)))
            assert got == expected, (overload, specs)
    assert answered > 300


def test_every_rule_is_drawn():
    drawn = {operator_of(call[0]).key for family in FAMILIES for call in calls(family)}
    assert set(RULES) - drawn == set(NOT_DRAWN.split())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_rule_agrees_with_the_real_layers():
    d = Draw(0)
    for _ in range(100):
        kind, (steps, batch, features, hidden, depth) = d.choice(["LSTM", "GRU", "RNN"]), d.sizes(5)
        both, first = d.random() < 0.5, d.random() < 0.5
        projected = {"proj_size": d.randint(0, hidden - 1)} if kind == "LSTM" else {}
        layer = getattr(torch.nn, kind)(
            features, hidden, depth, batch_first=first, bidirectional=both, **projected
        )
        x = torch.ones((batch, steps, features) if first else (steps, batch, features))
        with torch.no_grad():
            real = layer(x)
        specs = recurrent_layer(
            (x, real[1], layer._flat_weights, True, depth, 0, False, both, first)
        )
        assert list(map(essentials, specs)) == [
            essentials(spec_of(t)) for t in find(real, torch.Tensor)
        ]

"""Which operands a gradient reaches, live and in a stored program, against Paddle's autograd."""

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec
from paddle.vision import ops

import flopcore
from flopcore_paddle.operators.gradients import NO_GRADIENT_AT
from tests.contract.kit import EARLY_PADDLE
from tests.paddle_adapter.helpers import ints

SHAPE = 4, 4
raw = paddle._C_ops


def int32(values):
    return paddle.to_tensor(values, "int32")


def image(x, axes=2):
    return x.reshape([1, 1, *{1: [16], 2: [4, 4], 3: [2, 2, 4]}[axes]])


def resized(mode, axes):
    def call(a, b):
        layout = {1: "NCW", 2: "NCHW", 3: "NCDHW"}[axes]
        return F.interpolate(image(a, axes), None, b[0, :axes] * 0 + 2, mode, data_format=layout)

    return call


def pooled(pool, **options):
    def call(a, b):
        boxes = b[:1] + paddle.arange(4.0)
        return pool(a.reshape([1, 4, 2, 2]), boxes, int32([1]), 1, **options)

    return call


def proposals(a, b):
    scores, deltas = a[0].reshape([1, 1, 2, 2]), b.reshape([1, 4, 2, 2])
    size, anchors = paddle.full([1, 2], 16.0), paddle.arange(16.0).reshape([2, 2, 1, 4])
    spread = paddle.ones_like(anchors)
    return ops.generate_proposals(scores, deltas, size, anchors, spread, return_rois_num=True)[0]


def yolo_boxes(a, b):
    return ops.yolo_box(image(a).tile([1, 6, 1, 1]), int32([[8, 8]]), [2, 2], 1, 0.0, 2)[0]


def written(write):
    return lambda a, b: (write(copy := a * 2, b), copy)[1]


# Each starts with its operator's name.
CASES = {
    "detach": lambda a, b: a.detach(),
    "share_data": lambda a, b: raw.share_data(a),
    "full": lambda a, b: paddle.full([4], a[0, 0]),
    "full_with_tensor": lambda a, b: raw.full_with_tensor(a[0, :1], [4], paddle.float32),
    "full_like": lambda a, b: paddle.full_like(a, b[0, 0]),
    "zeros_like": lambda a, b: paddle.zeros_like(a),
    "ones_like": lambda a, b: paddle.ones_like(a),
    "empty_like": lambda a, b: paddle.empty_like(a),
    "arange": lambda a, b: paddle.arange(a[0, 0], b[0, 0] + 4, dtype="float32"),
    "linspace": lambda a, b: paddle.linspace(a[0, :1], b[0, :1], 4),
    "logspace": lambda a, b: paddle.logspace(a[0, :1], b[0, :1], 4),
    "one_hot": lambda a, b: F.one_hot(a.cast("int64"), 4),
    "diag_embed": lambda a, b: paddle.diag_embed(a),
    "bernoulli": lambda a, b: paddle.bernoulli(a),
    "binomial": lambda a, b: paddle.binomial(a, b).cast("float32"),
    "standard_gamma": lambda a, b: paddle.standard_gamma(a),
    "floor_divide": lambda a, b: paddle.floor_divide(a, b),
    "trunc_divide": lambda a, b: paddle.divide(a, b, rounding_mode="trunc"),
    "nextafter": lambda a, b: paddle.nextafter(a, b),
    "clip_by_norm": lambda a, b: raw.clip_by_norm(a, 1.0),
    "histogram": lambda a, b: paddle.histogram(a, 4, weight=b),
    "bincount": lambda a, b: paddle.bincount(ints([0, 1, 1, 3]), a[0]),
    "unique": lambda a, b: paddle.unique(a),
    "unique_consecutive": lambda a, b: paddle.unique_consecutive(a),
    "eigvals": lambda a, b: paddle.linalg.eigvals(a).abs(),
    "lstsq": lambda a, b: paddle.linalg.lstsq(a, b)[0],
    "prior_box": lambda a, b: ops.prior_box(image(a), image(b), [2.0])[0],
    "box_coder": lambda a, b: ops.box_coder(a, [1.0] * 4, b),
    "yolo_box": yolo_boxes,
    "matrix_nms": lambda a, b: ops.matrix_nms(a[None], b[None], 0.0, 0.0, 4, 4)[0],
    "multiclass_nms3": lambda a, b: raw.multiclass_nms3(
        a[None], b[None], None, 0.0, 4, 4, 0.3, True, 1.0, 0
    )[0],
    "generate_proposals": proposals,
    "expand_as": lambda a, b: a[:1].expand_as(b),
    "reduce_as": lambda a, b: paddle.reduce_as(a, b[0]),
    "scale": lambda a, b: paddle.scale(a, b[0, 0]),
    "clip": lambda a, b: paddle.clip(a, max=b[0, 0]),
    "dropout": lambda a, b: F.dropout(a, b[0, :1]),
    "pad": lambda a, b: F.pad(a, [1] * 4, value=b[0, 0]),
    "roi_align": pooled(ops.roi_align, sampling_ratio=1),
    "roi_align adaptive": pooled(ops.roi_align),
    "roi_pool": pooled(ops.roi_pool),
    "psroi_pool": pooled(ops.psroi_pool),
    "nearest_interp": resized("nearest", 2),
    "linear_interp": resized("linear", 1),
    "bilinear_interp": resized("bilinear", 2),
    "bicubic_interp": resized("bicubic", 2),
    "trilinear_interp": resized("trilinear", 3),
    "set_value in a slice": written(lambda a, b: a.__setitem__(0, 1.0)),
    "label_smooth": lambda a, b: F.label_smooth(a, b[:1]),
    "log_loss": lambda a, b: F.log_loss(a[:, :1], b[:, :1]),
    "gammainc": lambda a, b: paddle.gammainc(a, b),
    "gammaincc": lambda a, b: paddle.gammaincc(a, b),
    "lerp": lambda a, b: paddle.lerp(a, a * 2, b),
    # It is in no table, and shows that both gradients can arrive.
    "multiply": lambda a, b: a * b,
}
# Paddle cannot save these.
LIVE_ONLY = {
    "_copy_to": lambda a, b: a._copy_to(paddle.CPUPlace(), True),
    "copy": written(lambda a, b: a.copy_(b, True)),
    "range_v2": lambda a, b: paddle.range(a[0, 0], b[0, 0] + 4, dtype="float32"),
    "floor_divide in place": written(lambda a, b: a.floor_divide_(b)),
    "scale in place": written(lambda a, b: a.scale_(b[0, 0])),
    "clip in place": written(lambda a, b: a.clip_(max=b[0, 0])),
    "pad3d": lambda a, b: F.pad(image(a, 3), [1] * 6, value=b[0, 0]),
    "set_value": written(lambda a, b: a.set_value(b)),
    "fill_diagonal_tensor": lambda a, b: a.fill_diagonal_tensor(b[0]),
    "gammainc in place": written(lambda a, b: a.gammainc_(b)),
    "gammaincc in place": written(lambda a, b: a.gammaincc_(b)),
    "gammaincc after another use": lambda a, b: a * 2 + a.gammaincc_(b),
}
ALL = CASES | LIVE_ONLY


class Net(nn.Layer):
    def __init__(self, call):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(4, 4), nn.Linear(4, 8), nn.Linear(1, 1)
        self.call = call

    def forward(self, x):
        a, b = F.sigmoid(self.first(x)) * 0.9, F.sigmoid(self.second(x))[:, :4] * 0.9
        return self.last(self.call(a, b).sum().reshape([1, 1]))


def test_each_operator_in_the_table_has_a_case():
    assert {name.split()[0] for name in ALL} == {*NO_GRADIENT_AT, "multiply"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ALL)
def test_a_gradient_arrives_where_paddle_sends_it(name, tmp_path):
    if EARLY_PADDLE and name in ("trunc_divide", "range_v2"):
        pytest.skip("this Paddle lacks it")
    model, x = Net(ALL[name]), paddle.rand(SHAPE)
    model(x).sum().backward()
    first, second = (layer.weight.grad is not None for layer in (model.first, model.second))
    # Each weight's gradient, and that of the last layer's input if it leads to another weight.
    expected = 4 * 4 * 4 * first + 4 * 4 * 8 * second + 1 + (first or second)

    def backward_macs(model, mode="auto"):
        return flopcore.count(model, SHAPE, training=True, mode=mode).backward_macs

    assert backward_macs(model) == backward_macs(model, "real") == expected
    if name in CASES:
        paddle.jit.save(model, str(tmp_path / "inference"), [InputSpec(SHAPE)])
        assert backward_macs(tmp_path) == expected

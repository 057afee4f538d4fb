"""The shape that flopcore works out for each operator of a program is the one its kernel gives."""

import paddle
import paddle.nn.functional as F
import pytest
from paddle.vision import ops

import flopcore

pytestmark = pytest.mark.filterwarnings("ignore::flopcore.IncompleteCountWarning")


def ones(*shape):
    return paddle.ones(shape)


def ids(*shape):
    return paddle.zeros(shape, "int64")


def size(x, axis):
    return paddle.shape(x)[axis]


def resized(x):
    sizes = paddle.shape(x)
    sizes[2] = sizes[3] + 1
    return F.interpolate(x, sizes[2:])


def anchors(x):
    rows = paddle.arange(0.5, size(x, 2).astype("float32"))
    return paddle.stack(paddle.meshgrid(rows, paddle.linspace(0, 1, size(x, 3).astype("int32"))))


def overwritten(x):
    x = x.clone()
    x[:, 1:3] = 0
    return x


# Each takes a tensor of N×4×H×W.
CASES = {
    "conv": lambda x: F.conv2d(x, ones(6, 2, 3, 2), None, (2, 1), [1, 0, 2, 1], (1, 2), 2),
    "conv same": lambda x: F.conv2d(x, ones(6, 4, 4, 4), stride=3, padding="SAME"),
    "conv valid": lambda x: F.conv2d(x, ones(4, 1, 3, 3), padding="VALID", groups=4),
    "nhwc": lambda x: F.conv2d(x.transpose([0, 2, 3, 1]), ones(6, 4, 3, 3), data_format="NHWC"),
    "conv3d": lambda x: F.conv3d(x.unsqueeze(2), ones(2, 4, 1, 3, 3), stride=2),
    "transposed": lambda x: F.conv2d_transpose(x, ones(4, 3, 3, 3), None, 2, 1, 1, groups=2),
    "transposed same": lambda x: F.conv2d_transpose(x, ones(4, 3, 3, 4), None, 2, "SAME"),
    "transposed 1d": lambda x: F.conv1d_transpose(x.flatten(2), ones(4, 3, 3), stride=2),
    "transposed 3d": lambda x: F.conv3d_transpose(x.unsqueeze(2), ones(4, 3, 2, 2, 2), stride=2),
    "pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "pool ceil": lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
    "pool ceil wide": lambda x: F.avg_pool2d(x, 2, 3, ceil_mode=True),
    "pool overhang": lambda x: F.max_pool2d(x[:, :, :2], 3, 2),
    "pool same": lambda x: F.max_pool2d(x, 3, 2, "SAME"),
    "pool mask": lambda x: F.max_pool2d(x, 3, 2, return_mask=True)[1],
    "pool mask ceil": lambda x: F.max_pool2d(x, 2, 2, 1, True, ceil_mode=True)[0],
    "pool 1d": lambda x: F.max_pool1d(x.flatten(2), 3),
    "pool adaptive": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    "scale": lambda x: F.interpolate(x, scale_factor=(0.7, 1.3), mode="bicubic"),
    "size": lambda x: F.interpolate(x, [size(x, 2) // 2, 5], mode="bilinear"),
    "size by float": lambda x: F.interpolate(x, (paddle.shape(x)[2:] * 0.75).astype("int32")),
    "size written": resized,
    "linear resize": lambda x: F.interpolate(x.flatten(2), [7], mode="linear", data_format="NCW"),
    "trilinear": lambda x: F.interpolate(x.unsqueeze(2), scale_factor=2, mode="trilinear"),
    "grid": lambda x: F.grid_sample(x, F.affine_grid(ones(size(x, 0), 2, 3), paddle.shape(x))),
    "shuffle": lambda x: F.pixel_shuffle(x, 2),
    "unfold": lambda x: F.unfold(x, [2, 3], 2, [1, 0, 2, 1]),
    "pad": lambda x: F.pad(x, [1, 2, 3, 4], "replicate"),
    "pad all": lambda x: F.pad(x, [0, 1, 0, 0, 2, 3, 1, 1]),
    "pad by size": lambda x: F.pad(x, paddle.stack([size(x, 2) % 4] * 4).astype("int32")),
    "reshape": lambda x: x.reshape([0, 2, -1, size(x, 3)]),
    "squeeze": lambda x: x[:, :1].unsqueeze([0, -1]).squeeze([0, 2]),
    "slice": lambda x: x[:, -1, 1:-2, size(x, 3) // 2 :],
    "stride": lambda x: x[:, ::-1, 1::2, -2:0:-3],
    "pick": lambda x: x[:, paddle.to_tensor([0, 2, 3])],
    "overwrite": overwritten,
    "split": lambda x: paddle.split(x, [2, -1, 1], 3)[1],
    "chunk": lambda x: paddle.chunk(x, 2, 1)[1],
    "unbind": lambda x: paddle.unbind(x, 1)[2],
    "concat": lambda x: paddle.concat([x, x[:, :, :2]], -2),
    "stack": lambda x: paddle.stack([x, x], -1),
    "expand": lambda x: x[:, :1].expand([3, -1, 5, -1, -1]),
    "expand as": lambda x: x[:, :1].expand_as(x),
    "tile": lambda x: x.tile([2, 1, size(x, 0)]),
    "repeat": lambda x: x.repeat_interleave(2, 3),
    "roll": lambda x: x.roll(1, 2).flip(3).tril(),
    "gather": lambda x: paddle.gather(x, paddle.arange(size(x, 2) - 2), 2),
    "gather nd": lambda x: paddle.gather_nd(x, ids(5, 3, 2)),
    "index select": lambda x: paddle.index_select(x, ids(3), -1),
    "take along": lambda x: paddle.take_along_axis(x, x.argmax(2, keepdim=True), 2, False),
    "top k": lambda x: paddle.topk(x, 3, 2)[1],
    "sort": lambda x: paddle.argsort(x) + paddle.cumsum(x, 1).astype("int64"),
    "one hot": lambda x: F.one_hot(x.argmax(1), 4),
    "reduce": lambda x: x.sum([1, -1], keepdim=True) + x.max(1).mean() + x.prod(1, True),
    "norms": lambda x: F.normalize(x) + paddle.logsumexp(x, 1, True) + x.std(1, keepdim=True),
    "where": lambda x: paddle.where(x[:, :1] > 0, x, x[:1]),
    "group norm": lambda x: F.instance_norm(F.group_norm(x, 2)),
    "matmul": lambda x: paddle.matmul(x, x[0, 0], transpose_y=True) @ x[0, 0, :, 0],
    "bmm": lambda x: paddle.bmm(x[0], x[0].transpose([0, 2, 1])),
    "addmm": lambda x: paddle.addmm(ones(1, 1), x[0, 0], x[0, 0].t()),
    "einsum": lambda x: paddle.einsum("nchw,ncvw->nhv", x, x),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.transpose([0, 2, 3, 1])] * 3),
    "anchors": anchors,
    "made": lambda x: paddle.eye(size(x, 2)) + paddle.rand([size(x, 0), size(x, 2), 1]),
    "prior box": lambda x: ops.prior_box(x, x, [2.0], [4.0], [2.0, 0.5, 3.0], flip=True)[0],
    "box coder": lambda x: ops.box_coder(x[0, :, 0].t(), [1.0] * 4, x[0, :, :, 0].t()),
    "regions": lambda x: ops.roi_align(
        x[:1], x[0, 0, :, :4], paddle.shape(x)[2:3].astype("int32"), (2, 3), sampling_ratio=2
    ),
}  # fmt: skip


class Function(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("name", CASES)
def test_an_operator_has_its_kernels_shape_and_the_live_macs(name, new_program):
    with new_program() as program:
        CASES[name](paddle.static.data("x", [None, 4, None, None])).astype("float64")
    for shape in (2, 4, 9, 12), (3, 4, 10, 7):
        report = flopcore.count(program, shape)
        assert report.layers[0].output_shapes[-1] == tuple(CASES[name](paddle.ones(shape)).shape)
        live = flopcore.count(Function(CASES[name]), shape, mode="real")
        assert (report.macs, report.complete) == (live.macs, live.complete)

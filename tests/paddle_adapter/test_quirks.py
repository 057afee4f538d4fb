"""What only Paddle has: layouts, compiled and custom functions, sparse and fused operators."""

import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.incubate import nn as incubate

import flopcore
from flopcore import Cost
from tests.contract.kit import EARLY_PADDLE
from tests.paddle_adapter.helpers import count, function, ints, net, weight

later_releases = pytest.mark.skipif(EARLY_PADDLE, reason="this Paddle does not have it")


def test_channels_last_costs_the_same():
    def build(layout):
        options = {"data_format": layout}
        return nn.Sequential(
            nn.Conv2D(3, 4, 3, **options),
            nn.BatchNorm2D(4, **options),
            nn.MaxPool2D(2, **options),
            nn.Conv2DTranspose(4, 2, 2, 2, **options),
            nn.AdaptiveAvgPool2D(2, **options),
        )

    first, last = count(build("NCHW"), (2, 3, 8, 10)), count(build("NHWC"), (2, 8, 10, 3))
    assert first.by_op == last.by_op
    assert last.macs == 2 * 6 * 8 * 4 * 27 + 2 * 3 * 4 * 4 * 2 * 4


def test_a_convolutions_rule_goes_by_its_name():
    model = nn.Sequential(nn.Conv2D(1, 1, 1), nn.Flatten(1, 2), nn.Conv1D(2, 1, 1))
    assert count(model, (1, 1, 2, 2), rules={"conv2d": lambda _: Cost(100)}).macs == 100 + 4


@pytest.mark.parametrize("mode", ["auto", "real"])
@pytest.mark.parametrize("kernel", [5, 9])
def test_a_kernel_larger_than_its_input_is_refused(mode, kernel):
    """Paddle itself might divide by zero, or corrupt the heap."""
    with pytest.raises(flopcore.ModelError, match=f"window of {kernel}"):
        flopcore.count(nn.Conv2D(3, 4, kernel), (1, 3, 4, 4), mode=mode)


def test_truth_tests_give_booleans():
    model = function(lambda x: paddle.where(x.any(1) & x.all(1), x[:, 0], x[:, 1]) * 2)
    assert count(model, (3, 4)).flops == 3


def test_box_decoding():
    size = paddle.to_tensor([[64, 64]], "int32")
    decode = function(lambda x: paddle.vision.ops.yolo_box(x, size, [10, 13], 2, 0.01, 32))
    assert count(decode, (1, 7, 2, 2)).flops == 4 * (25 + 2 * 2)


def test_same_padding():
    report = count(nn.Conv2D(3, 4, 3, stride=2, padding="SAME"), (1, 3, 7, 7))
    assert report.macs == 4 * 4 * 4 * 27


def test_batch_norm_with_an_activation():
    report = count(nn.BatchNorm(3, act="hard_swish"), (2, 3, 4, 4))
    assert report.by_op == {"activation": Cost(0, 96), "norm": Cost(0, 192)}


def test_spectral_norms_vectors_are_not_parameters():
    assert count(nn.SpectralNorm([3, 4]), (3, 4)).params == 0
    frozen = nn.utils.weight_norm(nn.Linear(3, 4, bias_attr=False))
    frozen.weight_v.stop_gradient = True
    assert count(frozen, (1, 3)).params == 12 + 3


@later_releases
def test_the_pytorch_style_layers():
    linear = count(paddle.compat.nn.Linear(4, 2), (3, 4))
    assert linear.by_op == {"matmul": Cost(24, 54)}
    attention = count(paddle.compat.nn.MultiheadAttention(8, 2, batch_first=True), [(1, 3, 8)] * 3)
    assert attention.macs == 4 * 3 * 64 + 2 * 9 * 8
    assert attention[""]._attention


def test_attention_with_a_cache_and_a_subclass():
    class Rotating(nn.MultiHeadAttention):
        def _prepare_qkv(self, *args):
            q, k, v = super()._prepare_qkv(*args)
            return q @ paddle.eye(4), k, v

    assert count(Rotating(8, 2), (1, 3, 8)).macs == 4 * 3 * 64 + 2 * 9 * 8 + 6 * 16
    layer = nn.MultiHeadAttention(8, 2)
    cache = layer.Cache(paddle.ones([1, 2, 4, 4]), paddle.ones([1, 2, 4, 4]))
    assert count(layer, (1, 1, 8), kwargs={"cache": cache}).macs == 4 * 64 + 2 * 5 * 8


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static_after_it_has_compiled(full_graph, capfd):
    def build():
        layers = nn.Conv1D(2, 4, 1), nn.LSTM(3, 2)
        return nn.Sequential(*layers) if full_graph else nn.Sequential(layers[0])

    expected = count(build(), (1, 2, 3))
    model, x = paddle.jit.to_static(build(), full_graph=full_graph), paddle.ones([1, 2, 3])
    model.eval()
    before = model(x)[0].numpy()
    capfd.readouterr()
    assert count(model, (1, 2, 3)).layers == expected.layers
    assert capfd.readouterr() == ("", "")
    assert np.array_equal(model(x)[0].numpy(), before)


def test_static_mode_is_left_on():
    model = nn.Linear(4, 2)
    paddle.enable_static()
    try:
        assert count(model, (3, 4)).macs == 24
        assert not paddle.in_dynamic_mode()
    finally:
        paddle.disable_static()


def test_data_parallel():
    with pytest.warns(UserWarning, match="single"):
        model = paddle.DataParallel(nn.Linear(4, 2))
    assert count(model, (3, 4))["_layers"].macs == 24


class RoundThrough(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.detach().round()

    @staticmethod
    def backward(context, gradient):
        return gradient


def test_a_gradient_passes_through_a_py_layer():
    model = nn.Sequential(
        nn.Linear(4, 4), function(lambda x: RoundThrough.apply(x)), nn.Linear(4, 4)
    )
    assert count(model, (3, 4))["1"].flops == 12
    assert count(model, (3, 4), training=True).backward_macs == 48 + 96


def test_a_gradient_taken_in_the_forward_pass_is_reported():
    def forward(self, x):
        x.stop_gradient = False
        return paddle.grad(self.fc(x).sum(), x)

    with pytest.warns(flopcore.IncompleteCountWarning):
        report = flopcore.count(net(forward, fc=nn.Linear(4, 2)), (3, 4))
    assert (report.mode, list(report.uncounted)) == ("real", ["backward pass"])


def test_sparse_products_count_stored_values():
    matrix = paddle.eye(6).to_sparse_csr()
    model = function(lambda x: paddle.sparse.matmul(matrix, x))
    assert flopcore.count(model, (6, 5), mode="shapes").macs == 30
    assert (
        flopcore.count(function(lambda x: paddle.sparse.nn.functional.relu(matrix)), (1,)).flops
        == 6
    )


def test_quantisation_aware_training_adds_no_parameters():
    model = nn.quant.quant_layers.QuantizedLinear(
        nn.Linear(4, 2), activation_quantize_type="moving_average_abs_max"
    )
    before = {name: value.tolist() for name, value in model.state_dict().items()}
    report = flopcore.count(model, (3, 4), training=True)
    assert (report.macs, report.params) == (24, 10)
    assert {name: value.tolist() for name, value in model.state_dict().items()} == before


def test_weight_only_linear():
    packed, scale = paddle.ones([64, 32], "int8"), paddle.ones([64], "float16")
    model = function(lambda x: nn.quant.weight_only_linear(x, packed, None, scale, arch=80))
    assert flopcore.count(model, (3, 32), dtype="float16").macs == 3 * 32 * 64


@later_releases
def test_fused_linear():
    assert flopcore.count(incubate.FusedLinear(4, 2), (3, 4)).by_op == {"matmul": Cost(24, 54)}


def test_fused_layers_count_from_shapes():
    plain = flopcore.count(nn.TransformerEncoderLayer(16, 2, 32), (2, 5, 16), training=True)
    fused = incubate.FusedTransformerEncoderLayer(16, 2, 32)
    report = flopcore.count(fused, (2, 5, 16), training=True)
    assert (report.by_op, report.backward_macs) == (plain.by_op, plain.backward_macs)


def test_fused_functions_cost_their_parts():
    fused = incubate.functional
    x = (2, 4, 2, 8)
    assert flopcore.count(function(fused.swiglu), x).flops == 2 * 64
    assert flopcore.count(function(lambda x: fused.fused_dropout_add(x, x)), x).flops == 2 * 128
    assert flopcore.count(function(fused.fused_rotary_position_embedding), x).flops == 3 * 128 + 64
    norm = function(lambda x: fused.fused_rms_norm(x, paddle.ones([8]), None, 1e-6, 3))
    assert flopcore.count(norm, x).flops == 4 * 128


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.set_value(np.zeros((2, 2), np.float32)),
        lambda w: setattr(w, "data", paddle.zeros([2, 2])),
        lambda w: w.data.zero_(),
        lambda w: w.reshape([4]).scale_(3.0),
        lambda w: w.reshape_([4]),
        lambda w: w.copy_(paddle.zeros([2, 2]), True),
        lambda w: paddle.assign(paddle.zeros([2, 2]), w),
        lambda w: paddle.zeros([2, 2])._share_buffer_to(w),
        pytest.param(lambda w: paddle.matmul(w, w, out=w), marks=later_releases),
        lambda w: w.get_tensor().set(np.zeros((2, 2), np.float32), paddle.CPUPlace()),
        lambda w: w.uniform_(),
    ],
)
def test_writes_to_weights_are_undone(write):
    def forward(self, x):
        with paddle.no_grad():
            write(self.w)

    model = net(forward, w=weight(2, 2))
    before = model.w.tolist()
    for mode in "auto", "real":
        flopcore.count(model, (1,), mode=mode)
        assert (model.w.tolist(), model.w.stop_gradient) == (before, False)


def test_a_layer_that_builds_itself_on_its_first_call():
    class Late(nn.Layer):
        def forward(self, x):
            if not self._sub_layers:
                self.fc = nn.Linear(x.shape[-1], 2)
            return self.fc(x)

    model = Late()
    assert count(model, (3, 4)).macs == 24
    assert model(paddle.ones([3, 4])).shape == [3, 2]


def test_a_loaded_program_inside_a_live_model_is_reported(tmp_path):
    path = str(tmp_path / "model")
    exported = nn.Linear(3, 3)
    with flopcore.counting(exported) as run:
        paddle.jit.save(exported, path, [paddle.static.InputSpec([None, 3])])
    assert run.report.macs == 0
    model = nn.Sequential(paddle.jit.load(path), nn.Linear(3, 2))
    with pytest.warns(flopcore.IncompleteCountWarning):
        report = flopcore.count(model, (2, 3))
    assert (report.macs, report.uncounted) == (12, {"run_program": ["0"]})


def test_quantisation_statistics_stay_statistics_after_a_training_pass():
    from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver

    observer = FakeQuanterWithAbsMaxObserver()
    config = paddle.quantization.QuantConfig(activation=observer, weight=observer)
    model = paddle.quantization.QAT(config).quantize(paddle.nn.Sequential(paddle.nn.Linear(4, 3)))
    model(paddle.ones([2, 4])).sum().backward()
    report = count(model, (2, 4))
    assert (report.params, report.trainable_params) == (15, 15)


def test_legacy_nms_is_free():
    def detect(boxes, scores):
        settings = {
            "background_label": -1, "score_threshold": 0.1, "nms_top_k": 4, "keep_top_k": 4,
            "normalized": True, "post_threshold": 0.1, "use_gaussian": False,
        }  # fmt: skip
        attributes = [item for pair in settings.items() for item in pair]
        return paddle._legacy_C_ops.matrix_nms(boxes, scores, *attributes)

    assert flopcore.count(function(detect), [(1, 5, 4), (1, 2, 5)], strict=True).flops == 0


ODD_SETTINGS = """
import numpy as np, paddle, flopcore

def outcome(body, mode):
    model = type("Net", (paddle.nn.Layer,), {"forward": lambda _, x: body(x)})()
    try:
        return flopcore.count(model, (2, 3, 4), mode=mode)[""].output_shapes
    except flopcore.ModelError:
        return None

T = paddle.to_tensor
calls = [
    lambda x, axes: paddle.amax(x, axes), lambda x, axes: paddle.amin(x, axis=axes),
    lambda x, axes: paddle.all(x > 0, axes), lambda x, axes: paddle.any(x > 0, axes),
    lambda x, axes: paddle.logsumexp(x, axes), lambda x, axes: paddle.roll(x, 1, axes),
    lambda x, axes: paddle.flip(x, axes), lambda x, axes: paddle.transpose(x, axes),
    lambda x, axes: paddle.strided_slice(x, axes, [0], [1], [1]),
]
# The first four have values that a count from shapes knows.
settings = [
    lambda x: np.array([1]), lambda x: np.array([2, 0, 1]), lambda x: range(3), lambda x: [T(1)],
    lambda x: np.array([9]), lambda x: T([9]), lambda x: np.array([[1]]), lambda x: np.ones(3),
    lambda x: np.array([], int), lambda x: T(1.0), lambda x: (x.sum() * 0).astype("int64"),
]
for call in calls:
    for at, setting in enumerate(settings):
        body = lambda x: call(x, setting(x))
        shapes = outcome(body, "shapes")
        if at < 4 and (call is not calls[7] or at in (1, 2)) and (real := outcome(body, "real")):
            assert shapes == real, (calls.index(call), at, shapes, real)
print("alive")
"""


def test_axes_of_any_kind_do_not_kill_the_process():
    run = subprocess.run([sys.executable, "-c", ODD_SETTINGS], capture_output=True, text=True)
    assert run.stdout.split() == ["alive"], run.stderr[-500:]


@pytest.mark.skipif(paddle.is_compiled_with_xpu(), reason="this build has the device")
def test_a_device_that_the_build_lacks_is_an_error():
    before = dict(vars(paddle.XPUPlace))
    with pytest.raises(flopcore.ModelError, match="not compiled with XPU"):
        flopcore.count(function(lambda x: x.to(paddle.XPUPlace(0))), (2,))
    assert vars(paddle.XPUPlace) == before


@later_releases
@pytest.mark.parametrize(
    ("name", "axis", "shape"),
    [("gather", 1, (4, 1)), ("gather", 0, (1, 0)), ("index_select", 0, (1, 0))],
)
def test_selecting_from_an_empty_tensor_checks_no_index(name, axis, shape):
    model = function(lambda x: getattr(paddle, name)(x[:, :0], ints([9]), axis))
    assert count(model, (4, 8))[""].output_shapes == (shape,)


def test_a_to_static_method_counts_with_its_layer():
    class Encoder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(8, 4)

        @paddle.jit.to_static
        def encode(self, x):
            return self.fc(x)

    model = Encoder()
    report = flopcore.count(model.encode, (2, 8))
    assert (report["fc"].macs, report.params) == (64, 36)

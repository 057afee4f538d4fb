"""Models that hold their layers, weights and caches in odd ways, or that change themselves."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn

import flopcore
from tests.paddle_adapter.helpers import count, function, ints, net, weight

modes = pytest.mark.parametrize("mode", ["auto", "real"])
# Of attention over 4 tokens of 8 features: four projections and two products.
ATTENTION = 4 * 4 * 8 * 8 + 2 * 4 * 4 * 8


def test_attention_that_is_no_sublayer_keeps_its_projections():
    model = net(lambda s, x: s.blocks[0](x), blocks=[nn.MultiHeadAttention(8, 2)])
    assert count(model, (1, 4, 8)).macs == ATTENTION
    student = nn.ReLU()
    with flopcore.counting(student) as run:
        student(model(paddle.ones([1, 4, 8])))
    assert run.report.macs == ATTENTION


def test_attention_with_a_function_for_a_projection():
    layer, matrix = nn.MultiHeadAttention(8, 2), paddle.eye(8)
    del layer.k_proj
    layer.k_proj = lambda x: x @ matrix
    assert count(layer, (1, 4, 8)).macs == ATTENTION


@pytest.mark.parametrize(
    "make", [paddle.zeros, lambda shape: paddle.to_tensor(np.zeros(shape, "f"))]
)
def test_a_cache_that_was_filled_in_place_does_not_pass_for_zeros(make):
    cache = []

    def forward(self, x):
        if not cache:
            cache.append(make([2, 2]))
            cache.append(cache[0].reshape([4]))
            cache[0][:] = x @ self.w
        return x @ cache[0]

    model, x = net(forward, w=weight(2, 2)), paddle.ones([1, 2])
    assert flopcore.count(model, (1, 2)).mode == "shapes"
    with pytest.raises(RuntimeError, match="holds no memory"):
        model(x)
    assert np.isnan(cache[1].numpy()).all()
    assert flopcore.count(model, (1, 2)).macs == 4


def test_a_global_that_was_written_to_stays_usable():
    outside = paddle.ones([1, 2])
    flopcore.count(function(lambda x: outside.add_(x)), (1, 2))
    assert outside.tolist() == [[1, 1]]


@pytest.mark.parametrize("read", [copy.deepcopy, lambda z: np.array(z.get_tensor())])
def test_every_read_of_an_overwritten_tensor_is_noticed(read):
    def forward(self, x):
        z = paddle.zeros([1, 2])
        z[:] = x.abs() + 1
        return self.fc(x) if read(z).sum() > 0 else x

    report = flopcore.count(net(forward, fc=nn.Linear(2, 3)), (1, 2))
    assert (report.mode, report.macs) == ("real", 6)


@pytest.mark.parametrize("frozen", [True, False])
def test_freezing_everything_or_nothing_changes_no_count(frozen):
    low_rank = net(lambda s, x: x @ s.weight_u @ s.weight_v, weight_u=weight(4, 1))
    low_rank.weight_v = weight(1, 4)
    normed = nn.utils.spectral_norm(nn.Linear(4, 4))
    model = nn.Sequential(nn.BatchNorm1D(4), nn.BatchNorm(4), low_rank, normed)
    for parameter in model.parameters():
        parameter.stop_gradient = frozen
    assert count(model, (3, 4)).params == 8 + 8 + 8 + 20
    flopcore.count(model[:2], (3, 4), training=True, mode="real")
    assert model[0]._mean.tolist() == model[1]._mean.tolist() == [0] * 4


def test_constants_in_place_of_weights_are_no_parameters():
    bare = nn.SyncBatchNorm(4, weight_attr=False, bias_attr=False)
    assert flopcore.count(bare, (2, 4, 2, 2)).params == 0
    with paddle.LazyGuard():
        cell = nn.GRUCell(8, 8, bias_ih_attr=False, bias_hh_attr=False)
    assert flopcore.count(cell, (2, 8)).params == 2 * 3 * 8 * 8


def test_lengths_that_come_from_activations_need_a_real_run():
    def forward(self, x):
        return self.lstm(x, sequence_length=(x[..., 0] > -99).astype("int64").sum(1) // 2)

    report = flopcore.count(net(forward, lstm=nn.LSTM(8, 8)), (2, 6, 8))
    assert (report.mode, report.macs) == ("real", 2 * 3 * 4 * 8 * 16)


def test_an_axis_that_comes_from_activations_needs_a_real_run():
    model = function(lambda x: paddle.gather(x, ints([0]), x.argmax() * 0 + 2) * 2)
    assert flopcore.count(model, (2, 4, 8))[""].output_shapes == ((2, 4, 1),)


@pytest.mark.parametrize("multiply", [lambda x, w: x @ w, lambda x, w: paddle.matmul(x, w)])
def test_a_product_in_a_standing_pool_is_reported(multiply):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        model = net(lambda s, x: pool.submit(multiply, x, s.w).result(), w=weight(2, 2))
        with pytest.warns(flopcore.IncompleteCountWarning):
            assert list(flopcore.count(model, (1, 2)).uncounted) == ["work in another thread"]


@pytest.mark.parametrize(
    ("between", "products"),
    [
        (lambda x: x.astype("int64").astype("float32"), 1),
        (lambda x: (x > 0).astype("float32"), 1),
        (lambda x: paddle.to_tensor(x, stop_gradient=False), 2),
        (copy.deepcopy, 2),
        (lambda x: (x.register_hook(abs).remove(), x.retain_grads(), x)[-1], 3),
    ],
)
def test_where_a_gradient_stops(between, products):
    """The last layer's weight, then its input, then the first layer's weight."""
    model = nn.Sequential(nn.Linear(8, 8), function(between), nn.Linear(8, 8))
    assert count(model, (2, 8), training=True).backward_macs == products * 2 * 8 * 8


@modes
def test_a_cast_of_the_weights_is_undone(mode):
    model = net(lambda s, x: s.fc.to(dtype="float64")(x.astype("float64")), fc=nn.Linear(2, 2))
    before = model.fc.weight.tolist()
    flopcore.count(model, (1, 2), mode=mode)
    assert (model.fc.weight.dtype, model.fc.weight.tolist()) == (paddle.float32, before)


def test_a_backward_pass_in_forward_leaves_gradients_as_they_were():
    model = net(lambda s, x: s.fc(x).sum().backward(), fc=nn.Linear(2, 2))
    model.fc.bias.sum().backward()
    with pytest.warns(flopcore.IncompleteCountWarning):
        flopcore.count(model, (3, 2))
    assert model.fc.weight.grad is None
    assert model.fc.bias.grad.tolist() == [1, 1]


def test_no_stand_in_is_left_on_a_weight():
    model = net(lambda s, x: setattr(s.w, "last_input", x), w=weight(2))
    flopcore.count(model, (2,))
    assert not hasattr(model.w, "last_input")


MASK = np.eye(4, dtype="float32")


@pytest.mark.parametrize(
    "pruned", [lambda w: w * paddle.to_tensor(MASK), lambda w: paddle.to_tensor(w) * paddle.eye(4)]
)
def test_zeros_are_followed_through_to_tensor(pruned):
    model = net(lambda s, x: x @ pruned(s.w), w=weight(4, 4))
    assert count(model, (3, 4), skip_zeros=True).macs == 3 * 4


def test_zeros_that_an_activation_brings_back_from_numpy_are_not_pruning():
    def forward(self, x):
        return x @ (self.w * paddle.to_tensor(x.numpy() * 0))

    assert flopcore.count(net(forward, w=weight(4, 4)), (4, 4), skip_zeros=True).macs == 64


def test_a_tensordot_that_sums_nothing_is_element_wise():
    report = count(function(lambda x: paddle.tensordot(x, x, 0)), (2, 3))
    assert (report.macs, report.flops) == (0, 36)


def unpickled(model):
    """Give it plain tensors for parameters, as pickle does in the releases that can."""
    for layer in model.sublayers(include_self=True):
        for name, parameter in layer._parameters.items():
            plain = paddle.to_tensor(parameter.numpy(), stop_gradient=parameter.stop_gradient)
            layer._parameters[name] = plain
    return model


def test_parameters_that_are_plain_tensors():
    def forward(self, x):
        return self.linear(x) + (self.query @ self.linear.weight)

    model = net(forward, linear=nn.Linear(8, 4), query=weight(1, 8))
    model.linear.weight.set_value(np.eye(8, 4, dtype="f"))
    plain, x = unpickled(copy.deepcopy(model)), paddle.ones([2, 8])
    report = count(plain, (2, 8), training=True)
    assert (report.macs, report.backward_macs, report.trainable_params) == (96, 128, 44)
    # Three rows meet the four weights that are not zero.
    assert count(plain, (2, 8), skip_zeros=True).macs == 12
    with flopcore.counting(plain) as run:
        plain(x).sum().backward()
    assert (run.report.macs, run.report.backward_macs) == (96, 128)
    first, second = (flopcore.estimate(one, (2, 8), training=True) for one in (model, plain))
    assert first.memory == second.memory


@pytest.fixture(params=[{"FLAGS_check_nan_inf": True}, {"FLAGS_use_stride_kernel": False}], ids=str)
def flags(request):
    before = paddle.get_flags(list(request.param))
    paddle.set_flags(request.param)
    yield request.param
    paddle.set_flags(before)


def with_filler(x):
    small = paddle.zeros([2, 8]).add_(x)
    return small + paddle.ones([3000, 3000]).reshape([-1, 8])[:2]


def test_flags_that_forbid_a_filler(flags, capfd):
    model = function(with_filler)
    assert flopcore.count(model, (2, 8), mode="shapes").flops == 2 * 16
    assert flopcore.estimate(model, (2, 8)).report.mode == "shapes"
    assert paddle.get_flags(list(flags)) == flags
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("calls", [1, 2])
def test_ctrl_c_as_such_a_flag_is_set_or_put_back(flags, calls, monkeypatch):
    original, seen = paddle.set_flags, []

    def set_flags(values):
        ours = flags.keys() <= values.keys()
        seen.extend([values] * ours)
        if not (ours and len(seen) == calls == 2):
            original(values)
        if ours and len(seen) == calls:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(paddle, "set_flags", set_flags)
        flopcore.count(function(with_filler), (2, 8))
    assert paddle.get_flags(list(flags)) == flags

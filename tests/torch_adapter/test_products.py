import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import flopcore
from tests.torch_adapter.helpers import Function, count_both

MATRIX_SPELLINGS = {
    "operator": lambda x, w: x @ w,
    "reflected": lambda x, w: w.__rmatmul__(x),
    "method": lambda x, w: x.matmul(w),
    "keywords": lambda x, w: torch.matmul(input=x, other=w),
    "linalg": torch.linalg.matmul,
    "mm": lambda x, w: x.flatten(0, 1).mm(w),
    "out": lambda x, w: torch.mm(x.flatten(0, 1), w, out=x.new_empty(10, 3)),
    "bmm": lambda x, w: torch.bmm(x, w.expand(2, -1, -1)),
    "addmm": lambda x, w: torch.addmm(w[0], x.flatten(0, 1), w),
    "addmm_": lambda x, w: x.new_zeros(10, 3).addmm_(x.flatten(0, 1), w),
    "baddbmm": lambda x, w: torch.baddbmm(w[0], x, w.expand(2, -1, -1), beta=0, alpha=2),
    "addbmm": lambda x, w: torch.addbmm(w[0], x, w.expand(2, -1, -1)),
    "mv": lambda x, w: [torch.mv(w.T, row) for row in x.flatten(0, 1)],
    "addmv": lambda x, w: [torch.addmv(w[0], w.T, row) for row in x.flatten(0, 1)],
    "dot": lambda x, w: [row.dot(column) for row in x.flatten(0, 1) for column in w.T],
    "vdot": lambda x, w: [row.vdot(column) for row in x.flatten(0, 1) for column in w.T],
    "linear": lambda x, w: F.linear(x, w.T),
    "einsum": lambda x, w: torch.einsum("bti,io->bto", x, w),
    "implicit einsum": lambda x, w: torch.einsum("...i, io", [x, w]),
    "sublist einsum": lambda x, w: torch.einsum(x, [0, 1, 2], w, [2, 3], [0, 1, 3]),
    "tensordot": lambda x, w: torch.tensordot(x, w, dims=1),
    "inner": lambda x, w: torch.inner(x, w.T),
    "vecdot": lambda x, w: torch.linalg.vecdot(x[:, :, None], w.T),
    "multi_dot": lambda x, w: torch.linalg.multi_dot([x.flatten(0, 1), w]),
    "aten": lambda x, w: torch.ops.aten.matmul.default(x, w),
    "conv1d": lambda x, w: F.conv1d(x.mT, w.T[..., None]),
    "conv_tbc": lambda x, w: torch.conv_tbc(x, w[None], w[0]),
    "vmap": lambda x, w: torch.vmap(lambda row: row @ w)(x),
}


@pytest.mark.parametrize("spelling", MATRIX_SPELLINGS)
def test_every_spelling_of_a_product(spelling):
    model = Function(MATRIX_SPELLINGS[spelling], (7, 3))
    assert count_both(model, (2, 5, 7)).macs == 2 * 5 * 7 * 3


@pytest.mark.parametrize(
    ("function", "macs", "flops"),
    [
        (lambda x: x[:, None] @ x[None], 36, 72),
        (lambda x: torch.outer(x, x), 0, 36),
        (lambda x: torch.einsum("i,j->ij", x, x), 0, 36),
        (lambda x: torch.tensordot(x, x, dims=0), 0, 36),
        (lambda x: torch.einsum("i->", x), 0, 6),
    ],
)
def test_only_a_matmul_counts_with_nothing_to_sum(function, macs, flops):
    report = count_both(Function(function), (6,))
    assert (report.macs, report.flops) == (macs, flops)


def test_einsum_takes_its_cheapest_order():
    model = Function(lambda x, a, b: torch.einsum("ij,jk,k->i", a, b, x), (30, 20), (20, 10))
    assert count_both(model, (10,)).macs == 20 * 10 + 30 * 20


def test_forward_mode_gradient_adds_its_products():
    # d(x wᵀ) = dx wᵀ + x dwᵀ
    model = Function(lambda x, w: torch.func.jvp(F.linear, (x, w), (x, w)), (3, 7))
    assert count_both(model, (5, 7)).macs == 3 * 5 * 7 * 3


def test_bilinear():
    assert count_both(nn.Bilinear(5, 4, 3), [(2, 5), (2, 4)]).macs == 2 * 3 * (5 * 4 + 4)


def test_complex_product_is_eight_flops_a_mac():
    report = count_both(nn.Linear(4, 3, bias=False, dtype=torch.complex64), (2, 4))
    assert (report.macs, report.flops) == (24, 8 * 24)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("multiply", [torch.sparse.mm, torch.mm, torch.matmul])
def test_sparse_product_counts_stored_values(layout, multiply):
    adjacency = torch.eye(8).to_sparse(layout=layout)
    assert count_both(Function(lambda x: multiply(adjacency, x)), (8, 5)).macs == 8 * 5


def test_grouped_product():
    offsets = torch.tensor([8, 32], dtype=torch.int32)
    model = Function(lambda x, w: torch._grouped_mm(x, w, offsets), (2, 16, 8))
    assert count_both(model, (32, 16)).macs == 32 * 16 * 8


@pytest.mark.parametrize("bias", [True, False])
def test_deformable_convolution(bias):
    layer = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, bias=bias)
    report = count_both(layer, [(1, 4, 5, 5), (1, 18, 5, 5), (1, 9, 5, 5)])
    samples = 25 * 4 * 9
    assert report.macs == samples * 6
    assert report.flops == 2 * report.macs + samples * (8 + 1) + bias * 25 * 6


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("normalise", [parametrizations.weight_norm, nn.utils.weight_norm])
def test_weight_norm(normalise):
    report = count_both(normalise(nn.Linear(6, 4)), (3, 6))
    assert (report.macs, report.params) == (3 * 6 * 4, 6 * 4 + 4 + 4)


def test_direct_forward_is_charged_to_the_caller():
    model = nn.Sequential(nn.Linear(6, 4))
    model.forward = lambda x: model[0].forward(x)
    report = count_both(model, (3, 6))
    assert (report[""].own_macs, report["0"].calls) == (72, 0)


@pytest.mark.parametrize("need_weights", [True, False])
def test_cross_attention_with_other_widths(need_weights):
    layer = nn.MultiheadAttention(16, 4, kdim=6, vdim=10, batch_first=True)
    shapes = [(2, 5, 16), (2, 7, 6), (2, 7, 10)]
    report = count_both(layer, shapes, kwargs={"need_weights": need_weights})
    assert report.macs == 2 * (2 * 5 * 16 * 16 + 7 * (6 + 10) * 16 + 2 * 5 * 7 * 16)


def test_padded_encoder_is_dense():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    padding = torch.arange(6).expand(2, 6) >= torch.tensor([[6], [3]])
    report = count_both(encoder, (2, 6, 16), kwargs={"src_key_padding_mask": padding})
    assert report.macs == 2 * 12 * (4 * 16 * 16 + 2 * 6 * 16 + 2 * 16 * 32)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_stacked_bidirectional_projected_lstm():
    layer = nn.LSTM(6, 8, num_layers=2, bidirectional=True, proj_size=3)
    per_token = 2 * sum(4 * 8 * (inputs + 3) + 8 * 3 for inputs in (6, 2 * 3))
    assert count_both(layer, (5, 2, 6)).macs == 10 * per_token
    assert count_both(layer, (5, 6)).macs == 5 * per_token


@pytest.mark.parametrize(("layer", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
def test_packed_sequence_counts_real_tokens(layer, gates):
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = layer(6, 8)

        def forward(self, x, lengths):
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            return pad_packed_sequence(self.rnn(packed)[0], batch_first=True)

    report = count_both(Packed(), [(2, 9, 6), torch.tensor([4, 9])])
    assert report.macs == 13 * gates * 8 * (6 + 8)


def test_extension_operator_is_reported_and_takes_a_rule():
    @torch.library.custom_op("flopcore_tests::mix", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    model = nn.Sequential(Function(mix))
    with pytest.warns(flopcore.IncompleteCountWarning, match="flopcore_tests::mix in '0'"):
        assert flopcore.count(model, (4, 4)).uncounted == {"flopcore_tests::mix": ["0"]}
    rules = {"flopcore_tests::mix": lambda call: flopcore.Cost(call.input_shapes[0][0] ** 3)}
    assert flopcore.count(model, (4, 4), rules=rules).macs == 64


@pytest.mark.parametrize("mode", ["shapes", "real"])
def test_a_convolution_whose_input_channels_are_all_pruned_costs_nothing(mode):
    layer = nn.Conv2d(1, 4, 3, bias=False)
    layer.weight = nn.Parameter(torch.ones(4, 0, 3, 3))
    report = flopcore.count(layer, args=(torch.ones(1, 0, 8, 8),), mode=mode)
    assert (report.macs, report.params, report.complete) == (0, 0, True)

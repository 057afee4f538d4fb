"""What other counters get wrong. Each figure is a product of the sizes beside it."""

import contextlib

import numpy as np
import pytest
import torch

import flopcore
from tests.contract.kit import EARLY_PADDLE, PADDLE, TORCH, count

TOKENS = (2, 16, 256)
PRODUCTS = {
    "operator": lambda fw, x, w: x @ w,
    "function": lambda fw, x, w: fw.matmul(x, w),
    "method": lambda fw, x, w: x.matmul(w),
    "linalg": lambda fw, x, w: fw.linalg.matmul(x, w),
    "keywords": lambda fw, x, w: fw.matmul(input=x, other=w),
    "mm": lambda fw, x, w: fw.mm(x.reshape([32, 256]), w),
    "bmm": lambda fw, x, w: fw.bmm(x, w.expand([2, 256, 64])),
    "addmm": lambda fw, x, w: fw.addmm(fw.ones([32, 64]), x.reshape([32, 256]), w),
    "baddbmm": lambda fw, x, w: fw.baddbmm(fw.ones([2, 16, 64]), x, w.expand([2, 256, 64])),
    "einsum": lambda fw, x, w: fw.einsum("bti,io->bto", x, w),
    "implicit einsum": lambda fw, x, w: fw.einsum("...i,io", x, w),
    "tensordot": lambda fw, x, w: fw.tensordot(x, w, 1),
    "inner": lambda fw, x, w: fw.inner(x, w.T),
    "multi_dot": lambda fw, x, w: fw.linalg.multi_dot([x.reshape([32, 256]), w]),
    "mv": lambda fw, x, w: [fw.mv(w.T, row) for row in x.reshape([32, 256])],
}


@pytest.mark.parametrize("spelling", PRODUCTS)
def test_work_outside_layers(kit, spelling):
    if kit is PADDLE and EARLY_PADDLE and spelling in ("linalg", "keywords"):
        pytest.skip("this Paddle has no such spelling")
    model = kit.net(lambda self, x: PRODUCTS[spelling](kit.fw, x, self.w), w=kit.weight(256, 64))
    assert count(model, TOKENS).macs == 524_288


def test_einsum_of_three_takes_the_cheapest_order(kit):
    model = kit.function(lambda a, b, v: kit.fw.einsum("ij,jk,k->i", a, b, v))
    assert count(model, [(8, 8), (8, 8), (8,)]).macs == 64 + 64


def test_an_inner_size_of_one_counts_but_an_outer_product_does_not(kit):
    assert count(kit.function(kit.fw.matmul), [(5, 1), (1, 7)]).macs == 35
    for outer in lambda a, b: kit.fw.outer(a, b), lambda a, b: kit.fw.einsum("i,j->ij", a, b):
        report = count(kit.function(outer), [(5,), (7,)])
        assert (report.macs, report.flops) == (0, 35)


def test_a_complex_mac_is_eight_flops(kit):
    report = count(kit.function(kit.fw.matmul), [(2, 3), (3, 4)], dtype="complex64")
    assert (report.macs, report.flops) == (24, 192)


@pytest.mark.parametrize(("key_heads", "causal"), [(4, False), (4, True), (2, False)])
def test_fused_attention(kit, key_heads, causal):
    if kit is PADDLE and EARLY_PADDLE and causal:
        pytest.skip("this Paddle has no causal attention on the CPU")
    model = kit.function(lambda q, k, v: kit.attention(q, k, v, is_causal=causal))
    report = count(model, [(2, 4, 16, 128), *[(2, key_heads, 16, 128)] * 2])
    scores = 2 * 4 * 16 * 16
    assert report.by_op == {"attention": flopcore.Cost(524_288, 1_048_576 + scores * (4 + causal))}


def test_built_in_attention(kit):
    report = count(kit.transformer("TransformerEncoderLayer", 256, 2, 512), TOKENS)
    assert report.macs == 17_039_360
    assert report["self_attn"].macs == 4 * 32 * 256 * 256 + 2 * 2 * 16 * 16 * 256


def test_recurrent_layer(kit):
    assert count(kit.recurrent("gru", 256, 256), TOKENS).macs == 12_582_912


def test_padding_of_a_packed_batch_is_free(kit):
    lstm = kit.recurrent("lstm", 256, 256)
    model = kit.net(lambda self, x: kit.run_packed(self.lstm, x, [16, 5]), lstm=lstm)
    assert count(model, TOKENS).macs == 11_010_048


def test_a_reused_layer(kit):
    model = kit.net(lambda self, x: self.fc(self.fc(self.fc(x))), fc=kit.linear(256, 256))
    report = count(model, (32, 256))
    assert (report.macs, report.params, report["fc"].calls) == (6_291_456, 65_792, 3)


def test_a_layer_with_two_parents(kit):
    shared = kit.linear(256, 256)
    report = count(kit.sequence(kit.sequence(shared, shared), kit.sequence(shared)), (32, 256))
    assert (report.macs, report.params) == (6_291_456, 65_792)
    assert (report["0"].macs, report["1"].macs) == (4_194_304, 2_097_152)


def test_tied_and_idle_weights_count_once(kit):
    first, second = kit.linear(8, 8, bias=False), kit.linear(8, 8, bias=False)
    second.weight = first.weight
    idle = kit.freeze(kit.linear(2, 3))
    report = count(kit.net(lambda s, x: s.b(s.a(x)), idle=idle, a=first, b=second), (1, 8))
    assert (report.params, report.trainable_params, report.param_bytes) == (73, 64, 292)
    assert [layer.name for layer in report.layers] == ["", "a", "b", "idle"]


def test_a_subclass_costs_what_it_runs(kit):
    class LowRank(kit.Linear):
        def forward(self, x):
            return super().forward(x) + x @ self.down @ self.up

    model = LowRank(256, 256)
    model.down, model.up = kit.weight(256, 32), kit.weight(32, 256)
    assert count(model, (32, 256)).macs == 2_621_440


def test_forward_called_directly_is_the_callers_work(kit):
    report = count(kit.net(lambda self, x: self.fc.forward(x), fc=kit.linear(4, 5)), (3, 4))
    assert (report[""].own_macs, report["fc"].calls) == (60, 0)


def test_transposed_convolution(kit):
    layer = kit.conv(2, 64, 16, 4, stride=2, padding=1, transposed=True)
    assert count(layer, (2, 64, 8, 8)).macs == 2_097_152


def test_a_bare_linear_counts_every_position(kit):
    report = count(kit.linear(256, 64), TOKENS)
    assert (report.macs, report.flops, report.params) == (524_288, 1_050_624, 16_448)


def test_unbatched_input():
    assert count(TORCH.conv(2, 3, 4, 3), (3, 8, 8)).macs == 36 * 4 * 27
    assert count(TORCH.recurrent("gru", 4, 5), (7, 4)).macs == 7 * 15 * 9


def test_running_statistics_are_not_parameters(kit):
    report = count(kit.ranked("BatchNorm", 2, 64), (1, 64, 2, 2))
    assert (report.params, report.trainable_params, report.flops) == (128, 128, 512)


def test_huge_totals_are_exact(kit):
    size = 2**18 + 1
    report = flopcore.count(kit.function(kit.fw.matmul), [(size, size), (size, size)])
    assert report.macs == size**3 > 2**53
    assert type(report.macs) is int


def test_four_arguments(kit):
    model = kit.net(lambda s, a, b, c, scale: s.fc(a + b + c) * scale, fc=kit.linear(4, 2))
    assert count(model, [(3, 4)] * 3, args=(2.0,)).flops == 24 + 48 + 6 + 6


def test_a_dict_of_arrays(kit):
    model = kit.net(lambda self, batch: self.fc(batch["x"][0]), fc=kit.linear(4, 2))
    assert count(model, args=({"x": [np.ones((3, 4))]},)).macs == 24


def test_keywords_only(kit):
    model = kit.net(lambda self, *, left, right: left @ right)
    report = count(model, {"left": (2, 3)}, kwargs={"right": kit.ones(3, 5)})
    assert (report.macs, report[""].input_shapes) == (30, ((2, 3), (3, 5)))


def test_token_ids_need_no_dtype(kit):
    model = kit.sequence(kit.nn.Embedding(10, 4), kit.linear(4, 2))
    assert count(model, (3, 5)).macs == count(model, (3, 5), dtype="int64").macs == 120


def test_ids_beside_features(kit):
    model = kit.net(lambda s, x, tokens: s.table(tokens) @ x, table=kit.nn.Embedding(10, 4))
    assert count(model, [(4, 2), (3, 5)]).macs == 120


def test_bfloat16(kit):
    model = kit.to_bfloat16(kit.sequence(kit.conv(2, 3, 4, 3), kit.nn.GELU(), kit.linear(6, 2)))
    report = flopcore.count(model, (1, 3, 8, 8), mode="shapes")
    assert (report.macs, report.param_bytes) == (36 * 4 * 27 + 24 * 12, 2 * (112 + 14))


def test_the_run_mode_changes_nothing(kit):
    def build():
        return kit.transformer("TransformerEncoderLayer", 16, 2, 32)

    expected = count(build(), (2, 4, 16)).by_op
    contexts = [kit.fw.no_grad(), kit.autocast(), contextlib.nullcontext()]
    for context in contexts + [torch.inference_mode()] * (kit is TORCH):
        model = build()
        with context:
            assert count(model, (2, 4, 16)).by_op == expected
    assert count(kit.compiled(build()), (2, 4, 16)).by_op == expected

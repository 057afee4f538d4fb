"""Random layer settings against counts that are made another way: mostly by running on ones."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.contract.kit import KITS, count

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)
small = st.integers(1, 3)


@seeded
@given(st.data(), small, small, small, small, st.booleans(), st.booleans())
def test_convolution(data, rank, groups, inputs, outputs, transposed, bias):
    kernel, stride, dilation = (data.draw(st.tuples(*[small] * rank)) for _ in range(3))
    size = data.draw(st.tuples(*[st.integers(7, 9)] * rank))
    padding = 0 if transposed else data.draw(st.integers(0, 2))
    shape, channels = (2, groups * inputs, *size), (groups * inputs, groups * outputs)
    geometry = {"stride": stride, "dilation": dilation, "groups": groups}
    # On ones, with the padding made of ones too, each MAC adds 1 to the sum of the output.
    weight = torch.ones(channels[not transposed], (inputs, outputs)[transposed], *kernel)
    padded = torch.ones(*shape[:2], *(length + 2 * padding for length in size))
    convolve = getattr(torch, f"conv{'_transpose' * transposed}{rank}d")
    result = convolve(padded.double(), weight.double(), **geometry)
    macs = int(result.sum())
    for kit in KITS:
        options = {"padding": padding, "transposed": transposed, "bias": bias, **geometry}
        report = count(kit.conv(rank, *channels, kernel, **options), shape, training=True)
        assert (report.macs, report.flops) == (macs, 2 * macs + bias * result.numel())
        assert (report.params, report.backward_macs) == (weight.numel() + bias * channels[1], macs)


@seeded
@given(st.lists(small, max_size=2), small, st.lists(small, max_size=1), st.lists(small, max_size=1))
def test_matmul(batch, inner, rows, columns):
    left = (*batch * bool(rows), *rows, inner)
    right = (*batch[-1:] * bool(columns), inner, *columns)
    macs = int((np.ones(left) @ np.ones(right)).sum())
    for kit in KITS:
        assert count(kit.function(kit.fw.matmul), [left, right]).macs == macs


@seeded
@given(st.data(), *[st.lists(st.sampled_from("abcd"), min_size=1, unique=True)] * 2)
def test_einsum(data, left, right):
    shared = [label for label in left if label in right]
    summed = data.draw(st.sets(st.sampled_from(shared))) if shared else set()
    output = sorted({*left, *right} - summed)
    equation = f"{''.join(left)},{''.join(right)}->{''.join(output)}"
    shapes = [tuple("abcd".index(label) + 2 for label in term) for term in (left, right)]
    products = int(np.einsum(equation, *map(np.ones, shapes)).sum())
    for kit in KITS:
        report = count(kit.function(lambda a, b, fw=kit.fw: fw.einsum(equation, a, b)), shapes)
        assert (report.macs, report.flops) == (
            (products, 2 * products) if summed else (0, products)
        )


@seeded
@given(small, st.integers(4, 9), small, small, st.sampled_from(["Max", "Avg"]))
def test_pooling(rank, length, kernel, stride, method):
    windows = len(range(0, length - kernel + 1, stride))
    bounds = [(at * length // kernel, -(-(at + 1) * length // kernel)) for at in range(kernel)]
    taps = sum(end - start for start, end in bounds)
    for kit in KITS:
        shape = (2, 3, *[length] * rank)
        fixed = count(kit.ranked(f"{method}Pool", rank, kernel, stride), shape)
        adaptive = count(kit.ranked(f"Adaptive{method}Pool", rank, kernel), shape)
        assert (fixed.flops, adaptive.flops) == (6 * (windows * kernel) ** rank, 6 * taps**rank)


@seeded
@given(st.sampled_from(["rnn", "gru", "lstm"]), small, small, small, st.booleans(), small)
def test_recurrent_layers_use_each_weight_once_per_token(cell, inputs, hidden, layers, both, steps):
    reference = KITS[0].recurrent(cell, inputs, hidden, layers, both)
    matrices = sum(one.numel() for one in reference.parameters() if one.dim() == 2)
    params = sum(one.numel() for one in reference.parameters())
    for kit in KITS:
        report = count(kit.recurrent(cell, inputs, hidden, layers, both), (2, steps, inputs))
        assert (report.macs, report.params) == (2 * steps * matrices, params)


@seeded
@given(small, small, small, small, small)
def test_attention_costs_its_written_out_products(batch, heads, group, queries, keys):
    q, k = np.ones((batch, heads * group, queries, 4)), np.ones((batch, heads * group, keys, 4))
    scores = q @ k.swapaxes(-1, -2)
    macs = int(scores.sum() + (np.ones_like(scores) @ k).sum())
    for kit in KITS:
        shapes = [q.shape, *[(batch, heads, keys, 4)] * 2]
        assert count(kit.function(kit.attention), shapes).macs == macs

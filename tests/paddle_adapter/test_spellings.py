"""A call costs the same however it is written."""

import inspect
import itertools
from operator import attrgetter

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import flopcore
from flopcore_paddle.operators.spellings import spelling_of
from tests.paddle_adapter.helpers import count, function, ints, net

ALIASES = {
    "x": ["input", "x1"], "y": ["other", "x2", "mat2", "vec2", "tensor"], "axis": ["dim"],
    "label": ["target"], "value": ["values"], "epsilon": ["eps"], "keepdim": ["keepdims"],
}  # fmt: skip
# Each function's arguments by name, from a 4×8 tensor, and its FLOPs.
CALLS = {
    "nn.functional.dropout": (lambda x: {"x": x, "p": 0.5, "axis": 0}, 32),
    "nn.functional.binary_cross_entropy_with_logits": (
        lambda x: {"logit": x, "label": x.detach(), "weight": x[0], "pos_weight": x[0].detach()},
        32 * (9 + 2),
    ),
    "nn.functional.margin_ranking_loss": (
        lambda x: {"input": x, "other": x[0], "label": x[0]},
        32 * (4 + 1),
    ),
    "nn.functional.cosine_embedding_loss": (
        lambda x: {"input1": x, "input2": x, "label": ints([1, -1, 1, 1])},
        32 * 6 + 4 * (5 + 3 + 1),
    ),
    "nn.functional.cross_entropy": (
        lambda x: {"input": x, "label": ints([0, 1, 2, 3]), "reduction": "none"},
        32 * 3 + 4,
    ),
    "nn.functional.normalize": (lambda x: {"x": x, "axis": 0, "epsilon": 1e-6}, None),
    "nn.functional.pairwise_distance": (lambda x: {"x": x[:1], "y": x, "p": 1}, None),
    "index_put": (
        lambda x: {"x": x, "indices": (ints([0, 1]),), "value": x[:2], "accumulate": True},
        16,
    ),
    "signal.istft": (
        lambda x: {"x": x[:3].astype("complex64"), "n_fft": 4, "window": paddle.ones([4])},
        None,
    ),
    "matmul": (lambda x: {"x": x[:2], "y": x, "transpose_y": True}, 2 * 2 * 8 * 4),
    "bmm": (lambda x: {"x": x[None], "y": x.T[None, :, :2]}, 2 * 4 * 8 * 2),
    "dot": (lambda x: {"x": x[0], "y": x[1]}, 16),
    "outer": (lambda x: {"x": x[0], "y": x[1, :3]}, 24),
    "amax": (lambda x: {"x": x, "axis": 1, "keepdim": True}, 32),
    "expand_as": (lambda x: {"x": x[:1], "y": x}, 0),
}


def spellings(called, names):
    """Yield how many arguments go by position, and the keyword of each other one in order."""
    parameters = list(inspect.signature(called).parameters)
    for given in range(len(names) + 1):
        if names[:given] == parameters[:given]:
            rest = names[given:]
            yield given, {name: name for name in reversed(rest)}
    for order in names, names[::-1]:
        for name in names:
            for alias in set(ALIASES.get(name, ())) - set(parameters):
                yield 0, {it: alias if it == name else it for it in order}
    yield 0, {name: ALIASES.get(name, [name])[0] for name in reversed(names)}


@pytest.mark.parametrize("path", CALLS)
def test_spellings_agree(path):
    (arguments, flops), find = CALLS[path], attrgetter(path)
    sample, linear = paddle.full([4, 8], 0.5), nn.Linear(8, 8)

    def call(x, given, keywords):
        values = arguments(x)
        named = {keyword: values[name] for name, keyword in keywords.items()}
        return find(paddle)(*itertools.islice(values.values(), given), **named)

    def figures(*spelling):
        model = net(lambda self, x: call(self.linear(x), *spelling), linear=linear)
        report = count(model, (4, 8), training=True)
        return report.flops, report.backward_macs, report.backward_flops, report[""].output_shapes

    names = list(arguments(sample))
    expected = figures(0, dict(zip(names, names, strict=True)))
    assert expected[1] >= 4 * 8 * 8
    assert flops is None or expected[0] == 2 * 4 * 8 * 8 + 32 + flops
    for spelling in spellings(find(paddle), names):
        try:
            call(sample, *spelling)
        except (TypeError, ValueError):
            # Each release has its own aliases.
            continue
        assert figures(*spelling) == expected, spelling


@pytest.mark.parametrize("mode", ["shapes", "real"])
def test_a_keyword_that_paddle_refuses_is_still_refused(mode):
    flopcore.count(function(lambda x: F.cosine_similarity(x, x, axis=0)), (4, 8), mode=mode)
    for options in {"dims": 0}, {"along": 0}:
        model = function(lambda x, options=options: F.cosine_similarity(x, x, **options))
        with pytest.raises(flopcore.ModelError, match="unexpected keyword"):
            flopcore.count(model, (4, 8), mode=mode)


def test_an_operator_without_a_signature_gets_the_usual_one():
    def operator(*args, **kwargs):
        return args, kwargs

    written = {"flip": True, "other": 2, "input": 1}
    spelling = spelling_of(operator, "unpublished", 0, *written)
    args, kwargs = spelling.bind((), written)
    assert (args, kwargs) == ((1, 2), {"flip": True})
    assert spelling.function(*args, **kwargs) == ((), written)


def test_a_constant_expanded_to_a_stand_in_keeps_its_values():
    def forward(x):
        keep = paddle.expand_as(y=x, x=paddle.to_tensor(np.arange(8) < 3))
        return x[keep].exp()

    assert count(function(forward), (4, 8)).flops == 4 * 3


def test_a_stand_in_is_whole_under_a_keyword_too():
    model = function(lambda x: paddle.distributed.unshard_dtensor(dist_tensor=x).exp())
    assert flopcore.count(model, (4, 8), mode="shapes").flops == 32


@pytest.mark.parametrize(
    ("name", "operands", "steps"),
    [("sinc", 1, 1), ("frac", 1, 1), ("nan_to_num", 1, 0), ("gammainc", 2, 1), ("gammaincc", 2, 1)],
)
def test_an_in_place_form_costs_what_the_plain_one_does(name, operands, steps):
    x = paddle.full([3, 4], 0.5)
    for owner, suffix in itertools.product((paddle, paddle.Tensor), ("", "_")):

        def forward(x, owner=owner, suffix=suffix):
            return getattr(owner, name + suffix)(x.clone(), *[x] * (operands - 1))

        assert count(function(forward), args=[x]).flops == 12 * steps
        assert flopcore.count(function(forward), args=[x], mode="real").flops == 12 * steps


@pytest.mark.parametrize("name", ["sinc_", "frac_"])
def test_a_gradient_passes_through_an_in_place_function(name):
    def forward(self, x):
        y = self.linear(x)
        getattr(y[:2], name)()
        return y

    report = count(net(forward, linear=nn.Linear(8, 8)), (4, 8), training=True)
    assert report.backward_flops == 2 * 4 * 8 * 8 + 32 + 16


@pytest.mark.skipif("out" not in inspect.signature(paddle.frac).parameters, reason="it has no out")
def test_a_remembered_function_still_writes_its_out():
    def forward(self, x):
        y, out = self.linear(x), x.clone()
        paddle.frac(y)
        paddle.frac(y, out=out)
        return out

    model = net(forward, linear=nn.Linear(8, 8))
    assert count(model, (4, 8), training=True).backward_macs == 4 * 8 * 8


def test_kl_div_takes_any_other_word_for_no_reduction():
    for word, steps in ("none", 3), ("NONE", 3), ("sum", 4), ("batchmean", 4):
        assert (
            count(function(lambda x, word=word: F.kl_div(x, x, word)), (4, 8)).flops == 32 * steps
        )


@pytest.mark.parametrize(
    ("name", "shapes", "macs"),
    [
        ("bmm", [(2, 3, 5), (2, 5, 7)], 2 * 3 * 5 * 7),
        ("mv", [(3, 5), (5,)], 3 * 5),
        ("mm", [(3, 5), (5, 7)], 3 * 5 * 7),
    ],
)
def test_a_products_name_is_not_taken_for_a_flag(name, shapes, macs):
    model = function(lambda x, y: getattr(paddle, name)(x, y, "product"))
    assert count(model, shapes).macs == macs

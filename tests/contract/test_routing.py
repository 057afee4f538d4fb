"""Experts without weights: a router's choices are assumed to be balanced, and nothing else is."""

import pytest

import flopcore
from tests.contract.kit import EARLY_PADDLE, PADDLE, TORCH

TOKENS, WIDTH, EXPERTS = 10, 16, 4


def top_two(kit, scores):
    return scores.topk(2)[1]


def best(kit, scores):
    return scores.argmax(-1)[:, None]


def sorted_two(kit, scores):
    return scores.argsort(-1, descending=True)[:, :2]


def mixture(kit, choose):
    def forward(self, x):
        chosen, results = choose(kit, self.router(x)), []
        for number, expert in enumerate(self.experts):
            rows = (chosen == number).nonzero()[:, 0]
            if len(rows):
                results.append(expert(x[rows]))
        return kit.fw.concat(results)

    experts = kit.List([kit.linear(WIDTH, WIDTH) for _ in range(EXPERTS)])
    return kit.net(forward, router=kit.linear(WIDTH, EXPERTS), experts=experts)


@pytest.mark.parametrize(("choose", "picks"), [(top_two, 2), (best, 1), (sorted_two, 2)])
@pytest.mark.parametrize("training", [False, True])
def test_it_equals_a_real_run(kit, choose, picks, training):
    real = flopcore.count(mixture(kit, choose), (TOKENS, WIDTH), training=training)
    with kit.weightless():
        model = mixture(kit, choose)
    report = flopcore.count(model, (TOKENS, WIDTH), training=training)
    assert report.macs == real.macs == TOKENS * WIDTH * (EXPERTS + picks * WIDTH)
    assert (report.flops, report.backward_flops) == (real.flops, real.backward_flops)
    assert (report.mode, real.mode) == ("shapes", "real")
    assert "evenly" in report.notes[0] and not any("made up" in note for note in report.notes)
    assert not any("evenly" in note for note in real.notes)


ARGMAX = {
    "position": lambda it, axis: it.argmax(axis),
    "position, then options": lambda it, axis: it.argmax(axis, False, "int32"),
    "keyword": lambda it, axis: PADDLE.fw.argmax(keepdim=True, axis=axis, x=it),
    "alias": lambda it, axis: PADDLE.fw.argmax(dim=axis, input=it),
    "tensor": lambda it, axis: it.argmax(PADDLE.tensor(axis)),
    "tensor by keyword": lambda it, axis: it.argmax(axis=PADDLE.tensor([axis])),
}


@pytest.mark.parametrize("spelling", ARGMAX)
def test_paddles_argmax_routes_along_the_experts_however_its_axis_is_spelt(spelling):
    if EARLY_PADDLE and spelling == "alias":
        pytest.skip("this Paddle lacks it")

    def macs(axis):
        with PADDLE.weightless():
            model = mixture(PADDLE, lambda _, it: ARGMAX[spelling](it, axis).reshape([-1, 1]))
        # As many tokens as experts, so that only the axis tells a router from another ranking.
        return flopcore.count(model, (EXPERTS, WIDTH)).macs

    assert macs(1) == macs(-1) == EXPERTS * WIDTH * (EXPERTS + WIDTH)
    for axis in 0, -2, *[None] * ("tensor" not in spelling):
        with pytest.raises(flopcore.ModelError, match="needs weights"):
            macs(axis)


def test_each_expert_gets_its_share(kit):
    with kit.weightless():
        model = mixture(kit, top_two)
    report = flopcore.count(model, (12, WIDTH))
    assert {report[f"experts.{at}"].macs for at in range(EXPERTS)} == {6 * WIDTH * WIDTH}


def test_experts_that_share_an_activation(kit):
    with kit.weightless():
        model, shared = mixture(kit, top_two), kit.nn.ReLU()
        model.experts = kit.List([kit.sequence(one, shared) for one in model.experts])
    assert flopcore.count(model, (TOKENS, WIDTH)).macs == TOKENS * WIDTH * (EXPERTS + 2 * WIDTH)


def test_stacked_experts():
    def forward(self, x):
        chosen = self.router(x).topk(2).indices.flatten()
        groups = x.repeat_interleave(2, 0)[chosen.argsort()].split(chosen.bincount().tolist())
        return [group @ weight for group, weight in zip(groups, self.weight, strict=True)]

    with TORCH.weightless():
        weight = TORCH.nn.Parameter(TORCH.fw.empty(EXPERTS, WIDTH, 3))
        model = TORCH.net(forward, router=TORCH.linear(WIDTH, EXPERTS), weight=weight)
    assert flopcore.count(model, (TOKENS, WIDTH)).macs == TOKENS * WIDTH * (EXPERTS + 2 * 3)


def held_as(kit, style):
    layers = [kit.linear(WIDTH, WIDTH, bias=False) for _ in range(EXPERTS)]
    named = dict(zip("abcd", layers, strict=True))
    members = {
        "attributes": {f"expert{at}": layer for at, layer in enumerate(layers)},
        "dict": {"experts": (kit.nn.ModuleDict if kit is TORCH else kit.nn.LayerDict)(named)},
        "sequential": {"experts": kit.nn.Sequential(*layers)},
    }[style]

    def forward(self, x):
        scores = self.router(x)
        first = scores.argmax(-1)
        second = (scores - 1e9 * kit.F.one_hot(first, EXPERTS)).argmax(-1)
        chosen = [((first == at) | (second == at)).nonzero()[:, 0] for at in range(EXPERTS)]
        return self.shared(x), [it(x[at]) for it, at in zip(layers, chosen, strict=True) if len(at)]

    shared = kit.linear(WIDTH, WIDTH, bias=False)
    return kit.net(forward, router=kit.linear(WIDTH, EXPERTS, bias=False), shared=shared, **members)


@pytest.mark.parametrize("style", ["attributes", "dict", "sequential"])
def test_experts_however_they_are_held_and_picked_one_at_a_time(kit, style):
    with kit.weightless():
        model = held_as(kit, style)
    report = flopcore.count(model, (TOKENS, WIDTH))
    assert report.active_params == WIDTH * (EXPERTS + 3 * WIDTH)
    assert report.macs == TOKENS * report.active_params


def test_experts_in_a_list_of_weights():
    def forward(self, x):
        chosen = self.router(x).argmax(-1)
        return [x[chosen == at] @ weight for at, weight in enumerate(self.weights)]

    with TORCH.weightless():
        weights = TORCH.nn.ParameterList(TORCH.fw.empty(WIDTH, 3) for _ in range(EXPERTS))
        model = TORCH.net(forward, router=TORCH.linear(WIDTH, EXPERTS), weights=weights)
    assert flopcore.count(model, (TOKENS, WIDTH)).macs == TOKENS * WIDTH * (EXPERTS + 3)


def gated(kit, read, empty=0.0, finish=lambda it: it / it.sum(-1, keepdim=True)):
    def forward(self, x):
        scores = kit.F.softmax(self.router(x), -1)
        values, chosen = scores.topk(2)
        if kit is TORCH:
            gates = kit.fw.full_like(scores, empty).scatter(1, chosen, values)
        else:
            gates = kit.fw.full_like(scores, empty).put_along_axis(chosen, values, 1)
        gates = finish(gates)
        return [expert(x[read(gates[:, at])]) for at, expert in enumerate(self.experts)]

    with kit.weightless():
        model = mixture(kit, top_two)
    type(model).forward = forward
    return model


@pytest.mark.parametrize("tokens", [TOKENS, 20_000, 2**20 + 1])
@pytest.mark.parametrize("read", [lambda it: it > 0, lambda it: it.nonzero()[:, 0]])
def test_tokens_that_are_found_by_their_scattered_gates(kit, read, tokens):
    report = flopcore.count(gated(kit, read), (tokens, WIDTH))
    assert report.macs == tokens * WIDTH * (EXPERTS + 2 * WIDTH)


@pytest.mark.parametrize("read", [lambda it: it > 0.2, lambda it: it.add_(it - 0.4) > 0])
def test_the_size_of_a_gate_is_not_assumed(kit, read):
    with pytest.raises(flopcore.ModelError, match="needs weights"):
        flopcore.count(gated(kit, read), (TOKENS, WIDTH))


@pytest.mark.parametrize("tokens", [TOKENS, 20_000])
@pytest.mark.parametrize("empty", [float("-inf"), -1e9])
@pytest.mark.parametrize("finish", ["softmax", "sigmoid"])
def test_gates_that_come_from_masked_scores(kit, finish, empty, tokens):
    finish = {"softmax": lambda it: kit.F.softmax(it, -1), "sigmoid": kit.F.sigmoid}[finish]
    report = flopcore.count(gated(kit, lambda it: it > 0, empty, finish), (tokens, WIDTH))
    assert report.macs == tokens * WIDTH * (EXPERTS + 2 * WIDTH)


@pytest.mark.parametrize(("empty", "softmax"), [(float("-inf"), False), (0.0, True), (-1.0, True)])
def test_scores_that_are_no_gates(kit, empty, softmax):
    model = gated(
        kit, lambda it: it > 0, empty, lambda it: kit.F.softmax(it, -1) if softmax else it
    )
    with pytest.raises(flopcore.ModelError, match="needs weights"):
        flopcore.count(model, (TOKENS, WIDTH))


def by_one_hot(kit, experts):
    def forward(self, x):
        hot = kit.F.one_hot(self.router(x).topk(2)[1], experts)
        return [it(x[hot[:, :, at].nonzero()[:, 0]]) for at, it in enumerate(self.experts)]

    with kit.weightless():
        layers = kit.List([kit.linear(WIDTH, WIDTH) for _ in range(experts)])
        return kit.net(forward, router=kit.linear(WIDTH, experts), experts=layers)


def test_a_large_table_of_choices(kit):
    report = flopcore.count(by_one_hot(kit, EXPERTS), (2**20, WIDTH))
    assert report.macs == 2**20 * WIDTH * (EXPERTS + 2 * WIDTH)


def test_a_table_that_is_too_large_is_named_as_the_cause():
    with pytest.raises(flopcore.InputError, match=r"table of its routing.*smaller batch"):
        flopcore.count(by_one_hot(PADDLE, 64), (2**20, WIDTH))


def until_stopped(self, x):
    for _ in range(6):
        for layer in self.experts:
            x = layer(x)
        if self.router(x[-1:]).argmax(-1) == 2:
            break
    return x


def threshold(self, x):
    weights, _ = self.router(x).topk(2)
    return self.experts[0](x) if weights.max() > 0.5 else x


def classes(self, x):
    for layer in self.experts:
        x = layer(x)
    return x[: int(self.router(x).argmax(-1).max()) + 1]


def depth(self, x):
    for layer in list(self.experts)[: int(self.router(x).argmax(-1).max()) + 1]:
        x = layer(x)
    return x


def tokens(self, x):
    kept = self.router(x)[:, 0].topk(3)[1]
    return self.experts[0](x[: int(kept.max())])


@pytest.mark.parametrize("forward", [threshold, classes, depth, tokens, until_stopped])
def test_other_reads_of_values_still_need_weights(kit, forward):
    with kit.weightless():
        model = mixture(kit, top_two)
    type(model).forward = forward
    with pytest.raises(flopcore.ModelError, match="needs weights"):
        flopcore.count(model, (TOKENS, WIDTH))

"""Figures that follow from the shapes by hand, alike in both frameworks."""

import dataclasses

import numpy as np
import pytest

import flopcore
from flopcore import Hardware, InputError, estimate

# The batch, the two widths, and the bytes of one float32 activation of each width.
B, D, H = 1000, 8, 32
NARROW, WIDE = 4 * B * D, 4 * B * H
WEIGHTS = 4 * 2 * D * H


def mlp(kit):
    return kit.sequence(kit.linear(D, H, False), kit.nn.ReLU(), kit.linear(H, D, False))


def test_inference_holds_a_layers_operand_and_its_result(kit, mode):
    result = estimate(mlp(kit), (B, D), mode=mode)
    assert vars(result.memory) == {
        "weights": WEIGHTS, "gradients": 0, "optimizer": 0, "kv_cache": 0,
        "activations": 2 * WIDE, "peak": WEIGHTS + NARROW + 2 * WIDE,
    }  # fmt: skip
    assert [result[name].activations for name in "012"] == [WIDE, WIDE, NARROW]
    assert (result.fits, result.max_batch, result.notes) == (None, None, [])
    assert "The peak is in 1." in str(result)


@pytest.mark.parametrize(
    ("function", "held"),
    [
        (lambda x: (x * 2).reshape([-1]).reshape([B, 1, D]).squeeze(1), 1),
        (lambda x: (x * 2).add_(x).tanh_(), 1),
        (lambda x: (x * 2).exp().exp().exp(), 2),
        (lambda x: (skip := x * 2).exp().exp() + skip, 3),
        (lambda x: [x * n for n in range(2, 7)][-1], 5),
    ],
    ids=["views", "in place", "a chain", "a skip connection", "a list"],
)
def test_a_tensor_lives_while_it_is_referred_to(kit, function, held):
    for _ in "learnt", "remembered":
        assert estimate(kit.function(function), (B, D)).memory.activations == held * NARROW


@pytest.mark.parametrize(("optimizer", "states"), [("adamw", 2), ("sgd", 1), (None, 0)])
def test_training_keeps_what_the_gradients_need(kit, optimizer, states):
    memory = estimate(mlp(kit), (B, D), training=True, optimizer=optimizer).memory
    # The ReLU's result serves both it and the last layer. The caller has the output.
    assert memory.activations == WIDE + NARROW
    assert (memory.gradients, memory.optimizer) == (WEIGHTS, states * WEIGHTS)


def test_frozen_layers_keep_nothing(kit):
    model = kit.sequence(kit.freeze(mlp(kit)), kit.linear(D, D, False))
    memory = estimate(model, (B, D), training=True).memory
    assert (memory.activations, memory.gradients) == (2 * NARROW, 4 * D * D)
    assert memory.optimizer == 2 * 4 * D * D
    memory = estimate(kit.freeze(model), (B, D), training=True).memory
    assert (memory.activations, memory.gradients, memory.optimizer) == (NARROW, 0, 0)


def test_a_checkpoint_keeps_only_its_input(kit):
    def forward(self, x):
        return kit.checkpoint(self.b, kit.checkpoint(self.a, self.fc(x)))

    model = kit.net(forward, fc=kit.linear(D, D), a=mlp(kit), b=mlp(kit))
    memory = estimate(model, (B, D), training=True).memory
    assert memory.activations == 3 * NARROW
    # One block's wide tensor is made again, and gets a gradient.
    assert memory.peak > memory.activations + 2 * WIDE


def test_the_largest_batch_under_checkpoints_is_not_extrapolated(kit):
    def at(size):
        return estimate(model, (size, D), training=True, hardware=Hardware(memory=10**7))

    model = kit.net(lambda s, x: kit.checkpoint(s.a, s.fc(x)), fc=kit.linear(D, D), a=mlp(kit))
    result = at(5)
    assert (at(result.max_batch).fits, at(result.max_batch + 1).fits) == (True, False)
    assert not result.notes


def test_dropout_keeps_a_byte_for_each_element(kit):
    model = kit.sequence(kit.linear(D, H, False), kit.nn.Dropout())
    assert estimate(model, (B, D), training=True).memory.activations == WIDE + B * H


def test_autocast_halves_the_activations_and_copies_the_weights(kit):
    memory = estimate(mlp(kit), (B, D), training=True, autocast="bfloat16").memory
    # The input's cast is kept too. Only PyTorch's cast of the first weight outlives its use.
    halves = (NARROW + WIDE + NARROW) // 2
    assert halves + WEIGHTS // 4 <= memory.activations <= halves + WEIGHTS // 2
    assert (memory.weights, memory.gradients) == (WEIGHTS, WEIGHTS)


def test_tied_weights_count_once_and_buffers_count(kit):
    layer = kit.linear(D, D, False)
    model = kit.net(lambda self, x: self.b(self.a(x)), a=layer, b=layer)
    model.register_buffer("table", kit.ones(100))
    memory = estimate(model, (B, D), training=True).memory
    assert (memory.weights, memory.gradients) == (4 * D * D + 400, 4 * D * D)


def test_weights_that_no_layer_registers_take_memory(kit):
    hidden, weight = [kit.linear(100, 100, bias=False)], kit.weight(100, 50)
    model = kit.net(
        lambda self, x: self.fc(hidden[0](x) @ weight), fc=kit.linear(50, 2, bias=False)
    )
    result = flopcore.estimate(model, (1, 100))
    assert result.memory.weights == 4 * (100 * 100 + 100 * 50 + 50 * 2)
    assert "has not registered" in result.notes[0]


def test_weights_that_are_made_in_the_forward_pass_get_a_note(kit):
    def forward(self, x):
        if not hasattr(self, "fc"):
            self.fc = kit.linear(x.shape[-1], 4)
        return self.fc(x)

    model = kit.net(forward)
    assert "Call it once" in flopcore.estimate(model, (2, 8), training=True).notes[0]
    model(kit.ones(2, 8))
    assert not flopcore.estimate(model, (2, 8), training=True).notes


@pytest.mark.parametrize("sequence_first", [False, True])
def test_a_first_size_that_is_no_batch_gets_a_note(kit, sequence_first):
    layout = {"batch_first": not sequence_first}
    model = kit.nn.GRU(4, 4, **(layout if kit.name == "torch" else {"time_major": sequence_first}))
    notes = flopcore.estimate(model, (9, 5, 4), hardware=flopcore.Hardware(memory=2**20)).notes
    assert any("length of a sequence" in note for note in notes) == sequence_first


def test_a_weight_that_is_read_in_part_has_a_whole_gradient(kit):
    model = kit.net(lambda self, x: x + self.positions[:B], positions=kit.weight(4 * B, D))
    assert estimate(model, (B, D), training=True).memory.gradients == 4 * NARROW


def test_shards_divide_all_but_the_activations(kit):
    whole, part = (estimate(mlp(kit), (B, D), training=True, shards=n) for n in (1, 4))
    assert (part.memory.weights, part.memory.gradients) == (WEIGHTS // 4, WEIGHTS // 4)
    assert part.memory.optimizer == WEIGHTS // 2
    assert part.memory.activations == whole.memory.activations
    assert "FSDP" in part.notes[0]


def test_a_callable_is_estimated_like_its_layer(kit):
    model = mlp(kit)
    for training in False, True:
        ours, layers = (
            estimate(it, (B, D), training=training).memory for it in (lambda x: model(x), model)
        )
        assert ours == layers


def test_rules_and_ignore_change_no_memory(kit):
    rules = {kit.Linear: lambda _: flopcore.Cost(1, 2)}
    for training in False, True:
        plain = estimate(mlp(kit), (B, D), training=training).memory
        assert estimate(mlp(kit), (B, D), training=training, rules=rules).memory == plain
        assert estimate(mlp(kit), (B, D), training=training, ignore=["0", "1"]).memory == plain


def test_an_incomplete_count_gives_an_estimate_that_says_so(kit):
    model = kit.function(kit.unpriced)
    with pytest.warns(flopcore.IncompleteCountWarning):
        result = estimate(model, (2, 3))
    assert not result.complete
    assert "may be too low" in str(result)
    with pytest.raises(flopcore.IncompleteCountError):
        estimate(model, (2, 3), strict=True)


def pairs(kit):
    return kit.net(lambda self, x: (self.fc(x) @ x.t()).tanh(), fc=kit.linear(D, D))


def heavy(kit):
    """Its peak is among the weights' gradients at first, and among the activations later."""
    return kit.sequence(kit.linear(D, 300), kit.linear(300, 300), mlp_on(kit, 300))


def mlp_on(kit, width):
    return kit.sequence(kit.linear(width, 2), kit.linear(2, 2000), kit.nn.Tanh())


@pytest.mark.parametrize("build", [mlp, pairs, heavy])
@pytest.mark.parametrize(("batch", "training"), [(1, False), (2, True), (10**6, True)])
def test_the_largest_batch_fits_and_the_next_does_not(kit, build, batch, training):
    def at(size):
        return estimate(model, (size, D), training=training, hardware=Hardware(memory=10**7))

    model = build(kit)
    largest = at(batch).max_batch
    assert at(largest).memory.peak <= 0.9 * 10**7 < at(largest + 1).memory.peak
    assert (at(largest).fits, at(largest + 1).fits) == (True, False)


def triplets(kit):
    def forward(x):
        scores = x @ x.t()
        return scores.unsqueeze(2) - scores.unsqueeze(1)

    return kit.function(forward)


def neighbours(kit):
    """Its largest tensor has one row fewer than the batch."""
    return kit.net(lambda self, x: self.fc(x[1:] - x[:-1]), fc=kit.linear(D, 300))


def padded(kit):
    def forward(self, x):
        return self.fc(x[:1].expand([-(-x.shape[0] // 8) * 8, D]) * 2)

    return kit.net(forward, fc=kit.linear(D, 300))


def wider_when_large(kit):
    return kit.function(lambda x: x[:, :1].expand([x.shape[0], 9 if x.shape[0] < 500 else 900]) * 2)


@pytest.mark.parametrize("build", [triplets, neighbours, padded, wider_when_large])
@pytest.mark.parametrize("batch", [2, 8])
def test_the_largest_batch_where_memory_is_not_in_proportion(kit, build, batch):
    def at(size):
        return estimate(build(kit), (size, D), hardware=Hardware(memory=10**7))

    result = at(batch)
    assert (at(result.max_batch).fits, at(result.max_batch + 1).fits) == (True, False)
    assert result.notes == []


def test_a_real_run_is_checked_only_at_small_batches(kit):
    def at(model):
        model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[0]))
        return estimate(model, (8, D), mode="real", hardware=Hardware(memory=10**7))

    seen = []
    expected = estimate(pairs(kit), (8, D), hardware=Hardware(memory=10**7)).max_batch
    assert (at(pairs(kit)).max_batch, at(pairs(kit)).notes) == (expected, [])
    assert "extrapolated" in at(triplets(kit)).notes[0]
    assert max(seen) == 8


def test_a_model_with_room_for_a_few_keeps_its_largest_batch(kit):
    def forward(x):
        assert x.shape[0] <= 8
        return x * 2

    result = estimate(kit.function(forward), (8, D), hardware=Hardware(memory=10**7))
    assert (result.max_batch, result.notes) == (int(0.9 * 10**7) // (2 * 4 * D), [])


def test_an_input_that_keeps_its_batch_gets_a_note(kit):
    extra = dataclasses.make_dataclass("Extra", ["y"])(kit.ones(4, D))
    model = kit.net(lambda _, x, extra: x.sum() + extra.y * 2)
    assert "dataclass" in estimate(model, (4, D), args=(extra,), hardware="t4").notes[0]


def test_no_batch_fits_if_the_weights_do_not(kit):
    result = estimate(mlp(kit), (B, D), hardware=Hardware(memory=WEIGHTS))
    assert (result.fits, result.max_batch) == (False, 0)


def test_a_doubtful_largest_batch_says_so(kit):
    fixed = estimate(kit.function(lambda x: x.reshape([5, D]) * 2), (5, D), hardware="t4")
    assert fixed.max_batch is None
    assert "other batches" in fixed.notes[0]
    loop = kit.function(lambda x: [x[at] * 2 for at in range(x.shape[0])])
    assert "extrapolated" in estimate(loop, (5, D), hardware="t4").notes[0]
    chunks = kit.function(lambda x: [x[at : at + 999] * 2 for at in range(0, x.shape[0], 999)])
    assert "extrapolated" in estimate(chunks, (5, D), hardware="t4").notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hardware": "a1000"}, "t4, v100, a100"),
        ({"hardware": 80e9}, "Unknown hardware"),
        ({"optimizer": "lion"}, "'adamw', 'sgd' or None"),
        ({"optimizer": ["sgd"]}, "Unknown optimizer"),
        ({"autocast": "float32"}, "'float16', 'bfloat16' or None"),
        ({"autocast": True}, "'float16', 'bfloat16' or None"),
        *(({"shards": it}, "shards is a number") for it in (0, -2, 1.5, True, "2", None)),
        ({"shards": np.array([1, 2])}, "shards is a number"),
        ({"mode": "quick"}, "mode must be"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        estimate("torchvision:squeezenet1_1", **options)


@pytest.mark.parametrize("memory", [0, -1, float("nan"), float("inf"), "24GB", True, 10**400])
def test_nonsense_memory_is_refused(memory):
    with pytest.raises(InputError, match="memory"):
        Hardware(memory=memory)

"""The CTC loss, against figures worked out by hand and against the loss written out."""

import numpy as np
import paddle
import pytest
import torch

import flopcore
from tests.contract.kit import EARLY_PADDLE, PADDLE, TORCH, count

# Frames, sequences and classes.
SHAPE = 6, 2, 5
TARGETS = np.array([[1, 2, 3], [4, 1, 1]], np.int32)
SOFTMAX = 3 * 6 * 2 * 5
# Three labels and four blanks are seven states. A step costs 8, and the end of a sequence 6.
LOSS = 2 * (6 * 7 * 8 + 6)


def ctc(kit, logits, lengths=((6, 5), (3, 2)), **options):
    scores = logits.log_softmax(-1) if kit is TORCH else logits
    return kit.F.ctc_loss(scores, kit.tensor(TARGETS), *map(kit.tensor, lengths), **options)


@pytest.mark.parametrize(
    ("options", "per_sequence"),
    [({"reduction": "none"}, 0), ({"reduction": "sum"}, 1), ({}, 2), ({"zero_infinity": True}, 3)],
)
def test_price(kit, options, per_sequence):
    if EARLY_PADDLE and kit is PADDLE and "zero_infinity" in options:
        pytest.skip("this Paddle lacks it")
    model = kit.net(lambda s, x: ctc(kit, s.head(x), **options), head=kit.linear(5, 5, bias=False))
    report, loss = count(model, SHAPE, training=True), LOSS + 2 * per_sequence
    flops = {kind: cost.flops for kind, cost in report.by_op.items()}
    assert flops == {"matmul": 2 * 12 * 25, "softmax": SOFTMAX, "loss": loss}
    assert report.backward_flops == report.flops


def test_the_lengths_change_nothing(kit):
    for lengths in ((6, 6), (3, 3)), ((2, 1), (1, 1)):
        model = kit.function(lambda x, it=lengths: ctc(kit, x, it, reduction="none"))
        assert count(model, SHAPE).flops == SOFTMAX + LOSS


def test_it_needs_no_values(kit):
    with kit.weightless():
        head = kit.linear(5, 5, bias=False)

    def forward(self, x):
        scores = self.head(x)
        numbers = scores[0].argsort(-1)
        targets = numbers[:, :3].to(kit.fw.int32)
        return kit.F.ctc_loss(scores, targets, numbers[:, 0], numbers[:, 1], reduction="none")

    assert flopcore.count(kit.net(forward, head=head), SHAPE).by_op["loss"].flops == LOSS


def test_lengths_that_do_not_fit_are_refused():
    with pytest.raises(flopcore.ModelError, match="do not fit"):
        flopcore.count(TORCH.function(lambda x: ctc(TORCH, x, ((6,), (3,)))), SHAPE, mode="shapes")


def test_it_is_the_price_of_the_loss_written_out():
    states = torch.zeros(2, 7, dtype=torch.int64)
    states[:, 1::2] = torch.tensor(TARGETS)
    skips = (states != 0) & (states != states.roll(2, 1)) & (torch.arange(7) > 1)

    def written_out(x):
        alpha, never = torch.tensor([[0.0] + [-torch.inf] * 6] * 2), -torch.inf
        for frame in x.log_softmax(-1):
            padded = torch.nn.functional.pad(alpha, (2, 0), value=never)
            earlier = [alpha, padded[:, 1:-1], torch.where(skips, padded[:, :-2], never)]
            alpha = torch.stack(earlier).logsumexp(0) + frame.gather(1, states)
        return -alpha[:, -2:].logsumexp(1)

    x = torch.linspace(-1, 1, 60).reshape(SHAPE).sin()
    assert torch.allclose(written_out(x), ctc(TORCH, x, ((6, 6), (3, 3)), reduction="none"))
    assert flopcore.count(written_out, args=[x]).flops == SOFTMAX + LOSS


def test_pytorchs_other_forms():
    targets, loss = torch.tensor(TARGETS), torch.nn.CTCLoss(reduction="none")
    joined = TORCH.function(lambda x: loss(x, targets.flatten(), (6, 5), (3, 3)))
    unbatched = TORCH.function(lambda x: loss(x[:, 0], targets[0], (6,), (3,)))
    assert count(joined, SHAPE).flops == 2 * count(unbatched, SHAPE).flops == LOSS


def test_a_training_step_can_be_estimated(kit):
    model = kit.net(lambda s, x: ctc(kit, s.head(x)), head=kit.linear(5, 5))
    shapes, real = (
        flopcore.estimate(model, SHAPE, training=True, mode=it) for it in ("shapes", "real")
    )
    assert shapes.complete and real.complete
    assert shapes.memory.activations == real.memory.activations
    assert kit is PADDLE or not any("derived" in note for note in shapes.notes)


@pytest.mark.filterwarnings("ignore::Warning:paddle")
def test_a_stored_program(tmp_path):
    class Net(paddle.nn.Layer):
        def forward(self, x, targets, frames, labels):
            return paddle.nn.functional.ctc_loss(x, targets, frames, labels)

    inputs = [(SHAPE, "float32"), ((2, 3), "int32"), ((2,), "int64"), ((2,), "int64")]
    paddle.jit.save(Net(), str(tmp_path / "net"), [paddle.static.InputSpec(*it) for it in inputs])
    assert flopcore.count(tmp_path, [it[0] for it in inputs]).flops == SOFTMAX + LOSS + 2 * 2

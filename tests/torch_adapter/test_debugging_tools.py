"""Counts that are made while the profiler, anomaly detection or a mode of the user's is on."""

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import flopcore
from tests.torch_adapter.helpers import Net


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, _, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        return operator(*args, **kwargs or {})


def test_the_profiler_sees_no_stand_in_and_goes_on_afterwards(capfd):
    model = nn.GRU(8, 8)
    expected = flopcore.estimate(model, (4, 2, 8), training=True).memory
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
        assert flopcore.estimate(model, (4, 2, 8), training=True).memory == expected
        torch.ones(2, 2).mm(torch.ones(2, 2))
    names = [event.name for event in profile.events()]
    assert "aten::gru" not in names and names.count("aten::mm") == 1
    assert "stand-in" not in capfd.readouterr().err


@pytest.mark.parametrize("check_nan", [True, False])
def test_anomaly_detection_changes_nothing_and_stays_on(check_nan):
    def forward(self, x):
        x = x.requires_grad_()
        return torch.autograd.grad(self.fc(x).tanh().sum(), x, create_graph=True)[0]

    model = Net(forward, fc=nn.Linear(8, 8))
    expected = flopcore.estimate(model, (2, 8), training=True)
    with torch.autograd.set_detect_anomaly(True, check_nan):
        result = flopcore.estimate(model, (2, 8), training=True)
        assert torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled() is check_nan
    assert (result.report, result.memory, result.notes) == (expected.report, expected.memory, [])


@pytest.mark.parametrize("mode", [Functions, Operators])
def test_a_size_that_is_read_through_a_mode_gets_its_note(mode):
    def forward(self, x):
        with mode():
            return self.fc(x[: int(x.sum().clamp(1, 3))])

    model = Net(forward, fc=nn.Linear(8, 8))
    with mode():
        report = flopcore.count(model, (4, 8))
    assert report.macs == 3 * 64
    assert len(report.notes) == 1 and "which were made up" in report.notes[0]

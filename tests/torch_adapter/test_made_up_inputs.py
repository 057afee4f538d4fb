import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import flopcore
from tests.torch_adapter.helpers import Net, count_both


@pytest.mark.parametrize("padding", [0, 1])
def test_ids_are_not_padding(padding):
    def forward(self, ids):
        return self.rnn(pack_padded_sequence(self.table(ids), (ids != padding).sum(1), True, False))

    model = Net(forward, table=nn.Embedding(9, 8, padding_idx=padding), rnn=nn.GRU(8, 8))
    assert count_both(model, (2, 50)).macs == 100 * 3 * 2 * 64


@pytest.mark.parametrize(
    ("forward", "dtypes"),
    [
        (lambda s, x, ids: s.fc(x[:, None]) + s.table(ids), ["float32", "int64"]),
        (lambda s, ids, keep: s.table(ids).masked_fill(~keep[..., None], 0), ["int64", "bool"]),
        (lambda s, a, b, x: s.fc(x) + s.table(torch.cat([a, b]))[0], ["int64", "int64", "float32"]),
    ],
)
def test_each_input_gets_the_type_that_works(forward, dtypes):
    model = Net(forward, table=nn.Embedding(9, 8), fc=nn.Linear(8, 8))
    report = count_both(model, [(1, 8)] * len(dtypes))
    assert [dtype for _, _, dtype in report._inputs] == dtypes


def test_complex_weight_does_not_set_the_input_type():
    spectral = nn.Parameter(torch.rand(8, 8, dtype=torch.complex64))
    model = Net(
        lambda s, x: s.lift(x).cfloat() @ s.spectral, spectral=spectral, lift=nn.Linear(8, 8)
    )
    assert count_both(model, (4, 8)).macs == 512


def test_subclass_input_is_counted():
    class Tagged(torch.Tensor):
        pass

    assert flopcore.count(nn.Linear(8, 8), torch.ones(2, 8).as_subclass(Tagged)).macs == 128

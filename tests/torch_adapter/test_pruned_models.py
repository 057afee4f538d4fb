import pytest
import torch
from torch import nn
from torch.ao.pruning import WeightNormSparsifier
from torch.nn import functional as F
from torch.nn.utils import prune

from tests.torch_adapter.helpers import Net, count_both


@pytest.mark.parametrize("project", [lambda s, q: s.fc(q), lambda s, q: q.relu() @ s.fc.weight])
def test_zeros_of_a_learnt_query_are_not_skipped(project):
    query = nn.Parameter(torch.zeros(4, 8))
    model = Net(lambda s, x: project(s, s.query) + x, query=query, fc=nn.Linear(8, 8))
    assert count_both(model, (4, 8), skip_zeros=True).macs == 256


def test_pruned_layer_that_is_never_called():
    attention = nn.MultiheadAttention(8, 2)
    prune.l1_unstructured(attention.out_proj, "weight", 0.5)
    assert count_both(attention, [(4, 1, 8)] * 3, skip_zeros=True).macs == 768 + 256 + 128


def test_mask_in_a_plain_attribute():
    model = Net(
        lambda s, x: F.linear(x, s.fc.weight * s.mask), fc=nn.Linear(8, 8), mask=torch.eye(8)
    )
    assert count_both(model, (4, 8), skip_zeros=True).macs == 32


def test_sparsifier():
    model, sparsifier = (
        nn.Sequential(nn.Linear(8, 8, bias=False)),
        WeightNormSparsifier(0.5, (1, 1), 1),
    )
    sparsifier.prepare(model, [{"tensor_fqn": "0.weight"}])
    sparsifier.step()
    report = count_both(model, (4, 8), skip_zeros=True)
    assert (report.macs, report.params) == (128, 32)

import paddle
import pytest
import torch

import flopcore


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_list_serves_both_frameworks():
    left = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    right = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.ReLU())
    rules = dict.fromkeys([torch.nn.Linear, paddle.nn.Linear], lambda call: flopcore.Cost(7))
    for model in left, right:
        report = flopcore.count(model, (1, 4), rules=rules, ignore=[torch.nn.ReLU, paddle.nn.ReLU])
        assert (report.macs, report.flops) == (7, 14)

"""A few of paddle.vision's models, judged as the whole sweep judges them."""

import paddle
import pytest

import flopcore

if not hasattr(paddle.base.core, "set_vlog_level"):
    pytest.skip("this Paddle cannot log its kernels", allow_module_level=True)

from benchmarks.zoo.check import judge
from benchmarks.zoo.paddle_oracle import audited_case
from benchmarks.zoo.paddle_vision_models import ZOOS

SAMPLE = {"LeNet": "exact", "shufflenet_v2_x0_5": "exact", "squeezenet1_1": "explained"}


@pytest.mark.parametrize("name", SAMPLE)
def test_against_the_kernels_and_the_twin(name):
    outcome = judge(ZOOS["paddle-vision"], name)
    assert (outcome.status, outcome.needed_real) == (SAMPLE[name], False), outcome.note


def test_the_oracle_notices_work_that_is_left_out_or_mispriced():
    model = paddle.nn.TransformerEncoderLayer(8, 2, 16)
    case = audited_case(model, (2, 3, 8))
    assert case.differences(flopcore.count(model, (2, 3, 8))) == ""
    with pytest.raises(AssertionError, match="the kernels were"):
        case.differences(flopcore.count(model, (2, 3, 8), ignore=["linear1"]))
    with pytest.raises(AssertionError, match="the kernels' log"):
        case.differences(flopcore.count(model, (2, 4, 8)))

"""The wrappers on Paddle's functions: they miss no call, and they come off again."""

import copy
import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import paddle
import pytest
from paddle import nn

import flopcore
from tests.paddle_adapter.helpers import count, function, ints, net, weight

early_matmul = paddle._C_ops.matmul
# Early releases crash if an operator is not given all its arguments.
UNFLIPPED = False, False


def test_builtins_bound_early_are_priced():
    def forward(self, x):
        x = self.plain(early_matmul(x, self.w, *UNFLIPPED), self.w, *UNFLIPPED)
        return self.bound(x, False, True)

    raw = paddle._C_ops.matmul
    held = net(forward, w=weight(4, 4), plain=raw, bound=functools.partial(raw, weight(4, 4)))
    assert count(held, (3, 4)).macs == 3 * 48
    assert held.plain is raw is early_matmul is paddle._C_ops.matmul


@pytest.fixture(params=["alone", "beside a busy thread"])
def company(request):
    """The audit works in another way when the process has other threads."""
    stop, x = threading.Event(), paddle.ones([2, 2])

    def work():
        while not stop.wait(0.0005):
            early_matmul(x, x, *UNFLIPPED).exp()

    thread = threading.Thread(target=work)
    if request.param != "alone":
        thread.start()
    yield
    stop.set()
    if thread.ident:
        thread.join()


def test_a_builtin_out_of_reach_is_reported(company):
    hidden = [paddle._C_ops.matmul]
    inner = function(lambda x: hidden[0](x, x, *UNFLIPPED))
    with pytest.warns(flopcore.IncompleteCountWarning):
        report = flopcore.count(nn.Sequential(nn.ReLU(), inner, nn.ReLU()), (3, 3))
    assert report.uncounted == {"matmul": ["1"]}


def test_no_false_alarms(company):
    def forward(self, x):
        x = x[:, ints([0, 1, 2, 3])].clone().T.contiguous().T + paddle.to_tensor(1.0)
        return self.layers(copy.deepcopy(x.detach()))

    model = net(forward, layers=nn.Sequential(*[nn.Linear(4, 4) for _ in range(50)]))
    assert count(model, (3, 4)).complete


def test_paddle_is_left_as_it_was():
    def everything():
        modules = paddle._C_ops, paddle._legacy_C_ops, paddle.linalg, paddle.base.core.eager
        classes = nn.LSTMCell, paddle.autograd.PyLayer, paddle.jit.api.StaticFunction
        return (
            [dict(vars(one)) for one in (*modules, *classes)],
            paddle.get_flags("FLAGS_low_precision_op_list"),
            paddle.base.framework._dygraph_tracer()._train_mode,
            len(paddle.static.default_main_program().global_block().ops),
            sys.getprofile(),
        )

    class Frozen(nn.Conv2D):
        def eval(self):
            super().eval()

    before = everything()
    count(Frozen(1, 5, 2), (1, 1, 7, 3))
    assert everything() == before


def test_saving_beside_another_thread_is_no_work(tmp_path):
    layer = nn.Linear(3, 3)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with flopcore.counting(layer) as run:
            paddle.jit.save(layer, str(tmp_path / "model"), [paddle.static.InputSpec([None, 3])])
    assert (run.report.complete, run.report.macs) == (True, 0)

"""A count leaves the model and the process as they were."""

import contextlib
import copy
import gc
import random
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flopcore
from tests.contract.kit import count


def restless(kit, fails):
    """A model that changes all it can reach."""

    def forward(self, x):
        y = self.drop(self.norm(self.conv(x)))
        self.calls += 1
        self.last = y
        self.history.append(y)
        self.cache["y"] = y
        self.steps.add_(kit.ones(1))
        self.mean[:] = y.mean().detach()
        y = y + kit.fw.rand([1]) + random.random() + np.random.rand()
        if fails:
            raise KeyError("on purpose")
        return y

    layers = {"conv": kit.conv(2, 3, 4, 3), "norm": kit.ranked("BatchNorm", 2, 4)}
    model = kit.net(forward, **layers, drop=kit.nn.Dropout(), calls=0, history=[], cache={})
    model.register_buffer("steps", kit.ones(1))
    model.register_buffer("mean", kit.ones(2))
    model.drop.eval()
    return model


def everything(kit, model):
    def shallow(value):
        return copy.copy(value) if isinstance(value, (dict, list, set)) else value

    return {
        "attributes": [{k: shallow(v) for k, v in vars(it).items()} for it in kit.layers(model)],
        "state": {name: value.tolist() for name, value in kit.state(model).items()},
        "gradients": [parameter.grad for parameter in model.parameters()],
        "random": (kit.random_state(), random.getstate(), np.random.get_state()[1].tolist()),
        "grad mode": kit.fw.is_grad_enabled(),
        "functions": [dict(vars(it)) for it in (kit.fw.Tensor, kit.F, kit.Layer)],
        "profile": sys.getprofile(),
    }


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_nothing_changes(kit, mode, training, fails):
    model = restless(kit, fails)
    before = everything(kit, model)
    with pytest.raises(flopcore.ModelError) if fails else contextlib.nullcontext():
        flopcore.count(model, (2, 3, 8, 8), mode=mode, training=training)
    assert everything(kit, model) == before


def test_the_next_forward_pass_matches_a_twin(kit, mode):
    model = kit.sequence(kit.conv(2, 3, 4, 3), kit.ranked("BatchNorm", 2, 4), kit.nn.ReLU())
    twin, x = copy.deepcopy(model), kit.tensor(np.random.rand(2, 3, 8, 8).astype(np.float32))
    pending = model(x).sum()
    twin(x)
    flopcore.count(model, (2, 3, 8, 8), mode=mode, training=True)
    pending.backward()
    for one in model, twin:
        one.eval()
    assert np.array_equal(kit.array(model(x)), kit.array(twin(x)))


def test_the_users_input_is_not_overwritten(kit, mode):
    x = kit.ones(2, 3)
    flopcore.count(kit.function(lambda x: x.add_(kit.ones(2, 3))), x, mode=mode)
    assert kit.array(x).tolist() == [[1] * 3] * 2


def test_an_interrupt_leaves_nothing(kit, mode):
    def stop(_):
        raise KeyboardInterrupt

    model = kit.sequence(kit.linear(2, 2), kit.function(stop))
    before = everything(kit, model)
    with pytest.raises(KeyboardInterrupt):
        flopcore.count(model, (1, 2), mode=mode)
    assert everything(kit, model) == before


def test_counts_in_several_threads(kit):
    def build():
        return kit.sequence(*[kit.sequence(kit.linear(8, 8), kit.nn.ReLU()) for _ in range(10)])

    shared = build()
    jobs = [(shared if rows % 2 else build(), rows) for rows in range(1, 25)]
    before = everything(kit, shared)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda job: count(job[0], (job[1], 8)), jobs))
    assert [report.macs for report in reports] == [640 * rows for _, rows in jobs]
    assert everything(kit, shared) == before


def test_another_threads_work_is_not_counted(kit, mode):
    other, x, results = kit.linear(4, 4), kit.ones(2, 4), []

    def forward(self, y):
        go.set()
        done.wait(30)
        return self.fc(y)

    def bystander():
        go.wait(30)
        results.append(kit.array(other(x) @ x.T))
        done.set()

    go, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=bystander)
    thread.start()
    report = flopcore.count(kit.net(forward, fc=kit.linear(4, 2)), (3, 4), mode=mode)
    thread.join()
    assert (report.macs, report.complete, results[0].shape) == (24, True, (2, 2))


def test_layers_run_in_a_worker_thread_are_reported(kit):
    def forward(self, x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.fc, x).result()

    with pytest.warns(flopcore.IncompleteCountWarning):
        report = flopcore.count(kit.net(forward, fc=kit.linear(4, 2)), (3, 4), mode="real")
    assert report.uncounted["work in another thread"] == ["fc"]


def test_twenty_thousand_layers(kit):
    model = kit.sequence(*[kit.nn.ReLU() for _ in range(20_000)])
    report = flopcore.count(model, (1, 3))
    assert (report.flops, len(report.layers)) == (60_000, 20_001)


def test_nested_150_deep(kit):
    model = kit.linear(2, 3)
    for _ in range(150):
        model = kit.sequence(model)
    assert count(model, (1, 2))[".".join("0" * 150)].macs == 6


def test_a_written_buffer_keeps_no_graph(kit, mode):
    model = kit.net(lambda s, x: s.total.add_(s.fc(x)) * 1, fc=kit.linear(2, 2))
    model.register_buffer("total", kit.ones(1, 2))
    flopcore.count(model, (1, 2), mode=mode, training=True)
    assert model.total.is_leaf and (model.total * 2).is_leaf
    assert kit.array(model.total).tolist() == [[1, 1]]


def test_layers_in_a_plain_list_are_restored(kit, mode):
    norm = kit.ranked("BatchNorm", 1, 2)
    before = everything(kit, norm)
    flopcore.count(kit.net(lambda s, x: s.held[0](x), held=[norm]), (3, 2), mode=mode)
    assert everything(kit, norm) == before


def test_a_copy_made_inside_a_block_has_no_hooks(kit):
    model = kit.linear(2, 2)
    with flopcore.counting(model):
        twin = copy.deepcopy(model)
    assert not twin._forward_pre_hooks


@pytest.mark.parametrize("training", [False, True])
def test_a_counted_model_goes_with_its_last_reference(kit, training):
    model = kit.nn.Sequential(kit.linear(4, 4), kit.nn.ReLU(), kit.linear(4, 2))
    reference = weakref.ref(model)
    gc.disable()
    try:
        for _ in "cold", "warm":
            flopcore.count(model, (1, 4), training=training)
        del model
        assert reference() is None
    finally:
        gc.enable()

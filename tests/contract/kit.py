"""One vocabulary for building the same small model in either framework."""

import numpy as np
import paddle
import torch
import torch.utils.checkpoint

import flopcore
from flopcore.tracing.memo import clear_memos

words = str.split
# Release 3.0 lacks PyTorch's spellings, and on the CPU both grouped and causal attention.
EARLY_PADDLE = paddle.__version__.startswith("3.0.")


def count(model, *args, **options):
    """Count from an empty memo, from a full one and for real, which must agree row for row."""
    clear_memos()
    cold = flopcore.count(model, *args, mode="shapes", **options)
    shapes = flopcore.count(model, *args, mode="shapes", **options)
    real = flopcore.count(model, *args, mode="real", **options)
    assert (shapes.mode, real.mode) == ("shapes", "real")
    assert cold.layers == shapes.layers == real.layers
    assert cold.by_op == shapes.by_op == real.by_op
    assert sum(layer.own_macs for layer in real.layers) == real.macs
    assert sum(layer.own_flops for layer in real.layers) == real.flops
    return shapes


class Kit:
    def net(self, forward, **members):
        """A model whose forward method is `forward`, and whose attributes are `members`."""
        model = type("Net", (self.Layer,), {"forward": forward})()
        for name, member in members.items():
            setattr(model, name, member)
        return model

    def function(self, function):
        return self.net(lambda _, *args, **kwargs: function(*args, **kwargs))

    def sequence(self, *layers):
        return self.nn.Sequential(*layers)

    def ones(self, *shape):
        return self.tensor(np.ones(shape, np.float32))

    def weight(self, *shape):
        return self.parameter(np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32))

    def freeze(self, layer):
        for parameter in layer.parameters():
            self.set_trainable(parameter, False)
        return layer

    def state(self, model):
        return {name: self.array(value).copy() for name, value in model.state_dict().items()}

    def __repr__(self):
        return self.name


class Torch(Kit):
    name = "torch"
    fw, nn, F = torch, torch.nn, torch.nn.functional
    Layer, List = nn.Module, nn.ModuleList
    Linear = nn.Linear

    def tensor(self, array):
        return torch.tensor(np.asarray(array))

    def array(self, tensor):
        return tensor.detach().numpy()

    def parameter(self, array):
        return torch.nn.Parameter(self.tensor(array))

    def set_trainable(self, tensor, trainable):
        tensor.requires_grad_(trainable)

    def assign(self, tensor, array):
        tensor.data = self.tensor(array)

    def layers(self, model):
        return list(model.modules())

    def random_state(self):
        return torch.get_rng_state().tolist()

    def seed(self, number):
        torch.manual_seed(number)

    def switch_off(self, layer):
        self.Layer.train(layer, False)

    def descend(self, model):
        torch.optim.SGD(model.parameters(), 0.001).step()
        model.zero_grad()

    def describe(self, tensor):
        """Its values, memory, version and place in autograd's graph."""
        gradient = tensor.grad if tensor.is_leaf else None
        values = [None if one is None else one.tolist() for one in (tensor, gradient)]
        flags = tensor.requires_grad, tensor.is_leaf, len(tensor._backward_hooks or ())
        return values, tensor.data_ptr(), tensor._version, flags

    def process_state(self):
        classes = torch.nn.Module, torch.Tensor, type(torch.autograd.Function)
        classes += torch.ScriptFunction, torch.ScriptMethod
        return (
            [dict(vars(one)) for one in (*classes, torch.utils.checkpoint.CheckpointFunction)],
            (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
            (torch.is_grad_enabled(), torch._C._get_graph_executor_optimize(), torch.compile),
            torch._C._is_torch_function_enabled(),
            torch._C._autograd._top_saved_tensors_default_hooks(True),
        )

    def weightless(self):
        return torch.device("meta")

    def to_bfloat16(self, model):
        return model.to(torch.bfloat16)

    def autocast(self):
        return torch.autocast("cpu", torch.bfloat16)

    def autocast_state(self):
        depth = torch.autocast_increment_nesting()
        torch.autocast_decrement_nesting()
        settings = torch.is_autocast_enabled, torch.get_autocast_dtype
        return depth, [setting(device) for setting in settings for device in ("cpu", "cuda")]

    def compiled(self, model):
        return torch.compile(model, backend="eager")

    def checkpoint(self, layer, x):
        return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    def unpriced(self, x):
        return torch.linalg.matrix_exp(torch.eye(x.shape[-1]))

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, bias=bias)

    def conv(self, rank, *args, transposed=False, bias=True, **options):
        kind = getattr(self.nn, f"Conv{'Transpose' * transposed}{rank}d")
        return kind(*args, bias=bias, **options)

    def ranked(self, name, rank, *args, **options):
        return getattr(self.nn, f"{name}{rank}d")(*args, **options)

    def recurrent(self, cell, inputs, hidden, layers=1, both=False, bias=True, **options):
        kind = getattr(self.nn, cell.upper())
        options |= {"bias": bias, "batch_first": True, "bidirectional": both}
        return kind(inputs, hidden, layers, **options)

    def run_packed(self, layer, x, lengths):
        return layer(self.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[0].data

    def attention(self, q, k, v, **options):
        """On batch × heads × tokens × size."""
        return self.F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    def multi_head(self, width, heads, **options):
        return self.nn.MultiheadAttention(width, heads, batch_first=True, **options)

    def transformer(self, name, *args, **options):
        return getattr(self.nn, name)(*args, batch_first=True, **options)

    def vision(self, name):
        import torchvision

        return getattr(torchvision.models, name)()


class Paddle(Kit):
    name = "paddle"
    fw, nn, F = paddle, paddle.nn, paddle.nn.functional
    Layer, List = nn.Layer, nn.LayerList
    Linear = nn.Linear

    def tensor(self, array):
        return paddle.to_tensor(np.asarray(array))

    def array(self, tensor):
        return tensor.numpy()

    def parameter(self, array):
        initializer = self.nn.initializer.Assign(array)
        return paddle.create_parameter(
            array.shape, array.dtype.name, None, None, False, initializer
        )

    def set_trainable(self, tensor, trainable):
        tensor.stop_gradient = not trainable

    def assign(self, tensor, array):
        tensor.set_value(array)

    def layers(self, model):
        return model.sublayers(include_self=True)

    def random_state(self):
        state = paddle.get_rng_state()
        drawn = paddle.rand([4]).tolist()
        paddle.set_rng_state(state)
        return drawn

    def seed(self, number):
        paddle.seed(number)

    def switch_off(self, layer):
        self.Layer.eval(layer)

    def descend(self, model):
        optimiser = paddle.optimizer.SGD(0.001, model.parameters())
        optimiser.step()
        optimiser.clear_grad()

    def describe(self, tensor):
        """Its values, memory, version and place in autograd's graph."""
        gradient = tensor.grad if tensor.is_leaf else None
        values = [None if one is None else one.tolist() for one in (tensor, gradient)]
        return (
            values,
            tensor.data_ptr(),
            tensor.inplace_version,
            tensor.stop_gradient,
            tensor.is_leaf,
        )

    def process_state(self):
        patched = paddle._C_ops, paddle.nn.functional, paddle.Tensor, paddle.nn.Layer, paddle
        return (
            [dict(vars(one)) for one in patched],
            paddle.get_flags("FLAGS_low_precision_op_list"),
            (paddle.is_grad_enabled(), paddle.in_dynamic_mode()),
            paddle.base.framework._dygraph_tracer()._train_mode,
        )

    def weightless(self):
        return paddle.LazyGuard()

    def to_bfloat16(self, model):
        return model.to(dtype="bfloat16")

    def autocast(self):
        return paddle.amp.auto_cast(dtype="bfloat16")

    def compiled(self, model):
        return paddle.jit.to_static(model)

    def checkpoint(self, layer, x):
        return paddle.distributed.fleet.utils.recompute(layer, x, preserve_rng_state=False)

    def unpriced(self, x):
        return paddle.linalg.matrix_exp(paddle.eye(x.shape[-1]))

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, bias_attr=None if bias else False)

    def conv(self, rank, *args, transposed=False, bias=True, **options):
        kind = getattr(self.nn, f"Conv{rank}D{'Transpose' * transposed}")
        return kind(*args, bias_attr=None if bias else False, **options)

    def ranked(self, name, rank, *args, **options):
        return getattr(self.nn, f"{name}{rank}D")(*args, **options)

    def recurrent(self, cell, inputs, hidden, layers=1, both=False, bias=True, **options):
        kind = self.nn.SimpleRNN if cell == "rnn" else getattr(self.nn, cell.upper())
        if not bias:
            options |= {"bias_ih_attr": False, "bias_hh_attr": False}
        return kind(inputs, hidden, layers, "bidirect" if both else "forward", **options)

    def run_packed(self, layer, x, lengths):
        return layer(x, sequence_length=paddle.to_tensor(lengths))[0]

    def attention(self, q, k, v, **options):
        if EARLY_PADDLE:
            k, v = (one.repeat_interleave(q.shape[1] // one.shape[1], 1) for one in (k, v))
        q, k, v = (one.transpose([0, 2, 1, 3]) for one in (q, k, v))
        return self.F.scaled_dot_product_attention(q, k, v, **options).transpose([0, 2, 1, 3])

    def multi_head(self, width, heads, **options):
        return self.nn.MultiHeadAttention(width, heads, **options)

    def transformer(self, name, *args, **options):
        return getattr(self.nn, name)(*args, **options)

    def vision(self, name):
        return getattr(paddle.vision.models, name)()


TORCH, PADDLE = KITS = Torch(), Paddle()

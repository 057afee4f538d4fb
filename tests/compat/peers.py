"""The installed originals, run so that they leave nothing behind for other tests."""

import contextlib
import inspect
import io
import logging
import warnings


def printed(function, *args, **kwargs):
    """What a call returns, and what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return function(*args, **kwargs), output.getvalue()


def parameters(function):
    return [(one.name, one.default) for one in inspect.signature(function).parameters.values()]


@contextlib.contextmanager
def torch_unpatched_afterwards():
    """calflops leaves its patches on after an error, and shadows Tensor methods even without."""
    import torch

    saved = [(owner, dict(vars(owner))) for owner in (torch, torch.nn.functional, torch.Tensor)]
    try:
        yield
    finally:
        for name in vars(torch.Tensor).keys() - saved[-1][1].keys():
            delattr(torch.Tensor, name)
        for owner, attributes in saved:
            for name, value in attributes.items():
                if vars(owner).get(name) is not value:
                    setattr(owner, name, value)


def calflops(*args, **kwargs):
    from calflops import calculate_flops

    with torch_unpatched_afterwards():
        return printed(calculate_flops, *args, **kwargs)


def paddle_flops(*args, **kwargs):
    import paddle

    original = paddle.Tensor.__int__
    tracer = paddle.base.framework._dygraph_tracer()
    mode = tracer._train_mode
    # It converts one-element arrays to int, which NumPy 2.4 refuses.
    paddle.Tensor.__int__ = lambda tensor: int(tensor.numpy().item())
    try:
        return printed(paddle.flops, *args, **kwargs)
    finally:
        paddle.Tensor.__int__ = original
        tracer._train_mode = mode


def figure(tool, model, shape):
    """A tool's own headline figure for a model of its framework."""
    if tool == "paddle":
        return paddle_flops(model, list(shape))[0]
    import torch

    if tool == "calflops":
        return calflops(model, shape, print_results=False, output_as_string=False)[0][0]
    if tool == "thop":
        import thop

        return thop.profile(model, (torch.rand(shape),), verbose=False)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from fvcore.nn import FlopCountAnalysis

        logging.disable(logging.WARNING)
        try:
            return FlopCountAnalysis(model.eval(), torch.rand(shape)).total()
        finally:
            logging.disable(logging.NOTSET)

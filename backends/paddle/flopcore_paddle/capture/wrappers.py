"""Parts of Paddle that go around its operators, and their replacements during a count."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import paddle

from flopcore.trace.errors import ShapeError
from flopcore.trace.tensors import pass_on_origin
from flopcore.tracing.adapter import COMMUNICATION_NOTE
from flopcore.tracing.unseen.escapes import holds_array
from flopcore_paddle import internals
from flopcore_paddle.capture import py_layers
from flopcore_paddle.capture.capture import Capture, current
from flopcore_paddle.capture.execution.collectives import NoPeers
from flopcore_paddle.internals import LoadedProgram, StaticFunction
from flopcore_paddle.operators.spellings import spelling_of
from flopcore_paddle.stand_in import StandIn

Function = Callable[..., Any]


def members() -> Iterator[tuple[Any, str, Any]]:
    """Yield attributes of classes and modules, with what replaces each."""
    for owner, name, replacement in _REPLACED:
        yield owner, name, _in_count(replacement, getattr(owner, name))
    data, grad = vars(paddle.Tensor)["data"], vars(paddle.Tensor)["grad"]
    read = _in_count(partial(_as_operator, "detach"), data.__get__)
    write = _in_count(partial(_as_operator, "set_value"), data.__set__)
    yield paddle.Tensor, "data", property(read, write)
    yield paddle.Tensor, "grad", property(grad.__get__, _in_count(_set_gradient, grad.__set__))
    group = vars(internals.Group)["process_group"]
    yield internals.Group, "process_group", property(_in_count(_process_group, group.__get__))
    yield paddle.autograd.PyLayer, "apply", classmethod(py_layers.apply)
    module, name = internals.RECOMPUTE_BY_HOOKS
    yield module, name, py_layers.marking(getattr(module, name))
    # The rest are for stand-ins, in whichever thread they turn up.
    variable = type(internals.Variable)
    yield variable, "__instancecheck__", _accepting_stand_ins(variable.__instancecheck__)
    for owner in (paddle, paddle.Tensor) if hasattr(paddle, "narrow") else ():
        yield owner, "narrow", _for_stand_ins(_narrow, owner.narrow)
    for owner in paddle, paddle.Tensor:
        yield owner, "expand_as", _for_stand_ins(_expand_as, owner.expand_as)
    for name in "shard_tensor", "unshard_dtensor":
        original = getattr(paddle.distributed, name)
        yield paddle.distributed, name, _for_stand_ins(_already_whole, original)


def _in_count(replacement: Function, original: Function) -> Function:
    """Return what calls `replacement(capture, original, ...)` in a count, and else the original."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if (capture := current.capture) is None:
            return original(*args, **kwargs)
        return replacement(capture, original, *args, **kwargs)

    return call


def _as_operator(name: str, capture: Capture, original: Function, *args: Any) -> Any:
    return capture.operator(name, original, args, {})


def _call_eagerly(_capture: Capture, _original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A `to_static` function runs as written. Paddle's own switch is for all threads, and warns."""
    return internals.call_as_written(*args, **kwargs)


def _reflected_product(_capture: Capture, _original: Function, tensor: Any, other: Any) -> Any:
    return paddle.matmul(paddle.to_tensor(other), tensor)


def _expose(name: str, capture: Capture, original: Function, tensor: Any) -> Any:
    """Call a method that hands out a tensor's memory, to be read or written unseen."""
    with capture.unseen():
        if type(tensor) is StandIn or capture.tensors.is_tainted(tensor):
            raise capture.recorder.values_needed(name)
        # Kernels are given weights by address to read them, and copies would not fit.
        if capture.state and not (name == "data_ptr" and capture.tensors.is_learnt(tensor)):
            capture.state.before_write(tensor)
        capture.escapes.leave(tensor, shared=True, by_address=True)
    return original(tensor)


def _to_tensor(capture: Capture, original: Function, data: Any, *args: Any, **kwargs: Any) -> Any:
    """This is no operator, but where its result came from matters."""
    tensor, tensors = original(data, *args, **kwargs), capture.tensors
    if type(tensor) is StandIn or tensor is data:
        return tensor
    if isinstance(data, paddle.Tensor):
        pass_on_origin([tensors.of(data)], [tensors.of(tensor)])
    else:
        tensors.storage_of_result(tensor)
        capture.escapes.made(tensor, from_array=bool(capture.escapes.exits) and holds_array([data]))
    return tensor


def _clear_gradient(
    capture: Capture, original: Function, tensor: Any, *args: Any, **kwargs: Any
) -> Any:
    """Leave the gradients of the model's own tensors alone."""
    guarded = capture.state and id(tensor) in capture.state.snapshot.held
    return None if guarded else original(tensor, *args, **kwargs)


def _set_gradient(capture: Capture, original: Function, tensor: Any, value: Any) -> None:
    if capture.state:
        with capture.unseen():
            capture.state.before_backward()
    original(tensor, value)


def _register_hook(capture: Capture, original: Function, tensor: Any, hook: Any) -> Any:
    handle = original(tensor, hook)
    if capture.state and id(tensor) in capture.state.snapshot.held:
        capture.state.undo.add(_remove_once, [handle])
    return handle


def _remove_once(handles: list[Any]) -> None:
    while handles:
        handles.pop().remove()


def _process_group(capture: Capture, original: Function, group: Any) -> Any:
    if capture.state is None:
        return original(group)
    capture.recorder.note(COMMUNICATION_NOTE)
    return NoPeers()


def _reshard(capture: Capture, original: Function, tensor: Any, *args: Any) -> Any:
    """A distributed tensor's shape is that of its whole, which moving its parts does not change."""
    return tensor if capture.state else original(tensor, *args)


_REPLACED: list[tuple[Any, str, Function]] = [
    (StaticFunction, "__call__", _call_eagerly),
    # A loaded program inside a live model is one unpriced operator. A stand-in would abort it.
    (LoadedProgram, "__call__", partial(_as_operator, "run_program")),
    (*internals.TO_TENSOR, _to_tensor),
    (paddle.Tensor, "__rmatmul__", _reflected_product),
    *((paddle.Tensor, it, partial(_expose, it)) for it in ("get_tensor", "value", "data_ptr")),
    (paddle.Tensor, "clear_gradient", _clear_gradient),
    (paddle.Tensor, "register_hook", _register_hook),
]
if hasattr(internals.CORE, "reshard"):
    _REPLACED.append((internals.CORE, "reshard", _reshard))


def _for_stand_ins(replacement: Function, original: Function) -> Function:
    """Return what tries `replacement` on the required arguments, and the original if it is None."""

    @wraps(original, assigned=("__name__",), updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        spelling = spelling_of(original, "", len(args), *kwargs)
        bound = spelling.bind(args, kwargs)[0]
        result = replacement(*bound) if spelling.fits and StandIn in map(type, bound) else None
        return original(*args, **kwargs) if result is None else result

    return call


def _already_whole(tensor: Any, *_: Any) -> Any:
    """Return a stand-in as it is. It has its whole shape, however it is spread over ranks."""
    return tensor if type(tensor) is StandIn else None


def _narrow(input: Any, dim: int, start: Any, length: int) -> Any:
    """Slice a stand-in. Paddle's own function asks for strides, which it does not have."""
    if type(input) is not StandIn:
        return None
    size, start = input.shape[dim], int(start)
    start += size * (start < 0)
    if not 0 <= start <= start + length <= size:
        raise ShapeError(f"{length} elements from position {start} do not fit in {size}")
    return paddle.slice(input, [dim], [start], [start + length])


def _expand_as(x: Any, y: Any, *_: Any) -> Any:
    """Keep a constant's values where it takes only the shape of a stand-in."""
    return None if type(x) is StandIn else paddle.expand(x, y.shape)


def _accepting_stand_ins(original: Any) -> Function:
    """`isinstance(x, Variable)`, which Paddle uses to mean any tensor, goes by the true type."""
    return lambda kind, value: type(value) is StandIn or original(value)


def for_method(name: str, wrapper: Function) -> Function:
    if name not in ("__eq__", "__ne__"):
        return wrapper

    def compare(tensor: Any, other: Any) -> Any:
        if type(tensor) is StandIn and (other is None or isinstance(other, str)):
            return name == "__ne__"
        return wrapper(tensor, other)

    return compare

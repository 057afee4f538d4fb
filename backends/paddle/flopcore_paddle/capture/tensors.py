"""The trace's records of Paddle's tensors: which are views, and which need a gradient."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import paddle

from flopcore.trace import nested
from flopcore.trace.tensors import (
    COMPUTED,
    LEAF,
    NO_GRADIENT,
    Shapes,
    Storage,
    Tensor,
    bytes_of,
    is_inexact,
)
from flopcore.tracing.tensors import TensorTable
from flopcore_paddle.internals import Parameter, offset_of
from flopcore_paddle.operators.call import OpCall, words
from flopcore_paddle.operators.gradients import NO_GRADIENT_AT
from flopcore_paddle.spec import Spec
from flopcore_paddle.stand_in import StandIn
from flopcore_paddle.tensors import dtype_of, nonzeros, storage_of, values_of

_new, _only_stand_ins = tuple.__new__, {StandIn}.issuperset
# These give views. The first kind can leave gaps, and the second copies an operand that has some.
_SLICING = frozenset(words("getitem slice strided_slice unbind diagonal tensor_unfold as_strided"))
_RESHAPING = frozenset(words("reshape flatten contiguous"))
_VIEWS = _SLICING.union(
    _RESHAPING,
    words("transpose squeeze unsqueeze detach share_data view_shape view_dtype as_real as_complex"),
    words("_tensor_use_gpudnn _new_shared_tensor"),
)


class PaddleTensors(TensorTable):
    tensor_type = paddle.Tensor
    parameter_type = Parameter

    def __init__(
        self, parameters: Iterable[Any], tracks_gradients: bool, inputs_known: bool = True
    ) -> None:
        super().__init__(tracks_gradients, inputs_known)
        # By id, the parameters that are plain tensors, as all those of an unpickled layer are.
        self._plain = WeakValueDictionary[int, Any](
            {id(one): one for one in parameters if not isinstance(one, Parameter)}
        )
        # Whether weights that lie in one buffer, as a recurrent layer's do, have a storage each.
        self.separates_weights = False
        # By id, the real tensors that are leaves to Paddle only because their work did not run.
        self._computed = WeakValueDictionary[int, Any]()

    def of(self, tensor: Any, spec: Spec | None = None) -> Tensor:
        """Return the record of a tensor as it is now. Its spec, if known, saves asking it."""
        gradient = NO_GRADIENT
        if self.tracks_gradients and not tensor.stop_gradient:
            gradient = LEAF if tensor.is_leaf and id(tensor) not in self._computed else COMPUTED
        if type(tensor) is not StandIn:
            shape, dtype = spec[:2] if spec else (tuple(tensor.shape), dtype_of(tensor))
            return _new(Tensor, (shape, dtype, self.storage_of(tensor), gradient))
        shape, dtype = tensor._spec[:2]
        if tensor._storage is None:
            tensor._storage = Storage(bytes_of(shape, dtype), tensor._origin)
        return _new(Tensor, (shape, dtype, tensor._storage, gradient))

    def reads(self, name: str, operands: Sequence[Any], specs: Sequence[Spec]) -> list[Tensor]:
        """Return the records of a call's operands. Those that get no gradient from it need none."""
        reads = list(map(self.of, operands, specs))
        if self.tracks_gradients and (at := NO_GRADIENT_AT.get(name.rstrip("_"))):
            reads[at] = [read._replace(gradient=NO_GRADIENT) for read in reads[at]]
        return reads

    def results(
        self, call: OpCall, operands: Sequence[Any], reads: Sequence[Tensor], result: Any
    ) -> list[Tensor]:
        """Return the records of a call's results, and mark those that need a gradient."""
        view = call.name in _VIEWS and is_view(call, operands)
        results: Any = result if type(result) is tuple else (result,)
        if not _only_stand_ins(map(type, results)):
            results = nested.find(result, paddle.Tensor)
        elif not (view or self.tracks_gradients):
            return list(map(self.of, results))
        for tensor in results:
            if type(tensor) is not StandIn:
                self.storage_of_result(tensor, reads)
            elif view and tensor._storage is None:
                tensor._storage = reads[0].storage
                tensor._has_gaps = _leaves_gaps(call, operands[0], tensor._spec.shape)
        if not self.tracks_gradients:
            return list(map(self.of, results))
        if paddle.is_grad_enabled() and any(read.gradient for read in reads):
            for tensor in results:
                # A real result has Paddle's own verdict, unless its work did not run.
                if not is_inexact(dtype_of(tensor)) and self.inputs_known:
                    # Eager Paddle would pass a gradient through a cast to integers and back.
                    tensor.stop_gradient = True
                elif type(tensor) is StandIn or self.is_tainted(tensor):
                    self.mark_computed(tensor)
            return list(map(self.of, results))
        return [self.of(tensor)._replace(gradient=NO_GRADIENT) for tensor in results]

    def mark_computed(self, tensor: Any) -> None:
        """Note that a tensor needs a gradient, and passes it on to the work that made it."""
        tensor.stop_gradient = False
        if type(tensor) is StandIn:
            tensor._computed = True
        else:
            self._computed[id(tensor)] = tensor

    def shapes_in(self, value: Any) -> Shapes:
        if type(value) is StandIn:
            return (value._spec.shape,)
        return nested.shapes_in(value, paddle.Tensor)

    def memory_of(self, tensor: Any) -> tuple[Hashable, int, Any]:
        key = storage_of(tensor)
        if self.separates_weights and key and self.is_learnt(tensor):
            key += offset_of(tensor)
        return key or -id(tensor), prod(tensor.shape) * tensor.element_size(), tensor

    def is_learnt(self, tensor: Any) -> bool:
        return isinstance(tensor, Parameter) or id(tensor) in self._plain

    def checksum(self, tensor: Any) -> int:
        return zlib.crc32(values_of(tensor)) if type(tensor) is not StandIn else 0

    def densities(self, name: str, given: Any) -> Callable[[Any], Fraction | int]:
        """Return what gives the share of a contraction's operand that is not a weight's zeros.

        A weight that is fed to another, like a learnt query, counts as input.
        """
        factors = nested.find(given, paddle.Tensor)[name.endswith("addmm") :][:2]
        chain = name in ("einsum", "multi_dot")
        fed = not chain and len(factors) == 2 and factors[0] is not factors[1]
        skipped = factors[0] if fed and self.is_weight(factors[1]) else None

        def density(tensor: Any) -> Fraction | int:
            if tensor is skipped or not self.is_weight(tensor):
                return 1
            return Fraction(nonzeros(tensor), max(prod(tensor.shape), 1))

        return density


def is_view(call: OpCall, operands: Sequence[Any]) -> bool:
    """Return whether a call's results share the memory of its first operand."""
    if call.name == "getitem":
        index = call.args[1]
        return all(not isinstance(it, tuple) or _is_plain_index(it) for it in index) and all(
            isinstance(it, (int, tuple)) or it in (None, ...) for it in index
        )
    return call.name in _VIEWS and not (call.name in _RESHAPING and _has_gaps(operands[0]))


def _is_plain_index(item: tuple[Any, ...]) -> bool:
    """Return whether it is a slice or a scalar tensor, and not a list or an array of positions."""
    return not item.shape if type(item) is Spec else type(item) is not tuple


def _has_gaps(tensor: Any) -> bool:
    if type(tensor) is StandIn:
        return tensor._has_gaps
    # One without any stride stands for a constant.
    return any(tensor.strides) and not tensor.is_contiguous()


def _leaves_gaps(call: OpCall, operand: Any, shape: tuple[int, ...]) -> bool:
    """Return whether a view is not contiguous. A stand-in has no strides, so this goes by sizes."""
    before = tuple(operand.shape)
    if call.name == "transpose":
        order = [axis % len(before) for axis in call.integers(1, "perm") if before[axis] > 1]
        return order != sorted(order) or _has_gaps(operand)
    if call.name not in _SLICING:
        return _has_gaps(operand)
    inner = [size for size in shape if size > 1][1:]
    whole = [size for size in before if size > 1]
    return _has_gaps(operand) or inner != whole[len(whole) - len(inner) :]

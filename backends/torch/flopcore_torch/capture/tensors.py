"""The trace's records of PyTorch's tensors."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from flopcore.trace.nested import find
from flopcore.trace.tensors import (
    COMPUTED,
    FROM_INPUTS,
    LEAF,
    NO_GRADIENT,
    Shapes,
    Storage,
    Tensor,
    is_inexact,
)
from flopcore.tracing.tensors import TensorTable
from flopcore_torch.internals import base_of, identity_of, without_functions, without_operators
from flopcore_torch.model.kept_tensors import bytes_in, is_borrowed, storage_key
from flopcore_torch.schema import Operator
from flopcore_torch.stand_in import DTYPE_NAMES, Spec, StandIn, inner_tensors, is_leaf, stand_in

_ENDS = 2**16
_new = tuple.__new__
# A weight that has yet to size itself refuses to give its `shape`.
_size_of = torch.Tensor.size
_storage_of = torch.Tensor.untyped_storage


class TorchTensors(TensorTable):
    tensor_type = torch.Tensor
    parameter_type = torch.nn.Parameter
    # The copies made for the next operator. PyTorch resolves a conjugate, and adds a tangent of
    # zero, beneath autograd, so those do not say that a gradient passes through them.
    _resolved: tuple[Any, ...] = ()

    def of(self, tensor: Any) -> Tensor:
        with without_functions():
            return self.of_operand(tensor)

    def of_operand(self, tensor: Any) -> Tensor:
        """Do what `of` does, where the function mode is off already."""
        gradient = NO_GRADIENT
        if self.tracks_gradients and tensor.requires_grad:
            base = base_of(tensor)
            views_leaf = base is not None and base.requires_grad and base.is_leaf
            gradient = LEAF if views_leaf or is_leaf(tensor) else COMPUTED
        elif self._resolved and any(tensor is copy for copy in self._resolved):
            gradient = COMPUTED
        if type(tensor) is not StandIn:
            return self._record(tensor, self.storage_of(tensor), gradient)
        traced = tensor.traced
        if traced is None or traced[3] != gradient or traced[0] != tensor.spec[0]:
            # One without a record came from a remembered call, whose operands had no values.
            storage = traced.storage if traced else Storage(tensor.spec.bytes, FROM_INPUTS)
            traced = tensor.traced = self._record(tensor, storage, gradient)
        return traced

    def new_stand_in(self, spec: Spec) -> Any:
        """Return a result that has a storage of its own, and needs no gradient."""
        return stand_in(spec, Tensor(spec.shape, DTYPE_NAMES[spec.dtype], Storage(spec.bytes)))

    def results(
        self, operator: Operator, results: Sequence[Any], reads: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the records of an operator's results, before autograd has seen them."""
        differentiable = (
            self.tracks_gradients
            and (torch.is_grad_enabled() or operator.hides_grad_mode)
            and operator.key != "detach"
            and any(read.gradient for read in reads)
        )
        resolves = differentiable and (
            results[0].is_complex() if operator.key == "clone" else operator.key == "expand"
        )
        self._resolved = (*self._resolved, *results) if resolves else ()
        writes = []
        for tensor in results:
            if type(tensor) is not StandIn:
                storage = self.storage_of_result(tensor, reads)
            elif tensor.traced is not None:
                storage = tensor.traced.storage
            else:
                storage = reads[0].storage if operator.aliases else Storage(tensor.spec.bytes)
            gradient = COMPUTED * (differentiable and is_inexact(DTYPE_NAMES[tensor.dtype]))
            writes.append(self._record(tensor, storage, gradient))
            if type(tensor) is StandIn:
                tensor.traced = writes[-1]
        return writes

    def shapes_in(self, value: Any) -> Shapes:
        if type(value) is StandIn:
            return (value.spec[0],)
        tensors = find(value, torch.Tensor)
        if {StandIn}.issuperset(map(type, tensors)):
            return tuple([tensor.spec[0] for tensor in tensors])
        with without_functions():
            # A nested tensor has no one shape.
            return tuple([tuple(tensor.shape) for tensor in tensors if not tensor.is_nested])

    def all_in(self, value: Any) -> list[Tensor]:
        with without_functions():
            return super().all_in(value)

    def memory_of(self, tensor: Any) -> tuple[Hashable, int, Any]:
        try:
            storage = _storage_of(tensor)
        except (RuntimeError, TypeError):
            # A sparse tensor, or one of a function transform, has no storage of its own.
            return -identity_of(tensor), 0, tensor
        return id(storage), storage.nbytes(), storage

    def checksum(self, tensor: Any) -> int:
        with without_functions(), without_operators():
            if tensor.is_meta or inner_tensors(tensor) or not storage_key(tensor):
                return 0
            storage = _storage_of(tensor)
            if not tensor.is_cpu:
                # Its two ends must do, as fetching all of it would hold up the device.
                memory = bytes_in(storage)
                storage = _storage_of(torch.cat([memory[:_ENDS].cpu(), memory[-_ENDS:].cpu()]))
            try:
                # By address, since `numpy` would keep it from being resized ever after.
                address = storage.data_ptr()
            except RuntimeError:
                return 0
            return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(address))

    def may_be_foreign(self, tensor: Any) -> bool:
        return is_borrowed(tensor)

    def lacks_values(self, tensor: Any) -> bool:
        return type(tensor) is StandIn or tensor.is_meta or self.is_tainted(tensor)

    def is_learnt(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def _record(self, tensor: Any, storage: Storage, gradient: int) -> Tensor:
        if type(tensor) is StandIn:
            shape, _, dtype, _, _ = tensor.spec
        else:
            shape, dtype = () if tensor.is_nested else tuple(_size_of(tensor)), tensor.dtype
        return _new(Tensor, (shape, DTYPE_NAMES[dtype], storage, gradient))

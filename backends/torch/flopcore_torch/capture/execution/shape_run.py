"""Running operators without arithmetic: what stays real, and what becomes a stand-in."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from functools import partial
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import torch

from flopcore.guard.undo import Undo
from flopcore.trace.errors import ShapeError
from flopcore.trace.nested import find, replace
from flopcore.trace.tensors import FROM_INPUTS, FROM_WEIGHTS, Storage
from flopcore.trace.tensors import Role as TensorRole
from flopcore.tracing.adapter import FEW_ELEMENTS, REAL_ELEMENTS
from flopcore.tracing.constants import COMPUTED_ELEMENTS
from flopcore.tracing.recorder import Recorder
from flopcore_torch.capture.execution import flex
from flopcore_torch.capture.execution.constants import Constants, Deferred, disable
from flopcore_torch.capture.execution.indices import with_known_indices
from flopcore_torch.capture.execution.real_run import PADDING_CHECK, Args, Kwargs, RealRun
from flopcore_torch.capture.execution.repeats import Recipe, has_recipe, reduces_repeats
from flopcore_torch.capture.functions import Function, Role, nothing_intervenes
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import pack_padded_sequence, without_operators
from flopcore_torch.model.distributed import is_distributed
from flopcore_torch.model.kept_tensors import KeptTensors
from flopcore_torch.schema import Operator, in_order, tensors_in
from flopcore_torch.shapes.inference import check_indices, infer
from flopcore_torch.shapes.rules import RULES, recurrent_layer
from flopcore_torch.stand_in import (
    CPU,
    Spec,
    StandIn,
    dense,
    inner_tensors,
    memory_order,
    spec_of,
    stand_in,
)

# On a weight these give an activation, however small.
_CONTRACTIONS = {
    "convolution", "_convolution", "mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "_trilinear",
    "mkldnn_rnn_layer", "_cudnn_rnn", "_grouped_mm", "embedding",
}  # fmt: skip
_ID_TYPES = "int64", "int32", "bool"
# Vision-language models read these, to find the images that are only padding.
_PIXELS = "pixel_values"
RECURRENT = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}
_PLAIN = StandIn, torch.Tensor, torch.nn.Parameter
_PUT_BACK = TensorRole.WEIGHT, TensorRole.INPUT, TensorRole.MADE_UP_INPUT
_NO_KERNEL = (
    "%s has no kernel for this device, and nothing gives the shapes of its results. Register them "
    "with torch.library.register_fake"
)
_READERS = {"_local_scalar_dense": "item() or a condition"}


class ShapeRun(RealRun):
    """Small results of real operands are computed, since models branch on masks and positions."""

    def __init__(
        self, recorder: Recorder, tensors: TorchTensors, kept: KeptTensors, undo: Undo
    ) -> None:
        super().__init__(recorder, tensors, kept)
        self._before_write = kept.before_write
        large = _has_large_ids(recorder, tensors)
        self._constants = Constants(tensors, with_inputs=large or bool(recorder.route))
        self._real_elements = FEW_ELEMENTS if large else REAL_ELEMENTS
        # The tainted tensors that the run itself made, and that the model may have cached.
        # Holding them would lengthen the lifetimes that an estimate measures.
        weak = recorder.trace.settings.kernels
        self._to_disable: MutableMapping[Storage, Any] = WeakValueDictionary() if weak else {}
        self._checks_window = False
        undo.add(self._finish)

    def execute(self, operator: Operator, args: Args, kwargs: Kwargs, operands: list[Any]) -> Any:
        if (device := kwargs.get("device")) is not None and device != CPU:
            # A real tensor names the GPU that it is on, where "cuda" means the current one.
            named = CPU if device.type == "meta" else torch.empty(0, device=device).device
            kwargs = {**kwargs, "device": named}
        if operator.uses_only_shapes and not _is_unusual(args[0]):
            return self._modelled(operator, args, kwargs)
        return self._execute(operator, args, kwargs, operands)

    def _execute(self, operator: Operator, args: Args, kwargs: Kwargs, operands: list[Any]) -> Any:
        valueless = list(filter(self._tensors.lacks_values, operands))
        if valueless and self._checks_window and operator.key == "equal":
            return False
        if operator.view or operator.reshapes_in_place:
            real = StandIn not in map(type, valueless)
        elif not operator.runs_on(operands):
            real = False
        elif valueless:
            real = self._must_compute(operator, args, kwargs, valueless)
            if real:
                args, kwargs = replace((args, kwargs), self._constants.computed)
        else:
            real = self._is_cheap(operator, args, kwargs, operands)
        if real or operator.key == PADDING_CHECK:
            # No answer rests on a real integer, so batch norm's counter need not be written again.
            counts = operator.key == "add" and not args[0].dim() and args[0].dtype is torch.int64
            self.effects += operator.reads_values or bool(operator.written and not counts)
            return self._for_real(operator, args, kwargs, operands)
        if operator.key.startswith("quantize") or any(map(_is_unusual, operands)):
            return self._on_zeros(operator, args, kwargs)
        if operator.key == "_pack_padded_sequence" and self.values_of(args[1]) is not None:
            return self._packed(args[0], self._constants.computed(args[1]), args[2])
        constant = all(map(self._constants.can_compute, operands)) and operator.runs_on(operands)
        # Without inputs, all would be constant. A sampler's activations start at its first product.
        if constant and operator.key in _CONTRACTIONS:
            origins = [self._tensors.of_operand(tensor).storage.origin for tensor in operands]
            applies_weights = FROM_WEIGHTS in origins and any(it & FROM_INPUTS for it in origins)
            constant = bool(self._recorder.trace.inputs) and not applies_weights
        known = with_known_indices(operator.key, args, self._constants, self._recorder)
        result = self._symbolic(operator, known, kwargs)
        written = operator.tensors(operator.written, args, kwargs) if operator.written else []
        if constant and all(type(tensor) is StandIn for tensor in written):
            view_of = args[0] if operator.aliases else None
            call = args, kwargs
            self._constants.follow(operator.overload, call, result, written, view_of, operator)
        else:
            _abandon(written)
        return result

    def substitute(self, operator: Operator, operands: list[Any]) -> Callable[..., Any] | None:
        for tensor in operands:
            if type(tensor) in _PLAIN:
                continue
            if is_distributed(tensor):
                self.effects += 1
                return partial(_on_whole_tensors, operator.overload)
            # A subclass's own code must run under the capture to work on the stand-ins it wraps.
            if any(map(self._tensors.lacks_values, inner_tensors(tensor))):
                self.effects += 1
                handle = partial(tensor.__torch_dispatch__, operator.overload, (type(tensor),))
                return lambda *args, **kwargs: handle(args, kwargs)
        return super().substitute(operator, operands)

    def shortcut(self, name: str, args: Args) -> Callable[..., Any] | None:
        # Run step by step, a long sequence would take longer than it does for real.
        if name in RECURRENT and type(args[0]) is StandIn and nothing_intervenes():
            inferred = recurrent_layer(args)
            return None if inferred is None else lambda *_, **__: _with_stand_ins(inferred)
        return self._inverse_stft if name == "aten::istft" else super().shortcut(name, args)

    def execute_opaque(self, name: str, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name == flex.FLEX:
            return flex.from_shapes(*args)
        args, kwargs = self._with_values(name, (args, kwargs))
        return super().execute_opaque(name, target, *args, **kwargs)

    def prepare(self, function: Function, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs] | None:
        role, reader = function.role, f"{function.name}()"
        if role is Role.READS_MEMORY:
            args = self._with_values(reader, args)
        elif role is Role.READS_SIZES:
            args, kwargs = in_order(f"aten::{function.name}", args, kwargs)
            sizes, kwargs = self._with_values(reader, (args[1:], kwargs))
            args = args[0], *sizes
        elif role is Role.COPIES_DATA:

            def listed(value: Any) -> Any:
                is_list = isinstance(value, (list, tuple))
                return self._with_values(reader, value) if is_list else value

            args, kwargs = tuple(map(listed, args)), {k: listed(v) for k, v in kwargs.items()}
        elif function.name == "data" and self._takes_constant(*args):
            args = args[0], self._constants.computed(args[1])
        elif function.name == "data" and StandIn in map(type, args):
            sizing = type(args[0]) is not StandIn and not args[0].numel()
            if not (sizing and self._constants.is_affordable(args[1])):
                self._assign_data(*args)
                return None
            args = args[0], self._constants.computed(args[1])
        return super().prepare(function, args, kwargs)

    def launch(self, kernel: Callable[[], Any], operands: list[Any], filled: list[Any]) -> Any:
        _abandon(filled)
        for tensor in filled:
            if type(tensor) is not StandIn:
                self._taint(tensor)

    def values_of(self, tensor: Any, limit: int = COMPUTED_ELEMENTS) -> Any:
        return self._constants.values_of(tensor, limit)

    def adopted(self, value: Any) -> Any:
        return self._constants.adopted(value) if type(value) is Deferred else value

    def _inverse_stft(self, *args: Any, **kwargs: Any) -> Any:
        """Run `istft`, whose check that the windows leave no gap passes if they have no values."""
        self._checks_window = True
        try:
            return torch.istft(*args, **kwargs)
        finally:
            self._checks_window = False

    def _finish(self) -> None:
        self._constants.release()
        for tensor in self._to_disable.values():
            disable(tensor)
        self._to_disable.clear()

    def _for_real(self, operator: Operator, args: Args, kwargs: Kwargs, operands: list[Any]) -> Any:
        # A GPU cannot go on after a bad index.
        if not all(tensor.is_cpu for tensor in operands):
            check_indices(operator.key, args, self.values_of)
        if not any(map(_is_unusual, operands)) and reduces_repeats(operator, args):
            shape = infer(operator, args, kwargs).shape
            recipe = Recipe(operator.overload, shape, operator, (args, kwargs))
            return recipe.value(args[0].numel()).contiguous()
        return super().execute(operator, args, kwargs, operands)

    def _with_values(self, reader: str, values: Any) -> Any:
        """Return `values` with its constants computed, or ask for a real run."""
        valueless = filter(self._tensors.lacks_values, find(values, torch.Tensor))
        if not all(map(self._constants.is_affordable, valueless)):
            raise self._recorder.values_needed(reader)
        return replace(values, self._constants.computed)

    def _must_compute(
        self, operator: Operator, args: Args, kwargs: Kwargs, valueless: list[Any]
    ) -> bool:
        """Return whether constants are read, or go into a real tensor that may outlast the run."""
        if operator.written:
            targets = operator.tensors(operator.written, args, kwargs)
            wanted = not any(
                type(target) is StandIn or self._tensors.storage_of(target).role in _PUT_BACK
                for target in targets
            )
        else:
            wanted = operator.reads_values and operator.key != "index"
        return wanted and all(map(self._constants.is_affordable, valueless))

    def _takes_constant(self, tensor: Any, value: Any) -> bool:
        """Return whether `tensor.data = value` gives a constant to a tensor that may be cached."""
        if type(tensor) is StandIn or self._tensors.storage_of(tensor).role in _PUT_BACK:
            return False
        return self._constants.is_affordable(value)

    def _assign_data(self, tensor: Any, value: Any) -> None:
        """Do `tensor.data = value`, where at least one of them is a stand-in."""
        if value is tensor:
            return
        if type(tensor) is StandIn:
            self._reshape(tensor, spec_of(value))
            tensor.traced, tensor.constant = self._tensors.of(value), None
            if self._constants.can_compute(value):
                self._constants.follow(torch.detach, ((value,), {}), tensor, view_of=value)
        elif (tensor.shape, tensor.dtype) == (value.shape, value.dtype):
            self._taint(tensor)
        else:
            raise self._recorder.values_needed("assigning to .data")

    def _is_cheap(self, operator: Operator, args: Args, kwargs: Kwargs, tensors: list[Any]) -> bool:
        if operator.written or operator.reads_values or any(map(_is_unusual, tensors)):
            return True
        if not tensors:
            most = self._most_created(operator, args, kwargs)
            return _created_elements(operator, args, kwargs) <= most
        if operator.key in _CONTRACTIONS and any(map(self._is_weight, tensors)):
            return False
        sizes = [tensor.numel() for tensor in tensors]
        if operator.pointwise and prod(sizes) <= self._real_elements:
            return True
        if not (operator.pointwise or operator.key in RULES) and max(sizes) <= self._real_elements:
            return True
        try:
            results = find(infer(operator, args, kwargs), Spec)
        except Exception:
            # The real operator has the last word, and the better message.
            return True
        return all(prod(spec.shape) <= self._real_elements for spec in results)

    def _most_created(self, operator: Operator, args: Args, kwargs: Kwargs) -> int:
        """Return how many elements a tensor that is made from nothing may have, and be real."""
        return self._real_elements

    def _symbolic(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        if operator.reads_values and operator.key != "index" and not kwargs.get("output_size"):
            raise self._recorder.values_needed(_READERS.get(operator.key, operator.name))
        try:
            inferred = infer(operator, args, kwargs)
        except RuntimeError as error:
            if not isinstance(error, NotImplementedError) and "no fake impl" not in str(error):
                raise
            if operator.returns and not operator.runs_on(tensors_in(args)):
                raise ShapeError(_NO_KERNEL % operator.name) from None
            if operator.returns:
                raise self._recorder.values_needed(f"{operator.name} has no shape rule") from error
            inferred = None
        if not operator.written:
            return _with_stand_ins(inferred)
        targets = operator.tensors(operator.written, args, kwargs)
        if operator.pointwise and operator.key != "masked_fill" and any(map(_is_expanded, targets)):
            raise RuntimeError("an expanded tensor cannot be written to: its elements share memory")
        # `rrelu_with_noise` and the like write to a scratch tensor, and return a new one.
        in_place = operator.returns_written
        for target, spec in zip(targets, find(inferred, Spec) if in_place else [], strict=False):
            if operator.reshapes_in_place or spec.shape != target.shape:
                self._reshape(target, spec)
        for target in targets:
            if type(target) is not StandIn:
                self._taint(target)
        if not in_place:
            return _with_stand_ins(inferred)
        return targets[0] if operator.returns == 1 else tuple(targets)

    def _reshape(self, target: Any, spec: Spec) -> None:
        if type(target) is not StandIn:
            raise self._recorder.values_needed("resizing a real tensor to hold an activation")
        self.effects += 1
        with without_operators():
            target.data, target.spec = stand_in(spec), spec

    def _taint(self, tensor: Any) -> Any:
        """Note that a real tensor has no true values, in place of writing to it."""
        self.effects += 1
        self._before_write(tensor, values=False)
        storage = self._tensors.storage_of(tensor)
        self._tensors.tainted.add(storage)
        if storage.role is None:
            self._to_disable[storage] = tensor
        return tensor

    def _is_weight(self, tensor: Any) -> bool:
        storage = self._tensors.storage_of(tensor)
        return storage.role is not None and storage.origin == FROM_WEIGHTS

    def _modelled(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """Make a tensor like another, as `zeros_like` does, which needs none of its values."""
        spec = spec_of(args[0])
        make = partial(_made_like, operator, spec)
        if prod(spec.shape if operator.key.endswith("_like") else args[1]) <= self._real_elements:
            return make(*args[1:], **kwargs)
        result = _with_stand_ins(infer(operator, args, kwargs))
        self._constants.follow(make, (args[1:], kwargs), result)
        if has_recipe(operator):
            rest = args[1:] if operator.key.endswith("_like") else ((), *args[2:])
            one = partial(_made_like, operator, dense((), spec.dtype, spec.device), *rest, **kwargs)
            result.constant.shortcut = Recipe(one, result.spec.shape)
        return result

    def _packed(self, padded: Any, lengths: Any, batch_first: bool) -> tuple[Any, Any]:
        self.effects += 1
        _, batch_sizes = pack_padded_sequence(
            torch.zeros(padded.shape[:2], device=CPU), lengths, batch_first
        )
        spec = spec_of(padded)
        shape = int(lengths.sum()), *spec.shape[2:]
        return stand_in(dense(shape, spec.dtype, spec.device)), batch_sizes

    def _on_zeros(self, operator: Operator, args: Args, kwargs: Kwargs) -> Any:
        """Quantised and sparse operators have no meta kernels: run them and discard the values."""
        refusal = f"{operator.name} on a sparse, nested or quantised tensor"
        if operator.reads_values:
            raise self._recorder.values_needed(refusal)

        def zeros(value: Any) -> Any:
            if type(value) is not StandIn:
                return value
            return torch.zeros(value.shape, dtype=value.dtype, device=value.device)

        def discard(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            if value.is_quantized:
                # Taking its record first would make it a tensor from outside.
                self._tensors.tainted.add(self._tensors.storage_of_result(value, reads))
                return value
            if _is_unusual(value):
                raise self._recorder.values_needed(refusal)
            return stand_in(spec_of(value))

        self.effects += 1
        self._recorder.trace.ran_on_zeros = True
        reads = self._tensors.all_in((args, kwargs))
        real_args, real_kwargs = replace((args, kwargs), zeros)
        result = super().execute(operator, real_args, real_kwargs, [])
        if not operator.written:
            return replace(result, discard)
        target = operator.argument(operator.written[0], args, kwargs)
        discard(target)
        _abandon([target])
        return target if type(target) is StandIn else self._taint(target)


def _has_large_ids(recorder: Recorder, tensors: TorchTensors) -> bool:
    """Return whether some ids or masks among the inputs are too many to work on in full."""
    given = (
        prod(shape)
        for name, shape, dtype in recorder.trace.inputs
        if dtype in _ID_TYPES or name == _PIXELS
    )
    made_up = (prod(spec.shape) for spec in tensors.made_up if spec.has_values)
    return max(made_up, default=0) > FEW_ELEMENTS or max(given, default=0) > REAL_ELEMENTS


def _with_stand_ins(inferred: Any) -> Any:
    if type(inferred) is Spec:
        return stand_in(inferred)
    if isinstance(inferred, (tuple, list)):
        return type(inferred)(map(_with_stand_ins, inferred))
    return inferred


def _on_whole_tensors(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator with a stand-in for each distributed tensor that the run has made."""
    args = replace(args, lambda it: stand_in(spec_of(it)) if is_distributed(it) else it)
    return overload(*args, **kwargs)


def _made_like(operator: Operator, spec: Spec, /, *args: Any, **kwargs: Any) -> Any:
    model = torch.empty(0, dtype=spec.dtype, device=spec.device)
    if operator.key.endswith("_like"):
        layout = dense(spec.shape, spec.dtype, spec.device, memory_order(spec))
        model = model.new_empty_strided(spec.shape, layout.strides)
    return operator.overload(model, *args, **kwargs)


def _abandon(written: list[Any]) -> None:
    for tensor in written:
        if type(tensor) is StandIn and tensor.constant:
            tensor.constant.abandon()


def _is_expanded(tensor: Any) -> bool:
    return any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _is_unusual(tensor: Any) -> bool:
    return bool(tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested)


def _created_elements(operator: Operator, args: Args, kwargs: Kwargs) -> float:
    """Return the size of what an operator without operands makes; 0 where it is never large."""
    if "size" in operator.parameters:
        return float(prod(operator.argument("size", args, kwargs) or ()))
    if operator.key == "arange":
        start, end, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return float((end - start) / (step or 1))
    return float(args[0] * args[-1]) if operator.key == "eye" else 0

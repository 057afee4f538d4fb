"""A run without arithmetic: which calls get stand-ins for results, and which run for real."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import paddle

from flopcore.guard.undo import Undo
from flopcore.shapes import with_axis
from flopcore.trace import nested
from flopcore.trace.errors import ShapeError, escaped_stand_in
from flopcore.trace.tensors import Role, Storage
from flopcore.tracing.adapter import REAL_ELEMENTS
from flopcore.tracing.constants import COMPUTED_ELEMENTS
from flopcore.tracing.language.routing import routing_too_large
from flopcore.tracing.memo import Memo
from flopcore.tracing.recorder import Recorder
from flopcore_paddle.capture.arguments import Arguments
from flopcore_paddle.capture.execution.constants import Constants, disable
from flopcore_paddle.capture.execution.gates import Gates
from flopcore_paddle.capture.tensors import PaddleTensors, is_view
from flopcore_paddle.internals import share_whole
from flopcore_paddle.operators import CONTRACTIONS, describe
from flopcore_paddle.operators.call import OpCall, Priced, numbers_in, specs_in, words
from flopcore_paddle.operators.functions import CompositeOp
from flopcore_paddle.shapes.inference import Unknown
from flopcore_paddle.shapes.rules import BROADCASTING, predict
from flopcore_paddle.spec import Spec
from flopcore_paddle.stand_in import StandIn
from flopcore_paddle.tensors import DTYPES, dtype_of, lacks_storage

Function = Callable[..., Any]
# Their results can be far larger than their operands.
_GROWING = CONTRACTIONS.union(
    BROADCASTING,
    words(
        """full full_with_tensor zeros ones empty eye gaussian uniform truncated_gaussian_random
        expand expand_as tile repeat_interleave one_hot where masked_fill concat stack kron
        meshgrid pad pad3d diag diag_embed unfold gather index_select logical_and logical_or
        logical_xor bitwise_and bitwise_or nearest_interp linear_interp bilinear_interp
        bicubic_interp trilinear_interp affine_grid embedding"""
    ),
)
# The operators that rank values, each with the place of its axis.
RANKINGS = {"topk": 2, "argsort": 1, "argmax": 1, "max_with_index": 1}
_INITIALISERS = ("_share_underline_tensor_to", "full_", "assign_value_", "set_value", "copy_")
# These look at an operand's shape and dtype only.
_CONSTANTS: dict[str, Callable[[OpCall], Any]] = {
    "full_like": lambda call: None if call.inputs[1:] or _large(call.inputs) else _filled(call),
    "shape": lambda call: paddle.to_tensor(call.inputs[0].shape, "int32"),
    "shape64": lambda call: paddle.to_tensor(call.inputs[0].shape, "int64"),
    "numel": lambda call: paddle.to_tensor(call.inputs[0].size, "int64"),
    "is_empty": lambda call: paddle.to_tensor(not call.inputs[0].size),
}


class Answer(NamedTuple):
    """What a call gives: its results as nested `Spec`s, and its price."""

    template: Any
    call: OpCall
    operations: Priced


_answers: Memo[Answer] = Memo()


class ShapeRun:
    def __init__(self, recorder: Recorder, tensors: PaddleTensors, place: Any, undo: Undo) -> None:
        self.running = True
        self.place = place
        self.thread = threading.get_ident()
        self._recorder = recorder
        self._tensors = tensors
        self._constants = Constants(tensors, with_inputs=bool(recorder.route))
        self.made_up = self._constants.made_up
        self.gates = Gates(self.has_values, self._constants)
        # The tainted tensors that the run itself made, and that the model may have cached.
        self._to_disable: dict[Storage, Any] = {}
        undo.add(self._finish)

    def values_needed(self, reader: str) -> Exception:
        return self._recorder.values_needed(reader)

    def has_values(self, tensor: Any) -> bool:
        lacking = type(tensor) is StandIn or lacks_storage(tensor)
        return not (lacking or self._tensors.is_tainted(tensor))

    def with_values(self, arguments: Any) -> Any:
        """Return the arguments of a call that must run, with their constants computed."""
        return nested.replace(arguments, self._constants.computed)

    def answer(
        self, function: Function, args: Any, kwargs: Any, arguments: Arguments, target: Any
    ) -> tuple[Any, Answer] | None:
        """Return a call's result and its answer, or None if the call should run for real."""
        call, constants = arguments.call, self._constants
        if arguments.valueless and call.name in _CONSTANTS:
            result = _CONSTANTS[call.name](call)
            if result is not None:
                return result, Answer(None, call, ())
        if target is not None and self._can_write(target, arguments):
            return None
        try:
            if target is None and not arguments.valueless:
                answer = self._if_costly(function, arguments)
            else:
                answer = self._predicted(function, arguments)
        except Unknown:
            if target is None and self._can_get_values(arguments):
                return None
            wide = prod(self.gates.scores) > COMPUTED_ELEMENTS
            if wide or (self.gates.scores and constants.can_follow(arguments.tensors)):
                raise routing_too_large() from None
            raise self.values_needed(call.name.strip("_")) from None
        if answer is None:
            return None
        if call.name == "full_like" and len(call.inputs) == 1:
            # It needs none of its operand's values.
            function, args, kwargs = _filled, (call,), {}
        elif not constants.can_follow(arguments.tensors) or (
            # Without inputs, all would be constant. Activations start at the first product.
            call.name in CONTRACTIONS and not self._recorder.trace.inputs
        ):
            if target is not None and (constant := constants.constant_of(target)):
                constant.abandon()
            return self._result(answer, target), answer
        if target is None:
            view_of = arguments.tensors[0] if is_view(call, arguments.tensors) else None
            result = self.build(answer.template, partial(constants.make, view_of=view_of))
        else:
            result = self._result(answer, target)
        constants.follow(function, (args, kwargs), result, target)
        return result, answer

    def forced(self, function: Function, arguments: Arguments, target: Any) -> tuple[Any, Answer]:
        """Answer a call from its shapes, though it has values."""
        try:
            answer = self._predicted(function, arguments)
        except Unknown:
            raise self.values_needed(arguments.call.name.strip("_")) from None
        return self._result(answer, target), answer

    def recall_whole(
        self, whole: CompositeOp, function: Function, arguments: Arguments
    ) -> Answer | None:
        """Return the answer of a function that is priced whole, if it need not be called."""
        answer = _answers.get(self._whole_key(whole, function, arguments))
        if whole.predict and not answer:
            template = whole.predict(arguments.call)
            call = arguments.call._replace(outputs=specs_in([template]))
            answer = Answer(template, call, whole.describe(call))
        if answer:
            self._check_operands(arguments)
        return answer

    def remember_whole(
        self, whole: CompositeOp, function: Function, arguments: Arguments, result: Any,
        call: OpCall, operations: Priced,
    ) -> None:  # fmt: skip
        """Keep a function's answer, if its results are new stand-ins and so can be made again."""
        given = set(map(id, arguments.tensors))
        tensors = nested.find(result, paddle.Tensor)
        key = self._whole_key(whole, function, arguments)
        if key and all(type(tensor) is StandIn and id(tensor) not in given for tensor in tensors):
            template = nested.replace(result, lambda it: it._spec if type(it) is StandIn else it)
            _answers.remember(key, Answer(template, call._replace(inner=()), operations))

    def routed(self, call: OpCall, result: Any) -> Any:
        """Return a ranking's result, with real indices if it is a router's."""
        *values, indices = result if isinstance(result, (tuple, list)) else [result]
        if type(indices) is not StandIn or not self._recorder.route:
            return result
        # Where the operator has `flatten`, the public function that stands for it has a dtype.
        flattens = call.name == "argmax" and (
            call.get(3, "flatten") is True or not call.has(1, "axis")
        )
        axis = None if flattens else numbers_in(call.get(RANKINGS[call.name], "axis", -1))[0]
        chosen = self._recorder.route(call.shape(), axis, tuple(indices.shape))
        if chosen is None:
            return result
        self.gates.scores = call.shape()
        indices = paddle.to_tensor(chosen, indices.dtype, self.place)
        return (*values, indices) if values else indices

    def overwrite(self, tensors: list[Any]) -> None:
        """Note that these have no true values any more, as a kernel should have filled them."""
        for tensor in tensors:
            if constant := self._constants.constant_of(tensor):
                constant.abandon()
            elif type(tensor) is not StandIn:
                self._taint(tensor)

    def build(self, template: Any, make: Callable[[Spec], Any] | None = None) -> Any:
        """Return results like a template's: stand-ins, unless `make` makes something else."""
        kind = type(template)
        if kind is Spec:
            return make(template) if make else StandIn(template, self)
        if kind in (tuple, list):
            return kind([self.build(item, make) for item in template])
        return template

    def _finish(self) -> None:
        self.running = False
        self._constants.release()
        for tensor in self._to_disable.values():
            disable(tensor)
        self._to_disable.clear()
        # An escaped stand-in must not keep the model alive.
        vars(self).pop("gates", None)
        vars(self).pop("_recorder", None)

    def _whole_key(self, whole: CompositeOp, function: Function, arguments: Arguments) -> Hashable:
        reusable = whole.pure and arguments.valueless
        # Only its own operators can say how to compute a constant.
        reusable = reusable and not self._constants.can_follow(arguments.tensors)
        return arguments.key(function) if reusable else None

    def _can_get_values(self, arguments: Arguments, besides: Any = None) -> bool:
        lacking = [it for it in arguments.tensors if it is not besides and not self.has_values(it)]
        return all(map(self._constants.is_affordable, lacking))

    def _can_write(self, target: Any, arguments: Arguments) -> bool:
        """Return whether an in-place call can run for real, as it can to fill a new parameter."""
        if type(target) is StandIn or self._tensors.is_tainted(target):
            return False
        if lacks_storage(target) and arguments.call.name not in _INITIALISERS:
            return False
        if self._tensors.storage_of(target).role in (None, Role.CONSTANT):
            # It may outlast the count, so constants must really go into it.
            return self._can_get_values(arguments, besides=target)
        return all(it is target or self.has_values(it) for it in arguments.tensors)

    def _if_costly(self, function: Function, arguments: Arguments) -> Answer | None:
        """Return the answer of a call on real tensors, if running it would be too much work."""
        name = arguments.call.name
        on_weight = (name in CONTRACTIONS or name == "embedding") and any(
            map(self._tensors.is_learnt, arguments.tensors)
        )
        if not (on_weight or name in _GROWING or _large(arguments.call.inputs)):
            return None
        # A view of a large weight is no work, and keeps its values.
        if is_view(arguments.call, arguments.tensors):
            return None
        try:
            answer = self._predicted(function, arguments)
        except ShapeError:
            raise
        except Exception:
            return None
        return answer if on_weight or _large(answer.call.outputs) else None

    def _predicted(self, function: Function, arguments: Arguments) -> Answer:
        self._check_operands(arguments)
        key = arguments.key(function)
        answer = _answers.get(key)
        if answer is None:
            template = predict(function, arguments.call)
            call = arguments.call._replace(outputs=specs_in([template]))
            answer = Answer(template, call, describe(call))
            if key is not None:
                _answers.remember(key, answer)
        return answer

    def _check_operands(self, arguments: Arguments) -> None:
        for tensor in arguments.tensors:
            if type(tensor) is StandIn and not tensor._maker.running:
                raise escaped_stand_in()
        call = arguments.call
        if call.name == "embedding":
            self._check_ids(arguments.tensors[0], call.inputs[1].shape[0], 0)
        elif call.name in ("gather", "index_select"):
            shape, axis = call.inputs[0].shape, call.get(2, "axis", 0)
            if type(axis) is int and -len(shape) <= axis < len(shape):
                # No index is looked at if the result is empty, nor by `gather` if its operand is.
                others = shape if call.name == "gather" else with_axis(shape, axis)
                if 0 not in others:
                    self._check_ids(arguments.tensors[1], shape[axis], -shape[axis])

    def _check_ids(self, ids: Any, rows: int, least: int) -> None:
        if self.has_values(ids) and ids.dtype in (paddle.int32, paddle.int64) and ids.size:
            values = ids.numpy()
            for extreme in int(values.min()), int(values.max()):
                if not least <= extreme < rows:
                    raise ShapeError(f"index {extreme} is out of range for a table of {rows} rows")

    def _result(self, answer: Answer, target: Any) -> Any:
        if target is None:
            return self.build(answer.template)
        self._write(target, answer)
        if type(answer.template) is tuple:
            return (target, *self.build(answer.template[1:]))
        return target

    def _write(self, target: Any, answer: Answer) -> None:
        """Do an in-place call that has no values to write."""
        result = answer.call.output
        if type(target) is StandIn:
            if result.size != target._spec.size and answer.call.name.rstrip("_") in BROADCASTING:
                raise ShapeError(f"a result of {result.shape} does not fit {target._spec.shape}")
            target._spec = result
        elif self._constants.constant_of(target):
            if (tuple(target.shape), dtype_of(target)) != result[:2]:
                share_whole(self._constants.make(result, target), target)
        elif tuple(target.shape) != result.shape:
            raise self.values_needed(answer.call.name)
        else:
            self._taint(target)

    def _taint(self, tensor: Any) -> None:
        storage = self._tensors.storage_of(tensor)
        self._tensors.tainted.add(storage)
        if storage.role is None:
            self._to_disable[storage] = tensor


def _filled(call: OpCall) -> Any:
    like, dtype = call.inputs[0], call.get(2, "dtype")
    known = dtype in DTYPES.values()
    return paddle.full(like.shape, call.get(1, "value"), dtype if known else DTYPES[like.dtype])


def _large(specs: Any) -> bool:
    return any(spec.size > REAL_ELEMENTS for spec in specs)

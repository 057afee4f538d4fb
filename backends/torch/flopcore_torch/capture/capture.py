"""Turning the calls that this thread makes into events, at two levels.

The operator level sees each ATen operator, inside TorchScript too, so nothing is missed. But which
operators a layer becomes depends on the device and the grad mode. So the function level, which
sees the calls that Python makes, prices the composite ones whole and mutes what runs beneath.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from flopcore.guard.undo import Undo
from flopcore.trace.nested import replace
from flopcore.trace.tensors import Tensor, pass_on_origin
from flopcore.tracing.recorder import Recorder, Reported
from flopcore.tracing.unseen.decisions import note_comparison
from flopcore.tracing.unseen.escapes import Escapes
from flopcore.tracing.unseen.triton import record_launch, watch_launches
from flopcore_torch.capture import stock_layers
from flopcore_torch.capture.backward import Backward
from flopcore_torch.capture.execution import flex
from flopcore_torch.capture.execution.constants import Deferred
from flopcore_torch.capture.execution.control_flow import PLAIN_FORMS
from flopcore_torch.capture.execution.gpu_kernels import cast_as_on_gpu
from flopcore_torch.capture.execution.real_run import RealRun
from flopcore_torch.capture.execution.shape_run import ShapeRun
from flopcore_torch.capture.functions import (
    Function,
    Role,
    classify,
    does_more_than_it_says,
    nothing_intervenes,
    written_out,
)
from flopcore_torch.capture.masks import TorchMasks
from flopcore_torch.capture.modes import FunctionLevel, OperatorLevel, enter_modes
from flopcore_torch.capture.replay import Miss, Replay
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.capture.values import VALIDITY_TESTS, Values
from flopcore_torch.internals import decomposed, without_functions, without_operators
from flopcore_torch.operators import WHOLE, AtenCall, describe
from flopcore_torch.schema import Operator, in_order, operator_of, table_key, tensors_in
from flopcore_torch.shapes.keys import key_of
from flopcore_torch.shapes.layer_rules import LayerCall, call_made_by
from flopcore_torch.stand_in import StandIn

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_QUERY = Role.QUERY
_COMPARISONS = {"eq", "ne", "lt", "ge", "gt", "le"}


class Capture:
    """Has its executor run or answer each call, and tells the recorder of it."""

    def __init__(self, recorder: Recorder, tensors: TorchTensors, executor: RealRun) -> None:
        self.recorder = recorder
        self.tensors = tensors
        self.executor = executor
        # While positive, a function that is priced whole is running.
        self.muted = 0
        self._suspended = False
        self._by_kernel = recorder.trace.settings.kernels
        self._estimates = self._by_kernel or bool(recorder.trace.settings.autocast)
        # skip_zeros reads the weights' values, which no remembered answer has seen.
        self.remembers = isinstance(executor, ShapeRun) and not recorder.trace.settings.skip_zeros
        self.escapes = Escapes(recorder, tensors)
        self.backward = Backward(recorder, tensors)
        self._values = Values(recorder, tensors, self.escapes)
        self._masks = (
            TorchMasks(recorder, tensors, executor) if recorder.trace.settings.skip_masked else None
        )
        self._replay = Replay(recorder, tensors, self.escapes)
        # The events of the call that is being learnt, if one is.
        self._learning: list[Reported] | None = None
        self.functions = FunctionLevel(self.on_function)
        self._operators = OperatorLevel(self.on_operator)

    def start(self, undo: Undo) -> None:
        undo.add(self._stop)
        enter_modes(self.functions, self._operators, undo)
        watch_launches(self._on_launch, undo)

    def _stop(self) -> None:
        self._suspended = True
        # The modes refer to it in turn, and the cycle would keep the whole trace alive.
        vars(self).pop("functions", None)
        vars(self).pop("_operators", None)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Step aside, for work that must really happen and is no part of the forward pass."""
        before, self._suspended = self._suspended, True
        try:
            with self.recorder.paused():
                yield
        finally:
            self._suspended = before

    def on_function(self, target: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
        function = classify(target)
        if function.role is _QUERY or self._suspended or self.recorder.hidden:
            return target(*args, **kwargs)
        if types and Deferred in types:
            with self.suspended():
                args, kwargs = replace((args, kwargs), self.executor.adopted)
        # A call that is being learnt must see the events of those that it makes.
        if self.remembers and function.repeatable and not self.muted and self._learning is None:
            operands: list[Any] = []
            key = key_of(target, args, kwargs, operands)
            if (self._masks and self._masks.concern(operands)) or (
                self.recorder.route and self.executor.routes(table_key(function.name), operands)
            ):
                key = None
            result = self._replay.recall(key, operands) if key else Miss()
            if type(result) is not Miss:
                return result
            if result.key:
                call = partial(self._call, function, target, args, kwargs)
                return self._learn(result, call, function.name.endswith("_"))
        return self._call(function, target, args, kwargs)

    def on_layer(self, layer: Any, args: Args, kwargs: Kwargs, bind: Callable[..., Any]) -> Any:
        """Answer the call of a stock layer from the memo, or make it and learn the answer."""
        x = args[0] if len(args) == 1 else None
        busy = kwargs or self.muted or self._learning is not None
        # Any other mode might change what the layer does, or want to see it.
        if type(x) is not StandIn or busy or x.constant or not self.functions.is_innermost():
            return bind(layer)(*args, **kwargs)
        with without_functions():
            call = stock_layers.call_of(layer, x)
            result = self._replay.recall(*call) if call else Miss()
            if type(result) is not Miss:
                return result
            plain = call and result.key and stock_layers.is_plain(*call)
            # A rule gives a layer's result, and not the kernels that an estimate needs.
            told = plain and not self._by_kernel and nothing_intervenes()
            if told and (made := call_made_by(layer, result.operands)):
                return self._learn(result, partial(self._as_told, made), in_place=False)
        if plain:
            return self._learn(result, partial(bind(layer), x), in_place=False)
        return bind(layer)(x)

    def on_operator(self, overload: Any, args: Args, kwargs: Kwargs) -> Any:
        if self._suspended or self.recorder.hidden:
            return overload(*args, **kwargs)
        if self.backward.derived:
            with self.backward.hook_work():
                return self._on_operator(overload, args, kwargs)
        return self._on_operator(overload, args, kwargs)

    def _on_operator(self, overload: Any, args: Args, kwargs: Kwargs) -> Any:
        operator = operator_of(overload)
        operands = tensors_in([*args, *kwargs.values()])
        composite = operator.composite and not (operator.fused and self._by_kernel)
        if composite and not any(tensor.is_nested for tensor in operands):
            # Without autograd, as in inference mode, these arrive in one piece.
            if operator.key not in WHOLE:
                return self._beneath(partial(decomposed, overload), *args, **kwargs)
            run: Any = partial(decomposed, overload)
        else:
            run = self.executor.substitute(operator, operands)
        if run is not None:
            return self._whole(operator.name, partial(self._beneath, run), args, kwargs, operator)
        reads = list(map(self.tensors.of_operand, operands))
        if self.escapes.watched or operator.takes_sizes:
            self._values.before(operator, operands, reads, self.muted)
        if operator.key in _COMPARISONS:
            note_comparison(self.recorder, reads[0], args[1], operator.key in ("gt", "le"))
        result = self.executor.execute(operator, args, kwargs, operands)
        results = tensors_in([result])
        written = results
        if operator.written and not results:
            written = operator.tensors(operator.written, args, kwargs)
        writes = self.tensors.results(operator, written, reads)
        call = AtenCall(operator.key, operands, results, self.recorder, self.tensors, self._masks)
        self._report(operator.name, call, args, kwargs, reads, writes, operator)
        if writes and not self.muted:
            self._values.after(operator, reads, written, writes)
        elif operator.uses_only_shapes or operator.key == "lift_fresh":
            writes[0].storage.role, writes[0].storage.origin = None, 0
        if self._masks:
            self._masks.after(operator, args, kwargs, operands, written)
        return result

    def _on_launch(self, name: str, launch: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        if self._suspended or self.recorder.hidden:
            return launch(*args, **kwargs)
        self.executor.effects += 1
        # Inside a custom operator, that is what is priced or reported.
        with self.recorder.paused() if self.muted else nullcontext():
            filled = record_launch(self.recorder, self.tensors, self.escapes, name, args, kwargs)
        with self.suspended():
            operands = tensors_in([*args, *kwargs.values()])
            return self.executor.launch(partial(launch, *args, **kwargs), operands, filled)

    def _beneath(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function from the operator level, and see the operators that it runs."""
        with self._operators:
            return target(*args, **kwargs)

    def _learn(self, miss: Miss, call: Callable[[], Any], in_place: bool) -> Any:
        events: list[Reported] = []
        effects, self._learning = self.executor.effects, events
        try:
            result = call()
        finally:
            self._learning = None
        # An in-place method that ran no operator changed a flag.
        if self.executor.effects == effects and (events or not in_place):
            with without_functions():
                self._replay.remember(miss, events, result)
        return result

    def _as_told(self, call: LayerCall) -> Any:
        """Record a call whose result a rule has given."""
        result = call.args[0] if call.result is None else self.tensors.new_stand_in(call.result)
        return self._whole(call.name, lambda *_: result, call.args, {})

    def _call(self, function: Function, target: Any, args: Args, kwargs: Kwargs) -> Any:
        role, name, executor = function.role, function.name, self.executor
        if role is Role.WRITTEN_OUT or name in PLAIN_FORMS:
            with self.functions:
                return (PLAIN_FORMS.get(name) or written_out(target))(*args, **kwargs)
        if self._estimates:
            with without_functions():
                target, args, kwargs = cast_as_on_gpu(name, target, args, kwargs)
        if role is Role.WHOLE or role is Role.CONTROL_FLOW:
            if name == flex.FLEX:
                return self._flex_attention(target, args)
            if name.startswith("higher_order::"):
                target = partial(executor.execute_opaque, name, target)
            elif does_more_than_it_says(leading := in_order(name, args, kwargs)[0]):
                return target(*args, **kwargs)
            else:
                target = executor.shortcut(name, leading) or target
            return self._whole(name, target, args, kwargs)
        if role is Role.BACKWARD:
            return self._backward(target, args, kwargs)
        if role is not Role.PLAIN:
            with self.suspended(), without_functions():
                ready = executor.prepare(function, args, kwargs)
            if ready is None:
                return None
            args, kwargs = ready
            if not self.muted:
                with without_functions():
                    args = self._values.handed_out(function, args)
        elif name in VALIDITY_TESTS:
            return self._values.only_checked(target(*args, **kwargs))
        if self._values.watches_buffers:
            return self._values.call(target, args, kwargs)
        return target(*args, **kwargs)

    def _flex_attention(self, target: Any, args: Args) -> Any:
        """Run flex attention. What its functions give and refer to counts among its operands."""
        extra = {"learnt": flex.learnt_tensors(args[3])}
        if self._masks:
            # A function may work on single positions only, and then its mask is not read.
            with self.recorder.paused(), suppress(RuntimeError, TypeError, IndexError):
                extra["masks"] = flex.masks_of(*args)
        run = partial(self.executor.execute_opaque, flex.FLEX, target)
        return self._whole(flex.FLEX, lambda *args, **_: run(*args), args, extra)

    def _backward(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        if self.executor.is_the_users:
            return self.backward.run_in_block(target, args, kwargs)
        without_graph = not all(output.requires_grad for output in tensors_in(args[:1]))
        if self._replay.skipped_autograd or without_graph:
            self.recorder.needs_autograd = True
        if self._replay.skipped_autograd:
            raise RuntimeError("This run has no autograd graph.")
        with self.suspended():
            self.executor.before_backward()
        return self.backward.run(target, args, kwargs)

    def _whole(
        self, name: str, target: Any, args: Args, kwargs: Kwargs, operator: Operator | None = None
    ) -> Any:
        """Make a call that is priced as one, whatever operators it runs."""
        operands = tensors_in([*args, *kwargs.values()])
        reads = list(map(self.tensors.of, operands))
        self.muted += 1
        try:
            result = target(*args, **kwargs)
        finally:
            self.muted -= 1
        results = tensors_in([result])
        if operator:
            writes = self.tensors.results(operator, results, reads)
        else:
            writes = list(map(self.tensors.of, results))
        call = AtenCall(
            table_key(name), operands, results, self.recorder, self.tensors, self._masks
        )
        # Describing may unpack weights or count zeros, which is neither work nor to be skipped.
        with without_operators():
            self._report(name, call, args, kwargs, reads, writes, operator)
        return result

    def _report(
        self, name: str, call: AtenCall, args: Args, kwargs: Kwargs, reads: Sequence[Tensor],
        writes: Sequence[Tensor], operator: Operator | None,
    ) -> None:  # fmt: skip
        if self.muted or not self.recorder.recording:
            pass_on_origin(reads, writes)
            self.executor.effects += not self.muted
            return
        if operator and operator.written:
            kwargs = {key: value for key, value in kwargs.items() if key not in operator.written}
        if self.recorder.pricing:
            operations = describe(name, call, args, kwargs, operator)
        else:
            # Its price was not asked for, so there is none to remember.
            operations = ()
            self.executor.effects += 1
        in_place = bool(operator.written) if operator else name.endswith("_") and name[-2] != "_"
        ruled = self.recorder.rules.operators
        arguments = self.tensors.arguments_of(args, kwargs) if ruled else None
        if self._learning is not None:
            self._learning.append((name, reads, writes, operations, in_place, arguments))
        self.recorder.add(name, reads, writes, operations, in_place, arguments)

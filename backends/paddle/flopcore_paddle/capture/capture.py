"""Turning each operator call of a thread that is counting into an event."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import paddle

from flopcore.formulas.linear import Product
from flopcore.trace.events import BACKWARD_PASS, CallSite
from flopcore.trace.nested import find
from flopcore.trace.tensors import Tensor, is_inexact, pass_on_origin
from flopcore.tracing.adapter import COMMUNICATION_NOTE
from flopcore.tracing.custom_functions import CustomFunctions
from flopcore.tracing.gradients import start_real_backward
from flopcore.tracing.lifetimes import Lifetimes
from flopcore.tracing.recorder import Recorder
from flopcore.tracing.unseen.decisions import note_selection
from flopcore.tracing.unseen.escapes import Escapes
from flopcore.tracing.unseen.triton import record_launch
from flopcore_paddle import internals
from flopcore_paddle.capture.arguments import Arguments, Reader, outputs_of
from flopcore_paddle.capture.execution.collectives import COLLECTIVES, without_peers
from flopcore_paddle.capture.execution.shape_run import RANKINGS, Answer, ShapeRun
from flopcore_paddle.capture.masks import PaddleMasks
from flopcore_paddle.capture.replay import Key, Replay
from flopcore_paddle.capture.tensors import PaddleTensors
from flopcore_paddle.capture.threads import Captures
from flopcore_paddle.capture.values import NOTED, SIZE_ARGUMENTS, Values
from flopcore_paddle.model.state import State
from flopcore_paddle.operators import CONTRACTIONS, READ_LENGTHS, describe, is_known
from flopcore_paddle.operators.call import OpCall, Priced
from flopcore_paddle.operators.functions import CompositeOp
from flopcore_paddle.shapes.checks import refuse_crashing
from flopcore_paddle.shapes.indexing import without_masks
from flopcore_paddle.shapes.rules import lacks_kernel
from flopcore_paddle.spec import Span, Spec

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# In-place operators write to their first argument, but for these.
_WRITTEN = {"assign_out_": 1, "where_": 1, "_share_buffer_to": 1, "_share_underline_tensor_to": 1}
_WRITTEN |= dict.fromkeys(["setitem", "set_value", "set_tensor", "_inplace_assign"], 0)
# These update statistics among their operands.
_STATEFUL = (
    "batch_norm", "sync_batch_norm", "sparse_batch_norm", "spectral_norm", "fake_",
    "legacy_", "moving_average", "quantize_linear", "dequantize_linear", "fused_b",
)  # fmt: skip
# The capture has more to do for these than to record them.
_WATCHED = NOTED.union(COLLECTIVES, SIZE_ARGUMENTS, [BACKWARD_PASS])
_run_backward = internals.EAGER.run_backward


current: Captures[Capture] = Captures()


class Capture:
    """Runs each call, or answers it with stand-ins, and tells the recorder of it.

    Without a `state` to protect it only watches, and blocks around it see the calls too.
    """

    def __init__(
        self,
        recorder: Recorder,
        tensors: PaddleTensors,
        state: State | None = None,
        shapes: ShapeRun | None = None,
        lifetimes: Lifetimes | None = None,
    ) -> None:
        self.recorder = recorder
        self.tensors = tensors
        self.state = state
        self.shapes = shapes
        self._lifetimes = lifetimes
        self.escapes = Escapes(recorder, tensors)
        self._values = Values(recorder, tensors, self.escapes)
        self._masks = (
            PaddleMasks(recorder, tensors) if recorder.trace.settings.skip_masked else None
        )
        self.custom_functions = CustomFunctions(recorder)
        # Whether any result lacks its part of autograd's graph.
        self.skipped_autograd = False
        # The ids of the layers whose calls the recorder hears of.
        self.hooked: Container[int] = ()
        self._audit = current.audit
        self._skips_zeros = recorder.trace.settings.skip_zeros
        stale = tensors.is_tainted if shapes else None
        self._reader = Reader(tensors.tracks_gradients, 16 if shapes else 0, stale)
        # The layer in which a function that is priced whole is running, and what it has run.
        self._whole_in: CallSite | None = None
        self._inner: list[OpCall] = []
        self._has_parts = False
        settings = recorder.trace.settings
        # Each of these needs to see more of a call than a remembered event shows.
        needs = settings.linked, settings.autograd, settings.skip_zeros, self._masks, lifetimes
        plain = not (any(needs) or recorder.route or recorder.rules.operators)
        self._replay = Replay(recorder, tensors, shapes) if shapes and plain else None

    def operator(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        # Compiling or exporting a model inside a block is no work.
        if not paddle.in_dynamic_mode():
            return function(*args, **kwargs)
        self._audit.check()
        current.capture = None
        try:
            return self._operator(name, function, args, kwargs)
        finally:
            current.capture = self
            self._audit.forget()

    def whole(self, whole: CompositeOp, function: Function, args: Args, kwargs: Kwargs) -> Any:
        """Call a Python function with a price of its own, in place of that of its operators."""
        if not paddle.in_dynamic_mode():
            return function(*args, **kwargs)
        if outer := self._outer():
            function = partial(self._through_outer, outer, whole, function)
        self._audit.check()
        current.capture = None
        try:
            seen = whole.arguments(*args, **kwargs) if whole.arguments else (args, kwargs)
            arguments = seen and Arguments(whole.name, *seen, self._reader_for(whole.name, seen))
        finally:
            current.capture = self
            self._audit.forget()
        lifetimes = self._lifetimes
        ruled = self.recorder.rules.operators
        if ruled and whole.name not in ruled and not whole.kernels.isdisjoint(ruled):
            arguments = None
        if not arguments or (whole.parts and (lifetimes or not self._hears(whole.parts(args)))):
            return function(*args, **kwargs)
        target = _target(whole.name, args, kwargs, arguments)
        # An answer from memory would skip the write.
        arguments.plain = arguments.plain and target is None
        replay, key = self._replay, self._key(function, arguments) if whole.pure else None
        if key and replay and (result := replay.recall(key, arguments.tensors)) is not None:
            return result
        shapes, tensors = self.shapes, self.tensors
        reads = tensors.reads(whole.name, arguments.tensors, arguments.specs)
        # Only running it shows the tensors that it makes on the way, unless a GPU fuses it.
        fused = lifetimes and ("attention" in whole.name or whole.hides_layers)
        recalls = shapes and (not lifetimes or fused or whole.predict)
        if shapes and recalls and (answer := shapes.recall_whole(whole, function, arguments)):
            result, call, operations = shapes.build(answer.template), *answer[1:]
            writes = tensors.results(call, arguments.tensors, reads, result)
        else:
            with lifetimes.hidden() if lifetimes and fused else nullcontext():
                result, inner = self._unpriced(whole, function, args, kwargs)
            with self.unseen():
                call = arguments.call._replace(outputs=outputs_of(result), inner=inner)
            # An in-place function may return another tensor than the one that it writes to.
            written = result if target is None or target is result else (result, target)
            writes, operations = tensors.all_in(written), whole.describe(call)
            if shapes:
                shapes.remember_whole(whole, function, arguments, result, call, operations)
        if self._masks and seen:
            with self.unseen():
                operations = self._masks.priced(OpCall(whole.name, *seen), operations)
        self._hold(result)
        name = whole.rename(call) if whole.rename else call.name
        # Its parts have events of their own, which a gradient must go on through.
        in_place = bool(whole.parts) or target is not None
        self._record(name, call, reads, writes, operations, in_place)
        if self._masks and any(isinstance(it, Product) for it in operations or ()):
            with self.unseen():
                self._masks.after(OpCall("matmul", (), {}), [], result, True)
        if key and replay:
            replay.remember(key, arguments, (name, reads, writes, operations, False, None), result)
        return result

    def launch(self, name: str, launch: Function, args: Args, kwargs: Kwargs) -> Any:
        """Note a kernel that Paddle does not see, and launch it if the run is real and can."""
        if current.capture is not self:
            return launch(*args, **kwargs)
        with self.unseen():
            filled = record_launch(self.recorder, self.tensors, self.escapes, name, args, kwargs)
            if self.shapes:
                return self.shapes.overwrite(filled)
            on_cpu = all(tensor.place.is_cpu_place() for tensor in filled)
            return None if self.state and on_cpu else launch(*args, **kwargs)

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Step aside, for flopcore's own use of Paddle."""
        self._audit.check()
        current.capture = None
        try:
            yield
        finally:
            current.capture = self
            self._audit.forget()

    def _operator(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        shapes, tensors = self.shapes, self.tensors
        gates = shapes.gates if shapes and self.recorder.route and shapes.gates.scores else None
        seen = args = gates.read_by(name, args) if gates else args
        if shapes and name in ("getitem", "setitem"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            seen = (args[0], without_masks(index, shapes.has_values), *args[2:])
        arguments = Arguments(name, seen, kwargs, self._reader_for(name, (seen, kwargs)))
        operands, target = arguments.tensors, _target(name, args, kwargs, arguments)
        replay = self._replay
        key = None if target is not None or name in _WATCHED else self._key(function, arguments)
        if key and replay and (result := replay.recall(key, arguments.tensors)) is not None:
            return result
        reads = tensors.reads(name, operands, arguments.specs)
        if name in COLLECTIVES and self.state:
            self.recorder.note(COMMUNICATION_NOTE)
        outcome = None
        if self.escapes.watched:
            self._values.before(arguments, reads)
        if name == BACKWARD_PASS and self._derives_backward(function, operands):
            with self.recorder.paused():
                return self._execute(name, function, args, kwargs, arguments, target)[0]
        if shapes and not (self._skips_zeros and self._works_on_weights(arguments)):
            outcome = shapes.answer(function, args, kwargs, arguments, target)
        if outcome is None:
            outcome = self._execute(name, function, args, kwargs, arguments, target)
        result, (_, call, operations) = outcome
        if operations is None and name.startswith("index_put") and self._needs_price(name):
            operations = describe(self._with_positions(call, args[1]))
        if shapes and self.recorder.route and name in RANKINGS:
            result = shapes.routed(call, result)
        if gates and target is None:
            gates.follow(name, function, args, kwargs, result)
        elif gates:
            gates.forget(target)
        written = result if target is None else target
        writes = tensors.results(call, operands, reads, written)
        self._hold(written)
        if self._masks:
            operations = self._masks.priced(OpCall(name, args, kwargs), operations)
        self._record(name, call, reads, writes, operations, in_place=target is not None)
        if key and replay:
            replay.remember(key, arguments, (name, reads, writes, operations, False, None), result)
        if self._masks:
            is_new = target is not None or not (reads and writes and reads[0][2] is writes[0][2])
            # `1 - x` arrives as a subtraction, with x first.
            given = args[::-1] if getattr(function, "__name__", "").startswith("__r") else args
            self._masks.after(OpCall(name, given, kwargs), operands, written, is_new)
        if name in NOTED:
            muted = self._whole_in is self.recorder.site
            result = self._values.after(name, (args, kwargs), result, muted)
        elif name in SIZE_ARGUMENTS and len(reads) > SIZE_ARGUMENTS[name]:
            self._values.took_sizes(args[SIZE_ARGUMENTS[name] :])
        if self.escapes.exits:
            self._values.took_arrays(name, (args, kwargs), written)
        return None if name == "setitem" else result

    def _key(self, function: Function, arguments: Arguments) -> Key | None:
        """Return the key under which a call's event is remembered, if that would do for it now."""
        busy = self._whole_in is self.recorder.site or self.escapes.watched or self.escapes.exits
        return self._replay.key_of(function, arguments) if self._replay and not busy else None

    def _execute(
        self, name: str, function: Function, args: Args, kwargs: Kwargs, arguments: Arguments,
        target: Any,
    ) -> tuple[Any, Answer]:  # fmt: skip
        """Really run a call, unless Paddle has no kernel for it and its shapes are enough."""
        self._protect(name, target, arguments)
        if self.state and name == "sync_batch_norm_":
            # It takes the same arguments, and waits for no other rank.
            function = internals.OPERATORS.batch_norm
        elif self.state and name in COLLECTIVES:
            function = partial(without_peers, function, arguments.call)
        if self.shapes and arguments.valueless:
            args, kwargs = self.shapes.with_values((args, kwargs))
        outer = self._outer()
        try:
            # Layers that a backward pass recomputes are no new calls.
            with self.recorder.paused() if name == BACKWARD_PASS else nullcontext():
                if outer:
                    result = outer.operator(name, function, args, kwargs)
                else:
                    result = function(*args, **kwargs)
        except RuntimeError as error:
            if not (self.shapes and lacks_kernel(error)):
                raise
            return self.shapes.forced(function, arguments, target)
        finally:
            current.capture = None
        call = arguments.call._replace(outputs=outputs_of(result))
        # `copy_` returns another Python object for the same tensor.
        result = target if name == "copy_" and result is not None else result
        return result, Answer(None, call, describe(call))

    def _derives_backward(self, function: Function, operands: list[Any]) -> bool:
        """Note a training step's backward pass, and return whether it is one."""
        recorder = self.recorder
        if self.state or recorder.depth or function is not _run_backward or not recorder.recording:
            return False
        outputs = [it for it in map(self.tensors.of, operands) if it.gradient]
        self.custom_functions.report(start_real_backward(recorder, outputs))
        return True

    def _outer(self) -> Capture | None:
        """Return the block around this one, which must see each call too."""
        if self.state or len(current.captures) < 2:
            return None
        captures = list(current.captures.values())
        at = captures.index(self)
        return captures[at - 1] if at else None

    def _works_on_weights(self, arguments: Arguments) -> bool:
        """Return whether a call takes weights and constants only, whose zeros must be real."""
        operands = arguments.tensors
        constant = not arguments.valueless and all(map(self.tensors.is_constant, operands))
        return constant and any(map(self.tensors.is_weight, operands))

    def _reader_for(self, name: str, given: Any) -> Reader:
        reader = self._reader
        if name in READ_LENGTHS:
            reader = reader._replace(longest=2**31)
        if self._skips_zeros and name in CONTRACTIONS:
            reader = reader._replace(density=self.tensors.densities(name, given))
        return reader

    def _protect(self, name: str, target: Any, arguments: Arguments) -> None:
        if self.state is None:
            return
        refuse_crashing(arguments.call)
        if target is not None:
            self.state.before_write(target)
        if name == BACKWARD_PASS:
            if self.skipped_autograd:
                self.recorder.needs_autograd = True
                raise RuntimeError("This run has no autograd graph.")
            self.state.before_backward()
        if name.startswith(_STATEFUL) or not is_known(name):
            for tensor in arguments.tensors:
                # Statistics are vectors, and are updated even if someone has unfrozen them.
                if tensor.stop_gradient or len(tensor.shape) < 2:
                    self.state.before_write(tensor)

    def _record(
        self, name: str, call: OpCall, reads: Sequence[Tensor], writes: Sequence[Tensor],
        operations: Priced, in_place: bool,
    ) -> None:  # fmt: skip
        recorder = self.recorder
        if self._whole_in is recorder.site:
            self._inner.append(call)
            pass_on_origin(reads, writes)
            if self._has_parts and recorder.recording:
                recorder.link(name, reads, writes, in_place)
        elif (
            operations is None and self.shapes and name in READ_LENGTHS and self._needs_price(name)
        ):
            raise recorder.values_needed(name)
        else:
            if name in READ_LENGTHS:
                note_selection(recorder, [it for it in reads if not is_inexact(it.dtype)])
            arguments = (
                _as_shapes((call.args, {**call.kwargs})) if recorder.rules.operators else None
            )
            recorder.add(name, reads, writes, operations, in_place, arguments)

    def _hold(self, results: Any) -> None:
        for tensor in find(results, paddle.Tensor) if self._lifetimes else ():
            assert self._lifetimes
            self._lifetimes.hold(self.tensors.of(tensor).storage, tensor)

    def _needs_price(self, name: str) -> bool:
        return self.recorder.pricing and name not in self.recorder.rules.operators

    def _with_positions(self, call: OpCall, indices: Sequence[Any]) -> OpCall:
        """Return a call with each mask among its indices replaced by the positions it picks."""
        positions: list[Spec] = []
        for index, spec in zip(indices, call.args[1], strict=True):
            if spec.dtype != "bool":
                positions.append(spec)
                continue
            if self.shapes and not self.shapes.has_values(index):
                raise self.recorder.values_needed(call.name)
            note_selection(self.recorder, [self.tensors.of(index)])
            positions += [Spec((int(index.numpy().sum()),), "int64")] * len(spec.shape)
        return call._replace(args=(call.args[0], tuple(positions), *call.args[2:]))

    def _hears(self, layers: list[Any]) -> bool:
        return all(id(layer) in self.hooked for layer in layers)

    def _through_outer(
        self, outer: Capture, whole: CompositeOp, function: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        def here(*args: Any, **kwargs: Any) -> Any:
            current.capture = self
            return function(*args, **kwargs)

        try:
            return outer.whole(whole, here, args, kwargs)
        finally:
            current.capture = self

    def _unpriced(
        self, whole: CompositeOp, function: Function, args: Args, kwargs: Kwargs
    ) -> tuple[Any, list[OpCall]]:
        """Call a function, and return its result and the operators that it ran itself."""
        before = self._whole_in, self._inner, self._has_parts
        self._whole_in, self._inner, self._has_parts = self.recorder.site, [], bool(whole.parts)
        try:
            with self.recorder.paused() if whole.hides_layers else nullcontext():
                return function(*args, **kwargs), self._inner
        finally:
            self._whole_in, self._inner, self._has_parts = before


def _as_shapes(value: Any) -> Any:
    if type(value) in (Spec, Span):
        return value.shape if type(value) is Spec else slice(*map(_as_shapes, value))
    if isinstance(value, dict):
        return {key: _as_shapes(item) for key, item in value.items()}
    return tuple(map(_as_shapes, value)) if type(value) is tuple else value


def _target(name: str, args: Args, kwargs: Kwargs, arguments: Arguments) -> Any:
    """Return the tensor that a call writes to, if any."""
    if kwargs and isinstance(kwargs.get("out"), paddle.Tensor):
        return kwargs["out"]
    at = _WRITTEN.get(name, 0 if name[-1] == "_" and name != "sync_batch_norm_" else None)
    if at is None or at >= len(arguments.tensors):
        return None
    return arguments.tensors[at]

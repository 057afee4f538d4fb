"""Repeating a call's event from the memo, where the trace need not link its tensors."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from flopcore.trace.tensors import FROM_WEIGHTS, Tensor
from flopcore.tracing.memo import Answer, Memo, answer_of, identities
from flopcore.tracing.recorder import Recorder, Reported
from flopcore_paddle.capture.arguments import Arguments
from flopcore_paddle.capture.execution.shape_run import ShapeRun
from flopcore_paddle.capture.tensors import PaddleTensors
from flopcore_paddle.spec import Spec
from flopcore_paddle.stand_in import StandIn

_answers: Memo[Answer] = Memo()
# A call's key in the memo, and the origin of its results.
Key = tuple[Hashable, Hashable, int]


class Replay:
    """One shapes run's use of the memo, for arithmetic on its stand-ins and on parameters."""

    def __init__(self, recorder: Recorder, tensors: PaddleTensors, shapes: ShapeRun) -> None:
        self._recorder = recorder
        self._tensors = tensors
        self._shapes = shapes

    def key_of(self, function: Callable[..., Any], arguments: Arguments) -> Key | None:
        """Return the key of a call, if nothing but that decides its event and its results."""
        operands, origin = arguments.tensors, 0
        for tensor in operands:
            if type(tensor) is StandIn and tensor._maker is self._shapes:
                origin |= tensor._storage.origin if tensor._storage else tensor._origin
            elif self._tensors.is_learnt(tensor) and not self._tensors.tainted:
                origin |= FROM_WEIGHTS
            else:
                return None
        if not (arguments.plain and StandIn in map(type, operands)):
            return None
        twice = len({*map(id, operands)}) < len(operands)
        return arguments.key(function), twice and identities(operands), origin

    def recall(self, key: Key, operands: list[Any]) -> Any:
        """Record a call's event and return its result, or return None if it is not remembered."""

        def make(spec: Spec, _: Any = None) -> StandIn:
            tensor = StandIn(spec, self._shapes)
            tensor._origin = key[2]
            return tensor

        answer = _answers.get(key)
        return answer and answer.repeat(operands, self._recorder, make)

    def remember(self, key: Key, arguments: Arguments, event: Reported, result: Any) -> None:
        """Keep an event that has a price, and no integer operand whose values might matter."""

        def describe(value: Any) -> tuple[Spec, Tensor] | None:
            is_new = type(value) is StandIn and all(value is not it for it in arguments.tensors)
            return (value._spec, self._tensors.of(value)) if is_new else None

        usual = event[3] and result is not None and all(spec.inexact for spec in arguments.specs)
        if usual and (answer := answer_of(arguments.tensors, (), [event], result, describe)):
            _answers.remember(key, answer)

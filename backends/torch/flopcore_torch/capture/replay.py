"""Answering a call on stand-ins from the memo, and learning the answers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch

from flopcore.formulas.operation import Custom
from flopcore.trace.tensors import COMPUTED, Tensor
from flopcore.tracing.lifetimes import Lifetimes, takes_memory_once
from flopcore.tracing.memo import Answer, Memo, aliasing, answer_of, identities
from flopcore.tracing.recorder import Recorder, Reported
from flopcore.tracing.unseen.escapes import Escapes
from flopcore_torch.capture.tensors import TorchTensors
from flopcore_torch.internals import (
    FunctionMeta,
    autocast_enabled,
    dispatch_modes,
    function_mode_at,
    function_modes,
    transforms_active,
)
from flopcore_torch.stand_in import Spec, StandIn, stand_in

_answers: Memo[Answer] = Memo()
_grad_enabled, _default_dtype = torch.is_grad_enabled, torch.get_default_dtype
# PyTorch's Python functions find each other here, so an answer holds only while this is unchanged.
_FUNCTIONAL = vars(torch.nn.functional)
_functional_as_learnt = dict(_FUNCTIONAL)


class Miss(NamedTuple):
    """A call that must really be made. With a key, its answer can be remembered."""

    key: Hashable = None
    operands: Sequence[Any] = ()
    # The operands' records, if the trace is linked.
    records: list[Tensor] | None = None


class _Unwatched(FunctionMeta):  # type: ignore[misc]
    """Spares a function of flopcore's own the lookup through which a count sees custom ones."""

    forward = backward = None


class _Computed(torch.autograd.Function, metaclass=_Unwatched):  # type: ignore[misc]
    """Makes a stand-in that needs a gradient and is no leaf, but has no graph behind it."""

    @staticmethod
    def forward(_context: Any, _leaf: Any, spec: Spec, traced: Tensor) -> Any:
        return stand_in(spec, traced)


class Replay:
    """One run's use of the memo."""

    def __init__(self, recorder: Recorder, tensors: TorchTensors, escapes: Escapes) -> None:
        self._recorder = recorder
        self._tensors = tensors
        self._watched = escapes.watched
        # Only with rules do events carry their arguments.
        self._variant = bool(recorder.rules.operators) + 2 * recorder.trace.settings.skip_masked
        self._variant += 4 * recorder.trace.settings.kernels
        # An estimate's, which must hear of each answer's tensors.
        self.lifetimes: Lifetimes | None = None
        self._linked = recorder.trace.settings.linked
        # A backward pass that really runs needs the true graph, which no answer has.
        self._in_training = (
            recorder.trace.settings.training and not recorder.trace.settings.autograd
        )
        self._leaf = torch.empty(0, device="cpu", requires_grad=True) if self._in_training else None
        # Whether any result lacks its part of autograd's graph.
        self.skipped_autograd = False
        # A user's mode may change what a call does. The capture is about to add one of its own.
        homes = (type(function_mode_at(at)).__module__ for at in range(function_modes()))
        plain = all(home.startswith(("torch.", "flopcore_torch.")) for home in homes)
        self._dispatch_modes = dispatch_modes() + 1 if plain else -1

    def recall(self, call: tuple[Any, ...], operands: list[Any]) -> Any:
        """Record a call's events and return its result, or else return a `Miss`."""
        grad_enabled = _grad_enabled()
        if (grad_enabled and not self._in_training) or autocast_enabled() or transforms_active():
            return Miss()
        if dispatch_modes() != self._dispatch_modes:
            return Miss()
        if type(call[0]) is FunctionType and _functional_as_learnt != _FUNCTIONAL:
            _answers.clear()
            _functional_as_learnt.clear()
            _functional_as_learnt.update(_FUNCTIONAL)
        if self._watched and any(self._tensors.of(it).storage in self._watched for it in operands):
            return Miss()
        records = None
        links: Hashable = None
        if self._linked:
            records = list(map(self._tensors.of_operand, operands))
            links = aliasing(operands, records), grad_enabled, *[record[3] for record in records]
        elif len(operands) > 1 and len({*map(id, operands)}) < len(operands):
            links = identities(operands)
        key = call, _default_dtype(), links, self._variant
        try:
            answer = _answers.get(key)
        except TypeError:
            # A layer has a list among its settings.
            return Miss()
        if answer is None:
            return Miss(key, operands, records)
        if records is None:
            return answer.repeat(operands, self._recorder, stand_in)
        # As an attribute it would be a cycle, and keep the trace and the model alive.
        make = self._with_gradient if self._in_training else stand_in
        if self.lifetimes:
            for record, operand in zip(records, operands, strict=True):
                if type(operand) is StandIn:
                    self.lifetimes.hold(record.storage, operand)
            return self.lifetimes.replay(answer, operands, records, make)
        return answer.replay(operands, records, self._recorder, make)

    def remember(self, miss: Miss, events: Sequence[Reported], result: Any) -> None:
        key, operands, records = miss
        # Without a stand-in among the operands, whether the result is one depends on more.
        if StandIn not in map(type, operands):
            return
        # A library can register a formula, or change one, at any time.
        if any(event[3] is None or Custom in map(type, event[3]) for event in events):
            return
        records = records or []
        # A remembered view is none to autograd, which then could not pass a gradient to its base.
        loose = {one.storage for one in records if self._in_training and one.gradient != COMPUTED}

        def describe(value: Any) -> tuple[Spec, Tensor] | None:
            if type(value) is not StandIn or (value.constant and value.constant.computable):
                return None
            traced = self._tensors.of_operand(value)
            if traced.storage in loose or value.requires_grad != (traced.gradient == COMPUTED):
                return None
            return value.spec, traced

        changed = self._in_training and list(map(self._tensors.of_operand, operands)) != records
        answer = None if changed else answer_of(operands, records, events, result, describe)
        if answer and (not self.lifetimes or takes_memory_once(answer, len(operands))):
            _answers.remember(key, answer)

    def _with_gradient(self, spec: Spec, traced: Tensor) -> Any:
        self.skipped_autograd = True
        if traced.gradient and _grad_enabled():
            return _Computed.apply(self._leaf, spec, traced)
        return stand_in(spec, traced)

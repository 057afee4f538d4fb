"""`count` and `counting`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from flopcore.analysis.tally import tally
from flopcore.api.attempts import Runner
from flopcore.api.explanations import WeightsNeeded, require_no_arguments
from flopcore.guard.process import paused_collector
from flopcore.guard.threads import claim
from flopcore.guard.undo import Undo, restoring
from flopcore.results.report import Report
from flopcore.sources.adapters import open_model, open_models
from flopcore.sources.names import resolve
from flopcore.sources.source import Source
from flopcore.trace.errors import (
    FlopcoreError,
    IncompleteCountError,
    IncompleteCountWarning,
    InputError,
    ModelError,
)
from flopcore.trace.events import (
    BACKWARD_PASS,
    MADE_UP_VALUES,
    OTHER_THREAD,
    OUTSIDE_WORK,
    Settings,
    Trace,
)
from flopcore.trace.layers import dismantle
from flopcore.tracing.inputs import Inputs, parse_inputs, with_dtypes
from flopcore.tracing.recorder import BlockRecorder, Recorder
from flopcore.tracing.rules import Rule, Rules

_ADVICE = {
    BACKWARD_PASS: "For a backward pass, use count(..., training=True).",
    OUTSIDE_WORK: "Price a layer's own kernels with a rule for its class.",
    MADE_UP_VALUES: "Pass a real tensor in place of that input's shape.",
    OTHER_THREAD: "Run the model in the thread that counts it.",
}


def count(
    model: Any,
    shape: Any = None,
    *,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    dtype: Any = None,
    rules: Mapping[Any, Rule] | None = None,
    ignore: Iterable[type | str] = (),
    strict: bool = False,
    mode: Literal["auto", "shapes", "real"] = "auto",
    training: bool = False,
    skip_zeros: bool = False,
    skip_masked: bool = False,
    model_options: Mapping[str, Any] | None = None,
) -> Report:
    """Count the MACs, FLOPs and parameters of one call of a model, and leave it as it was.

    Args:
        model: A `torch.nn.Module`, a `paddle.nn.Layer`, an exported model, any callable, or a
            name such as `"torchvision:resnet50"`.
        shape: The input's shape, batch included; a list of shapes for several inputs; a dict of
            them for keyword inputs. Inside those, shapes may nest in lists and dicts. A tensor or
            NumPy array in a shape's place is used as it is.
        args: Positional arguments for the model, after those made from `shape`.
        kwargs: Keyword arguments for the model.
        dtype: The dtype of the inputs made from `shape`: one for all, or one each. By default it
            is the model's floating type, or integer for an input that is used as an index.
        rules: Prices of your own: `{layer class or operator name: function of a call → Cost}`.
        ignore: Layer classes or dotted paths whose work is left out. Their parameters stay.
        strict: Raise instead of warning if an operation has no price.
        mode: `"shapes"` does no arithmetic, `"real"` runs the model, and `"auto"` takes shapes
            unless the model needs values.
        training: Count in training mode, and add the backward pass.
        skip_zeros: Leave weights that are exactly zero out of MACs and parameters.
        skip_masked: Price attention by the query-key pairs that its mask keeps.
        model_options: Keyword arguments for building a named model.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The forward pass failed.
        IncompleteCountError: An operation has no price, and `strict` is set.
    """
    report, remarks = measure(
        model, shape, args=args, kwargs=kwargs, dtype=dtype, rules=rules, ignore=ignore, mode=mode,
        training=training, skip_zeros=skip_zeros, skip_masked=skip_masked,
        model_options=model_options,
    )  # fmt: skip
    announce(report, remarks, strict)
    return report


def measure(
    model: Any, shape: Any, *, args: Any = (), kwargs: Any = None, dtype: Any = None,
    rules: Any = None, ignore: Any = (), mode: str = "auto", model_options: Any = None,
    follow_up: Callable[[Runner], None] | None = None, autocast: str | None = None,
    **switches: Any,
) -> tuple[Report, list[str]]:  # fmt: skip
    """Do what `count` does, but return the remarks that it would warn with."""
    flags: dict[str, Any] = {name: bool(value) for name, value in switches.items()}
    settings = Settings(autocast=autocast, **flags)
    request = Request(parse_inputs(shape, args, kwargs), dtype, rules, ignore, mode, settings)
    request.follow_up = follow_up
    return request.measure(resolve(model, model_options, dtype))


@dataclass
class Request:
    """A count without its warnings, for callers that count several times or warn themselves."""

    inputs: Inputs
    dtype: Any = None
    rules: Any = None
    ignore: Any = ()
    mode: str = "auto"
    settings: Settings = Settings()  # noqa: RUF009 - an immutable tuple
    # Is given the runner once the count has gone through, to run the model again.
    follow_up: Callable[[Runner], None] | None = None

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "shapes", "real"):
            raise InputError(f"mode must be 'auto', 'shapes' or 'real'; got {self.mode!r}.")
        if isinstance(self.ignore, Iterable) and not isinstance(self.ignore, str):
            self.ignore = list(self.ignore)

    @restoring
    def measure(self, source: Source) -> tuple[Report, list[str]]:
        """Return the report, and a remark for each rule or ignored layer that had no effect."""
        with Undo() as until_real:
            trace, remarks = self.trace(source, until_real)
            report = tally(trace, source.name)
            # Before the collector starts again, and looks through all of it.
            dismantle(trace.nodes)
            del trace
            return report, remarks

    def trace(self, source: Source, until_real: Undo) -> tuple[Trace, list[str]]:
        """Return the trace and the remarks. A named model gets weights only if it needs them."""
        try:
            return self._trace(source, until_real)
        except WeightsNeeded:
            if source.with_weights is None or self.mode == "shapes":
                raise
        until_real.run()
        return self._trace(source._replace(model=source.with_weights()), until_real)

    def _trace(self, source: Source, until_real: Undo) -> tuple[Trace, list[str]]:
        paused_collector.hold(until_real)
        adapter = open_model(source.model, self.inputs.leaves().values())
        inputs = self.inputs or parse_inputs(source.default_shape, (), None)
        inputs = with_dtypes(inputs, self.dtype)
        rules = Rules(adapter.nodes, self.rules, self.ignore)
        with Undo() as undo:
            claim(adapter.nodes, undo)
            completed = adapter.complete_inputs(inputs)
            if not completed:
                require_no_arguments(adapter.entry_point())
            if not inputs:
                completed = with_dtypes(completed, self.dtype)
            if self.inputs.batch:
                completed = completed.with_batch(self.inputs.batch)
            if self.settings.skip_zeros and not adapter.has_values():
                if reason := adapter.why_no_values():
                    raise ModelError(f"skip_zeros needs the weights' values, but {reason}")
                raise WeightsNeeded(
                    "skip_zeros needs the weights' values, and this model has none."
                )
            runner = Runner(adapter, rules, self.mode, self.settings, until_real)
            recorder = runner.run(completed)
            remarks = recorder.rules.idle(recorder.trace)
            if self.follow_up:
                self.follow_up(runner)
            return recorder.trace, remarks


class counting:
    """Count whatever a block really runs, and leave it in `report`.

    `with flopcore.counting(model) as run: model.generate(...)`. It takes what `count` does, or a
    list or dict of models. The model keeps its mode, and the block its effects. `rules`, `ignore`
    and `strict` are as for `count`.
    """

    def __init__(
        self,
        model: Any,
        *,
        rules: Mapping[Any, Rule] | None = None,
        ignore: Iterable[type | str] = (),
        strict: bool = False,
    ) -> None:
        if isinstance(model, str):
            raise InputError(f"counting() needs the model that the block runs; got {model!r}.")
        self._adapter = open_models(model)
        self._rules = Rules(self._adapter.nodes, rules, ignore)
        self._strict = strict
        self._report: Report | None = None
        self._recorder: Recorder | None = None
        self._undo = Undo()

    @property
    def report(self) -> Report:
        if self._report is None:
            raise FlopcoreError(
                "The report is ready once the `with` block has ended without error."
            )
        return self._report

    def __enter__(self) -> counting:
        if self._recorder:
            raise InputError("This counting() block is already open; make another to nest them.")
        recorder = BlockRecorder(self._adapter.new_trace(self._rules, Settings()), self._rules)
        try:
            self._undo.add(setattr, self, "_recorder", None)
            self._report, self._recorder = None, recorder
            recorder.start(self._undo)
            self._adapter.watch(recorder, self._undo)
            return self
        except BaseException:
            self._undo.run()
            raise

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            recorder = self._recorder
            self._undo.run()
        finally:
            # Again, in case Ctrl-C came between two of its steps.
            self._undo.run()
        if error_type is not None or recorder is None:
            return
        if recorder.rule_error:
            raise recorder.rule_error
        self._report = tally(self._adapter.with_weights(recorder.trace))
        announce(self._report, self._rules.idle(recorder.trace), self._strict)


def announce(report: Report, remarks: Iterable[str], strict: bool) -> None:
    """Warn or raise on behalf of the public function that calls this."""
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    if report.complete:
        return
    listed = "; ".join(
        f"{operator} in {repr(paths[0]) if paths[0] else 'the model itself'}"
        + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        for operator, paths in report.uncounted.items()
    )
    advice = dict.fromkeys(map(_advice, report.uncounted))
    message = f"The count is incomplete. Not counted: {listed}. {' '.join(advice)}"
    if strict:
        raise IncompleteCountError(message)
    warnings.warn(message, IncompleteCountWarning, stacklevel=3)


def _advice(name: str) -> str:
    known = (advice for start, advice in _ADVICE.items() if name.startswith(start))
    return next(known, "Price an operator with rules=.")

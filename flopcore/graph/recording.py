"""What the walker tells the recorder."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from flopcore.graph.layers import Layers, Scope
from flopcore.graph.operators import Priced
from flopcore.graph.stored import Sizes
from flopcore.graph.values import Value, needing_gradients, shapes_in, tensors_in
from flopcore.trace.tensors import COMPUTED, FROM_INPUTS, Role, Storage, Tensor, bytes_of
from flopcore.tracing.recorder import Recorder

_MULTIPLIED = (
    "A loop is too long to follow. Its arithmetic is multiplied out, but its traffic and what it "
    "keeps in memory are those of its first trips, and so are too low."
)
_MORE_CALLS = "calls that the file does not tell apart"
_RULED_ONCE = (
    "The file does not show whether {} repeats its own steps or is called several times in a row. "
    "Its rule was applied as for one call. Rules for the layers inside it avoid the doubt."
)


class Recording:
    """Turns a graph's values into the trace's tensors, and its ops into events."""

    def __init__(self, recorder: Recorder, layers: Layers) -> None:
        self.paused = recorder.paused
        self._recorder = recorder
        self._layers = layers
        self._tensors: dict[Value, Tensor] = {}
        self._entered: list[bool] = []

    def repeated(self, times: int) -> AbstractContextManager[None]:
        """Count a few trips of a loop as so many times more."""
        if self._recorder.trace.settings.kernels:
            self._recorder.note(_MULTIPLIED)
        return self._recorder.repeated(times)

    def mark(self, value: Value, role: Role, origin: int) -> None:
        """Note a value that no op makes."""
        storage = self._tensor(value).storage
        storage.role, storage.origin = role, origin

    def start(self, inputs: dict[Value, tuple[str, Role]]) -> None:
        """Start the root's call. Each input comes with its name and its role."""
        for value, (name, role) in inputs.items():
            self.mark(value, role, FROM_INPUTS)
            self._recorder.trace.inputs.append((name, value.shape or (), value.dtype))
        self.enter((), list(inputs))

    def finish(self, outputs: list[Any]) -> None:
        self.leave(outputs)
        if self._recorder.trace.settings.training:
            self._recorder.start_backward(self._all(outputs))

    def enter(self, scope: Scope, inputs: list[Any]) -> None:
        recorder = self._recorder
        node, gradients = self._layers.node_of[scope], len(needing_gradients(inputs))
        if node in recorder.rules.layers:
            gradients += self._layers.is_trainable(node)
        if node in self._layers.unsure and recorder.rules.layers.get(node) and recorder.pricing:
            recorder.add_unseen(_MORE_CALLS, node)
            recorder.note(_RULED_ONCE.format(node.name))
        self._entered.append(recorder.enter(node, shapes_in(inputs), gradients))

    def leave(self, outputs: list[Any], error: BaseException | None = None) -> None:
        if self._entered.pop():
            self._recorder.leave(shapes_in(outputs), self._all(outputs), error)

    def operator(
        self, name: str, operations: Priced, reads: list[Any], writes: list[Any], in_place: bool,
        parts: Mapping[Value, Sizes] | None = None,
    ) -> None:  # fmt: skip
        """Note an op, or with no operations a branch or a loop whose work is not known.

        `parts` has the shape of what it reads of an operand, if that is not all.
        """
        tensors = [tensors_in(reads), tensors_in(writes)]
        sized = [[one for one in side if one.sized] for side in tensors]
        read, recorder = self._all(sized[0]), self._recorder
        # Only traffic goes by the parts. A rule must see the true shapes.
        if parts and recorder.trace.settings.kernels and name not in recorder.rules.operators:
            pairs = zip(sized[0], read, strict=True)
            read = [it._replace(shape=parts.get(value, it.shape)) for value, it in pairs]
        recorder.add(name, read, self._all(sized[1]), operations, in_place)
        # A gradient also passes through values of unknown size, and through work that is not sure.
        whole = recorder.recording and sized == tensors
        if not whole and needing_gradients(writes):
            recorder.link(name, self._all(reads), self._all(writes), in_place=True)

    def _all(self, values: list[Any]) -> list[Tensor]:
        return list(map(self._tensor, tensors_in(values)))

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            shape = (value.shape or ()) if value.sized else ()
            base = value.view_of and self._tensor(value.view_of)
            storage = base.storage if base else Storage(bytes_of(shape, value.dtype))
            self._tensors[value] = Tensor(shape, value.dtype, storage, COMPUTED * value.gradient)
            if value.sources:
                self._recorder.link("either", self._all(list(value.sources)), self._all([value]))
        return self._tensors[value]

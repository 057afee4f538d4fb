"""One pass, one training step or one generation, as its memory and its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from flopcore.analysis.estimates.autocast import with_autocast
from flopcore.analysis.estimates.backward import with_backward
from flopcore.analysis.estimates.kernels import OPTIMIZERS, Kernel, kernels_of, update_of
from flopcore.analysis.estimates.memory import Usage, usage_of
from flopcore.analysis.estimates.timeline import Timeline, events_in, timeline_of
from flopcore.analysis.tally import credited_layers
from flopcore.results.estimates.data import Memory
from flopcore.trace.caching import cached_property
from flopcore.trace.events import BACKWARD_END, CACHE, CallSite, Trace
from flopcore.trace.layers import Node, Weight
from flopcore.trace.tensors import Role, Storage, bytes_of, is_inexact

_RESIDENT = Role.WEIGHT, Role.CONSTANT
_MUCH = 0.02


@dataclass(frozen=True)
class Setup:
    """What an estimate takes beyond a count's arguments."""

    optimizer: str | None = None
    autocast: str | None = None
    shards: int = 1
    kv_dtype: str | None = None


class Step:
    """`passes` are the traces that ran, each with how many passes it stands for.

    The first has the weights. A generation's is its prefill, and anything else has only one.
    """

    def __init__(self, passes: Sequence[tuple[Trace, int]], buffers: int, setup: Setup) -> None:
        self.trace = trace = passes[0][0]
        self.setup = setup
        self._passes, self._buffers = passes, buffers
        self._timelines = [self._timeline(one) for one, _ in passes]
        self._weights = list({it.key: it for own in trace.weights.values() for it in own}.values())
        marks = [it for one in self._timelines for it in events_in(one) if not it.writes]
        self._gradients = [
            it for event in marks if event.name == BACKWARD_END for it in event.reads
        ]
        caches = [event.reads for event in marks if event.name == CACHE]
        self._cache = {tensor.storage: tensor for tensor in (caches[-1] if caches else ())}
        # The storages that are kept smaller than the model makes them.
        self._scales = {it.storage: Fraction(1, setup.shards) for it in self._gradients}
        for tensor in (it for cache in caches for it in cache) if setup.kv_dtype else ():
            if is_inexact(tensor.dtype):
                sizes = (bytes_of([8], it) for it in (setup.kv_dtype or "", tensor.dtype))
                self._scales[tensor.storage] = Fraction(*sizes)
        if setup.kv_dtype and self._cache:
            # Latent attention reads a stand-in for its part of the cache.
            scale = self._scales.get(next(iter(self._cache)), Fraction(1))
            known = {tensor.storage for cache in caches for tensor in cache}
            self._scales |= dict.fromkeys(trace.cached - known, scale)
        self._layers: dict[CallSite, list[Node]] = {}
        for one, _ in passes:
            for site, nodes in credited_layers(one.sites).items():
                self._layers[site] = [*(self._layers[site.caller] if site.caller else ()), *nodes]

    def layers_of(self, site: CallSite) -> Sequence[Node]:
        """Return the layers whose figures a call's work joins, the root first."""
        return self._layers.get(site) or [self.trace.nodes[0]]

    @cached_property
    def usage(self) -> Usage:
        timeline = [item for one in self._timelines for item in one]
        return usage_of(timeline, self._size, self.trace.cached, self.layers_of)

    @cached_property
    def unregistered(self) -> int:
        """The bytes that a live model reads and that were there before it ran, less its weights.

        Only totals are compared, so it is 0 unless they come to much.
        """
        if self.trace.changes is None or self.trace.settings.skip_zeros:
            return 0
        reads = (tensor for event in self.trace.events for tensor in event.reads)
        stored = {it.storage: it.dtype for it in reads if it.storage.role in _RESIDENT}
        # By elements, as a quantised config's weights are smaller than its model's.
        elements = sum(8 * it.bytes // bytes_of([8], dtype) for it, dtype in stored.items())
        more = elements - sum(weight.elements for weight in self._weights)
        size = sum(it.bytes for it in stored) * more // max(elements, 1) - self._buffers
        return size if size > _MUCH * (_bytes(self._weights) + self.usage.peak) else 0

    @cached_property
    def memory(self) -> Memory:
        shards, trainable = self.setup.shards, [it for it in self._weights if it.trainable]
        states = OPTIMIZERS[self.setup.optimizer] * self.trace.settings.training
        weights = -(-_bytes(self._weights) // shards) + self._buffers + self.unregistered
        optimizer = -(-states * _bytes(trainable) // shards)
        inputs = sum(bytes_of(shape, dtype) for _, shape, dtype in self.trace.inputs)
        cache = sum(it.bytes * self._scales.get(it.storage, 1) for it in self._cache.values())
        # A sparse gradient holds less than its shape.
        gradients = sum(min(tensor.bytes, tensor.storage.bytes) for tensor in self._gradients)
        return Memory(
            weights=weights,
            gradients=-(-gradients // shards),
            optimizer=optimizer,
            kv_cache=int(cache),
            activations=self.usage.activations[self.trace.nodes[0]],
            peak=weights + optimizer + inputs + self.usage.peak,
        )

    @property
    def levels(self) -> list[int]:
        """The bytes that all tensors hold, at the start and after each new one."""
        base = self.memory.peak - self.usage.peak
        return [base + level for level in (0, *self.usage.levels)]

    def kernels(self) -> list[tuple[list[Kernel], int]]:
        """Return the kernels of each pass, with how many passes it stands for."""
        passes = [
            (list(kernels_of(events_in(timeline), self.trace, self._traffic_size)), times)
            for timeline, (_, times) in zip(self._timelines, self._passes, strict=True)
        ]
        if self._gradients and self.setup.optimizer:
            options = self.setup.optimizer, self.setup.shards, self.trace.sites[0]
            passes[0][0].append(update_of(self._weights, *options))
        return passes

    def _timeline(self, trace: Trace) -> Timeline:
        timeline = timeline_of(trace)
        if self.setup.autocast and not trace.settings.autocast:
            timeline = with_autocast(timeline, self.setup.autocast)
        if trace.settings.training and BACKWARD_END not in (event.name for event in trace.events):
            timeline = with_backward(timeline)
        return timeline

    def _size(self, storage: Storage) -> int:
        return int(storage.bytes * self._scales.get(storage, 1))

    def _traffic_size(self, storage: Storage) -> int:
        # A gradient is computed whole, and only then spread over the shards.
        return self._size(storage) if storage in self.trace.cached else storage.bytes


def _bytes(weights: Sequence[Weight]) -> int:
    return sum(weight.bytes for weight in weights)

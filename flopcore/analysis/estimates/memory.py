"""The bytes that a run's own tensors hold over time, in all and layer by layer."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from flopcore.analysis.estimates.timeline import Timeline
from flopcore.trace.events import BACKWARD_START, CallSite, Change, Event
from flopcore.trace.layers import Node
from flopcore.trace.tensors import Storage


@dataclass
class Usage:
    # The bytes held after each storage is taken.
    levels: list[int]
    # The position in `levels` at which the backward pass starts, if there is one.
    turn: int | None
    # For each layer, the activations of all that runs inside it.
    activations: Counter[Node]
    # The layer that runs at the peak, and what each layer's own kernels have made by then.
    peak_layer: Node | None
    held_at_peak: Counter[Node]

    @property
    def peak(self) -> int:
        return max(self.levels, default=0)


def usage_of(
    timeline: Timeline, size: Callable[[Storage], int], cached: Container[Storage],
    layers_of: Callable[[CallSite], Sequence[Node]],
) -> Usage:  # fmt: skip
    """Follow a timeline. `layers_of` gives the layers whose figures a call's work joins."""
    made_in: dict[Storage, CallSite] = {}
    level, levels, turn, top = 0, list[int](), None, (0, 0)
    held, most = defaultdict[Node, int](int), defaultdict[Node, int](int)
    for position, item in enumerate(timeline):
        if isinstance(item, Event):
            if item.name == BACKWARD_START:
                turn, most = len(levels), held.copy()
            continue
        storage, sign = item.storage, item.sign
        site = made_in.setdefault(storage, item.site)
        level += (change := sign * size(storage))
        if sign > 0:
            levels.append(level)
            top = (level, position) if level > top[0] else top
        for node in layers_of(site) if turn is None and storage not in cached else ():
            now = held[node] = held[node] + change
            if now > most[node]:
                most[node] = now
    at_peak = timeline[top[1]].site.node if top[0] else None
    holders = _holders(timeline[: top[1] + 1], made_in, size)
    return Usage(levels, turn, Counter(most), at_peak, holders)


def _holders(
    timeline: Iterable[Event | Change], made_in: dict[Storage, CallSite],
    size: Callable[[Storage], int],
) -> Counter[Node]:  # fmt: skip
    held = Counter[Node]()
    for item in timeline:
        if isinstance(item, Change):
            held[made_in[item.storage].node] += item.sign * size(item.storage)
    return +held

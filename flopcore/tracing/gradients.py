"""Which events a backward pass goes through."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from flopcore.trace.events import BACKWARD_PASS, BACKWARD_START, Event
from flopcore.trace.tensors import COMPUTED, LEAF, Role, Storage, Tensor
from flopcore.tracing.recorder import Recorder


def reached(events: Sequence[Event]) -> Iterator[Event]:
    """Yield the events that each backward pass among these reaches, the latest first."""
    for end, event in enumerate(events):
        if event.name == BACKWARD_START:
            yield from reached_from(events, event.reads, end)


def reached_from(events: Sequence[Event], outputs: Sequence[Tensor], end: int) -> Iterator[Event]:
    """Yield the events before position `end` that gradients reach from these, the latest first.

    It goes by storage, so a gradient also finds work that was written into a view.
    """
    wanted = {tensor.storage for tensor in outputs if tensor.gradient == COMPUTED}
    for position in range(end - 1, -1, -1):
        if not wanted:
            return
        event = events[position]
        found = [one.storage for one in event.writes if one.gradient and one.storage in wanted]
        if found:
            if event.in_place:
                # A write gives no gradient to what was there, if all of that needed none.
                idle = [it for it in event.reads if not it.gradient and it.storage in found]
                found = [it.storage for it in idle if it.bytes == it.storage.bytes]
            wanted.difference_update(found)
            wanted.update([one.storage for one in event.reads if one.gradient == COMPUTED])
            yield event


def leaves_reached(events: Sequence[Event], outputs: Sequence[Tensor]) -> set[Storage]:
    """Return the storages of the weights and inputs in which gradients from these would end."""
    reads = (one for event in reached_from(events, outputs, len(events)) for one in event.reads)
    return {tensor.storage for tensor in reads if tensor.gradient == LEAF}


def start_real_backward(recorder: Recorder, outputs: Sequence[Tensor]) -> list[Event]:
    """Note a backward pass of the user's, and return the events that it reaches.

    It is reported if it goes on into work that was done before the trace began.
    """
    events = list(reached_from(recorder.trace.events, outputs, len(recorder.trace.events)))
    reads = (*outputs, *(tensor for event in events for tensor in event.reads))
    written = {tensor.storage for event in events if event.in_place for tensor in event.writes}
    earlier = {it.storage for it in reads if it.gradient == COMPUTED and it.role is Role.INPUT}
    if earlier - written:
        recorder.add_unseen(BACKWARD_PASS)
    recorder.start_backward(outputs)
    return events

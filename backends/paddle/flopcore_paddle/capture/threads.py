"""Which capture each thread's calls go to."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from flopcore.guard.undo import Shared, Undo
from flopcore.tracing.recorder import Recorder
from flopcore_paddle.capture.audit import Audit


class _Recording(Protocol):
    recorder: Recorder


_Capture = TypeVar("_Capture", bound=_Recording)


class Captures(threading.local, Generic[_Capture]):
    """The captures of one thread."""

    # The innermost. None while an operator is being handled, so that flopcore's calls go unseen.
    capture: _Capture | None = None

    def __init__(self) -> None:
        # Outermost first. None stands for a count that is setting up or cleaning up.
        self.captures: dict[object, _Capture | None] = {}
        self.audit = Audit(self._report, lambda: self.capture is not None)
        self._audited = Shared(self.audit.start)

    def push(self, capture: _Capture | None, undo: Undo) -> None:
        """Send this thread's calls to a capture, or to none, until `undo` runs."""
        self._audited.hold(undo)
        key = object()
        undo.add(self._change, self.captures.pop, key, None)
        self._change(self.captures.setdefault, key, capture)

    def _change(self, change: Callable[..., Any], *args: Any) -> None:
        self.audit.forget() if self.capture is None else self.audit.check()
        change(*args)
        self.capture = next(reversed(self.captures.values()), None)

    def _report(self, name: str) -> None:
        for capture in filter(None, self.captures.values()):
            capture.recorder.add_unseen(name)

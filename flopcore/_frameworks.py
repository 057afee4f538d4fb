"""The frameworks that have an adapter."""

from __future__ import annotations

# Framework → the package whose `open_model(model)` returns a Subject, or None if it is not its own.
ADAPTERS = {"torch": "flopcore_torch", "paddle": "flopcore_paddle"}


def frameworks_of(kind: type) -> set[str]:
    """Those that this class inherits from. It needs neither a framework nor an adapter loaded."""
    return ADAPTERS.keys() & {base.__module__.partition(".")[0] for base in kind.__mro__}

"""fx graphs and exported programs, run node by node under the same capture as a live model."""

from __future__ import annotations

from typing import Any

from flopcore._subject import Subject
from flopcore_torch.graphs.subject import GraphSubject


def open_model(model: Any) -> Subject:
    return GraphSubject(model)

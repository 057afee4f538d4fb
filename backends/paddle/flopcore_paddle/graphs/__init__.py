"""Static programs and saved inference models.

Each is read as data, and its shapes are worked out here. Nothing is run, and no file reaches
Paddle's own reader in this process, which a damaged one could abort.
"""

from __future__ import annotations

from typing import Any

import paddle

from flopcore._errors import InputError
from flopcore._subject import Subject
from flopcore_paddle.graphs.converting import from_program
from flopcore_paddle.graphs.files import SavedModel
from flopcore_paddle.graphs.subject import GraphSubject


def open_graph(model: Any) -> Subject:
    if isinstance(model, SavedModel):
        return GraphSubject(model.graph, "Program")
    if not isinstance(model, paddle.nn.Layer):
        return GraphSubject(from_program(model), "Program")
    try:
        program = model.program()
    except ValueError as error:
        raise InputError("This loaded model was saved without a forward method.") from error
    tensors = {tensor.name: tensor for tensor in (*model.parameters(), *model.buffers())}
    return GraphSubject(from_program(program), "TranslatedLayer", tensors)

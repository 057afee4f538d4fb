"""Models of Hugging Face transformers: by name, with inputs to suit, and generating."""

from typing import Any

from flopcore._subject import Subject


def open_model(model: Any) -> Subject:
    """A transformers model, or any module that holds one."""
    from flopcore_torch.hf.subject import TransformersSubject

    return TransformersSubject(model)

from typing import Any

from flopcore._subject import Subject
from flopcore_torch.subject import ModuleSubject


def open_model(model: Any) -> Subject:
    return ModuleSubject(model)

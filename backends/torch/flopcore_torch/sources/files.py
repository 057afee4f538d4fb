"""Reading a `.pt2` file."""

from __future__ import annotations

import logging
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch

from flopcore.guard.process import ignore_warnings
from flopcore.guard.undo import Undo
from flopcore.sources.source import Source
from flopcore.trace.errors import InputError
from flopcore_torch.sources.archive import Archive

_GRAPHS = "models/model.json", "serialized_exported_program.json"


def source(path: str | os.PathLike[str]) -> Source:
    """A large model comes without its weights, which are read only if the count needs them."""
    name = os.fspath(path)
    with _opened(name) as (file, archive):
        if not archive.needless_weights:
            return Source(_whole(name, file, archive), name)
        program = _loaded(name, archive.copy(weights=False))
        weights = program.state_dict
        weights.update({one: weights[first] for one, first in archive.ties().items()})

    def with_weights() -> Any:
        with _opened(name) as (file, archive):
            return _whole(name, file, archive)

    return Source(program, name, with_weights=with_weights)


def _whole(name: str, file: BinaryIO, archive: Archive) -> Any:
    return _loaded(name, archive.copy(weights=True) if archive.misplaced else file)


def _loaded(name: str, file: BinaryIO) -> Any:
    file.seek(0)
    with Undo() as undo:
        records = _hold_back_log(undo)
        try:
            return torch.export.load(file)
        except Exception as error:
            # PyTorch logs the cause, and raises an error that refers to the log.
            causes = [record.exc_info[1] for record in records if record.exc_info]
            raise _unreadable(name, next(filter(None, causes), error)) from error


@contextmanager
def _opened(name: str) -> Iterator[tuple[BinaryIO, Archive]]:
    try:
        with open(name, "rb") as file, zipfile.ZipFile(file) as archive:
            _check(name, archive)
            yield file, Archive(archive)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error
    except Exception as error:
        raise InputError(
            f"{name} is empty, cut short or not a file that torch.export.save wrote ({error})."
        ) from error


def _check(name: str, archive: zipfile.ZipFile) -> None:
    """Refuse other archives, and altered bytes, before anything in them is unpickled."""
    members = archive.namelist()
    if not any(member.endswith(_GRAPHS) for member in members):
        compiled = any("aotinductor" in member for member in members)
        kind = "only compiled code" if compiled else "no exported program"
        raise InputError(f"{name} holds {kind}; expected a file that torch.export.save wrote.")
    for member in archive.infolist():
        if member.filename.endswith((".json", ".pt")):
            try:
                archive.read(member)
            except zipfile.BadZipFile as error:
                raise InputError(f"{name} is damaged: {error}.") from error


def _unreadable(name: str, cause: BaseException) -> InputError:
    while cause.__cause__:
        cause = cause.__cause__
    reason = (str(cause).strip().splitlines() or [""])[0][:300]
    return InputError(
        f"PyTorch {torch.__version__} cannot load {name}, which is damaged, from another version, "
        f"or uses operators that are not imported ({type(cause).__name__}: {reason})."
    )


def _hold_back_log(undo: Undo) -> list[logging.LogRecord]:
    """Keep the exporter quiet, and return the list that its log records go to."""
    records: list[logging.LogRecord] = []
    logger = logging.getLogger("torch.export")

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    undo.add(logger.removeFilter, hold)
    logger.addFilter(hold)
    ignore_warnings(undo, "The given buffer is not writable")
    return records

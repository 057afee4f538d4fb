"""Reading a `.pt2` file."""

from __future__ import annotations

import logging
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flopcore._errors import InputError
from flopcore._source import Source

_GRAPHS = "models/model.json", "serialized_exported_program.json"


def source(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            with zipfile.ZipFile(file) as archive:
                _check(name, archive)
            file.seek(0)
            with _held_back_log() as records:
                try:
                    return Source(torch.export.load(file), name)
                except Exception as error:
                    # PyTorch logs the cause, and raises an error that refers to the log.
                    causes = [record.exc_info[1] for record in records if record.exc_info]
                    raise _unreadable(name, (causes and causes[0]) or error) from error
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
        # A saved archive may leave its checksums out.
        if member.CRC and member.filename.endswith((".json", ".pt")):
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


@contextmanager
def _held_back_log() -> Iterator[list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []
    logger = logging.getLogger("torch.export")

    def hold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.addFilter(hold)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given buffer is not writable")
            yield records
    finally:
        logger.removeFilter(hold)

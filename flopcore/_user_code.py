"""Models named by the code that makes them: `package.module:name` and `path/file.py:name`."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

from flopcore._adapters import ADAPTERS
from flopcore._building import cannot_build, did_you_mean, explained, one_at_a_time
from flopcore._errors import InputError
from flopcore._snapshot import kept_random_state
from flopcore._source import Source

_DEFINITION = re.compile(r"^(?:class|def) +([^\W_]\w*)", re.MULTILINE)


def from_module(name: str, attribute: str, options: Mapping[str, Any], hint: str) -> Source:
    """`hint` is for when the name leads nowhere: it may be a misspelt prefix."""
    with _as_a_script(name, []), explained(f"Cannot import {name}"):
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise InputError(f"There is no module or model prefix {name!r}.{hint}") from None
        return _build(module, name, attribute, options, hint)


def from_file(name: str, attribute: str, options: Mapping[str, Any]) -> Source:
    file = Path(os.path.expanduser(name)).absolute()
    if not os.path.isfile(file):
        raise InputError(f"There is no file {name}.")
    file = root = file.resolve()
    while (root := root.parent).name.isidentifier() and (root / "__init__.py").is_file():
        pass
    with (
        _as_a_script(name, [root, file.parent]),
        explained(f"Cannot run {name}"),
        _module_of(file, root) as module,
    ):
        return _build(module, name, attribute, options, "")


def offer(file: Path) -> str:
    """A sentence on what the file defines, found without running it."""
    try:
        names = _DEFINITION.findall(file.read_text("utf-8", "replace"))
    except OSError:
        return ""
    return f" It defines {', '.join(names[-8:])}." if names else ""


@contextmanager
def _module_of(file: Path, root: Path) -> Iterator[ModuleType]:
    """The file as a module of the package below `root`, so that its relative imports work."""
    package = ".".join(file.parent.relative_to(root).parts)
    name = package if file.stem == "__init__" else f"{package}.{file.stem}".lstrip(".")
    if package:
        importlib.import_module(package)
    loaded = sys.modules.get(name)
    if loaded and Path(getattr(loaded, "__file__", None) or "").resolve() == file:
        # Its classes are the ones that the caller's `rules` name.
        yield loaded
        return
    if loaded or not name or name in sys.stdlib_module_names:
        name += "_as_named"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(file), package
    try:
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        sys.modules.pop(name, None)


def _build(
    module: ModuleType, place: str, attribute: str, options: Mapping[str, Any], hint: str
) -> Source:
    name = f"{place}:{attribute}"
    found: Any = module
    for key in attribute.split("."):
        if not hasattr(found, key):
            public = [one for one in dir(found) if not one.startswith("_")]
            hint = hint or did_you_mean(key, public)
            raise InputError(f"{place} has nothing named {attribute!r}.{hint}")
        found = getattr(found, key)
    if _is_a_frameworks(found):
        if options:
            raise InputError(f"{name} is already built, so model options can have no effect.")
        return Source(found, name)
    if not callable(found):
        raise InputError(f"{name} is of type {type(found).__name__}, not a model or a builder.")
    with explained(cannot_build(name, options)):
        model = found(**options)
    if not _is_a_frameworks(model):
        raise InputError(f"{name} returned an object of type {type(model).__name__}, not a model.")
    return Source(model, name)


def _is_a_frameworks(value: Any) -> bool:
    return any(base.__module__.partition(".")[0] in ADAPTERS for base in type(value).__mro__)


@contextmanager
def _as_a_script(name: str, folders: Sequence[Path]) -> Iterator[None]:
    """Let code import from `folders` and the current one, and see no command-line arguments."""
    with one_at_a_time, kept_random_state, ExitStack() as stack:
        for framework, package in ADAPTERS.items():
            if sys.modules.get(framework):
                stack.enter_context(importlib.import_module(f"{package}.zoo").kept_random_state)
        stack.callback(setattr, sys, "argv", sys.argv)
        stack.callback(os.chdir, Path.cwd())
        sys.argv = [name]
        stack.enter_context(_importing_from([*folders, Path.cwd()]))
        yield


@contextmanager
def _importing_from(folders: Sequence[Path]) -> Iterator[None]:
    """What comes from the folders is forgotten again, and namesakes from elsewhere are set aside.

    Two versions of a model often sit in two folders, beside helper modules of the same names.
    """
    path, entries = sys.path, list(sys.path)
    usual = {Path(entry).resolve() for entry in entries}
    added = [folder for folder in folders if folder not in usual]
    aside = _take_modules({name for name in _top_names() if _is_shadowed(name, added)})
    before = _top_names()
    path[:0] = map(str, folders)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = _top_names() - before
        # The code may have put more folders on the path.
        added += {Path(entry).resolve() for entry in sys.path} - usual
        local = {name for name in new if _home(name) in added and not _is_compiled(name)}
        _take_modules(local | (new & aside.keys()))
        sys.modules.update(aside)
        path[:] = entries
        sys.path = path


def _top_names() -> set[str]:
    return {name for name in list(sys.modules) if "." not in name}


def _family(names: set[str]) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in names]


def _take_modules(names: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _family(names)}


def _home(name: str) -> Path | None:
    """The folder on the path from which a top-level module was imported."""
    # Not `getattr`, which would wake a lazy module.
    attributes = getattr(sys.modules[name], "__dict__", {})
    place = next(iter(attributes.get("__path__") or ()), attributes.get("__file__"))
    return Path(place).parent.resolve() if isinstance(place, str) else None


def _is_shadowed(name: str, folders: Sequence[Path]) -> bool:
    """Whether a module that the user imported has a namesake in the folders."""
    if name in sys.stdlib_module_names or name.startswith(("__", "flopcore")):
        return False
    for folder in folders:
        if any(os.path.isfile(folder / file) for file in (f"{name}.py", f"{name}/__init__.py")):
            home = _home(name)
            installed = home is None or home.name.endswith("-packages")
            return home != folder and not installed and not _is_compiled(name)
    return False


def _is_compiled(name: str) -> bool:
    """A package with native code cannot be imported twice."""
    files = (getattr(sys.modules[one], "__dict__", {}).get("__file__") for one in _family({name}))
    return any(str(file).endswith(tuple(EXTENSION_SUFFIXES)) for file in files)

"""Reading an error from a run: whether stand-ins may have caused it, or a lack of memory."""

from __future__ import annotations

import dis
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from types import TracebackType
from typing import NamedTuple

from flopcore.trace.errors import NO_ADDRESS, ShapeError
from flopcore.trace.events import Trace
from flopcore.trace.frameworks import ADAPTERS
from flopcore.trace.tensors import Role, bytes_of
from flopcore.tracing.inputs import Inputs
from flopcore.tracing.recorder import Incident, Recorder

# What can tell a stand-in from a real tensor, without reading a value.
_TELLING_ATTRIBUTES = {"is_contiguous", "is_leaf", "stop_gradient", "grad_fn", "_base", "is_meta"}
_COMPARISONS = "IS_OP", "COMPARE_OP", "CONTAINS_OP"
# Python's own errors, which mean the same whatever the tensors hold.
_PLAIN_ERRORS = ArithmeticError, AttributeError, ImportError, LookupError, NameError, OSError
_OURS = "flopcore", *ADAPTERS.values()
_ALLOCATION = re.compile(r"(can'?t|cannot|unable to|fail\w* to) alloc|out of memory", re.IGNORECASE)
_GPU = re.compile(
    r"cuda|nvidia|gpu|active drivers|available device|wrong place|device index", re.IGNORECASE
)
_HALF = re.compile("half|float16", re.IGNORECASE)
_PRINTED_STAND_IN = re.compile("<flopcore stand-in[^>]*>")
_NO_MEMORY = re.compile(f"{NO_ADDRESS}|not allocated yet|incompatible function arguments")


class Attempt(NamedTuple):
    """One run of the model, which may have failed."""

    inputs: Inputs
    recorder: Recorder
    # What stopped it, or made its result worthless.
    incident: Incident | None

    @property
    def read_values(self) -> bool:
        return self.recorder.value_read is not None

    @property
    def shapes_only(self) -> bool:
        return self.recorder.trace.settings.shapes_only

    @property
    def blames_floats(self) -> bool:
        return self.incident is not None and "float" in str(self.incident.error).lower()

    def beats(self, other: Attempt) -> bool:
        return self.incident is None or self.recorder.steps > other.recorder.steps


def may_blame_stand_ins(error: BaseException) -> bool:
    """Return whether a real run might get past an error from a shapes run.

    It would not if a shape rule refused, or if Python code raised the error of its own accord
    and does nothing that can tell a stand-in from a real tensor.
    """
    if isinstance(error, ShapeError) or "'Tensor' object has no attribute" in message_of(error):
        return False
    *outer, last = _entries(error)
    raised = _opcode(last) in ("RAISE_VARARGS", "UNPACK_SEQUENCE", "UNPACK_EX")
    # A message may print an activation, whatever its cause.
    message = _PRINTED_STAND_IN.sub("", str(error)) if raised else str(error)
    if re.search("stand.?in", message, re.IGNORECASE):
        return True
    # Where the model hands over to flopcore or to compiled code, stand-ins may be the trouble.
    if _package(last) in _OURS or _is_from_inference(error):
        return True
    if not (raised or isinstance(error, _PLAIN_ERRORS) or _is_bad_call(error)):
        return True
    if (cause := error.__cause__ or error.__context__) and cause.__traceback__:
        return may_blame_stand_ins(cause)
    own = [it for it in outer if _package(it) not in (*ADAPTERS, *_OURS)]
    return any(map(_tells_stand_ins_apart, [*own, last]))


def wants_gpu(error: BaseException) -> bool:
    """Return whether an error speaks of a GPU, or comes from code that checks for or uses one."""
    entries = list(_entries(error))
    if any(_module(entry).startswith("torch.cuda") for entry in entries):
        return True
    # A GPU's mixed precision switches itself off without one, and then dtypes clash.
    own = (it.tb_frame.f_code for it in entries if _package(it) not in (*ADAPTERS, *_OURS))
    names = (name for it in own for name in it.co_names + it.co_freevars)
    if _HALF.search(str(error)) and any("autocast" in name for name in names):
        return True
    code = entries[-1].tb_frame.f_code if entries else None
    checks = code and ("is_cuda" in code.co_names or "cuda" in code.co_consts)
    return bool(_GPU.search(str(error)) or (checks and _opcode(entries[-1]) == "RAISE_VARARGS"))


def reached_for_memory(error: BaseException) -> bool:
    """Return whether compiled code outside the framework was refused a stand-in's memory."""
    return bool(_NO_MEMORY.search(str(error))) and _package(list(_entries(error))[-1]) not in (
        *ADAPTERS,
        *_OURS,
    )


def message_of(error: BaseException) -> str:
    """Return an error's message as a real run would have given it."""
    return str(error).replace("'StandIn'", "'Tensor'").strip()


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_ALLOCATION.search(str(error)))


def is_same_error(from_shapes: BaseException, real: BaseException) -> bool:
    """Return whether a real run, at another batch size, failed for the shapes run's reason."""
    # Shape inference has its own words for what a kernel refuses.
    words = {re.sub(r"\d+", "", message_of(error)) for error in (from_shapes, real)}
    return len(words) == 1 or _is_from_inference(from_shapes)


def largest_event(trace: Trace) -> int:
    """Return the most bytes that the activations of one operator would take in a real run."""
    used = ({tensor.storage for tensor in (*one.reads, *one.writes)} for one in trace.events)
    sizes = (sum(it.bytes for it in storages if it.role is not Role.WEIGHT) for storages in used)
    inputs = (bytes_of(shape, dtype) for _, shape, dtype in trace.inputs)
    return max([0, *sizes, *inputs])


def physical_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):
        return float("inf")


def _is_from_inference(error: BaseException) -> bool:
    modules = map(_module, _entries(error))
    return any(name.startswith(_OURS) and ".shapes." in name for name in modules)


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _module(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _package(entry: TracebackType) -> str:
    return _module(entry).partition(".")[0]


def _opcode(entry: TracebackType) -> str:
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]]


def _is_bad_call(error: BaseException) -> bool:
    """Return whether a Python function was given too few, too many or unknown arguments."""
    pattern = r"\(\) (missing \d+ required|takes .* positional|got an unexpected|got multiple)"
    return isinstance(error, TypeError) and bool(re.search(pattern, str(error)))


def _tells_stand_ins_apart(entry: TracebackType) -> bool:
    """Return whether code reads a flag that a stand-in may lack, or acts on an exact type."""
    code = [it for it in dis.get_instructions(entry.tb_frame.f_code) if it.opname != "TO_BOOL"]
    for at, instruction in enumerate(code):
        name = instruction.argval if isinstance(instruction.argval, str) else ""
        if name in _TELLING_ATTRIBUTES:
            return True
        if name == "__class__" or (name == "type" and instruction.opname == "LOAD_GLOBAL"):
            for test, use in pairwise(code[at : at + 14]):
                if test.opname in _COMPARISONS and re.search("JUMP|STORE|COPY", use.opname):
                    return True
    return False

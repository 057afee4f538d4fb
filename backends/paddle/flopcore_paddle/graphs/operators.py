"""A program's operators, as the core's walker asks about them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flopcore.graph.operators import Operators, Priced
from flopcore.graph.stored import Block, Op
from flopcore.graph.values import tensors_in
from flopcore_paddle.graphs.calls import call_of, spec_of
from flopcore_paddle.graphs.folds import FOLDS, LISTS
from flopcore_paddle.graphs.reader import Program
from flopcore_paddle.graphs.weights import SAME_ELEMENTS
from flopcore_paddle.operators import FREE, PRICED, describe
from flopcore_paddle.operators.gradients import NO_GRADIENT_AT
from flopcore_paddle.shapes.rules import RULES

# What a program needs to hold itself together, beyond the free operators of a live model.
_PLUMBING = frozenset({
    "builtin.shadow_output", "builtin.set_parameter", "builtin.constant", "cf.yield", "fetch",
    "feed", "assert", "shadow_feed", "shadow_feed_tensors", "select_output",
})  # fmt: skip
# Settings that the table of prices takes as numbers, and a program passes as tensors.
_NUMBERS = {"scale": 1, "dropout": 2}


class ProgramOperators(Operators):
    free = FREE | _PLUMBING
    priced = PRICED
    # Those left out are free, but an input, a layer's whole work, or a list that is filled later.
    constant = (FREE | {"builtin.combine"}) - {"data", "embedding", "create_array"}
    views = frozenset({
        "reshape", "squeeze", "unsqueeze", "flatten", "transpose", "slice", "strided_slice",
        "as_strided", "as_complex", "as_real", "tensor_unfold", "view_shape", "view_dtype",
        "share_data", "fetch",
    })  # fmt: skip
    same_elements = SAME_ELEMENTS
    no_gradient_at = NO_GRADIENT_AT
    folds = FOLDS
    lists = LISTS

    def __init__(self, program: Program, biases: dict[Op, list[Op]], training: bool) -> None:
        self.biases = biases
        self._legacy = program.legacy
        self._fetched = {n for op in program.ops if op.name == "fetch" for n in op.operands}
        if program.legacy:
            # Loading it as a layer takes its fetches away.
            self._fetched.update(program.outputs())
        # What `train()` or `eval()` would have changed before the program was made.
        self._mode: dict[str, Any] = {"is_test": not training}
        norms = [op.attributes for op in program.walk() if "use_global_stats" in op.attributes]
        if training and all(norm["use_global_stats"] and norm.get("is_test") for norm in norms):
            self._mode["use_global_stats"] = False

    def shapes(self, op: Op, operands: list[Any]) -> Mapping[int, Any]:
        shapes = RULES[op.name](call_of(op, operands))
        return shapes if isinstance(shapes, dict) else {0: shapes}

    def price(self, op: Op, operands: list[Any], results: list[Any]) -> tuple[str, Priced]:
        if _scales_by_one(op, operands) and any(one.id in self._fetched for one in op.results):
            # Saving a model can put one before each output.
            return op.name, ()
        # A recurrent layer's last operand is scratch space, which need have no size.
        return super().price(op, operands[:4] if op.name == "rnn" else operands, results)

    def operations(self, op: Op, operands: list[Any], results: list[Any]) -> Priced:
        outputs = [spec_of(tensor) for tensor in tensors_in(results)]
        name, args, kwargs, *_ = call = call_of(op, operands)
        at = _NUMBERS.get(name, len(args))
        if at < len(args) and args[at].values is not None:
            args = (*args[:at], *args[at].values, *args[at + 1 :])
        return describe(call._replace(args=args, kwargs={**kwargs, **self._mode}, outputs=outputs))

    def alternatives(self, branch: Op) -> list[Block]:
        # A legacy condition becomes an `if` for each branch, whose `else` only makes dummies.
        return branch.blocks[:1] if self._legacy else branch.blocks


def _scales_by_one(op: Op, operands: list[Any]) -> bool:
    if op.name != "scale" or op.overwrites or not operands:
        return False
    return getattr(operands[-1], "number", None) == 1 and op.attributes.get("bias") == 0

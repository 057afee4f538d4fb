"""Binding a live call's keywords to its parameters, so that all its spellings look the same.

The required arguments end up by position. The other keywords get their parameters' names and order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, wraps
from inspect import Parameter, signature
from typing import Any, NamedTuple

import paddle

from flopcore_paddle.operators.call import each

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# A keyword that is no parameter of its function → the parameter that it stands for.
_ALIASES = {
    **each("input x1 mat1 batch1", "x"),
    **each("other x2 mat2 batch2 vec vec2 tensor", "y"),
    **each("dim dims", "axis"),
    "x": "input", "dim1": "axis1", "dim2": "axis2", "keepdims": "keepdim", "eps": "epsilon",
    "target": "label", "values": "value",
}  # fmt: skip
# For an operator whose signature Paddle does not publish: whether each parameter is required.
_USUAL = {"x": True, "y": True, "axis": False, "keepdim": False}


class Spelling(NamedTuple):
    """One way to write a call: so many arguments by position, and then certain keywords."""

    # Takes the bound arguments, and calls the function as written. So Paddle still refuses what it
    # would have, and a memo does not answer a wrong spelling with what it knows of a right one.
    function: Function
    # The keywords that go by position, and the others with their parameters.
    moved: tuple[str, ...] = ()
    named: tuple[tuple[str, str], ...] = ()
    # Whether each keyword has a parameter to itself.
    fits: bool = True

    def bind(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        if not (self.moved or self.named):
            return args, kwargs
        moved = [kwargs[keyword] for keyword in self.moved]
        return (*args, *moved), {name: kwargs[keyword] for keyword, name in self.named}


@lru_cache(4096)
def spelling_of(function: Function, name: str, given: int, *keywords: str) -> Spelling:
    """Return the spelling of a call with `given` positional arguments and these keywords."""
    parameters = _parameters(function, name)
    left = list(parameters)[given:]
    written = {it if it in parameters else _ALIASES.get(it, it): it for it in keywords}
    if len(written) < len(keywords):
        return Spelling(function, fits=False)
    fits, moved = written.keys() <= {*left}, []
    while left and parameters[left[0]] and left[0] in written:
        moved.append(written.pop(left.pop(0)))
    named = {written.pop(parameter): parameter for parameter in left if parameter in written}
    named |= {keyword: keyword for keyword in written.values()}
    if tuple(named.values()) == keywords:
        return Spelling(function, fits=fits)
    keyword_of = {parameter: keyword for keyword, parameter in named.items()}

    @wraps(function, assigned=("__name__", "__self__"))
    def as_written(*args: Any, **kwargs: Any) -> Any:
        others = {keyword_of[parameter]: value for parameter, value in kwargs.items()}
        return function(*args[:given], **dict(zip(moved, args[given:], strict=True)), **others)

    return Spelling(as_written, tuple(moved), tuple(named.items()), fits)


def _parameters(function: Function, name: str) -> dict[str, bool]:
    """Return a function's parameters, each with whether it is a required positional one.

    An operator has no signature. It gets keywords from a public namesake that only hands them on.
    """
    for source in function, *(vars(it).get(name) for it in (paddle, paddle.nn.functional)):
        with suppress(TypeError, ValueError):
            found = {
                it.name: it.default is it.empty and it.kind is not Parameter.KEYWORD_ONLY
                for it in signature(source).parameters.values()
                if it.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            }
            if found:
                return found
    return _USUAL

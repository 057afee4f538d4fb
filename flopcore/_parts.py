"""The parts of two reports that a comparison lines up, and why two of them differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from flopcore._alignment import Features, align
from flopcore._report import Layer, Report
from flopcore._tree import Branch, grow
from flopcore.render.units import shapes_text

# What it costs to pair parts that differ in: MACs or parameters, operation, parameters, settings.
# Together they are below two gaps, so that a replaced layer is one row.
_WEIGHTS = (11, 5, 2, 1)
_GAP = 10
_SIZE_TRAITS = ("output size", "rows")


@dataclass(eq=False)
class Part:
    """A layer's own work and weights, or a whole attention layer's."""

    branch: Branch
    params: int
    macs: int
    flops: int
    backward_macs: int | None
    backward_flops: int | None
    traits: Mapping[str, str]
    contractions: Mapping[int, int]
    # When it ran; 0 if it never did.
    step: int

    @property
    def layer(self) -> Layer:
        return self.branch.layer

    @property
    def size(self) -> tuple[int, int]:
        """What decides whether two parts are equal."""
        return self.macs, self.params

    @property
    def placed(self) -> bool:
        """Nothing tells when a parent's weights, or a never-called layer's, were used."""
        return bool(self.macs or (self.step and not self.branch.children))

    def features(self) -> Features:
        settings = tuple(sorted(self.traits.items()))
        # A part without a place must not pull the alignment towards itself.
        return (self.size, self.placed), self.traits.get("operation"), self.params, settings


Pair = tuple[Part | None, Part | None]


def is_equal(pair: Pair) -> bool:
    left, right = pair
    return left is not None and right is not None and left.size == right.size


def pair_up(left: Report, right: Report) -> list[Pair]:
    """Both reports' parts in order of execution, each opposite its partner or None."""
    attention = {
        (one.macs, one.params) for one in left.layers + right.layers if one._attention and one.macs
    }
    lefts, rights = (
        sorted(_parts(report, attention), key=lambda part: (not part.step, part.step))
        for report in (left, right)
    )
    features = ([part.features() for part in parts] for parts in (lefts, rights))
    return [
        (None if i is None else lefts[i], None if j is None else rights[j])
        for i, j in align(next(features), next(features), _WEIGHTS, _GAP)
    ]


def _parts(report: Report, attention: set[tuple[int, int]]) -> Iterator[Part]:
    pending = [grow(report.layers)]
    while pending:
        branch = pending.pop()
        if _is_attention(branch, attention):
            part = _whole_part(branch)
        else:
            part = own_part(branch)
            pending += reversed(branch.children)
        if any(part.size):
            yield part


def _is_attention(branch: Branch, sizes: set[tuple[int, int]]) -> bool:
    """Whether it is built-in attention, or the innermost layer that has the size of one."""
    layer = branch.layer
    if layer._attention:
        return True
    return (
        (layer.macs, layer.params) in sizes
        and all(child.layer.macs < layer.macs for child in branch.children)
        and sum(len(inner.layer._contractions) for inner in branch.walk()) > 1
    )


def own_part(branch: Branch) -> Part:
    layer = branch.layer
    return Part(
        branch,
        layer.own_params,
        layer.own_macs,
        layer.own_flops,
        layer.own_backward_macs,
        layer.own_backward_flops,
        layer._traits,
        layer._contractions,
        layer._step,
    )


def _whole_part(branch: Branch) -> Part:
    parts = [own_part(inner) for inner in branch.walk()]

    def total(name: str) -> int:
        return sum(getattr(part, name) or 0 for part in parts)

    trained = parts[0].backward_macs is not None
    bias = {"bias": "yes"} if any("bias" in part.traits for part in parts) else {}
    steps = [part.step for part in parts if part.macs] or [parts[0].step]
    return Part(
        branch,
        total("params"),
        total("macs"),
        total("flops"),
        total("backward_macs") if trained else None,
        total("backward_flops") if trained else None,
        {"operation": "attention", **bias},
        sum((Counter(part.contractions) for part in parts), Counter()),
        min(steps),
    )


def reason(pair: Pair) -> str:
    """Why the two differ, in a few words; empty if they do not."""
    left, right = pair
    if left is None or right is None:
        return f"only on the {'left' if left else 'right'}"
    if is_equal(pair):
        return ""
    words = [f"{name} {one} vs {other}" for name, one, other in _differences(left, right)]
    if not words:
        figures = zip(("MACs", "parameters"), left.size, right.size, strict=True)
        words = [f"{name} {one:,} vs {other:,}" for name, one, other in figures if one != other]
    return "; ".join(words).replace("×", "x").replace("→", "->")


def _differences(left: Part, right: Part) -> list[tuple[str, str, str]]:
    ours, theirs = _settings(left), _settings(right)
    if not (left.step and right.step):
        names = ["calls", "parameters"]
        ours["parameters"], theirs["parameters"] = f"{left.params:,}", f"{right.params:,}"
    elif ours["operation"] != theirs["operation"]:
        names = ["operation"]
    else:
        names = [name for name in ours if name in theirs]
    found = {name: (ours[name], theirs[name]) for name in names if ours[name] != theirs[name]}
    # Shapes follow from channels and features, so they are given only where they are the news.
    if left.step and right.step and (not found or found.keys() & _SIZE_TRAITS):
        shapes = _shapes(left, right)
        if shapes:
            found = {name: found[name] for name in found if name not in _SIZE_TRAITS} | shapes
    return [(name, *values) for name, values in found.items()]


def _settings(part: Part) -> dict[str, str]:
    layer = part.layer
    tied = not part.branch.children and layer.params > layer.own_params
    return {
        "operation": part.traits.get("operation", "none"),
        **part.traits,
        "bias": part.traits.get("bias", "no"),
        "calls": str(layer.calls),
        "tied weights": "yes" if tied else "no",
    }


def _shapes(left: Part, right: Part) -> dict[str, tuple[str, str]]:
    # A parent's shapes are not those of its own work, unless that is all its work.
    if any(part.macs != part.layer.macs for part in (left, right)):
        return {}
    for side in ("output", "input"):
        one, other = (getattr(part.layer, f"{side}_shapes")[:1] for part in (left, right))
        if one and other and one != other:
            return {f"{side} shapes": (shapes_text(one), shapes_text(other))}
    return {}

"""Where a report's cost goes."""

from __future__ import annotations

from collections.abc import Sequence

from flopcore._cost import Cost
from flopcore._report import Report
from flopcore._tree import Branch, grow
from flopcore.render.document import Chart
from flopcore.render.units import counted, layer_label

_BARS = 10


def by_block(report: Report, title: str = "by block") -> Chart:
    """The largest blocks in order of execution. One that holds most of the cost is opened."""
    figure, unit = ("macs", "MACs") if report.macs else ("flops", "FLOPs")
    total: int = getattr(report, figure)
    blocks: list[tuple[str, int]] = []
    pending: list[Branch] = [grow(report.layers)]
    while pending:
        branch = pending.pop()
        layer, name = branch.layer, layer_label(branch.layer.name)
        # Sums of own figures, so that a shared layer is in one bar only.
        if branch.children and 2 * getattr(layer, figure) > total:
            blocks.append((f"{name} (own)", getattr(layer, f"own_{figure}")))
            pending += reversed(branch.children)
        else:
            blocks.append((name, sum(getattr(one.layer, f"own_{figure}") for one in branch.walk())))
    blocks = [block for block in blocks if block[1]]
    if len(blocks) > _BARS:
        ranked = sorted(range(len(blocks)), key=lambda index: -blocks[index][1])
        kept, rest = sorted(ranked[: _BARS - 1]), ranked[_BARS - 1 :]
        others = counted(len(rest), "other block"), sum(blocks[index][1] for index in rest)
        blocks = [*(blocks[index] for index in kept), others]
    return Chart(f"{unit} {title}", [(name, [value]) for name, value in blocks])


def by_operation(reports: Sequence[Report], series: Sequence[str] = ("",)) -> Chart:
    kinds = dict.fromkeys(kind for report in reports for kind in report.by_op)
    bars = [(kind, [report.by_op.get(kind, Cost()).flops for report in reports]) for kind in kinds]
    return Chart("FLOPs by operation", sorted(bars, key=lambda bar: -max(bar[1])), series)

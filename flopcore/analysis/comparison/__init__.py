"""Compares two reports, layer by layer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from flopcore.analysis.comparison.folds import folds
from flopcore.analysis.comparison.moves import with_moves
from flopcore.analysis.comparison.parts import Pair, is_equal, pair_up
from flopcore.analysis.comparison.reasons import reason
from flopcore.analysis.comparison.regrouping import regroup
from flopcore.results.comparison import Comparison
from flopcore.results.report import Report
from flopcore.results.rows import MOVED, ComparisonRow
from flopcore.trace.frameworks import FORMATS


def compare_reports(left: Report, right: Report) -> Comparison:
    """Aligns the layers of two reports, and explains each difference."""
    choices = (_rows(ours, theirs) for ours in _readings(left) for theirs in _readings(right))
    rows = min(choices, key=lambda rows: sum(not row.equal for row in rows))
    lefts, rights = ({layer.name: layer for layer in one.layers} for one in (left, right))
    # The rows hold the reports' own layers, whichever reading they come from.
    return Comparison(left, right, tuple(
        replace(it, left=it.left and lefts[it.left.name], right=it.right and rights[it.right.name])
        for it in rows
    ))  # fmt: skip


def _readings(report: Report) -> Iterator[Report]:
    """Yields the report, and then with the weights that a parent shares as its layers' own.

    A graph cannot tell a parent that holds a weight from one that only uses `self.fc.weight`.
    """
    yield report
    if any(layer._tie_shift for layer in report.layers):
        layers = (replace(it, own_params=it.own_params + it._tie_shift) for it in report.layers)
        yield replace(report, layers=tuple(layers))


def _rows(left: Report, right: Report) -> list[ComparisonRow]:
    exports = [at for at, one in enumerate((left, right)) if one._framework in FORMATS]
    pairs, moved = with_moves(regroup(pair_up(left, right, exported=bool(exports))))
    folded = {at: text for side in exports for at, text in folds(pairs, side).items()}
    return [_row(pair, pair[0] in moved, folded.get(at)) for at, pair in enumerate(pairs)]


def _row(pair: Pair, moved: bool, fold: str | None) -> ComparisonRow:
    left, right = (part.layer if part else None for part in pair)
    sides = tuple(part.as_side() if part else None for part in pair)
    difference = "; ".join(filter(None, [fold or reason(pair), MOVED * moved]))
    return ComparisonRow(left, right, is_equal(pair) and not moved, difference, sides)

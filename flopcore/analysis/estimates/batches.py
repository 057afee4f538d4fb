"""The largest batch that fits, from how a run's memory grows at other batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import isqrt
from typing import NamedTuple

# Large enough to show more than a straight line, and a prime, so that padding shows too.
_FIRST_CHECK = 131
# A check is at most this many times the largest so far, in case the model loops over its batch.
_GROWTH = 64
_MOST_CHECKS = 24
# Even a real run can afford a batch of this size.
_SMALL = 5


class Sample(NamedTuple):
    """A run at one batch."""

    batch: int
    # The bytes that are held at the start, and after each new tensor.
    levels: Sequence[int]


def largest_batch(
    own: Sample, run: Callable[[int], Sample], most: int, reach: int
) -> tuple[int | None, bool]:
    """Return the largest batch within `most` bytes, if memory grows at all, and whether it is sure.

    A line through two runs gives a guess, and further runs work up to it. It is sure if they stay
    on that line or on a parabola, or else if it fits and the next batch does not. `run` is given
    only small batches and those up to `reach`.
    """
    search = _Search(own, run, most)
    curve = [own, search.sample(3 if own.batch == 2 else 2)]
    # A batch of one may take other steps, as many of its copies are views.
    if own.batch == 1 and not _alike(curve):
        curve = [curve[1], search.sample(3)]
    misses = 0
    for checks in range(_MOST_CHECKS):
        limit = min(reach, _GROWTH * max(search.tried) if checks else _FIRST_CHECK)
        batch = search.next_batch(guess := search.guess(curve), limit)
        if batch is None or not _alike(curve):
            break
        check = search.sample(batch)
        if misses < 2 and _alike([*curve, check]) and _lies_on(curve, check):
            if batch >= min(guess or 0, reach):
                return search.guess(curve), True
            continue
        misses += 1
        # Runs at nearly the same batch would make a poor curve.
        apart = [it for it in curve if batch <= _SMALL or not batch / 2 < it.batch < batch * 2]
        curve = [*(apart or curve)[-2:], check]
    return search.guess(curve), search.low + 1 == search.high


class _Search:
    """The runs so far, and the bounds that they set."""

    def __init__(self, own: Sample, run: Callable[[int], Sample], most: int) -> None:
        self.tried = {own.batch: own}
        self._run, self._most = run, most
        self._stride = 1

    @property
    def low(self) -> int:
        """The largest batch that is known to fit."""
        return max((at for at, it in self.tried.items() if max(it.levels) <= self._most), default=0)

    @property
    def high(self) -> int | None:
        """The smallest batch above that which is known not to."""
        return min((at for at in self.tried if at > self.low), default=None)

    def sample(self, batch: int) -> Sample:
        self.tried[batch] = self._run(batch)
        return self.tried[batch]

    def guess(self, curve: Sequence[Sample]) -> int | None:
        limits = [*_limits(curve, self._most), *([self.high - 1] if self.high else ())]
        return max(min(limits), self.low) if limits else None

    def next_batch(self, guess: int | None, limit: int) -> int | None:
        """Return the batch to run next, or None if no run can tell more."""
        low, high, last = self.low, self.high, next(reversed(self.tried))
        if low + 1 == high:
            return None
        batch = limit if guess is None else guess
        if abs(batch - last) <= self._stride:
            # The curve has stalled, as on a step. So stride on until the answer is passed.
            batch = last + self._stride if last <= low else last - self._stride
            self._stride *= 2
        if batch <= low or (high and batch >= high):
            batch = (low + high) // 2 if high else low + 1
        if (batch := min(batch, limit)) > 0 and batch not in self.tried:
            return batch
        return next((small for small in range(3, _SMALL + 1) if small not in self.tried), None)


def _alike(samples: Sequence[Sample]) -> bool:
    return len({len(it.levels) for it in samples}) == 1


def _terms(curve: Sequence[Sample]) -> tuple[int, list[tuple[int, int, int]]]:
    """Return a scale, and for each moment the a, c and d in (a b² + c b + d) / scale.

    That is its bytes at a batch of b. Two samples give a line. Unlike ones give only their peaks.
    """
    curve = sorted(curve if _alike(curve) else curve[-2:])
    levels = [it.levels if _alike(curve) else [max(it.levels)] for it in curve]
    x, y, *third = (it.batch for it in curve)
    if not third:
        return y - x, [(0, q - p, p * y - q * x) for p, q in zip(*levels, strict=True)]
    z = third[0]
    scaled = ((p * (z - y), q * (x - z), r * (y - x)) for p, q, r in zip(*levels, strict=True))
    return (y - x) * (z - x) * (z - y), [
        (p + q + r, -p * (y + z) - q * (x + z) - r * (x + y), p * y * z + q * x * z + r * x * y)
        for p, q, r in scaled
    ]


def _lies_on(curve: Sequence[Sample], sample: Sample) -> bool:
    (scale, terms), b = _terms(curve), sample.batch
    return [a * b * b + c * b + d for a, c, d in terms] == [it * scale for it in sample.levels]


def _limits(curve: Sequence[Sample], most: int) -> Iterator[int]:
    """Yield the largest batch that each moment allows, since the peak may move as they grow."""
    (scale, terms), last = _terms(curve), max(it.batch for it in curve)
    for a, c, d in terms:
        if a < 0:
            # It goes on along its tangent, and does not turn down.
            a, c, d = 0, c + 2 * a * last, d - a * last**2
        room = most * scale - d
        if a > 0:
            yield max((isqrt(max(c * c + 4 * a * room, 0)) - c) // (2 * a), 0)
        elif c > 0:
            yield max(room // c, 0)

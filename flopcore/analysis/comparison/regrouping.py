"""Matches one layer's own work to several layers on the other side.

A port may hold weights on a parent and call functions where the original has layers. The parent
is then one part, and the original's layers are several. They match if they hold the same
contractions, one for one, and the same number of parameters. A report does not keep the order
within a layer's own work, so that order is not compared.

Attention and recurrent layers are the exception, as their products can be split up in many ways.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate, islice

from flopcore.analysis.comparison.parts import Pair, Part, is_equal, joined, own_part
from flopcore.results.tree import Branch

# How many unsuitable parts a search passes over, which keeps unrelated models quick to compare.
_SEARCH_LIMIT = 64


def regroup(pairs: list[Pair]) -> list[Pair]:
    """Splits each parent that matches several layers into one piece for each of them."""
    # Each step runs twice, with the sides swapped in between. Full matches go first.
    for step in (_split_left, _split_left, _split_left_partly, _split_left_partly):
        pairs = [(right, left) for left, right in step(pairs)]
    return pairs


def _split_left(pairs: list[Pair]) -> list[Pair]:
    """Splits the left parts that equal several right parts together."""
    differing = [pair for pair in pairs if not is_equal(pair)]
    pool = _Pool([right for _, right in differing if right])
    pieces: dict[Part | None, Part] = {}
    used: set[Part | None] = set()
    for parent, held in _parents([left for left, _ in differing if left]):
        unplaced = [part for part in held if part not in used]
        attempts = [[parent, *unplaced], [parent]] if unplaced else [[parent]]
        for group in attempts:
            if used.isdisjoint(group) and (partners := pool.take(group)):
                used.update(group)
                pieces |= _pieces(group, partners)
    return _rebuilt(pairs, used, {right: [(piece, right)] for right, piece in pieces.items()})


def _split_left_partly(pairs: list[Pair]) -> list[Pair]:
    """Splits the left parts that match only in part, so that one row differs and not many."""
    differing = [pair for pair in pairs if not is_equal(pair)]
    pool = _Pool([right for _, right in differing if right and right.macs])
    opposite = {right: left for left, right in pairs if right}
    # What takes the place of each right part, and the left parts that have moved there.
    rows: dict[Part | None, list[Pair]] = {}
    used: set[Part | None] = {None}
    for parent, _ in differing:
        if not (parent and (partners := pool.take_some(parent))):
            continue
        used.add(parent)
        rest = _rest(parent, partners)
        if not rest.macs:
            # Every product matches, and nothing tells whose weights differ.
            rows |= {partner: [] for partner in partners}
            rows[partners[0]] = [(parent, joined(partners))]
            continue
        pieces = _pieces([parent], [*partners, rest])
        rows |= {partner: [(pieces[partner], partner)] for partner in partners}
        remainder = replace(pieces[rest], traits={}, contractions=rest.contractions)
        changed = pool.take_beside(partners, lambda part: opposite[part] in used)
        rows.setdefault(changed or partners[-1], []).append((remainder, changed))
    return _rebuilt(pairs, used, rows)


def _rest(parent: Part, partners: list[Part]) -> Part:
    """Returns `parent` less the work and weights of `partners`."""
    contractions = Counter(parent.contractions)
    for partner in partners:
        contractions -= Counter(partner.contractions)
    macs = parent.macs - sum(part.macs for part in partners)
    params = parent.params - sum(part.params for part in partners)
    return replace(parent, macs=macs, params=params, contractions=contractions)


def _rebuilt(
    pairs: list[Pair], used: set[Part | None], rows: dict[Part | None, list[Pair]]
) -> list[Pair]:
    """Returns `pairs` without the left parts in `used`, and with `rows` for their right parts."""
    result: list[Pair] = []
    for left, right in pairs:
        left = None if left in used else left
        result += [(left, None), *rows[right]] if right in rows else [(left, right)]
    return [pair for pair in result if any(pair)]


def _parents(parts: list[Part]) -> Iterable[tuple[Part, list[Part]]]:
    """Returns each part that may do the work of several, with the unplaced weights below it.

    It may use those weights itself, as in `linear(x, self.fc.weight)` or through a weight norm.
    """
    unplaced: dict[Branch, list[Part]] = defaultdict(list)
    for part in parts:
        if not part.has_position and (holder := part.branch.parent):
            while holder.parent and not holder.layer._step:
                holder = holder.parent
            unplaced[holder].append(part)
    parents = {
        part.branch: part
        for part in parts
        if part.branch.children or not part.step or sum(part.contractions.values()) > 1
    }
    # A holder that is missing here has no figures of its own, or has found its partner.
    for holder in unplaced.keys() - parents.keys():
        parents[holder] = replace(own_part(holder), params=0, macs=0, contractions={})
        parents[holder].flops -= 2 * holder.layer.own_macs
    # Inner layers first, so that the root does not take what belongs to its blocks.
    order = sorted(parents, key=lambda one: (-one.depth, one.layer._step, one.layer.name))
    return [(parents[branch], unplaced[branch]) for branch in order]


class _Pool:
    """The other side's unmatched parts, indexed by their largest product."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.has_compounds = any(part.compound for part in parts)
        self.order = {part: index for index, part in enumerate(parts)}
        self.by_size: dict[int, dict[Part, None]] = defaultdict(dict)
        for part in parts:
            self._alike(part)[part] = None

    def take(self, group: list[Part]) -> list[Part]:
        """Removes and returns the parts that together equal `group`, or an empty list."""
        parent = group[0]
        partners = self._with_contractions(parent)
        if sum(part.macs for part in partners) != parent.macs and not (
            partners := self._with_compounds(group)
        ):
            return []
        params = sum(part.params for part in group) - sum(part.params for part in partners)
        # A norm that the port holds but forgot to apply must not pass, hence the FLOPs.
        partners += self._with_params(params, parent.flops - 2 * parent.macs)
        if sum(part.params for part in partners) != sum(part.params for part in group):
            return []
        # One layer against one, both with a known place in the run, is a layer that has moved.
        if parent.macs and len(partners) == len(group) == 1:
            return []
        return self._removed(partners)

    def take_some(self, parent: Part) -> list[Part]:
        """Removes and returns two or more parts whose products the parent has too, or none."""
        if parent.compound or parent.layer.calls > 1 or sum(parent.contractions.values()) < 2:
            return []
        partners = self._with_contractions(parent)
        rest = _rest(parent, partners)
        possible = rest.macs == 0 or (rest.macs > 0 and rest.params >= 0)
        return self._removed(partners) if len(partners) > 1 and possible else []

    def take_beside(self, partners: list[Part], is_free: Callable[[Part], bool]) -> Part | None:
        """Removes and returns the first free part among or next to `partners`, if there is one."""
        first, last = self.order[partners[0]], self.order[partners[-1]]
        for part in self.parts[max(first - 1, 0) : last + 2]:
            if part in self._alike(part) and is_free(part):
                return self._removed([part])[0]
        return None

    def _alike(self, part: Part) -> dict[Part, None]:
        return self.by_size[max(part.contractions, default=0)]

    def _removed(self, parts: list[Part]) -> list[Part]:
        for part in parts:
            del self._alike(part)[part]
        return sorted(parts, key=self.order.__getitem__)

    def _with_contractions(self, parent: Part) -> list[Part]:
        wanted = dict(parent.contractions)
        found = []
        for size in sorted(wanted, reverse=True):
            limit = min(wanted[size], len(self.order)) + _SEARCH_LIMIT
            for part in islice(self.by_size[size], limit):
                if not wanted[size]:
                    break
                if all(wanted.get(macs, 0) >= n for macs, n in part.contractions.items()):
                    found.append(part)
                    wanted |= {macs: wanted[macs] - n for macs, n in part.contractions.items()}
        return found

    def _with_compounds(self, group: list[Part]) -> list[Part]:
        """Returns parts in a row whose work the parent does, with the compound ones spelt out."""
        if not self.has_compounds or sum(group[0].contractions.values()) < 2:
            return []
        free = [part for part in self.parts if part.macs and part in self._alike(part)]
        ends = {macs: at for at, macs in enumerate(accumulate((it.macs for it in free), initial=0))}
        spans = ((at, ends.get(macs + group[0].macs)) for macs, at in ends.items())
        runs = islice((free[start:end] for start, end in spans if end), _SEARCH_LIMIT)
        return next((run for run in runs if _spells_out(group, run)), [])

    def _with_params(self, params: int, flops: int) -> list[Part]:
        """Returns parts without MACs that total at most `params` parameters and `flops` FLOPs."""
        if params <= 0:
            return []
        for part in islice(self.by_size[0], _SEARCH_LIMIT):
            if part.params == params and _applied_flops(part) <= flops:
                return [part]
        found, misses = [], 0
        for part in self.by_size[0]:
            if not params or misses > _SEARCH_LIMIT:
                break
            if part.params <= params and _applied_flops(part) <= flops:
                found.append(part)
                params, flops = params - part.params, flops - _applied_flops(part)
            else:
                misses += 1
        return found


def _spells_out(group: list[Part], run: list[Part]) -> bool:
    """Whether a parent with the MACs of `run` does its work, and does not just cost the same."""
    parent, *unplaced = group
    compounds = [part for part in run if part.compound]
    plain = [part for part in run if not part.compound]
    rest = _rest(parent, plain)
    # Where the parent's layers are known, as in TorchScript, one must hold each one's weights.
    held = {0, *(part.layer.params for part in unplaced)}
    return (
        sum(macs * times for macs, times in rest.contractions.items()) == rest.macs
        and sum(rest.contractions.values()) > len(compounds) > 0
        # Gates and a softmax show only in the FLOPs.
        and parent.flops >= 2 * (parent.macs - rest.macs) + sum(part.flops for part in compounds)
        and (not unplaced or held.issuperset(part.params for part in compounds))
    )


def _applied_flops(part: Part) -> int:
    """Returns the FLOPs that surely come from applying its weights. A parent's may not."""
    return 0 if part.branch.children else part.flops


def _pieces(group: list[Part], partners: list[Part]) -> dict[Part | None, Part]:
    """Maps each partner to the piece of `group` that equals it."""
    parent, *unplaced = group
    uncalled: dict[int, list[Branch]] = defaultdict(list)
    for part in reversed(unplaced):
        if not part.step:
            for params in {part.params, part.layer.params}:
                uncalled[params].append(part.branch)
    pieces = [replace(parent, params=partner.params, macs=partner.macs) for partner in partners]
    for piece in pieces:
        if uncalled[piece.params]:
            piece.branch = uncalled[piece.params].pop()
    # Which piece did the other work is not known. Each takes what its partner did while that
    # lasts, and the last takes the rest.
    for name in ("flops", "backward_macs", "backward_flops"):
        if (rest := getattr(parent, name)) is None:
            continue
        for piece, partner in zip(pieces, partners, strict=True):
            share = rest if piece is pieces[-1] else min(rest, getattr(partner, name) or 0)
            setattr(piece, name, share)
            rest -= share
    return dict(zip(partners, pieces, strict=True))

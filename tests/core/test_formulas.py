"""The formulas against brute force and against an independent optimiser."""

import doctest
import importlib
import itertools
import math
import pkgutil
import random

import numpy as np
import pytest

import flopcore.formulas
from flopcore import Cost, InputError
from flopcore.formulas.einsum import einsum
from flopcore.formulas.operation import Operand
from flopcore.formulas.pooling import Pooling


def test_worked_examples_in_docstrings():
    names = [module.name for module in pkgutil.iter_modules(flopcore.formulas.__path__)]
    results = [doctest.testmod(importlib.import_module(f"flopcore.formulas.{n}")) for n in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_adaptive_windows_by_enumeration():
    for length, count in itertools.product(range(1, 30), repeat=2):
        taps = sum(math.ceil((i + 1) * length / count) - i * length // count for i in range(count))
        assert Pooling("max", 1, (length,), (count,), None).cost.flops == taps


def flops_of_every_order(terms, output, sizes):
    if len(terms) == 1:
        yield 0
    for i, j in itertools.combinations(range(len(terms)), 2):
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        involved = terms[i] | terms[j]
        kept = involved & output.union(*rest)
        step = math.prod(sizes[label] for label in involved) * (1 if kept == involved else 2)
        yield from (step + flops for flops in flops_of_every_order([*rest, kept], output, sizes))


def test_einsum_finds_the_cheapest_of_all_orders():
    draw = random.Random(0)
    for _ in range(200):
        sizes = {label: draw.randint(2, 9) for label in "abcdef"}
        terms = [draw.sample("abcdef", draw.randint(1, 3)) for _ in range(draw.randint(2, 5))]
        labels = [label for term in terms for label in term]
        output = {label for label in labels if labels.count(label) == 1 or draw.random() < 0.2}
        equation = f"{','.join(map(''.join, terms))}->{''.join(output)}"
        shapes = [tuple(sizes[label] for label in term) for term in terms]
        steps = einsum(equation, shapes, [Operand()] * len(terms))
        cheapest = min(flops_of_every_order(list(map(set, terms)), output, sizes))
        assert sum(step.cost.flops for step in steps) == cheapest, equation


@pytest.mark.parametrize(
    ("equation", "shapes", "macs", "flops"),
    [
        ("...ij,...jk", [(5, 1, 2, 3), (7, 3, 4)], 840, 1680),
        ("ij,jk->k", [(2, 3), (3, 4)], 12, 6 + 24),
        ("ij,jk->ik", [(2, 1), (1, 4)], 8, 16),
        ("ii->", [(4, 4)], 0, 4),
        ("ij->ji", [(2, 3)], 0, 0),
        ("ij,ij->ij", [(2, 3), (1, 3)], 0, 6),
    ],
)
def test_einsum_corner_cases(equation, shapes, macs, flops):
    steps = einsum(equation, shapes, [Operand()] * len(shapes))
    assert sum((step.cost for step in steps), Cost()) == Cost(macs, flops)


def test_einsum_of_many_operands_ends():
    letters = "abcdefghijklmnopq"
    equation = ",".join(map("".join, itertools.pairwise(letters)))
    steps = einsum(equation, [(4, 4)] * 16, [Operand()] * 16)
    assert sum(step.cost.macs for step in steps) == 15 * 4**3


def test_cost_takes_whole_numbers_of_any_type():
    cost = Cost(macs=np.int32(2**30), flops=6.0)
    assert (cost + cost).macs == 2**31
    assert type(cost.macs) is type(cost.flops) is int
    assert Cost(macs=5).flops == 10


@pytest.mark.parametrize("macs", [-1, 1.5, "3", None, float("nan"), float("inf")])
def test_cost_refuses_anything_else(macs):
    with pytest.raises(InputError, match="whole number"):
        Cost(macs=macs)

"""timm: one model of every family, against the oracle."""

from __future__ import annotations

import re

import timm
import torch

from benchmarks.zoo.check import Case, Zoo
from benchmarks.zoo.torch_oracle import oracle_case

# Every family is one of timm's modules. Its smallest size, going by the name, stands for it.
_SMALL_FIRST = "atto", "pico", "nano", "xxs", "micro", "tiny", "mini", "xs", "small", "b0", "base"


def _smallness(name: str) -> tuple[int, int]:
    words = re.split(r"_", name)
    ranks = (rank for rank, size in enumerate(_SMALL_FIRST) if size in words)
    return next(ranks, len(_SMALL_FIRST)), "384" in name


def _names() -> list[str]:
    families = (timm.list_models(module=module) for module in timm.list_modules())
    return [min(names, key=_smallness) for names in families if names]


def _build(name: str) -> Case:
    torch.manual_seed(0)
    model = timm.create_model(name)
    return oracle_case(model, torch.rand(1, *model.pretrained_cfg["input_size"]))


ZOOS = {"timm": Zoo(_names, _build, target=0.99)}

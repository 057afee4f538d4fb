"""How a count grows with the batch and with the number of layers."""

from __future__ import annotations

import importlib

import flopcore
from benchmarks.speed.measure import (
    IMAGE,
    Verdict,
    extra_megabytes,
    in_fresh_process,
    medians,
    show,
)

_ZOOS = {"torch": "torchvision.models", "paddle": "paddle.vision.models"}


def _measure(framework: str) -> tuple[float, float, float]:
    model = importlib.import_module(_ZOOS[framework]).resnet50()
    batches = {
        "small": lambda: flopcore.count(model, IMAGE),
        "large": lambda: flopcore.count(model, (1024, *IMAGE[1:])),
    }
    batches["small"]()
    memory = extra_megabytes(batches["large"])
    by_batch = medians(batches, rounds=15)
    nn = importlib.import_module(framework).nn
    short, long = (nn.Sequential(*(nn.Linear(8, 8) for _ in range(n))) for n in (1000, 10000))
    by_depth = medians(
        {
            "short": lambda: flopcore.count(short, (1, 8)),
            "long": lambda: flopcore.count(long, (1, 8)),
        }
    )
    return by_batch["large"] / by_batch["small"], memory, by_depth["long"] / by_depth["short"]


def growth() -> list[Verdict]:
    results = {framework: in_fresh_process(_measure, framework) for framework in _ZOOS}
    show(
        "Growth",
        ["Framework", "Batch 1024 against 1: time", "Extra memory", "10,000 layers against 1,000"],
        [[name, f"{b:.2f}×", f"{mb:.0f} MB", f"{d:.1f}×"] for name, (b, mb, d) in results.items()],
    )
    batch, memory, depth = map(max, zip(*results.values(), strict=True))
    return [
        Verdict(
            "batch 1024 takes at most 1.5× the time and under 200 MB", batch <= 1.5 and memory < 200
        ),
        Verdict("ten times the layers take about ten times as long (under 13×)", depth < 13),
    ]

"""torchvision: classifiers against their published figures, other tasks against the oracle."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torchvision import models

import flopcore
from benchmarks.zoo.check import Case, Zoo
from benchmarks.zoo.torch_oracle import oracle_case

_TASKS = models.detection, models.segmentation, models.video, models.optical_flow


def _classifier(name: str) -> Case:
    # The first weights of the smallest crop: the others are the same network on a larger image.
    weights = min(models.get_model_weights(name), key=lambda one: one.transforms().crop_size)
    size = weights.transforms().crop_size[0]
    # The published GoogLeNet has no auxiliary heads; the published Inception has one.
    options = {"aux_logits": False} if name == "googlenet" else {}
    published = weights.meta["_ops"], weights.meta["num_params"]

    def differences(report: flopcore.Report) -> str:
        ours = round(report.macs / 1e9, 3), report.params
        return "" if ours == published else f"{ours} GMACs and parameters, not {published}"

    return Case(models.get_model(name, **options), {"shape": (1, 3, size, size)}, differences)


def _other_task(name: str) -> Case:
    torch.manual_seed(0)
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {}
    if "weights_backbone" in inspect.signature(builder).parameters:
        options["weights_backbone"] = None
    task = builder.__module__.split(".")[2]
    if task == "detection":
        # A low threshold, so that random weights leave boxes for the mask and keypoint heads.
        options |= {"box_score_thresh": 0.0, "box_detections_per_img": 10} if "rcnn" in name else {}
        return oracle_case(builder(**options), [torch.rand(3, 320, 320)])
    shapes = {
        "segmentation": [(1, 3, 256, 256)],
        "video": [(1, 3, 16, 112, 112) if name.endswith("_18") else (1, 3, 16, 224, 224)],
        "optical_flow": [(1, 3, 128, 128)] * 2,
    }
    return oracle_case(builder(**options), *map(torch.rand, shapes[task]))


ZOOS = {
    "torchvision": Zoo(lambda: models.list_models(models), _classifier),
    "torchvision-tasks": Zoo(
        lambda: [name for task in _TASKS for name in models.list_models(task)], _other_task
    ),
}

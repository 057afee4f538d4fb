"""Run ultralytics' model summary through the thop drop-in, and through thop if it is installed.

    pip install --no-deps ultralytics opencv-python-headless
    python benchmarks/ultralytics_client.py [yolov8n.yaml ...]

The models are built from their YAML files and fused. Nothing is downloaded or sent.
"""

import importlib.util
import os
import sys
import tempfile
import time
import warnings

import flopcore
from flopcore.compat import thop as drop_in


def summarise(model, counter):
    """GMACs at 640 by the client's own call, which reports twice that, and the best time."""
    from ultralytics.utils.torch_utils import get_flops

    sys.modules["thop"] = counter
    times = []
    for _ in range(5):
        start = time.perf_counter()
        gflops = get_flops(model, 640)
        times.append(time.perf_counter() - start)
    # The client turns every error into 0.
    if not gflops:
        raise SystemExit(f"{counter.__name__} failed on this model.")
    return gflops / 2, min(times)


def main(names):
    from ultralytics import YOLO

    counters = [drop_in]
    if importlib.util.find_spec("thop"):
        counters.insert(0, importlib.import_module("thop"))
    warnings.simplefilter("error", flopcore.IncompleteCountWarning)
    for name in names:
        model = YOLO(name).model.fuse(verbose=False)
        for counter in counters:
            gmacs, seconds = summarise(model, counter)
            print(f"{name:16}{counter.__name__:22}{gmacs:.4f} G {seconds * 1000:7.1f} ms")
        model.info()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings:
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=settings)
        main(sys.argv[1:] or ["yolov8n.yaml"])

"""Times refitting ResNet-18 beside building it, after checking that both give the same outputs.

PYTHONPATH=build/python:examples/resnet18 python bench/refit.py [--device cuda] [--precision fp16]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from resnet18 import NAME, define
from safetensors.numpy import load_file

import temper


def timed(make: Callable[[], temper.Engine]) -> tuple[temper.Engine, float]:
    start = time.perf_counter()
    return make(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    first = load_file(hf_hub_download(NAME, "model.safetensors"))
    second = {name: value * random.uniform(0.9, 1.1, value.shape).astype(np.float32) for name, value in first.items()}
    image = {"image": random.standard_normal((1, 3, 224, 224), np.float32)}

    with tempfile.TemporaryDirectory() as folder:
        options = {**vars(arguments), "dims": {"batch": 1}, "timing_cache": Path(folder) / "timings"}
        built, seconds = timed(lambda: temper.build(define(first), refittable=True, **options))
        fresh = temper.build(define(second), **options)
    print(f"{'build':18} {seconds:.2f} s")
    engine = temper.load(built.serialize(), device=arguments.device, strict=True)
    named, model = {info.name: second[info.name] for info in engine.weights}, define(second).serialize()
    refits: dict[str, Callable[[], temper.Engine]] = {
        "refit by name": lambda: engine.refit(named),
        "from a model": lambda: engine.refit_from(model),
    }
    for label, refit in refits.items():
        np.testing.assert_array_equal(refit().run(image)["logits"], fresh.run(image)["logits"])
        print(f"{label:18} {statistics.median(timed(refit)[1] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()

"""Times runs on a GPU whose inputs and outputs are NumPy arrays, beside PyTorch's copies of the same arrays.

The model stands in for YOLO11s at batch 8: it has the same FP32 input and output, 62 MB in all, and a few GEMMs.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import temper

IMAGES, HEAD, WIDTH, LAYERS = (8, 3, 640, 640), (8, 84, 8400), 2048, 3


def median_ms(run: Callable[[], object], count: int = 40) -> float:
    times = []
    for _ in range(count + 5):
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[5:])


def main() -> None:
    random = np.random.default_rng(0)
    up, down = (random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in ((84, WIDTH), (WIDTH, 84)))
    network = temper.Network()
    flat = network.add("Reshape", network.input("x", np.float32, IMAGES), np.array([8, -1]))
    rows = network.add("Slice", flat, np.array([0]), np.array([84 * 8400]), np.array([1]))
    rows = network.add("Reshape", rows, np.array([-1, 84]))
    for _ in range(LAYERS):
        rows = network.add("MatMul", network.add("Relu", network.add("MatMul", rows, up)), down)
    network.mark_output(network.add("Reshape", rows, np.array(HEAD), name="y"))
    engine = temper.build(network, device="cuda", precision="fp16", time_budget=0)

    x = random.random(IMAGES, np.float32)
    wanted: Any = x.reshape(8, -1)[:, : 84 * 8400].reshape(-1, 84)[::97]
    for _ in range(LAYERS):
        wanted = np.maximum(wanted @ up, 0) @ down
    context, y = engine.create_context(), np.empty(HEAD, np.float32)
    pinned_x, pinned_y = engine.empty_pinned(IMAGES, np.float32), engine.empty_pinned(HEAD, np.float32)
    pinned_x[:] = x
    ways: dict[str, Callable[[], Any]] = {
        "arrays, new output": lambda: context.run({"x": x})["y"],
        "arrays, given output": lambda: context.run({"x": x}, {"y": y})["y"],
        "pinned arrays": lambda: context.run({"x": pinned_x}, {"y": pinned_y})["y"],
    }
    print(f"{'on the card':<24}{statistics.median(engine.time_runs({'x': x}, 20)):6.2f} ms")
    for name, run in ways.items():
        np.testing.assert_allclose(run().reshape(-1, 84)[::97], wanted, atol=0.01)
        print(f"{name:<24}{median_ms(run):6.2f} ms")
    head = torch.empty(HEAD, device="cuda")
    print(f"{'PyTorch, copies only':<24}{median_ms(lambda: (torch.from_numpy(x).cuda(), head.cpu())):6.2f} ms")


if __name__ == "__main__":
    main()

"""Times the definition of a long `Network`, and measures the memory that building one with large weights takes.

python bench/define_network.py [--layers 10000] [--gibibytes 3] [--refittable] [--device cpu]
"""

import argparse
import resource
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import temper

Array = np.ndarray[Any, Any]

WIDTH = 4096
BLOCK_WIDTH = 32
LAYERS_PER_BLOCK = 5


def require_close(engine: temper.Engine, x: Array, expected: Array) -> float:
    (result,) = engine.run({"x": x}).values()
    error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    if not error < 1e-4:
        sys.exit(f"the relative error against NumPy is {error:.1e}")
    return error


def residual_network(blocks: Sequence[tuple[Array, Array]]) -> temper.Network:
    network = temper.Network()
    x = network.input("x", np.float32, ["batch", "length", BLOCK_WIDTH])
    gain = network.weight(np.ones(BLOCK_WIDTH, np.float32))
    for matrix, bias in blocks:
        hidden = network.add("MatMul", network.add("LayerNormalization", x, gain, axis=-1, epsilon=1e-5), matrix)
        x = network.add("Add", x, network.add("Tanh", network.add("Add", hidden, bias)))
    network.mark_output(x)
    return network


def many_layers(layers: int, device: str) -> None:
    random = np.random.default_rng(0)
    shapes = (BLOCK_WIDTH, BLOCK_WIDTH), (BLOCK_WIDTH,)
    blocks = [
        (random.standard_normal(shapes[0], np.float32) / BLOCK_WIDTH, random.standard_normal(shapes[1], np.float32))
        for _ in range(layers // LAYERS_PER_BLOCK)
    ]
    x = expected = random.standard_normal((2, 3, BLOCK_WIDTH), np.float32)
    for matrix, bias in blocks[:10]:
        normal = (expected - expected.mean(-1, keepdims=True)) / np.sqrt(expected.var(-1, keepdims=True) + 1e-5)
        expected = expected + np.tanh(normal @ matrix + bias)
    require_close(temper.build(residual_network(blocks[:10]), device=device, time_budget=0), x, expected)

    start, cpu_start = time.perf_counter(), time.thread_time()
    network = residual_network(blocks)
    seconds, cpu_seconds = time.perf_counter() - start, time.thread_time() - cpu_start
    del network
    print(f"defining {len(blocks) * LAYERS_PER_BLOCK} layers: {seconds:.2f} s ({cpu_seconds:.2f} s of CPU time)")


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def large_weights(gibibytes: float, refittable: bool, device: str) -> None:
    random = np.random.default_rng(0)
    x = expected = random.random((1, WIDTH), np.float32)
    matrices = []
    for _ in range(int(gibibytes * 2**30) // (4 * WIDTH * WIDTH)):
        matrix = random.random((WIDTH, WIDTH), np.float32)
        matrix -= 0.5
        matrix *= (12 / WIDTH) ** 0.5
        matrices.append(matrix)
        expected = expected @ matrix
    size_bytes, before = sum(matrix.nbytes for matrix in matrices), peak_bytes()

    def report(stage: str) -> None:
        share = (peak_bytes() - before) / size_bytes
        print(f"{stage}: {time.perf_counter() - start:.2f} s, peak {share:.2f} times the weights beyond the arrays")

    start = time.perf_counter()
    network = temper.Network()
    y = network.input("x", np.float32, x.shape)
    for matrix in matrices:
        y = network.add("MatMul", y, matrix)
    network.mark_output(y)
    report(f"defining {size_bytes / 2**30:.1f} GiB of weights")
    engine = temper.build(network, device=device, time_budget=0, refittable=refittable)
    report("building them, untuned")
    print(f"relative error {require_close(engine, x, expected):.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=10_000)
    parser.add_argument("--gibibytes", type=float, default=3)
    parser.add_argument("--refittable", action="store_true")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    many_layers(arguments.layers, arguments.device)
    large_weights(arguments.gibibytes, arguments.refittable, arguments.device)


if __name__ == "__main__":
    main()

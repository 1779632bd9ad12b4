"""Builds, saves, loads and runs a model with more than 4 GiB of weights, and reports the memory that each takes.

python bench/large_model.py [--gibibytes 4.5] [--device cpu] [--folder DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import temper

WIDTH = 4096
LAYER_BYTES = WIDTH * WIDTH * 4


def write_model(folder: Path, layers: int) -> np.ndarray:
    """A chain of linear layers with external weights. Writes an input too, and returns NumPy's result for it."""
    random = np.random.default_rng(0)
    x = random.random((1, WIDTH), np.float32)
    np.save(folder / "x.npy", x)
    nodes, weights = [], []
    with (folder / "weights.bin").open("wb") as data:
        for layer in range(layers):
            values = (random.random((WIDTH, WIDTH), np.float32) - 0.5) * np.float32((12 / WIDTH) ** 0.5)
            values.tofile(data)
            x = x @ values
            weight = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=values.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": layer * LAYER_BYTES, "length": LAYER_BYTES}.items():
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"x{layer + 1}"]))
    ports = [[helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, x.shape)] for layer in (0, layers)]
    graph = helper.make_graph(nodes, "large", ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), folder / "large.onnx")
    return x


def measure(title: str, folder: Path, weight_bytes: int, *arguments: str) -> None:
    start = time.monotonic()
    child = subprocess.Popen([Path(temper.__file__).parent / "bin" / "temper", *arguments], cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{title} failed")
    share = usage.ru_maxrss * 1024 / weight_bytes
    print(f"{title}: {time.monotonic() - start:.0f} s, peak memory {share:.2f} times the weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gibibytes", type=float, default=4.5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", help="where there is room for the weights twice")
    arguments = parser.parse_args()
    layers = int(arguments.gibibytes * 2**30 / LAYER_BYTES)
    device = f"--device={arguments.device}"
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        expected = write_model(folder, layers)
        measure("build", folder, layers * LAYER_BYTES, "build", "large.onnx", "-o", "large.temper", device)
        measure(
            "load and run",
            folder,
            layers * LAYER_BYTES,
            "run",
            "large.temper",
            "--input=x.npy",
            "--output-dir=.",
            device,
        )
        error = np.linalg.norm(np.load(folder / f"x{layers}.npy") - expected) / np.linalg.norm(expected)
    print(f"relative error {error:.1e}")
    sys.exit(0 if error < 1e-4 else 1)


if __name__ == "__main__":
    main()

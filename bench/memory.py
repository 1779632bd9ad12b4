#!/usr/bin/env python3
"""Compare the memory that `temper inspect` gives for an engine with what a process holds after running it on the CPU.

Each engine is measured in two new processes, of which one loads it and one builds it. The figure is the growth of the
resident set. The command fails if one is further from `inspect` than 10% plus 40 MiB, or if a limit is not kept.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import temper

MIB = 1 << 20
WIDTH = 1024
HEADS = 16
ROWS = 16
RUNS = 4
BLOCK = 32


class Network:
    """An ONNX graph under construction, with random weights."""

    def __init__(self, **inputs: list[int | str]) -> None:
        self.random = np.random.default_rng(0)
        self.graph = helper.make_graph([], "network", [], [])
        for name, shape in inputs.items():
            self.input(name, shape)

    def input(self, name: str, shape: list[int | str]) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, value: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.graph.initializer)}"))
        return str(self.graph.initializer[-1].name)

    def weight(self, *shape: int, depth: int) -> str:
        return self.constant((self.random.random(shape, np.float32) - 0.5) * np.float32(4 / depth**0.5))

    def op(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"t{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def linear(self, x: str, depth: int, columns: int) -> str:
        return self.op("MatMul", x, self.weight(depth, columns, depth=depth))

    def linear_in_4_bits(self, x: str, depth: int, columns: int) -> str:
        codes = self.constant(self.random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8))
        scales = self.constant(self.random.random(columns * depth // BLOCK, np.float32) / np.float32(depth))
        return self.op("MatMulNBits", x, codes, scales, domain="com.microsoft", K=depth, N=columns, block_size=BLOCK)

    def finish(self, *outputs: str) -> onnx.ModelProto:
        self.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=9)


def perceptron(layers: int, rows: int | str = ROWS) -> onnx.ModelProto:
    net, x = Network(x=[rows, WIDTH]), "x"
    for _ in range(layers):
        x = net.linear(net.op("Relu", net.linear(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH)
    return net.finish(x)


def convolutions(layers: int) -> onnx.ModelProto:
    net, x = Network(x=[1, 256, 28, 28]), "x"
    for _ in range(4 * layers):
        x = net.op("Relu", net.op("Conv", x, net.weight(256, 256, 3, 3, depth=9 * 256), pads=[1] * 4))
    return net.finish(x)


def decoder(layers: int) -> onnx.ModelProto:
    net, x, presents = Network(x=[1, "tokens", WIDTH]), "x", []
    split, merged = net.constant([0, 0, HEADS, -1]), net.constant([0, 0, -1])
    for layer in range(layers):
        q, *caches = (
            net.op("Transpose", net.op("Reshape", net.linear(x, WIDTH, WIDTH), split), perm=[0, 2, 1, 3]) for _ in "qkv"
        )
        for kind, rows in zip("kv", caches, strict=True):
            past = net.input(f"past.{layer}{kind}", [1, HEADS, "past", WIDTH // HEADS])
            presents.append(net.op("Concat", past, rows, axis=2, name=f"present.{layer}{kind}"))
        weights = net.op("Softmax", net.op("MatMul", q, net.op("Transpose", presents[-2], perm=[0, 1, 3, 2])))
        mixed = net.op(
            "Reshape", net.op("Transpose", net.op("MatMul", weights, presents[-1]), perm=[0, 2, 1, 3]), merged
        )
        x = net.op("Tanh", net.op("Add", x, net.linear(mixed, WIDTH, WIDTH)))
        x = net.op("Add", x, net.linear(net.op("Relu", net.linear(x, WIDTH, 2 * WIDTH)), 2 * WIDTH, WIDTH))
    return net.finish(x, *presents)


def decoder_in_4_bits(layers: int) -> onnx.ModelProto:
    """As ONNX Runtime's model builder writes one."""
    net, x, presents = Network(x=[1, "tokens", WIDTH]), "x", list[str]()
    total = net.op("Cast", net.op("Size", net.input("mask", [1, "total"])), to=TensorProto.INT32)
    lengths = [net.op("Sub", total, net.constant(np.ones(1, np.int32))), total]
    for layer in range(layers):
        rows = [net.linear_in_4_bits(x, WIDTH, WIDTH) for _ in "qkv"]
        caches = [net.input(f"past.{layer}{kind}", [1, HEADS, "past", "head"]) for kind in "kv"]
        heads: dict[str, Any] = {"num_heads": HEADS, "kv_num_heads": HEADS, "domain": "com.microsoft"}
        mixed = net.op("GroupQueryAttention", *rows, *caches, *lengths, **heads)
        presents += [f"present.{layer}{kind}" for kind in "kv"]
        net.graph.node[-1].output.extend(presents[-2:])
        x = net.op("Tanh", net.op("Add", x, net.linear_in_4_bits(mixed, WIDTH, WIDTH)))
        x = net.op("Add", x, net.linear_in_4_bits(net.linear_in_4_bits(x, WIDTH, 2 * WIDTH), 2 * WIDTH, WIDTH))
    return net.finish(x, *presents)


@dataclass
class Case:
    name: str
    model: Callable[[], onnx.ModelProto]
    shape: tuple[int, ...] = (ROWS, WIDTH)
    options: dict[str, Any] = field(default_factory=dict)


def cases(layers: int) -> Iterator[Case]:
    """A layer has 32 MiB of weights in FP32."""
    samples = [{"x": np.random.default_rng(0).random((ROWS, WIDTH), np.float32)}]
    yield Case("FP32", lambda: perceptron(layers))
    yield Case("FP32 convolutions", lambda: convolutions(layers), (1, 256, 28, 28))
    yield Case("BF16", lambda: perceptron(2 * layers), options={"precision": "bf16"})
    open_batch = {"precision": "bf16", "dims": {"n": (1, ROWS, ROWS)}}
    yield Case("BF16, open batch", lambda: perceptron(2 * layers, "n"), options=open_batch)
    yield Case("INT8", lambda: perceptron(2 * layers), options={"quantize": "int8", "calibration": samples})
    lengths = {"tokens": (1, 64, 64), "past": (0, 64 * (RUNS - 1), 64 * (RUNS - 1))}
    stateful = {"states": {"present.*": "past.*"}, "dims": lengths}
    yield Case("decoder", lambda: decoder(layers), (1, 64, WIDTH), stateful)
    limited = stateful | {"dims": lengths | {"total": (1, 64 * RUNS, 64 * RUNS)}, "memory_limit": 300 * MIB}
    yield Case("4-bit decoder", lambda: decoder_in_4_bits(2 * layers), (1, 64, WIDTH), limited)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def held_bytes(path: Path, shape: tuple[int, ...], options: dict[str, Any] | None) -> int:
    """With `options` it builds the model, and saves the engine beside it. Otherwise it loads that engine."""
    saved = path.with_suffix(".temper")
    before = resident_bytes()
    if options is None:
        engine = temper.load(saved, device="cpu", threads=2)
    else:
        engine = temper.build(path, device="cpu", threads=2, time_budget=0, **options)
        engine.save(saved)
    context = engine.create_context()
    for run in range(1, RUNS + 1):
        shapes = {"x": shape, "mask": (1, run * shape[1])}
        outputs = context.run({port.name: np.ones(shapes[port.name], np.float32) for port in engine.inputs})
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise ArithmeticError("an output is not finite")
    return resident_bytes() - before


def in_new_process(*arguments: Any) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(held_bytes, *arguments).result()


def stated_bytes(engine: Path) -> int:
    line = [Path(temper.__file__).parent / "bin" / "temper", "inspect", engine, "--device=cpu", "--threads=2", "--json"]
    report = json.loads(subprocess.run(list(map(str, line)), capture_output=True, check=True).stdout)
    return int(report["weight_bytes"] + report["activation_bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, default=8, help="the size of the models, in layers of 32 MiB")
    parser.add_argument("--only", default="", help="part of the names of the engines to measure")
    args = parser.parse_args()

    print("| engine | `inspect`, MiB | held after loading, MiB | held after building, MiB |\n|---|---|---|---|")
    wrong = []
    for case in cases(args.layers):
        if args.only not in case.name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            onnx.save(case.model(), path)
            built, loaded = in_new_process(path, case.shape, case.options), in_new_process(path, case.shape, None)
            stated = stated_bytes(path.with_suffix(".temper"))
        print(f"| {case.name} | {stated / MIB:.0f} | {loaded / MIB:.0f} | {built / MIB:.0f} |", flush=True)
        is_close = all(abs(held - stated) <= stated / 10 + 40 * MIB for held in (built, loaded))
        if not is_close or stated > case.options.get("memory_limit", stated):
            wrong.append(case.name)
    if wrong:
        sys.exit(f"the figure is not true for {', '.join(wrong)}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Time the matmuls of one token of a 1B Llama, with weights of 4 or 8 bits, against the time to read those weights.

The layers have their norms and activations, but no attention. Each kind of layer is first checked against NumPy.
"""

import argparse
import statistics
import sys
from typing import Any

import numpy as np
import onnx

import temper

WIDTH, INNER, QKV, VOCABULARY, GROUP = 2048, 8192, 3072, 128256, 32


class Llama:
    """Writes the model, with random weights. For one input, it also computes what NumPy gives."""

    def __init__(self, bits: int, layers: int, vocabulary: int, x: Any = None) -> None:
        self.bits, self.random = bits, np.random.default_rng(0)
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {"one": np.ones(WIDTH, np.float32)}
        self.values = {} if x is None else {"x": x.astype(np.float32)}
        h = "x"
        for _ in range(layers):
            qkv = self.linear(self.norm(h), QKV, WIDTH)
            # In the place of attention, something that needs a kernel too.
            mixed = self.node("Softsign", lambda a: a / (1 + np.abs(a)), self.columns(qkv, WIDTH))
            h = self.node("Add", np.add, h, self.linear(mixed, WIDTH, WIDTH))
            normed = self.norm(h)
            gate, up = (self.linear(normed, INNER, WIDTH) for _ in range(2))
            gate = self.node("Mul", np.multiply, gate, self.node("Sigmoid", lambda a: 1 / (1 + np.exp(-a)), gate))
            h = self.node("Add", np.add, h, self.linear(self.node("Mul", np.multiply, gate, up), WIDTH, INNER))
        self.output = self.linear(self.norm(h), vocabulary, WIDTH)

    def node(self, op: str, compute: Any, *inputs: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        if self.values:
            self.values[name] = compute(*((self.values | self.constants)[each] for each in inputs))
        return name

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def columns(self, x: str, count: int) -> str:
        return self.node("Slice", lambda a, *_: a[:, :count], x, *(self.constant(np.array([i])) for i in (0, count, 1)))

    def norm(self, x: str) -> str:
        return self.node("RMSNormalization", lambda a, _: a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-5), x, "one")

    def linear(self, x: str, n: int, k: int) -> str:
        bits, groups = self.bits, k // GROUP
        codes = np.frombuffer(self.random.bytes(n * k * bits // 8), np.uint8).reshape(n, groups, -1)
        zeros = np.frombuffer(self.random.bytes(n * groups * bits // 8), np.uint8).reshape(n, -1)
        scales = ((1 + self.random.random((n, groups))) / 2**bits / k**0.5).astype(np.float16).astype(np.float32)

        def fields(packed: Any) -> Any:
            split = np.stack([packed & 15, packed >> 4], -1) if bits == 4 else packed
            return split.reshape(n, groups, -1).astype(np.float32)

        return self.node(
            f"com.microsoft.MatMulNBits<K={k}, N={n}, bits={bits}, block_size={GROUP}>",
            lambda a, *_: a @ ((fields(codes) - fields(zeros)) * scales[..., None]).reshape(n, k).T,
            x,
            *map(self.constant, (codes, scales, zeros)),
        )

    def model(self) -> bytes:
        header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(
            f"{header} g (float[m,{WIDTH}] x) => ({self.output}) {{ {' '.join(self.lines)} }}"
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in self.constants.items())
        return bytes(model.SerializeToString())


def check(bits: int, rows: list[int], **options: Any) -> None:
    x = np.random.default_rng(1).standard_normal((max(rows), WIDTH), np.float32)
    llama = Llama(bits, 1, 1024, x)
    engine = temper.build(llama.model(), time_budget=0, **options)
    for count in rows:
        expected = llama.values[llama.output][:count]
        error = np.linalg.norm(engine.run({"x": x[:count]})[llama.output] - expected) / np.linalg.norm(expected)
        if not error < (1e-5 if options["precision"] == "fp32" else 2e-2):
            sys.exit(f"the error at {count} rows is {error:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--bits", type=int, choices=(4, 8), default=4)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 8, 32, 512])
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--time-budget", type=float, help="for tuning, in seconds")
    args = parser.parse_args()

    options = {"device": args.device, "precision": args.precision}
    check(args.bits, args.rows, **options)
    profiles = [temper.Profile(dims={"m": rows}) for rows in args.rows]
    model = Llama(args.bits, args.layers, VOCABULARY).model()
    engine = temper.build(model, profiles=profiles, time_budget=args.time_budget, **options)
    size = engine.memory.weight_bytes
    print(f"{size / 1e6:.0f} MB of weights")
    for rows in args.rows:
        ms = statistics.median(engine.time_runs({"x": np.ones((rows, WIDTH), np.float32)}))
        print(f"{rows} rows: {ms:.3f} ms, which is {size / ms / 1e6:.0f} GB/s of weights")


if __name__ == "__main__":
    main()

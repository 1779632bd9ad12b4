#!/usr/bin/env python3
"""Find the next cliff: `cliffs.py [--seeds 0:100]` times random layers, and lists those furthest from their floors.

A floor is the layer's own arithmetic or traffic at the device's peaks, which are measured first, plus an empty step.
Outputs are checked against ONNX Runtime in FP32. A seed gives the same layer everywhere.
"""

import argparse
import math
import statistics
import sys
from dataclasses import dataclass

import numpy as np
import onnxruntime
from gpu import TOLERANCES
from random_layers import KINDS, Layer, draw_layer

import temper


@dataclass
class Timing:
    time_us: float
    size_bytes: int
    tactics: str


def measure(layer: Layer, precision: str, args: argparse.Namespace, is_checked: bool = True) -> Timing:
    rng = np.random.default_rng(0)
    model = layer.model(rng).SerializeToString()
    engine = temper.build(
        model,
        device=args.device,
        precision=precision,
        io_type="fp16" if precision == "fp16" else "fp32",
        io_layout=args.layout if len(layer.inputs[0]) > 3 else "row-major",
        time_budget=args.time_budget,
    )
    dtype = np.float16 if precision == "fp16" else np.float32
    feed = {f"x{i}": rng.standard_normal(shape, np.float32).astype(dtype) for i, shape in enumerate(layer.inputs)}
    (actual,) = engine.run(feed).values()
    if is_checked:
        (expected,) = onnxruntime.InferenceSession(model).run(None, {k: x.astype(np.float32) for k, x in feed.items()})
        error = np.linalg.norm((actual - expected).astype(np.float64)) / np.linalg.norm(expected.astype(np.float64))
        if not error <= TOLERANCES[precision]:
            raise ArithmeticError(f"the output is off by {error:.2g}")
    steps = engine.profile(feed)
    elements = actual.size + sum(math.prod(x) for x in [*layer.inputs, *layer.constants] if isinstance(x, list))
    return Timing(sum(step.time_us for step in steps), elements * actual.itemsize, " ".join(s.tactic for s in steps))


class Peaks:
    def __init__(self, precision: str, args: argparse.Namespace) -> None:
        side = 1024 if args.device == "cpu" else 4096
        gemm = measure(Layer("MatMul", [[side, side]], [[side, side]]), precision, args, is_checked=False)
        copy = measure(Layer("Neg", [[max(side, 2048)] * 2]), precision, args, is_checked=False)
        self.flops_per_us = 2 * side**3 / gemm.time_us
        self.bytes_per_us = copy.size_bytes / copy.time_us
        self.empty_us = measure(Layer("Neg", [[1]]), precision, args, is_checked=False).time_us

    def floor_us(self, flops: float, size_bytes: int) -> float:
        return self.empty_us + max(flops / self.flops_per_us, size_bytes / self.bytes_per_us)


def main() -> None:
    kinds = [draw.__name__ for draw in KINDS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:100", metavar="FIRST:END")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=TOLERANCES, help="default: fp32 on a CPU, and otherwise fp16")
    parser.add_argument("--layout", default="channels-last", choices=["channels-last", "row-major"], help="of images")
    parser.add_argument("--kinds", nargs="+", default=kinds, choices=kinds, help="skip the seeds of other kinds")
    parser.add_argument("--time-budget", type=float, default=3, metavar="SECONDS", help="for tuning each layer")
    parser.add_argument("--show", type=int, default=20, metavar="N", help="how many of the worst to list")
    args = parser.parse_args()
    args.precision = args.precision or ("fp32" if args.device == "cpu" else "fp16")

    peaks = Peaks(args.precision, args)
    rows, failures = [], 0
    for seed in range(*map(int, args.seeds.split(":"))):
        if kinds[seed % len(kinds)] not in args.kinds:
            continue
        layer = draw_layer(seed)
        try:
            timing = measure(layer, args.precision, args)
        except (temper.Error, ArithmeticError) as error:
            print(f"seed {seed} FAILED: {layer}: {error}", flush=True)
            failures += 1
            continue
        ratio = timing.time_us / peaks.floor_us(layer.flops, timing.size_bytes)
        rows.append((ratio, f"| {seed} | {layer} | {timing.time_us:.1f} | {ratio:.1f} | {timing.tactics} |"))
        print(rows[-1][1], file=sys.stderr, flush=True)

    print("| seed | layer | µs | over its floor | tactics |\n|---|---|---|---|---|")
    print(*(row for _, row in sorted(rows, reverse=True)[: args.show]), sep="\n")
    if ratios := [ratio for ratio, _ in rows]:
        cliffs = sum(ratio > 10 for ratio in ratios)
        print(f"the median of {len(ratios)} layers is {statistics.median(ratios):.1f}, and {cliffs} are over 10")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

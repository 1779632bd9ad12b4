#!/usr/bin/env python3
"""Time INT8 on the CPU beside ONNX Runtime on its own statically quantised model: `cpu_int8.py [CASE ...]`.

Both are calibrated on the same random inputs, and compared with FP32 on others. They then take turns in one process.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnxruntime
from cpu import Arrays, load_onnxruntime, random_inputs, relative_error, time_round_ms
from export import export_missing
from onnxruntime import quantization

import temper

SAMPLES = 16
TOLERANCE = 0.2


class Reader:
    def __init__(self, samples: list[Arrays]) -> None:
        self._samples: Iterator[Arrays] = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def measure(model: Path, folder: Path, args: argparse.Namespace) -> str:
    ports = temper.build(model, device="cpu", time_budget=0)
    samples = [random_inputs(ports, seed) for seed in range(SAMPLES)]
    inputs = random_inputs(ports, SAMPLES)
    engine = temper.build(model, device="cpu", threads=args.threads, quantize="int8", calibration=samples)
    quantization.quantize_static(
        model,
        folder / "peer.onnx",
        Reader(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=args.peer_operators,
    )
    runs = {"Temper": engine.run, "ONNX Runtime": load_onnxruntime(onnxruntime, folder / "peer.onnx", args.threads)}
    expected = load_onnxruntime(onnxruntime, model, args.threads)(inputs)
    errors = {name: relative_error(run(inputs), expected) for name, run in runs.items()}
    if not errors["Temper"] <= TOLERANCE:
        sys.exit(f"{model.stem}: the outputs are off by {errors['Temper']:.2g}")
    rounds = [{name: time_round_ms(run, inputs, args) for name, run in runs.items()} for _ in range(args.rounds)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in runs}
    return "; ".join(f"{name} {medians[name]:.2f} ms, error {errors[name]:.3f}" for name in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50-b1", "bert-b1"], metavar="CASE")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="missing cases are exported here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peer-operators", nargs="+", help="what ONNX Runtime quantises; by default, all that it can")
    args = parser.parse_args(namespace=argparse.Namespace(round_seconds=0.4, cpu_time=False))
    export_missing(args.cases, args.models)
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{case}: {measure(args.models / f'{case}.onnx', Path(folder), args)}", flush=True)


if __name__ == "__main__":
    main()

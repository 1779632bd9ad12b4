#!/usr/bin/env python3
"""Time INT8, FP16 and BF16 on the CPU beside Temper's own FP32: `cpu_precisions.py [CASE | MODEL.onnx ... | --zoo]`.

INT8 is calibrated on random inputs, and errors are against FP32 on others. The engines then take turns run by run, and
a speed-up is the median of the turns' ratios.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cases import CPU_ZOO_CASES, NETWORKS
from cpu import Arrays, Run, random_inputs, relative_error
from cpu_int8 import TOLERANCE as INT8_TOLERANCE
from export import export_missing

import temper

NARROW_TOLERANCES = {"int8": INT8_TOLERANCE, "fp16": 1e-2, "bf16": 5e-2}


def engine_for(model: Path, precision: str, options: dict[str, Any], args: argparse.Namespace) -> temper.Engine:
    path = args.engines / f"{model.stem}-{precision}-{args.threads}.temper"
    if not path.exists():
        temper.build(model, device="cpu", threads=args.threads, time_budget=args.time_budget, **options).save(path)
    return temper.load(path, device="cpu", threads=args.threads)


def time_ms(run: Run, inputs: Arrays) -> float:
    started = time.perf_counter()
    run(inputs)
    return 1000 * (time.perf_counter() - started)


def measure(model: Path, args: argparse.Namespace) -> str:
    wide = engine_for(model, "fp32", {}, args)
    samples = [random_inputs(wide, seed) for seed in range(args.samples)]
    inputs = random_inputs(wide, args.samples)
    expected = wide.run(inputs)
    runs: dict[str, Run] = {"fp32": wide.run}
    errors = {}
    for name in args.precisions:
        options = {"quantize": name, "calibration": samples} if name == "int8" else {"precision": name}
        runs[name] = engine_for(model, name, options, args).run
        errors[name] = relative_error(runs[name](inputs), expected)
        if not errors[name] <= NARROW_TOLERANCES[name]:
            sys.exit(f"{model.stem}: the outputs in {name} are off by {errors[name]:.2g}")

    turns: list[dict[str, float]] = []
    started = time.perf_counter()
    while len(turns) < args.turns or time.perf_counter() - started < args.seconds:
        turns.append({name: time_ms(run, inputs) for name, run in runs.items()})
    cells = [f"{statistics.median(turn['fp32'] for turn in turns):.2f}"]
    for name, error in errors.items():
        cells.append(f"{statistics.median(turn['fp32'] / turn[name] for turn in turns):.2f} ({error:.0e})")
    return f"| {model.stem} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[f"{network}-b1" for network in NETWORKS], metavar="CASE")
    parser.add_argument("--zoo", action="store_true", help=f"take these cases instead: {' '.join(CPU_ZOO_CASES)}")
    parser.add_argument("--precisions", nargs="+", default=list(NARROW_TOLERANCES), choices=NARROW_TOLERANCES)
    parser.add_argument("--engines", type=Path, help="keep engines here, and use those that are there")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="missing cases are exported here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--samples", type=int, default=1, help="to calibrate on")
    parser.add_argument("--turns", type=int, default=7, help="at least so many")
    parser.add_argument("--seconds", type=float, default=2, help="of turns, at least")
    parser.add_argument("--time-budget", type=float, help="for tuning, in seconds")
    args = parser.parse_args()
    cases = CPU_ZOO_CASES if args.zoo else args.cases
    models = {case: Path(case) if case.endswith(".onnx") else args.models / f"{case}.onnx" for case in cases}
    export_missing([case for case in cases if not case.endswith(".onnx") and not models[case].exists()], args.models)

    print(f"| case | FP32, ms | {' | '.join(f'{name} speed-up (error)' for name in args.precisions)} |")
    print("|---" * (2 + len(args.precisions)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        args.engines = args.engines or Path(scratch)
        args.engines.mkdir(parents=True, exist_ok=True)
        for model in models.values():
            print(measure(model, args), flush=True)


if __name__ == "__main__":
    main()

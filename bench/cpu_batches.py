#!/usr/bin/env python3
"""Time a batch of ten on the CPU beside a batch of one: `cpu_batches.py [NETWORK ...]`.

Each engine's outputs are checked against ONNX Runtime's. The two then take turns in one process.
"""

import argparse
import statistics
import sys
from pathlib import Path

import onnxruntime
from cases import NETWORKS
from cpu import TOLERANCE, Arrays, Run, load_onnxruntime, random_inputs, relative_error, time_round_ms
from export import export_missing

import temper


def checked_run(model: Path, threads: int) -> tuple[Run, Arrays]:
    engine = temper.build(model, device="cpu", threads=threads)
    inputs = random_inputs(engine)
    error = relative_error(engine.run(inputs), load_onnxruntime(onnxruntime, model, threads)(inputs))
    if not error <= TOLERANCE:
        sys.exit(f"{model.stem}: the outputs are off by {error:.2g}")
    return engine.run, inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS, metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="missing cases are exported here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args(namespace=argparse.Namespace(round_seconds=0.4, cpu_time=False))
    for network in args.networks:
        cases = [f"{network}-b1", f"{network}-b10"]
        export_missing(cases, args.models)
        runs = [checked_run(args.models / f"{case}.onnx", args.threads) for case in cases]
        rounds = [[time_round_ms(run, inputs, args) for run, inputs in runs] for _ in range(args.rounds)]
        one, ten = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"{network}: {one:.2f} ms for one, {ten:.1f} ms for ten, which is {ten / one:.1f} times", flush=True)


if __name__ == "__main__":
    main()

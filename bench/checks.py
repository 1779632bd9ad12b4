#!/usr/bin/env python3
"""Time engines with and without their run-time checks: `checks.py [CASE ...]`.

Both are tuned, from one timing cache, and their outputs are checked against PyTorch's. They then take turns.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES
from export import export_missing
from gpu import TOLERANCES, CaseError, build, largest_error, temper, write_inputs

VARIANTS = {"unchecked": ["--no-runtime-checks"], "checked": []}


def measure(args: argparse.Namespace, case: str, folder: Path) -> dict[str, float]:
    arrays = np.load(args.models / f"{case}.npz")
    options = ["--device", args.device, "--strict", *write_inputs(args, arrays, folder)]
    engines = {name: (args.engines or folder) / f"{case}-{name}.temper" for name in VARIANTS}
    for name, engine in engines.items():
        build(args, case, engine, folder / "timings", *VARIANTS[name])
        temper(args, "run", engine, *options, "--output-dir", folder)
        if not (error := largest_error(arrays, folder)) <= TOLERANCES[args.precision]:
            raise CaseError(f"the outputs of {case} are off by {error:.2g}")

    def median_ms(engine: Path) -> float:
        return float(
            json.loads(temper(args, "bench", engine, *options, "--json", "--duration", args.seconds))["median_ms"]
        )

    rounds = [{name: median_ms(engine) for name, engine in engines.items()} for _ in range(args.rounds)]
    return {name: statistics.median(times[name] for times in rounds) for name in engines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--temper", default="temper", help="the command to time")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16", choices=TOLERANCES)
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where cases are exported to")
    parser.add_argument("--engines", type=Path, metavar="FOLDER", help="keep the engines here")
    parser.add_argument("--time-budget", type=float, metavar="SECONDS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each engine in a round")
    args = parser.parse_args(namespace=argparse.Namespace(quantize=None))
    export_missing(args.cases, args.models)

    print("| case | without checks, ms | with, ms | cost |\n|---|---|---|---|")
    ratios = []
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(args, case, Path(folder))
        ratios.append(times["checked"] / times["unchecked"])
        print(f"| {case} | {times['unchecked']:.4g} | {times['checked']:.4g} | {ratios[-1] - 1:+.1%} |", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()

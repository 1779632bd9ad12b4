#!/usr/bin/env python3
"""Time Temper on the GPU beside torch.compile: `gpu.py [CASE ... | --zoo]`.

Each case is built, saved, and then run and timed from the saved engine by the `temper` command. A case whose outputs
are not PyTorch's, within the tolerance, fails and is not timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, ZOO_CASES
from export import export_missing

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}
QUANTIZED_TOLERANCE = 0.2


@dataclass
class Result:
    case: str
    build_s: float = 0
    warm_build_s: float = 0
    error: float = 0
    median_ms: float = 0
    kernels: int = 0
    peer_ms: float = 0
    failure: str = ""


class CaseError(Exception):
    pass


def temper(args: argparse.Namespace, *words: object) -> str:
    done = subprocess.run([args.temper, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CaseError(f"temper {words[0]} gave status {done.returncode}: {done.stderr.strip()[-600:]}")
    sys.stderr.write(done.stderr[:2000] if "warning" in done.stderr else "")
    return done.stdout


def build(args: argparse.Namespace, case: str, engine: Path, cache: Path, *flags: str) -> float:
    options = ["--device", args.device, "--strict", "--precision", args.precision, "--timing-cache", cache]
    if args.precision == "fp16":
        options += ["--io-type", "fp16", "--io-layout", "channels-last"]
    if args.quantize:
        arrays = np.load(args.models / f"{case}.npz")
        np.save(engine.with_suffix(".npy"), next(arrays[key] for key in arrays if key.startswith("input:")))
        options += ["--quantize", args.quantize, "--calibration", engine.with_suffix(".npy")]
    if args.time_budget is not None:
        options += ["--time-budget", args.time_budget]
    started = time.monotonic()
    temper(args, "build", args.models / f"{case}.onnx", "-o", engine, *options, *flags)
    return time.monotonic() - started


def write_inputs(args: argparse.Namespace, arrays: Any, folder: Path) -> list[str]:
    options = []
    for number, key in enumerate(key for key in arrays if key.startswith("input:")):
        x = arrays[key]
        path = folder / f"input{number}.npy"
        np.save(path, x.astype(np.float16) if args.precision == "fp16" and x.dtype == np.float32 else x)
        options += ["--input", f"{key.removeprefix('input:')}={path}"]
    return options


def largest_error(arrays: Any, folder: Path) -> float:
    errors = []
    for key in (key for key in arrays if key.startswith("output:")):
        actual = np.load(folder / f"{key.removeprefix('output:')}.npy").astype(np.float64)
        errors.append(np.linalg.norm(actual - arrays[key]) / np.linalg.norm(arrays[key]))
    return float(np.max(errors))


def measure(args: argparse.Namespace, result: Result, folder: Path) -> None:
    engine, cache = folder / "engine.temper", args.timing_cache or folder / "timings"
    result.build_s = build(args, result.case, engine, cache)
    if args.warm_build:
        result.warm_build_s = build(args, result.case, engine, cache)

    arrays = np.load(args.models / f"{result.case}.npz")
    options = [engine, "--device", args.device, "--strict", *write_inputs(args, arrays, folder)]
    temper(args, "run", *options, "--output-dir", folder)
    result.error = largest_error(arrays, folder)
    if not result.error <= (QUANTIZED_TOLERANCE if args.quantize else TOLERANCES[args.precision]):
        raise CaseError(f"the outputs are off by {result.error:.2g}")
    if args.run_as:
        return

    timing = json.loads(temper(args, "bench", *options, "--json", *(["--profile"] if args.results else [])))
    result.median_ms, result.kernels = timing["median_ms"], timing["kernels"]
    if args.results:
        plan = json.loads(temper(args, "inspect", engine, "--device", args.device, "--json")) if args.trials else None
        args.details[result.case] = {"bench": timing, "inspect": plan}


def print_table(results: list[Result]) -> None:
    print("| case | Temper, ms | kernels | torch.compile, ms | speed-up | error | build, s | warm build, s |")
    print("|---|---|---|---|---|---|---|---|")
    for r in results:
        peer = f"{r.peer_ms:.3f} | {r.peer_ms / r.median_ms:.2f}" if r.peer_ms and r.median_ms else " | "
        warm = f"{r.warm_build_s:.1f}" if r.warm_build_s else ""
        timed = f"{r.median_ms:.3f} | {r.kernels}" if r.median_ms else " | "
        figures = f"{timed} | {peer} | {r.error:.1e} | {r.build_s:.1f} | {warm}"
        print(f"| {r.case} | {r.failure or figures} |")
    gains: dict[str, list[float]] = {}
    for r in results:
        if r.peer_ms and r.median_ms:
            group = "zoo" if r.case in ZOO_CASES else f"batch {r.case.rsplit('-b', 1)[1]}"
            gains.setdefault(group, []).append(r.peer_ms / r.median_ms)
    for group, ratios in gains.items():
        mean = statistics.geometric_mean(ratios)
        print(f"{group}: geometric mean of {len(ratios)} speed-ups is {mean:.2f}, and the least is {min(ratios):.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--zoo", action="store_true", help=f"take these cases instead: {' '.join(ZOO_CASES)}")
    parser.add_argument("--temper", default="temper", help="the command to time")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--run-as", metavar="sm_N", help="only check results, as an older GPU and untuned")
    parser.add_argument("--precision", default="fp16", choices=TOLERANCES)
    parser.add_argument("--quantize", choices=["int8", "fp8"], help="with ranges from the case's own input")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where cases are exported to")
    parser.add_argument("--timing-cache", type=Path, help="by default each case starts with an empty one")
    parser.add_argument("--time-budget", type=float, metavar="SECONDS")
    parser.add_argument("--warm-build", action="store_true", help="also time a second build, from the timing cache")
    parser.add_argument("--no-peer", action="store_true", help="leave out torch.compile, which takes about 90 s")
    parser.add_argument("--results", type=Path, metavar="FILE", help="write the figures and per-step profiles as JSON")
    parser.add_argument("--trials", action="store_true", help="put every timed tactic into --results too")
    args = parser.parse_args(namespace=argparse.Namespace(details={}))
    if args.zoo:
        args.cases = ZOO_CASES
    args.run_as = args.run_as or os.environ.get("TEMPER_RUN_AS")
    if args.run_as:
        os.environ["TEMPER_RUN_AS"] = args.run_as
        args.no_peer, args.time_budget = True, args.time_budget or 0
    return args


def main() -> None:
    args = parse_arguments()
    export_missing(args.cases, args.models)
    results = [Result(case) for case in args.cases]

    def save() -> None:
        if args.results:
            args.results.write_text(json.dumps({"cases": [asdict(r) for r in results], "details": args.details}))

    for result in results:
        with tempfile.TemporaryDirectory() as folder:
            try:
                measure(args, result, Path(folder))
            except CaseError as error:
                result.failure = str(error)
        print(result, file=sys.stderr, flush=True)
        save()
    if not args.no_peer:
        from torch_peer import time_cases

        peers = time_cases(args.cases, args.precision)
        for result in results:
            result.peer_ms = peers[result.case]["median_ms"]
        save()
    print_table(results)
    sys.exit(any(result.failure for result in results))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Time Temper on the CPU beside ONNX Runtime and OpenVINO, in FP32: `cpu.py [CASE ...]`.

Outputs are checked against ONNX Runtime's first. The runtimes then take turns in one process, since a machine's speed
drifts. Loading and peak memory are measured in a new process for each.
"""

import argparse
import importlib
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, NETWORKS
from export import export_missing

TOLERANCE = 1e-4
# Long enough for a runtime's threads to stop spinning before the next one is timed.
PAUSE_S = 0.25

Arrays = dict[str, Any]
Run = Callable[[Arrays], Arrays]


def load_temper(module: Any, path: Path, threads: int) -> Run:
    run: Run = module.load(path, device="cpu", threads=threads).run
    return run


def load_onnxruntime(module: Any, path: Path, threads: int) -> Run:
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def load_openvino(module: Any, path: Path, threads: int) -> Run:
    # Without the precision hint, it computes in BF16 where the processor can.
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = module.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda inputs: {name: x for port, x in request.infer(inputs).items() for name in port.get_names()}


LOADERS = {"temper": load_temper, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


@dataclass
class Result:
    case: str
    error: float = 0
    median_ms: dict[str, float] = field(default_factory=dict)
    start_ms: dict[str, float] = field(default_factory=dict)
    peak_mib: dict[str, float] = field(default_factory=dict)

    def speedup(self) -> float:
        return min(ms for name, ms in self.median_ms.items() if name != "temper") / self.median_ms["temper"]


def relative_error(actual: Arrays, expected: Arrays) -> float:
    return float(np.max([np.linalg.norm(actual[name] - x) / np.linalg.norm(x) for name, x in expected.items()]))


def random_inputs(engine: Any, seed: int = 0) -> Arrays:
    """Images are normal, and token numbers are small enough for any vocabulary."""
    random = np.random.default_rng(seed)
    return {
        port.name: (
            random.normal(size=port.shape) if port.dtype.kind == "f" else random.integers(1000, size=port.shape)
        ).astype(port.dtype)
        for port in engine.inputs
    }


def time_round_ms(run: Run, inputs: Arrays, args: argparse.Namespace) -> float:
    clock = time.process_time if args.cpu_time else time.perf_counter
    time.sleep(PAUSE_S)
    run(inputs)
    times: list[float] = []
    while sum(times) < args.round_seconds or len(times) < 3:
        started = clock()
        run(inputs)
        times.append(clock() - started)
    return 1000 * statistics.median(times)


def start_once(name: str, path: Path, threads: int, inputs: Arrays) -> tuple[float, float]:
    """The time to load and run once, without the import, and the peak resident size of the whole process."""
    module = importlib.import_module(name)
    started = time.perf_counter()
    run = LOADERS[name](module, path, threads)
    run(inputs)
    elapsed_ms = 1000 * (time.perf_counter() - started)
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return elapsed_ms, int(peak_kib) / 1024


def measure_starts(result: Result, paths: dict[str, Path], inputs: Arrays, args: argparse.Namespace) -> None:
    for _ in range(args.starts):
        for name, path in paths.items():
            with multiprocessing.get_context("spawn").Pool(1) as process:
                elapsed_ms, result.peak_mib[name] = process.apply(start_once, (name, path, args.threads, inputs))
            result.start_ms[name] = min(elapsed_ms, result.start_ms.get(name, elapsed_ms))


def measure(case: str, folder: Path, args: argparse.Namespace) -> Result:
    model = args.models / f"{case}.onnx"
    paths = dict.fromkeys(LOADERS, model) | {"temper": folder / "engine.temper"}
    temper = importlib.import_module("temper")
    engine = temper.build(model, device="cpu", threads=args.threads, time_budget=args.time_budget, timing_cache=False)
    engine.save(paths["temper"])
    inputs = random_inputs(engine)

    result = Result(case)
    measure_starts(result, paths, inputs, args)
    runs = {name: load(importlib.import_module(name), paths[name], args.threads) for name, load in LOADERS.items()}
    expected = runs["onnxruntime"](inputs)
    errors = {name: relative_error(run(inputs), expected) for name, run in runs.items()}
    if not all(error <= TOLERANCE for error in errors.values()):
        sys.exit(f"{case}: outputs differ from ONNX Runtime's by more than {TOLERANCE}: {errors}")
    result.error = errors["temper"]

    rounds = [{name: time_round_ms(run, inputs, args) for name, run in runs.items()} for _ in range(args.rounds)]
    result.median_ms = {name: statistics.median(times[name] for times in rounds) for name in runs}
    return result


def row(result: Result) -> str:
    def each(values: dict[str, float], digits: int) -> str:
        return " / ".join(f"{value:.{digits}f}" for value in values.values())

    cells = [
        each(result.median_ms, 2),
        f"{result.speedup():.2f}",
        f"{result.error:.0e}",
        each(result.start_ms, 0),
        each(result.peak_mib, 0),
    ]
    return f"| {result.case} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="*", default=[f"{network}-b1" for network in NETWORKS], metavar="CASE", help=", ".join(CASES)
    )
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="missing cases are exported here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--round-seconds", type=float, default=0.4)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: for one thread on a busy machine")
    parser.add_argument("--starts", type=int, default=3, help="how often to load each runtime in a new process")
    parser.add_argument("--time-budget", type=float, help="for tuning, in seconds")
    parser.add_argument("--json", type=Path, help="also write the results here")
    args = parser.parse_args()
    export_missing([case for case in args.cases if not (args.models / f"{case}.onnx").exists()], args.models)

    print(f"{' / '.join(LOADERS)}, {args.threads} threads\n")
    print("| case | run, ms | better peer over Temper | error | load and first run, ms | peak memory, MiB |")
    print("|---|---|---|---|---|---|")
    results = []
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(case, Path(folder), args))
        print(row(results[-1]), flush=True)
    print(f"\ngeometric mean: {statistics.geometric_mean(result.speedup() for result in results):.2f}")
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results], indent=1))


if __name__ == "__main__":
    main()

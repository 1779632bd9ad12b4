#!/usr/bin/env python3
"""Time Temper on the CPU beside ONNX Runtime and OpenVINO: `cpu.py [CASE ... | --zoo]`.

Outputs are checked against ONNX Runtime's first. The runtimes then take turns in one process, since a machine's speed
drifts. Loading and peak memory are measured in a new process for each.

All three compute in FP32. `--scaling` tunes Temper anew for each number of threads up to `--threads`, on which the
peers run. Its row `apart` is the time per run if each thread runs the network by itself, which is the machine's limit.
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
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, CPU_ZOO_CASES, NETWORKS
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


def load_openvino(module: Any, path: Path, threads: int, only_fp32: bool = True) -> Run:
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if only_fp32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = module.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda inputs: {name: x for port, x in request.infer(inputs).items() for name in port.get_names()}


LOADERS: dict[str, Callable[[Any, Path, int], Run]] = {
    "temper": load_temper,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}


@dataclass
class Result:
    case: str
    errors: dict[str, float] = field(default_factory=dict)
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


def start_once(name: str, path: Path, inputs: Arrays, args: argparse.Namespace) -> tuple[float, float]:
    """The time to load and run once, without the import, and the peak resident size of the whole process."""
    module = importlib.import_module(name)
    started = time.perf_counter()
    run = LOADERS[name](module, path, args.threads)
    run(inputs)
    elapsed_ms = 1000 * (time.perf_counter() - started)
    peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return elapsed_ms, int(peak_kib) / 1024


def measure_starts(result: Result, paths: dict[str, Path], inputs: Arrays, args: argparse.Namespace) -> None:
    for _ in range(args.starts):
        for name, path in paths.items():
            with multiprocessing.get_context("spawn").Pool(1) as process:
                elapsed_ms, result.peak_mib[name] = process.apply(start_once, (name, path, inputs, args))
            result.start_ms[name] = min(elapsed_ms, result.start_ms.get(name, elapsed_ms))


def build(case: str, threads: int, folder: Path, args: argparse.Namespace) -> Path:
    """A tuned engine, unless the folder has it already."""
    path = folder / f"{case}-fp32-{threads}.temper"
    if not path.exists():
        importlib.import_module("temper").build(
            args.models / f"{case}.onnx",
            device="cpu",
            threads=threads,
            time_budget=args.time_budget,
            timing_cache=False,
        ).save(path)
    return path


def inputs_for(engine: Path) -> Arrays:
    return random_inputs(importlib.import_module("temper").load(engine, device="cpu"))


def check(case: str, runs: dict[str, Run], inputs: Arrays, expected: Arrays, tolerance: float) -> dict[str, float]:
    errors = {name: relative_error(run(inputs), expected) for name, run in runs.items()}
    if not all(error <= tolerance for error in errors.values()):
        sys.exit(f"{case}: outputs differ from ONNX Runtime's by more than {tolerance}: {errors}")
    return errors


def take_turns_ms(runs: dict[str, Run], inputs: Arrays, args: argparse.Namespace) -> dict[str, float]:
    rounds = [{name: time_round_ms(run, inputs, args) for name, run in runs.items()} for _ in range(args.rounds)]
    return {name: statistics.median(times[name] for times in rounds) for name in runs}


def measure(case: str, folder: Path, args: argparse.Namespace) -> Result:
    paths = dict.fromkeys(LOADERS, args.models / f"{case}.onnx") | {"temper": build(case, args.threads, folder, args)}
    inputs = inputs_for(paths["temper"])

    result = Result(case)
    measure_starts(result, paths, inputs, args)
    runs = {name: LOADERS[name](importlib.import_module(name), path, args.threads) for name, path in paths.items()}
    result.errors = check(case, runs, inputs, runs["onnxruntime"](inputs), TOLERANCE)
    result.median_ms = take_turns_ms(runs, inputs, args)
    return result


def print_scaling(case: str, folder: Path, args: argparse.Namespace) -> None:
    counts = sorted({min(2**power, args.threads) for power in range(args.threads.bit_length() + 1)})
    paths = {count: build(case, count, folder, args) for count in counts}
    runs = {str(count): load_temper(importlib.import_module("temper"), path, count) for count, path in paths.items()}
    inputs = inputs_for(paths[1])
    for name in list(LOADERS)[1:]:
        runs[name] = LOADERS[name](importlib.import_module(name), args.models / f"{case}.onnx", args.threads)
    check(case, runs, inputs, runs["onnxruntime"](inputs), TOLERANCE)
    with ThreadPoolExecutor(args.threads) as pool:
        engine = importlib.import_module("temper").load(paths[1], device="cpu", threads=1)
        contexts = [engine.create_context() for _ in range(args.threads)]
        runs["apart"] = lambda inputs: [*pool.map(lambda context: context.run(inputs), contexts)].pop()
        times = take_turns_ms(runs, inputs, args)
    times["apart"] /= args.threads
    print(f"| {case} on threads | ms | speed-up over one thread |\n|---|---|---|")
    for name, ms in times.items():
        print(f"| {name} | {ms:.2f} | {times['1'] / ms:.2f} |", flush=True)


def row(result: Result) -> str:
    def each(values: dict[str, float], digits: int) -> str:
        return " / ".join(f"{value:.{digits}f}" for value in values.values())

    cells = [
        each(result.median_ms, 2),
        f"{result.speedup():.2f}",
        f"{result.errors['temper']:.1e} / {result.errors['openvino']:.1e}",
        each(result.start_ms, 0),
        each(result.peak_mib, 0),
    ]
    return f"| {result.case} | {' | '.join(cells)} |"


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="missing cases are exported here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--round-seconds", type=float, default=0.4)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: for one thread on a busy machine")
    parser.add_argument("--time-budget", type=float, help="for tuning, in seconds")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="*", default=[f"{network}-b1" for network in NETWORKS], metavar="CASE", help=", ".join(CASES)
    )
    parser.add_argument("--zoo", action="store_true", help=f"take these cases instead: {' '.join(CPU_ZOO_CASES)}")
    parser.add_argument("--scaling", action="store_true", help="compare 1, 2, 4, ... threads")
    parser.add_argument("--engines", type=Path, help="keep tuned engines here, and use those that are there")
    parser.add_argument("--starts", type=int, default=3, help="how often to load each runtime in a new process")
    parser.add_argument("--json", type=Path, help="also write the results here")
    add_timing_options(parser)
    return parser.parse_args()


def compare(cases: list[str], folder: Path, args: argparse.Namespace) -> None:
    print(f"{' / '.join(LOADERS)}, {args.threads} threads\n")
    print("| case | run, ms | speed-up | Temper's / OpenVINO's error | load and first run, ms | peak memory, MiB |")
    print("|---|---|---|---|---|---|")
    results = []
    for case in cases:
        results.append(measure(case, folder, args))
        print(row(results[-1]), flush=True)
    print(f"\ngeometric mean: {statistics.geometric_mean(result.speedup() for result in results):.2f}")
    if args.json:
        args.json.write_text(json.dumps([asdict(result) for result in results], indent=1))


def main() -> None:
    args = parse_arguments()
    cases = CPU_ZOO_CASES if args.zoo else args.cases
    export_missing([case for case in cases if not (args.models / f"{case}.onnx").exists()], args.models)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.engines or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if args.scaling:
            for case in cases:
                print_scaling(case, folder, args)
        else:
            compare(cases, folder, args)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Time Temper under ONNX Runtime beside Temper by itself: `onnxruntime_provider.py [CASE ...]`.

Both are called from Python and waited for, in turns, and timed by the wall clock. They share a timing cache. Inputs and
outputs are FP32: first on the GPU, if that is the device, and then NumPy arrays.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from export import export_missing
from gpu import TOLERANCES

import temper

Call = Callable[[], object]


def median_times_ms(calls: list[Call], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for call, samples in zip(calls, times, strict=True):
            for _ in range(10):
                started = time.perf_counter()
                call()
                samples.append(1e3 * (time.perf_counter() - started))
    return [statistics.median(samples) for samples in times]


def require_close(results: list[Any], expected: dict[str, Any], tolerance: float) -> None:
    for actual, (name, wanted) in zip(results, expected.items(), strict=True):
        error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
        if not error <= tolerance:
            raise SystemExit(f"{name} is off by {error:.2g}")


def calls_on_gpu(
    context: temper.Context, session: Any, inputs: dict[str, Any], expected: dict[str, Any], tolerance: float
) -> list[Call]:
    import torch

    given = {name: torch.from_numpy(x).cuda() for name, x in inputs.items()}
    out = {name: torch.from_numpy(y).cuda() for name, y in expected.items()}
    binding = session.io_binding()
    for name, x in given.items():
        binding.bind_input(name, "cuda", 0, inputs[name].dtype, x.shape, x.data_ptr())
    for name, y in out.items():
        binding.bind_output(name, "cuda", 0, expected[name].dtype, y.shape, y.data_ptr())
    calls: list[Call] = [lambda: context.run(given, out), lambda: session.run_with_iobinding(binding)]
    for call in calls:
        for y in out.values():
            y.zero_()
        call()
        require_close([y.cpu().numpy() for y in out.values()], expected, tolerance)
    return calls


def measure(case: str, args: argparse.Namespace) -> None:
    model, arrays = args.models / f"{case}.onnx", np.load(args.models / f"{case}.npz")
    inputs = {key.removeprefix("input:"): arrays[key] for key in arrays if key.startswith("input:")}
    expected = {key.removeprefix("output:"): arrays[key] for key in arrays if key.startswith("output:")}
    options = {"device": args.device, "precision": args.precision, "time_budget": args.time_budget}
    options["timing_cache"] = args.work / f"{case}.timings"
    saved = args.work / f"{case}.temper"
    if not saved.exists():
        temper.build(model, **options).save(saved)
    context = temper.load(saved, device=args.device).create_context()
    providers = [(temper.onnxruntime.PROVIDER, options | {"engine_cache": args.work}), "CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model, providers=providers, enable_fallback=False)

    tolerance = TOLERANCES[args.precision]
    require_close(list(context.run(inputs).values()), expected, tolerance)
    require_close(session.run(None, inputs), expected, tolerance)
    ways: dict[str, list[Call]] = {"NumPy": [lambda: context.run(inputs), lambda: session.run(None, inputs)]}
    if args.device != "cpu":
        ways = {"GPU": calls_on_gpu(context, session, inputs, expected, tolerance)} | ways
    for way, calls in ways.items():
        own, provider = median_times_ms(calls, args.seconds)
        print(f"| {case} | {way} | {own:.3f} | {provider:.3f} | {provider / own - 1:+.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50-b1", "bert-b1", "resnet50-b32", "bert-b32"])
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--precision", default="fp16", choices=TOLERANCES)
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where cases are exported to")
    parser.add_argument("--work", type=Path, metavar="FOLDER", help="keeps the engines, for another run of this")
    parser.add_argument("--time-budget", type=float, default=40, metavar="SECONDS")
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    args = parser.parse_args()
    export_missing(args.cases, args.models)
    temper.onnxruntime.register()
    print(f"| case | tensors | Temper, ms | under ONNX Runtime {onnxruntime.__version__}, ms | difference |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        args.work = args.work or Path(folder)
        args.work.mkdir(parents=True, exist_ok=True)
        for case in args.cases:
            measure(case, args)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Look for cliffs, by timing single layers beside a peer: `layers.py cpu|cuda [LAYER ...]`.

On a CPU it is FP32 on two threads, beside ONNX Runtime. On a GPU it is FP16 unless told otherwise, beside eager
PyTorch, and both sides are replayed as CUDA graphs where they can be. Attention has PyTorch's fastest back end. Errors
are against PyTorch in FP32.
"""

import argparse
import contextlib
import json
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from cpu import load_onnxruntime
from gpu import TOLERANCES
from single_layers import LAYERS, make_layer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import capture, median_ms, on_gpu

CPU_THREADS = 2
# Two hundred replays of anything slower would take too long, and the wall clock is exact enough for it.
LONGEST_REPLAY_MS = 20
IMAGE_LAYERS = ("conv", "group_norm", "instance_norm", "max_pool")


@dataclass
class Result:
    layer: str
    temper_ms: float = 0
    peer_ms: float = 0
    error: float = 0
    failure: str = ""


def export(name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    try:
        torch.onnx.export(*make_layer(name), folder / f"{name}.onnx", verbose=False)
    except torch.onnx.OnnxExporterError as error:
        print(f"{name}: PyTorch cannot export it: {str(error)[:80]!r}", file=sys.stderr)


def wall_ms(run: Callable[[], object]) -> float:
    time.sleep(0.1)  # lets the other runtime's threads stop spinning
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.3 and len(times) < 50):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def gpu_ms(run: Callable[[], object]) -> float:
    """As a graph, or by the wall clock if the call needs the host and so cannot be captured."""
    waiting_ms = wall_ms(lambda: (run(), torch.cuda.synchronize()))
    try:
        return waiting_ms if waiting_ms > LONGEST_REPLAY_MS else median_ms(capture(run))
    except Exception:
        return waiting_ms


def fastest_attention_ms(run: Callable[[], object]) -> float:
    times = []
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        # A back end refuses the types and head sizes that it lacks.
        with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
            times.append(gpu_ms(run))
    return min(times)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def measure_on_cpu(name: str, path: Path, args: argparse.Namespace) -> Result:
    import onnxruntime

    import temper

    model, inputs = make_layer(name)
    peer = load_onnxruntime(onnxruntime, path, CPU_THREADS)
    engine = temper.build(path, device="cpu", threads=CPU_THREADS, time_budget=args.time_budget)
    feed = {port.name: x.numpy() for port, x in zip(engine.inputs, inputs, strict=True)}
    (actual,) = engine.run(feed).values()
    error = relative_error(torch.from_numpy(actual), model(*inputs))
    return Result(name, wall_ms(lambda: engine.run(feed)), wall_ms(lambda: peer(feed)), error)


def measure_on_gpu(name: str, path: Path, args: argparse.Namespace) -> Result:
    import temper

    model, inputs = on_gpu(make_layer(name), "fp32", channels_last=False)
    expected = model(*inputs)
    is_image = name.startswith(IMAGE_LAYERS) and inputs[0].dim() > 3
    model, inputs = on_gpu((model, inputs), args.precision, channels_last=is_image)
    engine = temper.build(
        path,
        device="cuda",
        precision=args.precision,
        io_type="fp16" if args.precision == "fp16" else "fp32",
        io_layout="channels-last" if is_image else "row-major",
        time_budget=args.time_budget,
    )
    context = engine.create_context()
    feed = {port.name: x for port, x in zip(engine.inputs, inputs, strict=True)}
    outputs = {port: torch.from_dlpack(y) for port, y in context.run(feed).items()}
    (actual,) = outputs.values()
    error = relative_error(actual, expected)
    temper_ms = gpu_ms(lambda: context.run(feed, outputs, torch.cuda.current_stream()))
    peer_ms = (fastest_attention_ms if name.startswith("attention") else gpu_ms)(lambda: model(*inputs))
    return Result(name, temper_ms, peer_ms, error)


def measure(name: str, args: argparse.Namespace) -> Result:
    on_device = measure_on_cpu if args.device == "cpu" else measure_on_gpu
    try:
        result = on_device(name, args.models / f"{name}.onnx", args)
    except Exception as error:  # One layer that either side cannot run should not hide the others.
        return Result(name, failure=f"{type(error).__name__}: {error}"[:200])
    if not result.error <= TOLERANCES["fp32" if args.device == "cpu" else args.precision]:
        result.failure = f"the output is off by {result.error:.2g}"
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("layers", nargs="*", default=list(LAYERS), metavar="LAYER", help=" ".join(LAYERS))
    parser.add_argument("--precision", default="fp16", choices=TOLERANCES, help="on a GPU")
    parser.add_argument("--models", type=Path, default=Path("build/layers"), help="where layers are exported to")
    parser.add_argument("--time-budget", type=float, default=3, metavar="SECONDS", help="for tuning each layer")
    parser.add_argument("--results", type=Path, metavar="FILE", help="write the figures as JSON")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.set_grad_enabled(False)
    args.models.mkdir(parents=True, exist_ok=True)
    missing = [(name, args.models) for name in args.layers if not (args.models / f"{name}.onnx").exists()]
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(export, missing)

    print("| layer | Temper, ms | peer, ms | speed-up | error |\n|---|---|---|---|---|")
    results = []
    for name in args.layers:
        results.append(r := measure(name, args))
        figures = r.failure or f"{r.temper_ms:.4f} | {r.peer_ms:.4f} | {r.peer_ms / r.temper_ms:.2f} | {r.error:.1e}"
        print(f"| {name} | {figures} |", flush=True)
    if args.results:
        args.results.write_text(json.dumps([asdict(r) for r in results]))
    if ratios := [r.peer_ms / r.temper_ms for r in results if not r.failure]:
        mean = statistics.geometric_mean(ratios)
        print(f"geometric mean of {len(ratios)} speed-ups is {mean:.2f}, and the least is {min(ratios):.3f}")
    sys.exit(any(r.failure for r in results))


if __name__ == "__main__":
    main()

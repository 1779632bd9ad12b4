#!/usr/bin/env python3
"""Time a YOLO-like detector of size s in FP16 and in INT8, on the device and with NumPy arrays in and out.

INT8 is calibrated on other images than those it runs on. Boxes and scores are first checked against PyTorch in FP32.
"""

import argparse
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import temper

FORMATS: dict[str, dict[str, Any]] = {"FP16": {}, "INT8": {"quantize": "int8"}}
TOLERANCES = {"FP16": 1e-2, "INT8": 0.2}
ON_DEVICE: dict[str, Any] = {"io_type": "fp16", "io_layout": "channels-last"}


def export(path: Path, batch: int, side: int) -> None:
    """Beside the model go images to calibrate on, others to run on, and PyTorch's answer for those."""
    import torch
    from yolo_network import make_detector, make_images

    torch.manual_seed(0)
    model = make_detector(side)
    samples, images = make_images(batch, side), make_images(batch, side)
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (images,), path, input_names=["image"], output_names=["found"], dynamo=False)
        np.savez(path.with_suffix(".npz"), samples=samples.numpy(), images=images.numpy(), found=model(images).numpy())


def largest_error(actual: Any, wanted: Any) -> float:
    """Of the boxes' centres, their sizes and the scores, each beside its spread, since none is centred on zero."""
    parts = [slice(0, 2), slice(2, 4), slice(4, None)]
    return max(float((actual[:, part] - wanted[:, part]).std() / wanted[:, part].std()) for part in parts)


def checked_engine(args: argparse.Namespace, name: str, arrays: Any, **options: Any) -> tuple[temper.Engine, float]:
    if "quantize" in FORMATS[name]:
        options["calibration"] = [{"image": arrays["samples"]}]
    engine = temper.build(
        args.model, device=args.device, precision="fp16", time_budget=args.time_budget, **FORMATS[name], **options
    )
    found = engine.run({"image": arrays["images"].astype(engine.inputs[0].dtype)})["found"]
    error = largest_error(found.astype(np.float64), arrays["found"])
    if not error <= TOLERANCES[name]:
        sys.exit(f"the outputs in {name} are off by {error:.2g}")
    return engine, error


def numpy_ms(engine: temper.Engine, images: Any, runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        engine.run({"image": images})
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--side", type=int, default=640, help="of the images; a multiple of 32")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where the model is exported to")
    parser.add_argument("--time-budget", type=float, default=120, metavar="SECONDS")
    parser.add_argument("--runs", type=int, default=200)
    args = parser.parse_args()
    args.model = args.models / f"yolo-b{args.batch}-{args.side}.onnx"
    if not args.model.with_suffix(".npz").exists():
        export(args.model, args.batch, args.side)
    arrays = dict(np.load(args.model.with_suffix(".npz")))

    print("| format | on the device, ms | steps | error | with NumPy arrays in FP32, ms |\n|---|---|---|---|---|")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder) / "timings"
        for name in FORMATS:
            engine, error = checked_engine(args, name, arrays, timing_cache=cache, **ON_DEVICE)
            inputs = {"image": arrays["images"].astype(np.float16)}
            times[name] = statistics.median(engine.time_runs(inputs, args.runs))
            plain, _ = checked_engine(args, name, arrays, timing_cache=cache)
            with_numpy = numpy_ms(plain, arrays["images"], args.runs // 4 + 1)
            print(
                f"| {name} | {times[name]:.3f} | {len(engine.steps())} | {error:.1e} | {with_numpy:.2f} |", flush=True
            )
    print(f"INT8 is {times['FP16'] / times['INT8']:.2f} times as fast as FP16")


if __name__ == "__main__":
    main()

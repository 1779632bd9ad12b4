#!/usr/bin/env python3
"""What preprocessing and detection add to a detector's time: `camera.py yolov8n.onnx [--device cuda --precision fp16]`.

The model takes f32[1,3,h,w] and has a YOLOv8 head. Frames are 1080p BGR, and stay on the device. The peer is the same
two stages in OpenCV and NumPy, on the host.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
import camera_oracle as oracle

STAGES = ["--frame", "bgr", "--resize", "letterbox", "--detect", "yolov8"]
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


def temper(args: argparse.Namespace, *words: object) -> str:
    line = [args.temper, *map(str, words), "--device", args.device, "--quiet"]
    return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout


def build_and_run(args: argparse.Namespace, folder: Path, tensor: Any, *options: str) -> dict[str, Any]:
    """Leaves the engine and its input in the folder, and returns the outputs for the first image."""
    folder.mkdir()
    np.save(folder / "input.npy", tensor)
    build = ["--precision", args.precision, "--time-budget", args.time_budget, *options]
    temper(args, "build", args.model, "-o", folder / "engine", *build)
    temper(args, "run", folder / "engine", "-i", folder / "input.npy", "--output-dir", folder / "outputs")
    return {path.stem: np.load(path)[0] for path in (folder / "outputs").iterdir()}


def engine_ms(args: argparse.Namespace, folder: Path) -> float:
    report = temper(args, "bench", folder / "engine", "-i", folder / "input.npy", "--duration", 1, "--json")
    return float(json.loads(report)["median_ms"])


def host_ms(work: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(work, number=1, repeat=30))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 640), help="the model's height and width")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    parser.add_argument("--time-budget", default="40")
    parser.add_argument("--temper", default="temper", help="the command")
    args = parser.parse_args()

    frame = oracle.scene(0)
    prepare = partial(oracle.yolo_input, frame, args.size)
    with tempfile.TemporaryDirectory() as scratch:
        bare, whole = Path(scratch, "bare"), Path(scratch, "whole")
        (head,) = build_and_run(args, bare, prepare()).values()
        found = build_and_run(args, whole, frame[None], *STAGES)
        select = partial(oracle.detections, head[:4].T, head[4:].T)
        corners, scores, _ = select()
        # Rounding may swap neighbours in the order, or move a box across a threshold.
        distances = np.abs(oracle.in_frame(corners, frame, args.size)[:, None] - found["boxes"]).max(2).min(1)
        if not len(scores) or np.mean(distances < TOLERANCES[args.precision] * frame.shape[1]) < 0.95:
            sys.exit(f"the engine's {found['count']} boxes are not OpenCV's {len(scores)}, or there are none")
        times = np.median([[engine_ms(args, bare), engine_ms(args, whole)] for _ in range(3)], axis=0)

    print(f"{found['count']} detections on {args.device} in {args.precision}")
    print(f"the model alone takes {times[0]:.3f} ms, and both stages add {times[1] - times[0]:.3f} ms")
    print(f"OpenCV and NumPy take {host_ms(prepare):.3f} ms before it, and {host_ms(select):.3f} ms after it")


if __name__ == "__main__":
    main()

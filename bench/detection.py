#!/usr/bin/env python3
"""Time box decoding and non-maximum suppression for SSD300: 8,732 priors, 21 classes, batch 1.

The engine holds only Caffe's DetectionOutput layer, so its whole time is what the layer adds to a network, and more.
Its boxes are first checked against those of the CPU, which the tests compare with NumPy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CLASSES = 21
MAPS = ((38, 4), (19, 6), (10, 6), (5, 6), (3, 4), (1, 4))  # Cells along a side, and boxes for each cell.
PRIORS = sum(side * side * boxes for side, boxes in MAPS)
FORMS = {
    "exact rows, with a wait for their count": 'top: "rows"',
    "padded rows and a count": 'top: "rows" top: "count"',
}


def prototxt(tops: str) -> str:
    return f"""
input: "offsets" input_shape {{ dim: 1 dim: {4 * PRIORS} }}
input: "scores" input_shape {{ dim: 1 dim: {CLASSES * PRIORS} }}
input: "priors" input_shape {{ dim: 1 dim: 2 dim: {4 * PRIORS} }}
layer {{
  name: "detect" type: "DetectionOutput" bottom: "offsets" bottom: "scores" bottom: "priors" {tops}
  detection_output_param {{
    num_classes: {CLASSES} code_type: CENTER_SIZE confidence_threshold: 0.01 keep_top_k: 200
    nms_param {{ nms_threshold: 0.45 top_k: 400 }}
  }}
}}"""


def make_inputs() -> dict[str, Any]:
    """The hardest case: every class has more than its 400 candidates, and few of them overlap."""
    random = np.random.default_rng(0)
    corners = []
    for level, (side, boxes) in enumerate(MAPS):
        centres = (np.indices((side, side)).reshape(2, -1, 1).T + 0.5) / side
        ratios = np.sqrt(np.resize([1, 1, 2, 1 / 2, 3, 1 / 3], boxes))
        halves = (0.05 + 0.08 * level) * np.stack([ratios, 1 / ratios], 1)[:, None]
        corners.append(np.concatenate([centres - halves, centres + halves], 2).reshape(-1))
    weights = np.exp(random.normal(size=(PRIORS, CLASSES)))
    return {
        "offsets": random.normal(size=(1, 4 * PRIORS)),
        "scores": (weights / weights.sum(1, keepdims=True)).reshape(1, -1),
        "priors": np.stack([np.concatenate(corners), np.tile([0.1, 0.1, 0.2, 0.2], PRIORS)])[None],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--temper", default="temper", help="the command to time")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--profile", action="store_true", help="also print each step's time")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def temper(command: str, file: str, device: str, *words: str) -> str:
            line = [args.temper, command, str(folder / file), "--quiet", f"--device={device}", *words]
            return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

        arrays = {name: x.astype(np.float32) for name, x in make_inputs().items()}
        np.savez(folder / "inputs.npz", allow_pickle=False, **arrays)
        inputs = f"--input={folder / 'inputs.npz'}"
        for form, tops in FORMS.items():
            (folder / "model.prototxt").write_text(prototxt(tops))
            temper("build", "model.prototxt", args.device, f"--output={folder / 'engine'}")
            rows = []
            for file, device in (("engine", args.device), ("model.prototxt", "cpu")):
                temper("run", file, device, inputs, f"--output-dir={folder}")
                rows.append(np.load(folder / "rows.npy"))
            if rows[0].shape != rows[1].shape or not np.allclose(rows[0], rows[1], atol=1e-5):
                sys.exit(f"{form}: the boxes differ from the CPU's")
            timing = json.loads(temper("bench", "engine", args.device, inputs, "--json", "--duration=0.3"))
            print(f"{form}: {timing['median_ms']:.3f} ms in {timing['kernels']} kernels on {timing['device_name']}")
            if args.profile:
                print(temper("bench", "engine", args.device, inputs, "--profile", "--duration=0"))


if __name__ == "__main__":
    main()

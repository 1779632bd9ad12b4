"""Compares Temper with ONNX Runtime on published networks. Downloads and exports about 3 GB the first time.

PYTHONPATH=build/python python tests/models/compare.py [--device cuda] [NETWORK ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from networks import NETWORKS

import temper

TOLERANCE = 1e-4


def relative_error(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    difference = np.linalg.norm(actual.astype(np.float64) - expected)
    return np.inf if np.isnan(difference) else difference / max(np.linalg.norm(expected), 1e-30)


def compare(name, arguments):
    """Returns the largest relative error of any output in any run. Each run gets Temper's own earlier outputs."""
    path, series = NETWORKS[name](arguments.folder)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    peer = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:  # Another process builds and saves it.
        saved = Path(folder) / "engine.temper"
        build = ["build", path, "-o", saved, "--device", arguments.device, "--time-budget", arguments.time_budget, "-q"]
        subprocess.run([sys.executable, "-m", "temper", *build], check=True)
        engine = temper.load(saved, device=arguments.device, strict=True)
    seconds = time.perf_counter() - start
    errors = []
    outputs = None
    while True:
        try:
            inputs = series.send(outputs)
        except StopIteration:
            break
        outputs = list(engine.run(inputs).values())
        errors.append(max(map(relative_error, outputs, peer.run(None, inputs))))
    print(f"{name:18} built in {seconds:5.1f} s, {len(errors):2} runs, relative error {max(errors):.1e}", flush=True)
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"by default all: {', '.join(NETWORKS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--time-budget", default="40", metavar="SECONDS", help="for tuning each network")
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="where exported files are kept")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in arguments.networks or NETWORKS:
        try:
            if compare(name, arguments) > TOLERANCE:
                failed.append(name)
        except (temper.Error, subprocess.CalledProcessError) as error:
            print(f"{name:18} {error}", flush=True)
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Compares Temper with ONNX Runtime on published networks. Downloads and exports about 3 GB the first time.

PYTHONPATH=build/python python tests/models/compare.py [--device cuda] [NETWORK ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from networks import NETWORKS

import temper

TOLERANCE = 1e-4
# These miss the tolerance. One that comes to meet it fails the run, until it is taken off the list.
KNOWN_DIFFERENCES = {"minilm_quantised": "one value that rounds the other way changes every later rounding"}


def relative_error(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    difference = np.linalg.norm(actual.astype(np.float64) - expected)
    return np.inf if np.isnan(difference) else difference / max(np.linalg.norm(expected), 1e-30)


def peer_session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def saved_engine(path, arguments):
    """Another process builds and saves it."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "engine.temper"
        build = ["build", path, "-o", saved, "--device", arguments.device, "--time-budget", arguments.time_budget, "-q"]
        subprocess.run([sys.executable, "-m", "temper", *build], check=True)
        return temper.load(saved, device=arguments.device, strict=True)


def is_as_expected(name, arguments):
    """Compares every output of every run. Each run gets Temper's own earlier outputs."""
    np.random.seed(0)
    path, series = NETWORKS[name](arguments.folder)
    peer = peer_session(path)
    engine = saved_engine(path, arguments)
    errors = []
    outputs = None
    while (inputs := next_inputs(series, outputs)) is not None:
        outputs, expected = list(engine.run(inputs).values()), peer.run(None, inputs)
        errors.append(max(map(relative_error, outputs, expected)))
    is_close = max(errors) <= TOLERANCE
    note = f" (known to differ: {KNOWN_DIFFERENCES[name]})" if name in KNOWN_DIFFERENCES else ""
    print(f"{name:18} {len(errors):2} runs, relative error {max(errors):.1e}{note}", flush=True)
    return is_close != (name in KNOWN_DIFFERENCES)


def next_inputs(series, outputs):
    try:
        return series.send(outputs)
    except StopIteration:
        return None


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
            if not is_as_expected(name, arguments):
                failed.append(name)
        except (temper.Error, subprocess.CalledProcessError) as error:
            print(f"{name:18} {error}", flush=True)
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())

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
from networks import NETWORKS, UNQUANTISED
from roundings import SharedRoundings

import temper

TOLERANCE = 1e-4
# Our distance from the unquantised network, over the peer's. Single runs of MiniLM range from 0.94 to 1.01.
QUANTISATION_TOLERANCE = 1.05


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
    if name in UNQUANTISED:
        return is_quantised_alike(name, path, list(series), arguments)
    peer = peer_session(path)
    engine = saved_engine(path, arguments)
    errors = []
    outputs = None
    while (inputs := next_inputs(series, outputs)) is not None:
        outputs = list(engine.run(inputs).values())
        errors.append(max(map(relative_error, outputs, peer.run(None, inputs))))
    print(f"{name:18} {len(errors):2} runs, relative error {max(errors):.1e}", flush=True)
    return max(errors) <= TOLERANCE


def is_quantised_alike(name, path, runs, arguments):
    """With the peer's roundings every layer must match. With our own, the result must be as good as the peer's."""
    shared = SharedRoundings(path, arguments.folder)
    peer, original = peer_session(shared.peers), peer_session(UNQUANTISED[name]())
    guided, free = saved_engine(shared.ours, arguments), saved_engine(path, arguments)
    error = our_loss = peer_loss = 0
    for inputs in runs:
        expected, exact = peer.run(None, inputs), original.run(None, inputs)[0]
        error = max(error, *map(relative_error, guided.run(inputs | shared.inputs(expected)).values(), expected))
        our_loss += relative_error(next(iter(free.run(inputs).values())), exact) / len(runs)
        peer_loss += relative_error(expected[0], exact) / len(runs)
    print(
        f"{name:18} {len(runs):2} runs, relative error {error:.1e} with shared roundings; "
        f"{our_loss:.3f} from the unquantised network, and ONNX Runtime {peer_loss:.3f}",
        flush=True,
    )
    return error <= TOLERANCE and our_loss <= peer_loss * QUANTISATION_TOLERANCE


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

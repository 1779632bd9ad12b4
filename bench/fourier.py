#!/usr/bin/env python3
"""Time the DFT and the STFT at a usual length and at ten times that, on two CPU threads beside ONNX Runtime.

Each length is fixed in the model, and then open. Outputs are checked against NumPy in f64.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import temper

THREADS = 2
FRAME, HOP = 400, 160
CASES = [("DFT", 16000, 160000), ("DFT", 16001, 160001), ("STFT", 160000, 1600000)]


def model_of(op: str, length: int | str) -> bytes:
    bodies = {
        "DFT": "y = DFT<onesided=1>(x)",
        "STFT": f"hop = Constant<value_int={HOP}>() frame = Constant<value_int={FRAME}>() y = STFT(x, hop, , frame)",
    }
    result = "float[1,?,2]" if op == "DFT" else "float[1,?,?,2]"
    source = f'<ir_version: 10, opset_import: ["": 20]> g (float[1,{length},1] x) => ({result} y) {{ {bodies[op]} }}'
    return bytes(onnx.parser.parse_model(source).SerializeToString())


def spectrum(op: str, x: NDArray[Any]) -> NDArray[Any]:
    signal = x[0, :, 0].astype(np.float64)
    return np.fft.rfft(signal if op == "DFT" else sliding_window_view(signal, FRAME)[::HOP])


def least_ms(run: Callable[[], object]) -> float:
    time.sleep(0.1)  # lets the other runtime's threads stop spinning
    times: list[float] = []
    while sum(times) < 0.2:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def measure(op: str, length: int, is_open: bool) -> tuple[float, float]:
    """Temper's time and the peer's."""
    model = model_of(op, "n" if is_open else length)
    feed = {"x": np.random.default_rng(0).standard_normal((1, length, 1), np.float32)}
    engine = temper.build(model, device="cpu", threads=THREADS, time_budget=0)
    expected = spectrum(op, feed["x"])
    error = np.linalg.norm(engine.run(feed)["y"][0] @ [1, 1j] - expected) / np.linalg.norm(expected)
    if not error < 1e-5:
        raise ArithmeticError(f"the {op} of {length} samples is off by {error:.2g}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    peer = onnxruntime.InferenceSession(model, options)
    return least_ms(partial(engine.run, feed)), least_ms(partial(peer.run, None, feed))


def main() -> None:
    print("| operator | samples | Temper, ms | growth | ONNX Runtime, ms |\n|---|---|---|---|---|")
    for op, short, long in CASES:
        for is_open in (False, True):
            (ours, theirs), (ours_long, theirs_long) = (measure(op, length, is_open) for length in (short, long))
            print(
                f"| {op}, {'open' if is_open else 'fixed'} | {short:,} and {long:,} | {ours:.3f} and {ours_long:.3f} "
                f"| {ours_long / ours:.1f} | {theirs:.1f} and {theirs_long:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

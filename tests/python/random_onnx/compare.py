"""Runs a random model through a saved engine, and compares the results with those of ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np

import temper

TOLERANCE = 2e-4  # Of the largest magnitude, or of 1 if that is more.


def assert_same_results(model, feeds, expected, device="cpu"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "random.temper"
        temper.build(model.SerializeToString(), device=device, threads=2, time_budget=0).save(path)
        engine = temper.load(path, device=device, threads=2)
    for inputs, wanted in zip(feeds, expected, strict=True):
        for name, actual in engine.run(inputs).items():
            allowed = TOLERANCE * max(1, np.abs(wanted[name]).max())
            np.testing.assert_allclose(actual, wanted[name], rtol=0, atol=allowed, err_msg=name, strict=True)

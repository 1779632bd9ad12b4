"""Runs a random model through a saved engine and through ONNX Runtime."""

import enum
import tempfile
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import temper

from .draft import run_onnxruntime

TOLERANCE = 2e-4


class Verdict(enum.Enum):
    AGREES = "agree with ONNX Runtime"
    AGREES_WITH_ONNX = "differ from ONNX Runtime, but agree with the reference evaluator of ONNX"
    DIFFERS = "differ"


def are_close(actual, expected):
    return all(
        got.shape == wanted.shape and np.allclose(got, wanted, rtol=0, atol=TOLERANCE * max(1, np.abs(wanted).max()))
        for got, wanted in zip(actual, expected, strict=True)
    )


def run_temper(model, feeds, device):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "random.temper"
        temper.build(model.SerializeToString(), device=device, threads=2, time_budget=0).save(path)
        engine = temper.load(path, device=device, threads=2)
    results = [engine.run(feed) for feed in feeds]
    return [[outputs[output.name] for output in model.graph.output] for outputs in results]


def agrees_with_onnxruntime(model, feeds, actual):
    try:
        expected = run_onnxruntime(model, feeds)
    except Exception:  # Its shape inference sometimes contradicts its own kernels, and then refuses the model.
        return False
    return all(map(are_close, actual, expected))


def compare(model, feeds, device="cpu"):
    actual = run_temper(model, feeds, device)
    if agrees_with_onnxruntime(model, feeds, actual):
        return Verdict.AGREES
    reference = ReferenceEvaluator(model)
    if all(are_close(outputs, reference.run(None, feed)) for outputs, feed in zip(actual, feeds, strict=True)):
        return Verdict.AGREES_WITH_ONNX
    return Verdict.DIFFERS

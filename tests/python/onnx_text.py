"""Models written in ONNX's text syntax, and comparing their results with ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches

from temper import onnx_backend


def parse(source, opset=20, **weights):
    """`source` is a graph, and then any functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} {source}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def normal(*shape):
    """Different at each call, and the same in every run of one test: see `seeded`."""
    return np.random.standard_normal(shape).astype(np.float32)


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def peer_session(model):
    """Without optimisations, some of which change results."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def expect_peer_results(model, device, *runs):
    """One engine serves all the runs, each of which is a list of the inputs."""
    session = peer_session(model)
    prepared = onnx_backend.prepare(model, device, time_budget=0)
    for run in runs:
        values = [value if isinstance(value, list) else np.asarray(value) for value in run]
        inputs = dict(zip((port.name for port in model.graph.input), values, strict=True))
        for actual, expected in zip(prepared.run(inputs), session.run(None, inputs), strict=True):
            assert_matches(actual, expected, rtol=1e-4, atol=1e-4)

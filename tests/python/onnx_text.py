"""Models written in ONNX's text syntax, and comparing their results with ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches

from temper import onnx_backend

TYPES = {"float32": "float", "int32": "int32", "int64": "int64", "uint8": "uint8", "bool": "bool"}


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


def ports_of(inputs):
    return ", ".join(f"{TYPES[x.dtype.name]}{list(x.shape) or ''} {name}" for name, x in inputs.items())


def expect_contrib_results(device, node, weights=None, **inputs):
    """Runs one node of com.microsoft. Operands in `weights` are constants, and the other keywords are inputs."""
    outputs, call = node.split(" = ")
    model = parse(f"g ({ports_of(inputs)}) => () {{ {outputs} = com.microsoft.{call} }}", **(weights or {}))
    for name in model.graph.node[0].output:
        if name:
            model.graph.output.add(name=name)
        if name == "scores":  # ONNX Runtime cannot infer its type.
            model.graph.output[-1].type.tensor_type.elem_type = 1
    expect_peer_results(model, device, inputs.values())

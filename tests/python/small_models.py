"""Small ONNX models for the tests of the API and the command."""

import struct

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def model_of(nodes, inputs, outputs, weights=None, element_type=TensorProto.FLOAT, opset=21):
    """`inputs` maps names to shapes, and `outputs` lists names. Returns the file's bytes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element_type, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    helper.set_model_props(model, {"labels": "cat,dog"})
    return model.SerializeToString()


def identity(shape, element_type=TensorProto.FLOAT):
    return model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": shape}, ["y"], element_type=element_type)


def difference(a="a", b="b", result="d", shape=("batch", "length")):
    return model_of([helper.make_node("Sub", [a, b], [result])], {a: shape, b: shape}, [result])


def convolution():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], name="conv"),
        helper.make_node("Relu", ["c"], ["y"], name="relu"),
    ]
    return model_of(nodes, {"x": ["batch", 3, 6, 7]}, ["y"], {"w": noise(8, 3, 3, 3)})


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def expected(model, inputs):
    """The first output, according to ONNX Runtime."""
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def relative_error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def tensorrt_cache(model, inputs):
    """What TensorRT's min-max calibrator writes, from the tensors that ONNX Runtime computes."""
    exposed = onnx.load_from_string(model)
    names = [name for node in exposed.graph.node for name in node.output]
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), providers=["CPUExecutionProvider"])
    tensors = inputs | dict(zip(names, session.run(names, inputs), strict=True))
    lines = [f"{name}: {struct.pack('>f', np.abs(value).max() / 127).hex()}\n" for name, value in tensors.items()]
    return "".join(["TRT-8601-MinMaxCalibration\n", *lines]).encode()

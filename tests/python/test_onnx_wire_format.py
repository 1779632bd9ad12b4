"""Encodings of an ONNX model that Protocol Buffers allows, but that its own writers seldom make."""

import struct

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from small_models import model_of

import temper


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number, payload, wire_type=2):
    return varint(number << 3 | wire_type) + (varint(len(payload)) if wire_type == 2 else b"") + payload


def with_weight(tensor, element_type):
    """A second `graph`, which is merged into the first, brings the weight."""
    model = model_of([helper.make_node("Add", ["x", "w"], ["y"])], {"x": [1]}, ["y"], element_type=element_type)
    return model + field(7, field(5, field(8, b"w") + field(2, varint(element_type), 0) + tensor))


FLOATS = struct.pack("2f", 1.5, -2)


@pytest.mark.parametrize("refittable", [False, True])
@pytest.mark.parametrize(
    ("element_type", "tensor"),
    [
        (TensorProto.FLOAT, field(1, b"\1\2") + field(4, FLOATS)),
        (TensorProto.FLOAT, field(1, b"\2", 0) + field(4, FLOATS[:4], 5) + field(4, FLOATS[4:])),
        (TensorProto.FLOAT, field(1, b"\2", 0) + field(9, b"replaced") + field(9, FLOATS)),
        (TensorProto.FLOAT, field(1, b"\2", 0) + field(9, FLOATS) + field(9, b"\7", 0) + field(999, FLOATS, 1)),
        (TensorProto.INT32, field(1, b"\3", 0) + field(5, varint(-7), 0) + field(5, varint(300) + varint(-(2**31)))),
    ],
    ids=["packed sizes", "both forms", "twice", "unknown fields", "negative"],
)
def test_a_weight_is_read_as_googles_parser_reads_it(element_type, tensor, refittable):
    model = with_weight(tensor, element_type)
    expected = onnx.numpy_helper.to_array(onnx.load_from_string(model).graph.initializer[0])
    engine = temper.build(model, device="cpu", time_budget=0, refittable=refittable)
    assert engine.run({"x": np.zeros(1, expected.dtype)})["y"].tolist() == expected.tolist()


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return graph


@pytest.mark.parametrize(
    "graph",
    [
        field(5, field(4, FLOATS[:7])),
        field(5, field(7, b"\x80")),
        field(5, field(9, FLOATS)[:-1]),
        field(5, b"\0\0"),
        nested_graphs(2000),
    ],
    ids=["half a float", "half a varint", "past its parent", "field 0", "too deep"],
)
def test_damage_inside_is_refused(graph):
    with pytest.raises(temper.Error, match="the ONNX model is damaged"):
        temper.build(with_weight(field(9, FLOATS[:4]), TensorProto.FLOAT) + field(7, graph), device="cpu")

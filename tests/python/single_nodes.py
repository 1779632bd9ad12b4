"""Models of one node, which may be a plugin's."""

import numpy as np
import onnx
from onnx import helper
from onnx_cases import assert_matches

import temper


def model_of(op, inputs, attributes, count=1):
    domain, _, name = op.rpartition("::")
    names, results = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(count)]
    ports = [
        helper.make_tensor_value_info(port, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for port, x in zip(names, inputs, strict=True)
    ]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "g", ports, [onnx.ValueInfoProto(name=result) for result in results])
    opsets = [helper.make_opsetid(each, 1 if each else 21) for each in {"", domain}]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), dict(zip(names, inputs, strict=True))


def expect_of_node(device, expected, op, *inputs, **attributes):
    """The expected results, and then the node."""
    expected = expected if isinstance(expected, list) else [expected]
    model, feeds = model_of(op, [np.asarray(x) for x in inputs], attributes, len(expected))
    results = temper.build(model.SerializeToString(), device=device, time_budget=0).run(feeds)
    for actual, wanted in zip(results.values(), expected, strict=True):
        assert_matches(actual, wanted.astype(np.float32) if wanted.dtype == np.float64 else wanted, 1e-4, 2e-4)

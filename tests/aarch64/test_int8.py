"""INT8 gives the same results as on x86, with the dot-product instructions and without."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from emulation import INSTALLED, WITH_DOT, WITHOUT_DOT, arm_python, qemu, run
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import temper

on_each_cpu = pytest.mark.parametrize("cpu", [WITH_DOT, WITHOUT_DOT])
RANDOM = np.random.default_rng(0)


def model_of(nodes, inputs, weights, outputs):
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    constants = [numpy_helper.from_array(w, name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "g", ports, list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def integer_model(cases):
    """A GEMM of bytes of the whole range for each case."""
    nodes, inputs, weights = [], {}, {}
    for i, (op, x_shape, w_shape, attributes) in enumerate(cases):
        inputs[f"x{i}"] = RANDOM.integers(0, 256, x_shape, np.uint8)
        weights[f"w{i}"] = RANDOM.integers(-128, 128, w_shape, np.int8)
        nodes.append(helper.make_node(op, [f"x{i}", f"w{i}"], [f"y{i}"], **attributes))
    return model_of(nodes, inputs, weights, [node.output[0] for node in nodes]), inputs


def results_on_arm(cpu, engine, inputs):
    """`engine` is an expression."""
    np.savez("inputs.npz", **inputs)
    arm_python(f"import numpy as np, temper; np.savez('y.npz', **{engine}.run(dict(np.load('inputs.npz'))))", cpu)
    return dict(np.load("y.npz"))


@on_each_cpu
def test_gemms_of_bytes_are_exact_for_every_shape_of_tile(cpu):
    shapes = [(rows, 4 * rows, 3 * rows - 2) for rows in range(1, 14)] + [(8, 2052, 37), (3, 30, 5)]
    cases = [("MatMulInteger", (m, k), (k, n), {}) for m, k, n in shapes]
    cases += [
        ("ConvInteger", (2, 20, 5, 6), (9, 20, 3, 3), {"pads": [1, 2, 1, 0]}),
        ("ConvInteger", (1, 8, 5, 6), (6, 4, 2, 3), {"group": 2}),
        ("ConvInteger", (1, 200, 4, 4), (35, 200, 3, 3), {"strides": [2, 1], "pads": [1, 1, 1, 1]}),
    ]
    model, inputs = integer_model(cases)
    onnx.save(model, "model.onnx")
    results = results_on_arm(cpu, "temper.build('model.onnx', time_budget=0)", inputs)
    for port, expected in zip(model.graph.output, ReferenceEvaluator(model).run(None, inputs), strict=True):
        assert_array_equal(results[port.name], expected, port.name)


@on_each_cpu
def test_a_calibrated_network_gives_the_bits_that_it_gives_on_x86(cpu):
    def weight(*shape):
        return RANDOM.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["c1"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c1"], ["r1"]),
        helper.make_node("Conv", ["r1", "w2"], ["c2"], pads=[1, 1, 1, 1]),
        helper.make_node("Add", ["c2", "r1"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["r2"]),
        helper.make_node("Conv", ["r2", "w3"], ["y"], strides=[2, 2]),
    ]
    weights = {"w1": weight(48, 32, 3, 3), "b1": weight(48), "w2": weight(48, 48, 3, 3), "w3": weight(24, 48, 1, 1)}
    inputs = {"x": RANDOM.normal(size=(2, 32, 9, 10)).astype(np.float32)}
    model = model_of(nodes, inputs, weights, ["y"])
    engine = temper.build(model.SerializeToString(), quantize="int8", calibration=[inputs], time_budget=0, device="cpu")
    assert sum(step.precision == "int8" for step in engine.steps() if step.kind == "conv") == 3
    engine.save("engine")
    assert_array_equal(results_on_arm(cpu, "temper.load('engine')", inputs)["y"], engine.run(inputs)["y"])


@on_each_cpu
@pytest.mark.parametrize("codes", ["int4", "int8"])
def test_quantized_weights_multiply_byte_activations_as_on_x86(cpu, codes):
    inputs = {name: RANDOM.normal(size=(rows, 256)).astype(np.float32) for name, rows in (("one", 1), ("few", 3))}
    nodes = [helper.make_node("MatMul", [name, "w"], [f"y_{name}"]) for name in inputs]
    model = model_of(nodes, inputs, {"w": RANDOM.normal(size=(256, 70)).astype(np.float32)}, ["y_one", "y_few"])
    options = {"quantize_weights": codes, "quantize_activations": True, "time_budget": 0, "device": "cpu"}
    engine = temper.build(model.SerializeToString(), **options)
    engine.save("engine")
    results = results_on_arm(cpu, "temper.load('engine')", inputs)
    for name, expected in engine.run(inputs).items():
        assert_allclose(results[name], expected, rtol=0, atol=1e-4)  # Not rounding the activations would be off by 0.1.


@on_each_cpu
def test_the_dot_product_is_used_where_the_processor_has_it(cpu):
    model, inputs = integer_model([("MatMulInteger", (40, 256), (256, 64), {})])
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", **inputs)
    command = [INSTALLED / "bin/temper", "run", "model.onnx", "--input", "inputs.npz", "--time-budget", 0]
    # QEMU names the function of each block that it translates.
    run(*qemu(cpu), "-d", "in_asm", "-D", "trace", *command)
    assert (b"multiply_dot_tile" in Path("trace").read_bytes()) == (cpu == WITH_DOT)

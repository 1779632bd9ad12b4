"""A quantised engine's portable graph knows no device, and each device's plan multiplies bytes where it can."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from small_models import expected, model_of, noise, relative_error

import temper

node = helper.make_node
PADDED = {"pads": [1, 1, 1, 1]}


def silu_conv(x, y, **attributes):
    return [
        node("Conv", [x, f"{y}_w", f"{y}_b"], [f"{y}_sum"], name=y, **attributes),
        node("Sigmoid", [f"{y}_sum"], [f"{y}_gate"]),
        node("Mul", [f"{y}_sum", f"{y}_gate"], [y]),
    ]


def detector():
    """A split block with a residual, a max pool, an upsampling, and a grouped convolution."""
    nodes = [
        *silu_conv("x", "enter", strides=[2, 2], **PADDED),
        node("Split", ["enter"], ["first", "second"], axis=1, num_outputs=2),
        *silu_conv("second", "inner", **PADDED),
        node("Add", ["second", "inner"], ["sum"]),
        node("MaxPool", ["sum"], ["pooled"], kernel_shape=[3, 3], **PADDED),
        node("Concat", ["first", "second", "sum", "pooled"], ["all"], axis=1),
        node("Resize", ["all", "", "twice"], ["large"], mode="nearest"),
        *silu_conv("large", "grouped", group=2, **PADDED),
        node("Conv", ["grouped", "y_w", "y_b"], ["y"], name="y"),
    ]
    weights = {"twice": np.float32([1, 1, 2, 2])}
    shapes = {"enter": (64, 16, 3, 3), "inner": (32, 32, 3, 3), "grouped": (96, 64, 3, 3), "y": (24, 96, 1, 1)}
    for name, shape in shapes.items():
        weights |= {f"{name}_w": noise(*shape) / np.float32(np.prod(shape[1:]) ** 0.5), f"{name}_b": noise(shape[0])}
    return model_of(nodes, {"x": [2, 16, 11, 14]}, ["y"], weights)


INPUTS = {"x": noise(2, 16, 11, 14)}
INT8 = ("--precision", "fp16", "--quantize", "int8", "--calibration", "samples.npy", "--time-budget", 0)


def gemm_precisions(engine):
    return [step.precision for step in engine.steps() if step.kind in ("conv", "matmul")]


@pytest.fixture
def build_for(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(detector())
    np.save(tmp_path / "samples.npy", noise(16, 16, 11, 14))

    def build(where):
        cli("build", "model.onnx", "-o", where, *INT8, "--device" if where == "cpu" else "--target", where)
        return tmp_path / where

    return build


def test_the_portable_graph_and_its_weights_are_the_same_for_every_target(build_for, cli):
    def without_plans(path):
        graph = cli("inspect", path, "--device", "cpu", "--graph", "portable").stdout
        return graph, temper.load(path, device="cpu", ignore_plans=True).run(INPUTS)["y"].tobytes()

    on_cpu, *others = (without_plans(build_for(where)) for where in ("cpu", "sm_75", "sm_90"))
    assert others == [on_cpu, on_cpu]


@pytest.mark.parametrize("where", ["sm_75", "cpu"])
def test_an_engine_multiplies_integers_wherever_it_was_built(build_for, device, where):
    engine = temper.load(build_for(where), device=device)
    assert gemm_precisions(engine) == 4 * ["int8"]
    assert relative_error(engine.run(INPUTS)["y"], expected(detector(), INPUTS)) < 3e-2


def test_tensors_stay_in_bytes_between_convolutions(build_for, device):
    *inner, _ = temper.load(build_for("cpu"), device=device).steps()
    last_gemm = max(i for i, step in enumerate(inner) if step.kind == "conv")
    assert {output.split("[")[0] for step in inner[: last_gemm + 1] for output in step.outputs} == {"u8"}


def through_bytes(name, **attributes):
    operands = [f"{name}_scale", f"{name}_zero"]
    return [
        node("QuantizeLinear", [name, *operands], [f"{name}_q"], **attributes),
        node("DequantizeLinear", [f"{name}_q", *operands], [f"{name}_dq"], **attributes),
    ]


def quantized_layer(operator, shape, w, zero_point, **attributes):
    """The weights are symmetric, and have the sign of the input's type."""
    w_zero = np.uint8(128) if zero_point.dtype == np.uint8 else np.int8(0)
    weights = {"w": w, "w_scale": np.float32(0.03), "w_zero": w_zero}
    weights |= {"x_scale": np.float32(0.02), "x_zero": zero_point}
    nodes = [*through_bytes("x"), *through_bytes("w"), node(operator, ["x_dq", "w_dq"], ["y"], **attributes)]
    return model_of(nodes, {"x": shape}, ["y"], weights)


def reference(model, inputs):
    return ReferenceEvaluator(onnx.load_from_string(model)).run(None, inputs)


WINDOWS = {
    "3x3": ((3, 3), [(5, 6), (1, 1), (2, 9)], PADDED),
    "strided": ((3, 3), [(6, 7), (1, 2)], {"strides": [2, 2], **PADDED}),
    "lopsided": ((2, 5), [(4, 9), (1, 7)], {"dilations": [1, 2], "pads": [0, 3, 2, 1]}),
    "1-D": ((5,), [(17,), (2,)], {"pads": [2, 2]}),
}


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("zero_point", [np.uint8(77), np.int8(0)], ids=["asymmetric", "symmetric"])
def test_a_convolution_of_varying_size_pads_with_its_zero_point(device, window, zero_point):
    kernel, sizes, attributes = WINDOWS[window]
    shape = ["batch", 32, *(f"size{axis}" for axis in range(len(kernel)))]
    model = quantized_layer("Conv", shape, noise(48, 32, *kernel), zero_point, **attributes)
    dims = {name: (1, 8, 64) for name in shape if isinstance(name, str)}
    engine = temper.build(model, device=device, dims=dims, time_budget=0)
    assert gemm_precisions(engine) == ["int8"]
    for size in sizes:
        inputs = {"x": noise(2, 32, *size)}
        assert relative_error(engine.run(inputs)["y"], reference(model, inputs)[0]) < 1e-5


@pytest.mark.parametrize("zero_point", [np.uint8(77), np.int8(0)], ids=["unsigned", "signed"])
def test_a_plan_shares_its_weights_with_the_portable_graph(device, zero_point):
    w = noise(512, 1024)
    engine = temper.build(quantized_layer("MatMul", [4, 512], w, zero_point), device=device, time_budget=0)
    assert gemm_precisions(engine) == ["int8"]
    assert len(engine.serialize()) < 1.25 * w.size
    assert temper.load(engine.serialize(), device="cpu", ignore_plans=True).memory.weight_bytes < 1.25 * w.size


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_queries_keys_and_values_of_a_quantised_model_are_one_matmul(device, precision):
    nodes, weights = through_bytes("x"), {"x_scale": np.float32(0.03), "x_zero": np.int8(0)}
    for i, name in enumerate("qkv"):
        w = np.roll(noise(64, 64), i, 0) / np.float32(8 + i)
        weights |= {name: w, f"{name}_scale": np.abs(w).max(0) / 127, f"{name}_zero": np.zeros(64, np.int8)}
        weights[f"{name}_bias"] = np.roll(noise(64), i)
        nodes += [
            *through_bytes(name, axis=1),
            node("MatMul", ["x_dq", f"{name}_dq"], [f"{name}_sum"]),
            node("Add", [f"{name}_sum", f"{name}_bias"], [f"{name}_flat"]),
            node("Reshape", [f"{name}_flat", "heads"], [f"{name}_split"]),
            node("Transpose", [f"{name}_split"], [f"{name}_heads"], perm=[0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]),
        ]
    nodes += [
        node("MatMul", ["q_heads", "k_heads"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "v_heads"], ["y"]),
    ]
    model = model_of(nodes, {"x": [2, 10, 64]}, ["y"], weights | {"heads": np.int64([2, 10, 2, 32])})
    engine = temper.build(model, device=device, precision=precision, time_budget=0)
    assert gemm_precisions(engine).count("int8") == 1
    inputs = {"x": noise(2, 10, 64)}
    error = relative_error(engine.run(inputs)["y"], reference(model, inputs)[0])
    assert error < {"fp32": 1e-4, "fp16": 1e-2}[precision]

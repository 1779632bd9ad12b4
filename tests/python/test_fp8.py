"""FP8 products, from calibration and from a model's own Q/DQ nodes. Expected values are ONNX's reference's."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from small_models import expected, model_of, noise, relative_error

import temper

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
# Hopper keeps about 14 bits of a sum.
TOLERANCE = 2e-3


def through_fp8(name, **attributes):
    operands = [f"{name}_scale", f"{name}_zero"]
    return [
        helper.make_node("QuantizeLinear", [name, *operands], [f"{name}_q"], **attributes),
        helper.make_node("DequantizeLinear", [f"{name}_q", *operands], [f"{name}_dq"], **attributes),
    ]


def scale_for(peak, dtype):
    """In FP16 a power of two, since runtimes differ in whether they round the quotient to FP16 first."""
    return np.asarray(peak / 448 if dtype == np.float32 else 2 ** np.ceil(np.log2(peak / 448)), dtype)


def quantized_layer(operator, x, w, *, x_type=E4M3, channel_axis=None, **attributes):
    """As training with quantisation exports it: float weights, with Q/DQ on both operands."""
    others = tuple(axis for axis in range(w.ndim) if axis != channel_axis)
    w_scale = scale_for(np.abs(w).max(others), w.dtype)
    weights = {
        "w": w,
        "w_scale": w_scale,
        "w_zero": np.zeros(w_scale.shape, E4M3),
        "x_scale": scale_for(1.5, x.dtype),  # The largest inputs saturate.
        "x_zero": np.zeros((), x_type),
    }
    nodes = [
        *through_fp8("x"),
        *through_fp8("w", axis=channel_axis or 0),
        helper.make_node(operator, ["x_dq", "w_dq"], ["y"], name="layer", **attributes),
    ]
    element_type = TensorProto.FLOAT if x.dtype == np.float32 else TensorProto.FLOAT16
    return model_of(nodes, {"x": x.shape}, ["y"], weights, element_type)


def reference(model, x):
    return ReferenceEvaluator(onnx.load_from_string(model)).run(None, {"x": x})[0].astype(np.float32)


def portable_graph(cli, tmp_path, engine):
    engine.save(tmp_path / "fp8.temper")
    return cli("inspect", "fp8.temper", "--device", "cpu", "--graph", "portable").stdout


LAYERS = {
    "by tensor": ("MatMul", noise(3, 20, 64), noise(64, 48), {}),
    "by channel": ("MatMul", noise(20, 64), noise(64, 48), {"channel_axis": 1}),
    "gemm": ("Gemm", noise(1, 32), noise(7, 32), {"channel_axis": 0, "transB": 1}),
    "e5m2": ("MatMul", noise(20, 64), noise(64, 48), {"x_type": E5M2}),
    "halves": ("MatMul", noise(20, 64).astype(np.float16), noise(64, 48).astype(np.float16), {}),
    "conv": ("Conv", noise(2, 16, 6, 7), noise(24, 16, 3, 3), {"channel_axis": 0, "pads": [1, 1, 1, 1]}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_quantize_nodes_become_a_product_of_fp8(device, layer, precision):
    operator, x, w, options = LAYERS[layer]
    model = quantized_layer(operator, x, w, **options)
    engine = temper.build(model, device=device, precision=precision)
    assert [step.precision for step in engine.steps() if step.kind in ("conv", "matmul")] == ["fp8"]
    for runner in (engine, temper.load(engine.serialize(), device="cpu")):
        assert relative_error(runner.run({"x": x})["y"].astype(np.float32), reference(model, x)) < TOLERANCE


@pytest.mark.parametrize(("depth", "channel_axis"), [(33, None), (32, 0)])
def test_what_tensor_cores_cannot_take_is_multiplied_as_floats(device, depth, channel_axis):
    x = noise(5, depth)
    model = quantized_layer("MatMul", x, noise(depth, 9), channel_axis=channel_axis)
    assert relative_error(temper.build(model, device=device).run({"x": x})["y"], reference(model, x)) < 1e-5


def test_unscaled_sums_stay_wide_in_a_layer_that_is_named(device):
    x = np.abs(noise(4, 256))
    model = quantized_layer("MatMul", x, np.abs(noise(256, 16)))
    engine = temper.build(model, device=device, layer_precisions={"layer": "fp16"})
    assert relative_error(engine.run({"x": x})["y"], reference(model, x)) < 5 * TOLERANCE


def feed_forward():
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["wide"], name="up"),
        helper.make_node("Add", ["wide", "bias"], ["biased"]),
        helper.make_node("Gelu", ["biased"], ["active"]),
        helper.make_node("MatMul", ["active", "down"], ["y"], name="down"),
    ]
    weights = {"up": noise(64, 256) / 8, "bias": noise(256), "down": noise(256, 64) / 16}
    return model_of(nodes, {"x": ["batch", 64]}, ["y"], weights)


SAMPLES = [{"x": noise(500, 64)}]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("magnitude", [1, 8])
def test_calibrated_fp8_is_close_even_beyond_the_samples_range(cli, tmp_path, device, precision, magnitude):
    engine = temper.build(feed_forward(), device=device, precision=precision, quantize="fp8", calibration=SAMPLES)
    assert "f8e4m3fn[256,64]" in portable_graph(cli, tmp_path, engine)
    inputs = {"x": noise(70, 64) * magnitude}
    # Rounding to E4M3 is off by 2.7% on average, and four operands are rounded.
    assert 1e-2 < relative_error(engine.run(inputs)["y"], expected(feed_forward(), inputs)) < 6e-2


def test_calibration_leaves_convolutions_to_int8():
    model = model_of(
        [helper.make_node("Conv", ["x", "w"], ["y"])], {"x": [1, 16, 6, 7]}, ["y"], {"w": noise(8, 16, 3, 3)}
    )
    inputs = {"x": noise(1, 16, 6, 7)}
    engine = temper.build(model, device="cpu", quantize="fp8", calibration=[inputs])
    assert relative_error(engine.run(inputs)["y"], expected(model, inputs)) < 1e-5


def test_one_calibration_cache_serves_int8_and_fp8(tmp_path):
    options = {"device": "cpu", "time_budget": 0, "calibration_cache": tmp_path / "cache"}
    temper.build(feed_forward(), quantize="int8", calibration=SAMPLES, **options)
    from_samples = temper.build(feed_forward(), device="cpu", time_budget=0, quantize="fp8", calibration=SAMPLES)
    assert temper.build(feed_forward(), quantize="fp8", **options).serialize() == from_samples.serialize()


def test_fp8_meets_an_error_budget():
    engine = temper.build(feed_forward(), device="cpu", quantize="fp8", calibration=SAMPLES, max_error=4e-2)
    assert 1e-3 < relative_error(engine.run(SAMPLES[0])["y"], expected(feed_forward(), SAMPLES[0])) <= 4e-2


def test_the_command_verifies_fp8_and_says_that_a_cpu_gains_no_speed(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(feed_forward())
    np.save(tmp_path / "x.npy", SAMPLES[0]["x"])
    done = cli("verify", "model.onnx", "--device", "cpu", "--quantize", "fp8", "--calibration", "x.npy", "-i", "x.npy")
    assert "no FP8 instructions" in done.stderr

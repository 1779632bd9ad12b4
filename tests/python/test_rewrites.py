"""A rewrite keeps the meaning: models that the passes change, on extreme inputs, against ONNX Runtime."""

import json

import numpy as np
import pytest
from onnx_cases import assert_matches
from onnx_text import expect_peer_results, normal, parse, peer_session, seeded  # noqa: F401

import temper

LOWEST = np.finfo(np.float32).min
PADDED = np.arange(8) >= 5
QKV = "float[1,2,8,16] q, float[1,2,16,8] k, float[1,2,8,16] v"


def attention(scores, inputs="bool[1,1,8,8] m", weights="o = Softmax(w)", **constants):
    """`scores` goes from the scaled products `s` to `w`."""
    body = f"p = MatMul(q, k) s = Mul(p, S) {scores} {weights} y = MatMul(o, v)"
    constants = {name: np.float32(value) for name, value in (constants | {"S": 0.25}).items()}
    return parse(f"g ({QKV}, {inputs}) => (float[1,2,8,16] y) {{ {body} }}", **constants)


def qkv(size=1):
    """Whole numbers times a power of two, whose products are exact."""
    return [size * np.round(normal(1, 2, 8, 16)), size * np.round(normal(1, 2, 16, 8)), normal(1, 2, 8, 16)]


def expect_results(model, device, inputs, tolerance=1e-4, **options):
    feed = dict(zip((port.name for port in model.graph.input), inputs, strict=True))
    engine = temper.build(model.SerializeToString(), device=device, time_budget=0, **options)
    assert_matches(engine.run(feed)["y"], peer_session(model).run(None, feed)[0], tolerance, tolerance)
    return engine


@pytest.mark.parametrize("fill", [-1e4, -1e9, LOWEST, -np.inf])
def test_a_filled_mask_is_a_selection_and_not_a_sum(device, fill):
    rows_and_keys = (PADDED[:, None] | PADDED)[None, None]
    runs = [[*qkv(size), rows_and_keys] for size in (1, 8, 2**17, 2**50)]
    for garbage in (np.nan, np.inf):
        runs.append([*qkv(), rows_and_keys])
        runs[-1][0][:, :, PADDED] = runs[-1][1][..., PADDED] = garbage
    expect_peer_results(attention("w = Where(m, F, s)", F=fill), device, *runs)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 4e-3)])
def test_a_fill_and_then_a_sum_are_still_one_kernel(cli, tmp_path, device, precision, tolerance):
    """As in GPT-2. With padding on the left, the first queries have no key that neither mask hides."""
    model = attention("c = Where(m, s, F) w = Add(c, a)", "bool[1,1,8,8] m, float[1,1,1,8] a", F=LOWEST)
    masks = [np.tri(8, dtype=bool)[None, None], np.where(PADDED[::-1], LOWEST, 0).astype("f4").reshape(1, 1, 1, 8)]
    expect_results(model, device, qkv() + masks, tolerance, precision=precision).save(tmp_path / "m.temper")
    if (precision == "fp32") == (device == "cpu"):
        steps = json.loads(cli("inspect", "m.temper", "--json", "--device", device).stdout)["steps"]
        assert [step["kind"] for step in steps if step["kind"] != "loop"] == ["attention"]


def test_a_given_mask_stays_finite_in_fp16_when_a_computed_bias_joins_it(device):
    model = attention("b = Tanh(g) c = Add(s, b) w = Add(c, m)", "float[1,2,8,8] g, float[1,1,8,1] m")
    mask = np.where(PADDED, LOWEST, 0).astype("f4").reshape(1, 1, 8, 1)
    expect_results(model, device, [*qkv(), normal(1, 2, 8, 8), mask], 4e-3, precision="fp16")


@pytest.mark.parametrize("fill", [-1e4, -1e9])
def test_a_triangle_of_a_finite_number_does_not_hide_larger_scores(device, fill):
    model = attention("w = Add(s, T)", "float unused", T=np.where(np.tri(8), 0, fill))
    expect_peer_results(model, device, [*qkv(2**17), np.float32(0)])


@pytest.mark.parametrize("weights", ["o = Softmax(w)", "r = Softmax(w) n = IsNaN(r) o = Where(n, Z, r)"])
def test_a_row_of_nans_is_what_the_model_makes_of_it(device, weights):
    mask = np.float32([0, -np.inf, np.nan, np.inf, 0, 0, 0, 0]).reshape(1, 1, 8, 1)
    expect_peer_results(attention("w = Add(s, m)", "float[1,1,8,1] m", weights, Z=0), device, [*qkv(), mask])


def test_scales_that_keep_the_scores_in_range_stay_before_the_product(device):
    body = "a = Mul(q, S) b = Mul(k, S) p = MatMul(a, b) o = Softmax(p) y = MatMul(o, v)"
    expect_peer_results(parse(f"g ({QKV}) => (y) {{ {body} }}", S=np.float32(2.0**-80)), device, qkv(2.0**80))


def test_a_softmax_without_a_shift_has_no_weights_for_a_masked_row(device):
    body = "e = Exp(x) t = ReduceSum(e, A) p = Div(e, t) n = IsNaN(p) y = Where(n, Z, p)"
    model = parse(f"g (float[2,3] x) => (y) {{ {body} }}", A=[1], Z=np.float32(0))
    expect_peer_results(model, device, [np.float32([[1, 2, -1e9], [-1e9] * 3])])


@pytest.mark.parametrize("exponent", [-80, 80])
def test_a_scale_that_would_take_weights_out_of_range_is_not_folded(device, exponent):
    factor = np.float32(2.0**exponent)
    body = "p = MatMul(x, W) s = Mul(p, C) r = Relu(s) y = Div(r, C)"
    model = parse(f"g (float[3,4] x) => (y) {{ {body} }}", W=factor * normal(4, 5), C=factor)
    expect_peer_results(model, device, [normal(3, 4) / factor])


def test_adding_a_large_number_and_taking_it_off_rounds(device):
    body = "p = MatMul(x, W) s = Add(p, C) y = Sub(s, C)"
    model = parse(f"g (float[3,4] x) => (y) {{ {body} }}", W=normal(4, 5), C=np.float32(1.5 * 2**23))
    expect_peer_results(model, device, [normal(3, 4)])


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_power_of_a_half_is_not_quite_a_root(device, exponent):
    model = parse("g (float[6] x) => (y) { y = Pow(x, E) }", E=np.float32(exponent))
    expect_peer_results(model, device, [np.float32([-np.inf, -1, -0.0, 0, 4, np.inf])])


@pytest.mark.parametrize(
    ("layer", "weights"),
    [("ConvTranspose<strides=[3,3]>", (32, 2, 4, 5)), ("Conv<pads=[1,1,1,1]>", (32, 32, 3, 3))],
)
def test_a_pixel_without_a_value_spoils_only_the_windows_that_hold_it(device, layer, weights):
    x = normal(1, 32, 24, 24)
    x[0, 3, 9, 10] = np.nan
    model = parse(f"g (float[1,32,24,24] x) => (y) {{ y = {layer}(x, W) }}", W=normal(*weights) / 16)
    expect_peer_results(model, device, [x])


def test_long_sums_of_bytes_do_not_wrap_around(device):
    depth = 1 << 16
    body = "a = DequantizeLinear(x, S, Z) b = DequantizeLinear(W, S, Z) y = MatMul(a, b)"
    weights = {"W": np.full((depth, 4), 255, np.uint8), "S": np.float32(1), "Z": np.uint8(0)}
    engine = temper.build(
        parse(f"g (uint8[1,{depth}] x) => (y) {{ {body} }}", **weights).SerializeToString(),
        device=device,
        time_budget=0,
    )
    np.testing.assert_allclose(engine.run({"x": np.full((1, depth), 255, np.uint8)})["y"], depth * 255**2, rtol=1e-2)

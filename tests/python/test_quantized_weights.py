"""Weight-only quantisation. Expected values are NumPy's in f64 on the dequantised weights, or ONNX Runtime's."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper

RANGES = {"int2": (-2, 2), "int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256)}
TOLERANCES = {"fp32": 2e-6, "fp16": 1e-3, "bf16": 8e-3}
# One of each kernel, and one past the end of each.
ROWS = (1, 3, 4, 8, 9, 17, 33, 150, 200)


def error_of(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def random_codes(kind, *shape):
    dtype = getattr(ml_dtypes, kind, None) or np.dtype(kind)
    return (np.random.randint(*RANGES[kind], shape) if kind in RANGES else 2 * normal(*shape)).astype(dtype)


def bit_packed(codes, bits):
    padded = np.pad(codes, ((0, 0), (0, -codes.shape[1] % (8 // bits))))
    return (padded.reshape(len(codes), -1, 8 // bits) << np.arange(0, 8, bits)).sum(2).astype(np.uint8)


@dataclass
class Layer:
    """`y = x w' + bias`, where the nodes make `p` of `x` and the constants."""

    nodes: str
    constants: dict
    dense: np.ndarray

    def __post_init__(self):
        self.bias = normal(len(self.dense))

    def model(self, rows="m"):
        source = f"g (float[{rows},{self.dense.shape[1]}] x) => (y) {{ {self.nodes} y = Add(p, B) }}"
        return parse(source, 25, B=self.bias, **self.constants)

    def inputs(self, rows):
        return normal(rows, self.dense.shape[1])

    def expected(self, x):
        return x.astype(np.float64) @ self.dense.T + self.bias


def blocked(kind, n, k, block, has_zeros=False):
    """As exporters write it: [K, N], in blocks along K. A block of 0 is a scale for each column."""
    groups = -(-k // (block or k))
    codes, scales = random_codes(kind, k, n), normal(groups, n) / 8
    zeros = random_codes(kind, groups, n) if has_zeros else np.zeros((groups, n), codes.dtype)
    spread = np.arange(k) // (block or k)
    dense = (codes.astype(np.float64) - zeros.astype(np.float64)[spread]) * scales[spread]
    nodes = f"w = DequantizeLinear<axis={int(not block)}, block_size={block}>(W, S, Z) p = MatMul(x, w)"
    return Layer(nodes, {"W": codes, "S": scales if block else scales[0], "Z": zeros if block else zeros[0]}, dense.T)


def n_bits(bits, n, k, block, zeros=None, level=0, shuffled=False):
    groups = -(-k // block)
    codes = np.random.randint(2**bits, size=(n, groups * block))
    scales = (normal(n, groups) / 8).astype(np.float16).astype(np.float32)
    constants = {"W": bit_packed(codes, bits).reshape(n, groups, -1), "S": scales}
    points = np.random.randint(2**bits, size=(n, groups)) if zeros else np.full((n, groups), 2 ** (bits - 1))
    if zeros == "float":
        points = constants["Z"] = (points + normal(n, groups) / 4).astype(np.float32)
    elif zeros:
        constants["Z"] = bit_packed(points, bits)
    group = np.arange(k) // block
    if shuffled:
        group = constants["G"] = np.random.permutation(group).astype(np.int32)
    attributes = f"K={k}, N={n}, bits={bits}, block_size={block}, accuracy_level={level}"
    nodes = f"p = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(constants)})"
    return Layer(nodes, constants, (codes[:, :k] - points[:, group].astype(np.float64)) * scales[:, group])


LAYERS = {
    "int4": lambda: blocked("int4", 72, 1088, 32),
    "uint4 with zero points, ragged": lambda: blocked("uint4", 37, 421, 128, has_zeros=True),
    "int2": lambda: blocked("int2", 16, 80, 16, has_zeros=True),
    "int8 by column": lambda: blocked("int8", 50, 200, 0),
    "uint8 in groups of 48": lambda: blocked("uint8", 33, 480, 48, has_zeros=True),
    "fp8": lambda: blocked("float8_e4m3fn", 40, 192, 64),
    "fp4": lambda: blocked("float4_e2m1fn", 24, 112, 16),
    "4 bits": lambda: n_bits(4, 130, 256, 32, "packed"),
    "4 bits with fractional zero points": lambda: n_bits(4, 20, 100, 64, "float"),
    "8 bits with fractional zero points": lambda: n_bits(8, 9, 64, 32, "float"),
    "4 bits in GPTQ's order": lambda: n_bits(4, 20, 96, 32, "packed", shuffled=True),
}


def build(model, device, **options):
    return temper.build(model.SerializeToString(), **{"device": device, "time_budget": 0} | options)


def tactics_of(engine):
    return [step.tactic for step in engine.steps() if step.kind == "matmul"]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_format_gives_its_product_at_any_number_of_rows(device, name, precision):
    layer = LAYERS[name]()
    engine = build(layer.model(), device, precision=precision)
    assert tactics_of(engine) == ["quantized_gemm"]
    for rows in ROWS:
        x = layer.inputs(rows)
        assert error_of(engine.run({"x": x})["y"], layer.expected(x)) < TOLERANCES[precision], rows


@pytest.mark.parametrize(("name", "rows"), [("int4", 1), ("4 bits", 30), ("fp4", 5), ("fp8", 70), ("int2", 12)])
def test_every_candidate_agrees_with_the_loop_tactic(device, name, rows):
    (step,) = build(LAYERS[name]().model(rows), device, timing_cache=False, time_budget=10).steps()
    assert {trial.tactic for trial in step.trials} == {"quantized_gemm", "loop"}
    assert not [trial.rejected for trial in step.trials if trial.rejected]


@pytest.mark.parametrize(
    ("bits", "block", "zeros"), [(4, 32, None), (4, 128, "packed"), (4, 32, "float"), (8, 64, None)]
)
def test_a_cpu_rounds_activations_to_bytes_at_accuracy_level_4(device, bits, block, zeros):
    layer = n_bits(bits, 45, 300, block, zeros, level=4)
    engine = build(layer.model(), device)
    for rows in (1, 2, 70):
        x = layer.inputs(rows)
        blocks = np.pad(x, ((0, 0), (0, 20))).reshape(rows, -1, 32)
        peaks = np.abs(blocks).max(2, keepdims=True)
        rounded = (np.rint(blocks * (np.float32(127) / peaks)) * peaks / 127).reshape(rows, -1)[:, :300]
        assert error_of(engine.run({"x": x})["y"], layer.expected(rounded if device == "cpu" else x)) < 5e-6


@pytest.mark.parametrize(("level", "precision"), [(0, "fp32"), (4, "fp32"), (0, "fp16")])
def test_a_row_does_not_depend_on_its_neighbours(device, level, precision):
    layer = n_bits(4, 40, 200, 32, "packed", level)
    engine = build(layer.model(), device, precision=precision)
    for rows in (3, 12, 200):
        x = layer.inputs(rows)
        before = engine.run({"x": x})["y"]
        x[0, 7], x[2, 199], x[3:] = np.nan, np.inf, 100
        after = engine.run({"x": x})["y"]
        np.testing.assert_array_equal(after[1], before[1])
        assert np.isnan(after[0]).all()
        assert not np.isfinite(after[2]).any()


def test_an_overflow_of_fp16_is_reported(device):
    layer = n_bits(4, 16, 64, 32)
    engine = build(layer.model(), device, precision="fp16", io_type="fp16")
    with pytest.raises(temper.Error, match="overflow"):
        engine.run({"x": 6e4 * np.sign(layer.dense[:1]).astype(np.float16)})


def test_weights_stay_packed_in_the_file_and_in_memory(device):
    layer = blocked("int4", 1001, 1024, 32, has_zeros=True)
    packed_bytes = 1001 * (512 + 32 * 5)
    profiles = [temper.Profile(dims={"m": 1}), temper.Profile(dims={"m": (1, 8, 64)})]
    built = build(layer.model(), device, profiles=profiles, threads=1)
    content = built.serialize()
    assert device != "cpu" or packed_bytes < len(content) < 1.05 * packed_bytes
    x = layer.inputs(5)
    for engine in built, temper.load(temper.load(content, device=device).serialize(), device=device, threads=1):
        assert packed_bytes < engine.memory.weight_bytes < 1.1 * packed_bytes
        assert engine.memory.largest_activation_bytes < packed_bytes
        assert error_of(engine.run({"x": x})["y"], layer.expected(x)) < TOLERANCES["fp32"]
        assert engine.obstacle_to_batching is None


def test_projections_of_one_input_are_one_matmul(device):
    gate, up = n_bits(4, 50, 64, 32), n_bits(4, 50, 64, 32)
    call = "com.microsoft.MatMulNBits<K=64, N=50, block_size=32>"
    source = f"g (float[m,64] x) => (y) {{ a = {call}(x, W, S) b = {call}(x, W2, S2) s = Sigmoid(a) y = Mul(s, b) }}"
    model = parse(source, **gate.constants, W2=up.constants["W"], S2=up.constants["S"])
    assert tactics_of(build(model, device)) == ["quantized_gemm"]
    expect_peer_results(model, device, [normal(1, 64)], [normal(9, 64)])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.GatherBlockQuantized<block_size=32>(W, ids, S)",
        "w = DequantizeLinear<block_size=32>(W, S) y = Gather(w, ids)",
    ],
)
def test_an_embedding_is_gathered_and_not_expanded(device, nodes, precision):
    codes, scales = random_codes("int4", 3000, 80), normal(3000, 3)
    model = parse(f"g (int64[2,3] ids) => (y) {{ {nodes} }}", 25, W=codes, S=scales)
    engine = build(model, device, precision=precision)
    ids = np.array([[0, 2999, -1], [7, 7, 1234]])
    expected = (codes.astype(np.float64) * scales.repeat(32, 1)[:, :80])[ids]
    assert error_of(engine.run({"ids": ids})["y"], expected) < TOLERANCES[precision]
    assert engine.memory.weight_bytes + engine.memory.activation_bytes < codes.size
    with pytest.raises(temper.Error, match="3000"):
        engine.run({"ids": ids + 1})


def test_scales_may_be_quantised_too(device):
    codes, scales = random_codes("float4_e2m1fn", 24, 64), random_codes("float8_e4m3fn", 24, 4)
    nodes = "s = DequantizeLinear(S, G) w = DequantizeLinear<axis=1, block_size=16>(W, s) p = Gemm<transB=1>(x, w)"
    dense = codes.astype(np.float64) * scales.astype(np.float64).repeat(16, 1) * 0.375
    layer = Layer(nodes, {"W": codes, "S": scales, "G": np.float32(0.375)}, dense)
    engine, x = build(layer.model(), device), layer.inputs(2)
    assert tactics_of(engine) == ["quantized_gemm"]
    assert error_of(engine.run({"x": x})["y"], layer.expected(x)) < TOLERANCES["fp32"]


def test_weights_that_cannot_be_packed_are_still_right(device):
    odd_groups, with_nan = blocked("int4", 5, 40, 10), blocked("float8_e4m3fn", 5, 32, 32)
    with_nan.constants["W"][3, 2] = with_nan.dense[2, 3] = np.nan
    for layer in odd_groups, with_nan:
        x = layer.inputs(2)
        y = build(layer.model(), device).run({"x": x})["y"]
        np.testing.assert_allclose(y, layer.expected(x), rtol=1e-5, atol=1e-5)


# ---- quantize_weights


def linear_model(weights, dtype="float"):
    return parse(f"g ({dtype}[m,{weights.shape[1]}] x) => (y) {{ [layer] y = Gemm<transB=1>(x, W) }}", W=weights)


def weights_of(engine):
    (port,) = engine.inputs
    return engine.run({"x": np.eye(port.shape[1], dtype=port.dtype)})["y"].T


@pytest.mark.parametrize("magnitude", [1e-20, 0.02, 1e20])
@pytest.mark.parametrize(("kind", "bits", "error"), [("int4", 4, 0.085), ("int8", 8, 0.007), ("fp8", 8, 0.027)])
def test_rounded_weights_are_small_and_close(device, kind, bits, error, magnitude):
    weights = normal(300, 250) * np.float32(magnitude)
    weights[7], weights[8] = 0, np.abs(weights[8])
    engine = build(linear_model(weights), device, quantize_weights=kind)
    rounded = weights_of(engine)
    assert error / 2 < error_of(rounded, weights.astype(np.float64)) < error
    assert not rounded[7].any()
    assert device != "cpu" or len(engine.serialize()) < weights.size * (bits + 2) / 8


def test_4_bits_are_closer_than_the_plain_range_of_each_group(device):
    weights = np.random.standard_t(5, (64, 512)).astype(np.float16)
    groups = weights.astype(np.float64).reshape(-1, 32)
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    step = (high - low) / 15
    zero = np.rint(-low / step)
    plain = (np.clip(np.rint(groups / step) + zero, 0, 15) - zero) * step
    rounded = weights_of(build(linear_model(weights, "float16"), device, quantize_weights="int4"))
    assert error_of(rounded.reshape(-1, 32), groups) < error_of(plain, groups)


def test_named_layers_short_rows_and_infinite_weights_are_not_rounded(device):
    weights = normal(8, 64)
    spared = build(linear_model(weights), device, quantize_weights="int4", layer_precisions={"layer": "fp32"})
    short = build(linear_model(weights[:, :20]), device, quantize_weights="int4")
    assert error_of(weights_of(spared), weights) < 1e-6
    assert error_of(weights_of(short), weights[:, :20]) < 1e-6
    weights[3, 3] = np.inf
    assert tactics_of(build(linear_model(weights), device, quantize_weights="int4")) != ["quantized_gemm"]


def test_the_vocabulary_gets_4_bits_other_tables_8_and_factors_stay(device):
    source = """g (int64[n] ids, float[n,64] x) => (words, places, turned) {
        words = Gather(V, ids)  places = Gather(P, ids)  cosines = Gather(C, ids)  turned = Mul(x, cosines) }"""
    tables = {"V": normal(500, 64), "P": normal(100, 64), "C": normal(1000, 64)}
    engine = build(parse(source, **tables), device, quantize_weights="int4")
    results = engine.run({"ids": np.arange(100), "x": np.ones((100, 64), np.float32)})
    assert 0.04 < error_of(results["words"], tables["V"][:100]) < 0.085
    assert 0.002 < error_of(results["places"], tables["P"]) < 0.007
    np.testing.assert_array_equal(results["turned"], tables["C"][:100])


def test_activations_become_bytes_only_if_the_user_allows_it(device):
    model, x = linear_model(normal(40, 128)), normal(5, 128)
    exact, rounding = (build(model, device, quantize_weights="int4", quantize_activations=on) for on in (False, True))
    expected = x.astype(np.float64) @ weights_of(exact).T
    assert error_of(exact.run({"x": x})["y"], expected) < 1e-6
    assert (1e-3 if device == "cpu" else 0) <= error_of(rounding.run({"x": x})["y"], expected) < 1e-2


def test_a_refit_rounds_the_new_weights(device):
    new = normal(40, 64)
    engine = build(linear_model(normal(40, 64)), device, quantize_weights="int8", refittable=True)
    assert 0.002 < error_of(weights_of(engine.refit({"W": new})), new) < 0.007


def test_verify_measures_rounding_against_the_model(device):
    x = {"x": normal(4, 128)}
    rounded = temper.verify(
        linear_model(normal(40, 128)).SerializeToString(), x, device=device, quantize_weights="int4"
    )
    assert rounded.passed
    assert rounded.outputs["y"].error > 0.04
    at_level_4 = temper.verify(n_bits(4, 40, 128, 32, level=4).model().SerializeToString(), x, device=device)
    assert at_level_4.passed
    assert (at_level_4.outputs["y"].error > 1e-3) == (device == "cpu")
    for name in "fp8", "fp4":
        layer = LAYERS[name]()
        assert temper.verify(
            layer.model().SerializeToString(), {"x": layer.inputs(2)}, device=device, precision="fp16"
        ).passed


# ---- On a GPU


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("rows", "n", "k"), [(1, 72, 2048), (5, 37, 421), (8, 200, 40)])
def test_a_few_rows_stream_16_bit_weights(device, precision, rows, n, k):
    if device == "cpu":
        pytest.skip("needs a GPU")
    weights = normal(k, n)
    layer = Layer("p = MatMul(x, W)", {"W": weights}, weights.T)
    engine, x = build(layer.model(rows), device, precision=precision), layer.inputs(rows)
    assert tactics_of(engine) == ["gemv"]
    assert error_of(engine.run({"x": x})["y"], layer.expected(x)) < TOLERANCES[precision]


@pytest.mark.parametrize(("target", "name", "precision"), [("sm_80", "int2", "fp32"), ("sm_90", "fp8", "fp16")])
def test_the_kernels_compile(cli, tmp_path, target, name, precision):
    if not re.search(r"NVRTC +\d", cli("doctor").stdout):
        pytest.skip("needs NVRTC")
    (tmp_path / "model.onnx").write_bytes(LAYERS[name]().model().SerializeToString())
    built = cli("build", "model.onnx", "-o", "engine", "--target", target, "--precision", precision)
    assert "dropped" not in built.stderr
    assert b"quantized_gemm" in (tmp_path / "engine").read_bytes()

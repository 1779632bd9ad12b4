"""Operators that ONNX Runtime lacks, against ONNX's reference evaluator, in forms and sizes beyond its node cases."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_matches
from onnx_text import normal, parse, seeded  # noqa: F401

import temper
from temper import onnx_backend

pytestmark = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this release of onnx lacks opset 29")


def expect_reference_results(source, device, *runs, tolerance=1e-4, **weights):
    """One engine serves all the runs, each of which is a list of the inputs."""
    model = parse(source, 29, **weights)
    prepared = onnx_backend.prepare(model, device, time_budget=0)
    for run in runs:
        inputs = dict(zip((port.name for port in model.graph.input), run, strict=True))
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(model).run(None, inputs)
        for actual, expected in zip(prepared.run(inputs), results, strict=True):
            assert_matches(actual, expected, tolerance, tolerance)


GGUF_BLOCKS = {
    32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17},
    64: {"q2_0": 18, "nvfp4": 36},
    128: {"q1_0": 18},
    256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292}
    | {"iq4_xs": 136, "tq1_0": 54, "tq2_0": 66},
}


@pytest.mark.parametrize(
    ("name", "elements", "size_bytes"),
    [(name, elements, size) for elements, formats in GGUF_BLOCKS.items() for name, size in formats.items()],
)
def test_gguf_format(device, name, elements, size_bytes):
    node = f'y = DequantizePacked<format="gguf:{name}", shape=[8, {2 * elements}]>(x)'
    blocks = np.random.randint(0, 256, 16 * size_bytes, np.uint8)
    expect_reference_results(f"g (uint8[{blocks.size}] x) => (y) {{ {node} }}", device, [blocks], tolerance=1e-6)


def test_a_gguf_format_with_a_codebook_is_refused():
    model = parse('g (uint8[66] x) => (y) { y = DequantizePacked<format="gguf:iq2_xxs", shape=[256]>(x) }', 29)
    with pytest.raises(temper.Error, match="gguf:iq2_xxs"):
        temper.build(model.SerializeToString())


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (8, 1), (128, 1), (3, 5), (5, 3), (3, 39), (255, 7)])
def test_packing_of_any_length(device, word, radix, group):
    form = f"radix={radix}, group_size={group}, axis=0"
    nodes = f"words = Pack<{form}, output_type={word}>(x) back = Unpack<{form}>(words, count)"
    runs = [[np.random.randint(0, radix, (count, 2), np.uint8), np.array(count)] for count in (1, 13, 80)]
    expect_reference_results(f"g (uint8[n,2] x, int64 count) => (words, back) {{ {nodes} }}", device, *runs)


@pytest.mark.parametrize(
    ("heads", "widths"),
    [
        ("q_num_heads=4, kv_num_heads=2", [16, 8, 6, 8, 2]),
        ("q_num_heads=1, kv_num_heads=1, v_num_heads=2", [4, 4, 6, 2, 1]),
    ],
)
def test_linear_attention_of_any_length(device, heads, widths):
    ports = ", ".join(f"float[b,t,{width}] {name}" for name, width in zip("qkvgr", widths, strict=True))
    node = f"y, state, states = LinearAttention<{heads}>(q, k, v, past, g, r)"
    runs = [[*(normal(2, length, width) / 3 for width in widths), normal(2, 2, 4, 3)] for length in (0, 1, 11)]
    expect_reference_results(f"g ({ports}, float[b,2,4,3] past) => (y, state, states) {{ {node} }}", device, *runs)


def test_causal_convolution_of_any_length(device):
    node = 'y, state = CausalConvWithState<dilation=2, activation="silu">(x, w, c, past)'
    runs = [[normal(2, 3, length), normal(2, 3, 4)] for length in (0, 1, 9)]
    source = f"g (float[b,3,t] x, float[b,3,4] past) => (y, state) {{ {node} }}"
    expect_reference_results(source, device, *runs, w=normal(3, 1, 3), c=normal(3))


def test_cumulative_log_sum_exp_of_any_length(device):
    special = np.float32([[-np.inf, -np.inf, 1, np.inf, np.inf, np.nan], [-900, 0, 900, -np.inf, 3e38, 3e38]])
    runs = [[special], *([300 * normal(2, length)] for length in (0, 1, 2, 1025))]
    expect_reference_results("g (float[2,n] x) => (y) { y = LogCumSumExp<axis=1>(x) }", device, *runs)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_scattered_mean_of_integers_is_exact(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    node = 'y = ScatterElements<reduction="mean">(x, places, updates)'
    model = parse(f"g ({dtype}[4] x, int64[5] places, {dtype}[5] updates) => (y) {{ {node} }}", 29)
    inputs = [
        np.array([high, low, low, 7], dtype),
        np.int64([0, 0, 1, 2, 2]),
        np.array([high, high - 1, low + 1, high, 0], dtype),
    ]
    expected = [(3 * high - 1) // 3, (2 * low + 1) // 2, (low + high) // 3, 7]
    assert onnx_backend.run_model(model, inputs, device)[0].tolist() == expected

"""Col2Im, RoiAlign, the recurrent layers and the DFT, whose imported forms depend on their geometry."""

import numpy as np
import pytest
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper


@pytest.mark.parametrize(
    ("image", "block", "strides", "dilations", "pads"),
    [
        ([7, 6], [3, 3], [1, 1], [1, 1], [1, 1, 1, 1]),
        ([8, 9], [4, 3], [4, 3], [1, 1], [0, 0, 0, 0]),
        ([17, 14], [5, 2], [2, 5], [3, 1], [2, 0, 1, 3]),
        ([23, 20], [4, 3], [6, 4], [4, 2], [0, 3, 5, 0]),
        ([9, 19], [9, 8], [1, 3], [1, 2], [0, 1, 1, 0]),
        ([30], [7], [5], [3], [4, 2]),
        ([4, 5, 6], [2, 3, 2], [1, 2, 3], [2, 1, 1], [0, 1, 0, 1, 0, 2]),
    ],
)
def test_col2im_sums_the_elements_that_fall_on_each_pixel(device, image, block, strides, dilations, pads):
    rank = len(image)
    reach = (np.array(block) - 1) * dilations + 1
    padded = np.array(image) + pads[:rank] + pads[rank:]
    blocks = (padded - reach) // strides + 1
    columns = normal(2, 3, *block, *blocks)
    expected = np.zeros((2, 3, *padded))
    for tap in np.ndindex(*block):
        first = np.multiply(tap, dilations)
        expected[(..., *map(slice, first, first + (blocks - 1) * strides + 1, strides))] += columns[
            (slice(2), slice(3), *tap)
        ]
    expected = expected[(..., *map(slice, pads[:rank], np.add(pads[:rank], image)))]

    x = columns.reshape(2, -1, np.prod(blocks))
    node = f"y = Col2Im<strides={strides}, dilations={dilations}, pads={pads}>(x, image, block)"
    result = f"float[{','.join('?' * (rank + 2))}] y"
    sizes = {"image": np.int64(image), "block": np.int64(block)}
    fixed = parse(f"g (float[n,{x.shape[1]},{x.shape[2]}] x) => ({result}) {{ {node} }}", **sizes)
    given = parse(f"g (float[n,c,l] x, int64[{rank}] image, int64[{rank}] block) => ({result}) {{ {node} }}")
    for model, inputs in [(fixed, {"x": x}), (given, {"x": x, **sizes})]:
        engine = temper.build(model.SerializeToString(), device=device, time_budget=0)
        np.testing.assert_allclose(engine.run(inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("shift", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 0)])
def test_roi_align_takes_regions_of_very_different_sizes(device, mode, ratio, shift):
    model = parse(
        f"""g (float[2,3,h,w] x, float[n,4] regions, int64[n] images) => (float[n,3,2,3] y) {{
            y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, mode="{mode}", sampling_ratio={ratio},
                         coordinate_transformation_mode="{shift}">(x, regions, images) }}"""
    )
    corners = np.random.uniform(-9, 70, (40, 2))
    regions = np.hstack([corners, corners + np.exp(np.random.uniform(-1, 5, (40, 2)))])
    edges = [[0, 0, 74, 60], [1, 1, 25, 17], [-300, -200, 400, 500], [5, 5, 5, 5], [200, 200, 230, 260]]
    regions = np.vstack([regions, edges]).astype(np.float32)
    images = np.arange(len(regions)) % 2
    runs = [[normal(2, 3, 30, 37), regions, images], [normal(2, 3, 1, 2), regions[-5:], images[:5]]]
    expect_peer_results(model, device, *runs, [normal(2, 3, 4, 4), regions[:0], images[:0]])


def test_roi_align_averages_in_fp16_where_the_sum_would_overflow(device):
    model = parse(
        "g (float[1,8,40,40] x, float[1,4] regions) => (float[1,8,1,1] y) { y = RoiAlign(x, regions, images) }",
        images=[0],
    )
    engine = temper.build(model.SerializeToString(), device=device, precision="fp16", time_budget=0)
    y = engine.run({"x": np.full((1, 8, 40, 40), 9000, np.float32), "regions": np.float32([[2, 3, 38, 35]])})["y"]
    np.testing.assert_allclose(y, 9000, rtol=1e-2)


@pytest.mark.parametrize("lengths", ["lengths", '""'])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'direction="reverse"'),
        ("RNN", 1, 'direction="bidirectional", activations=["Relu","Relu"]'),
        ("RNN", 1, 'direction="bidirectional", activations=["Relu","Tanh"]'),
        ("GRU", 3, 'direction="bidirectional", linear_before_reset=1'),
        ("LSTM", 4, 'direction="bidirectional"'),
        ("LSTM", 4, 'activations=["Sigmoid","Tanh","Tanh"]'),
    ],
)
def test_recurrent_layers_of_any_length(device, op, gates, attributes, lengths):
    count, hidden = 2 if "bidirectional" in attributes else 1, 37
    state = f"float[{count},n,{hidden}]"
    memory, last_memory = (", c", ", last_c") if op == "LSTM" else ("", "")
    model = parse(
        f"""g (float[t,n,2] x, int32[n] lengths, {state} h, {state} c)
            => (float[?,?,?,?] y, {state} last{last_memory.replace(",", f", {state}")}) {{
            y, last{last_memory} = {op}<hidden_size={hidden}, {attributes}>(x, w, r, b, {lengths}, h{memory}) }}""",
        w=normal(count, gates * hidden, 2),
        r=normal(count, gates * hidden, hidden) / 8,
        b=normal(count, 2 * gates * hidden),
    )

    def run(steps, ends):
        return [normal(steps, len(ends), 2), np.int32(ends), *normal(2, count, len(ends), hidden)]

    expect_peer_results(model, device, run(40, [40, 1, 0, 17, 39]), run(1, [1]))


def run_dft(device, length, parts, attributes, signals):
    model = parse(f"g (float[2,{length},{parts}] x) => (float[2,?,?] y) {{ y = DFT<{attributes}>(x) }}")
    engine = temper.build(model.SerializeToString(), device=device, time_budget=0)
    return [engine.run({"x": x})["y"] for x in signals]


def expect_spectrum(actual, expected):
    assert actual.shape == (*expected.shape, 2)
    assert np.linalg.norm(actual @ [1, 1j] - expected) < 1e-5 * np.linalg.norm(expected)


# The matrices of the longest of these would take hundreds of gigabytes.
@pytest.mark.parametrize(
    ("length", "lengths"), [(100003, [100003]), (2062, [2062]), (400, [400]), ("n", [1, 30, 1025, 2048, 44100, 100003])]
)
def test_dft_of_a_length_that_is_prime_or_not_fixed(device, length, lengths):
    reals, pairs = ([normal(2, n, parts) for n in lengths] for parts in (1, 2))
    for x, y in zip(reals, run_dft(device, length, 1, "onesided=1", reals), strict=True):
        expect_spectrum(y, np.fft.rfft(x[..., 0].astype(np.float64)))
        assert not y[:, 0, 1].any()
    for x, y in zip(pairs, run_dft(device, length, 2, "inverse=1", pairs), strict=True):
        expect_spectrum(y, np.fft.ifft(x @ [1, 1j]))

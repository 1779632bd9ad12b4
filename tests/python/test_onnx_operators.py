"""Operators with constant parameters and dynamic sizes, as real models have them. The node tests have neither."""

import numpy as np
import pytest
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper

BIG = 2**63 - 1
ROWS = np.float32([1, 1, 2, 3])

# Each takes x: float[n,4,h,w], and gives a float y of rank 4.
IMAGE_CASES = {
    "slice_from_end": ("y = Slice(x, s, e, a, t)", {"s": [-4, 1], "e": [BIG, -1], "a": [2, 3], "t": [1, 2]}),
    "slice_backwards": ("y = Slice(x, s, e, a, t)", {"s": [-2, 99], "e": [-BIG, 2], "a": [2, -1], "t": [-1, -3]}),
    "slice_to_nothing": ("y = Slice(x, s, e, a)", {"s": [6], "e": [-2], "a": [2]}),
    "pad_reflect": ('y = Pad<mode="reflect">(x, p)', {"p": [0, 0, 2, 1, 0, 0, 3, 0]}),
    "pad_edge_and_crop": ('y = Pad<mode="edge">(x, p)', {"p": [0, 0, -1, 2, 0, 0, 3, -2]}),
    "pad_wrap": ('y = Pad<mode="wrap">(x, p)', {"p": [0, 0, 2, 1, 0, 0, 3, 0]}),
    "tile": ("y = Tile(x, r)", {"r": [2, 1, 1, 3]}),
    "split_unevenly": ("t, y = Split<axis=3, num_outputs=2>(x)", {}),
    "reshape": ("y = Reshape(x, s)", {"s": [0, -1, 2, 2]}),
    "max_pool_ceiling": ("y = MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1>(x)", {}),
    "max_pool_indices": (
        "t, i = MaxPool<kernel_shape=[3,2], pads=[1,0,1,1], storage_order=1>(x) y = Cast<to=1>(i)",
        {},
    ),
    "unpool_to_the_pools_input": (
        """t, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x)
           y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(t, i, s)""",
        {},
    ),
    "average_pool_ceiling": ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)", {}),
    "average_pool_same": ('y = AveragePool<kernel_shape=[4,3], strides=[2,2], auto_pad="SAME_LOWER">(x)', {}),
    "lp_pool": ("y = GlobalLpPool<p=3>(x)", {}),
    "conv_same": ('y = Conv<strides=[2,3], auto_pad="SAME_UPPER", group=2>(x, k)', {"k": (6, 2, 3, 4)}),
    "transposed_same": ('y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER", group=2>(x, k)', {"k": (4, 3, 3, 5)}),
    "nearest_whole": (
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s)',
        {"s": ROWS},
    ),
    "nearest_centred": ('y = Resize(x, "", s)', {"s": ROWS}),
    "nearest_fraction": ('y = Resize(x, "", s)', {"s": np.float32([1, 1, 0.7, 1.5])}),
    "linear_corners": (
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", s)',
        {"s": ROWS},
    ),
    "cubic_to_size": ('y = Resize<mode="cubic", axes=[2,3]>(x, "", "", s)', {"s": [11, 4]}),
    "linear_antialiased": (
        'y = Resize<mode="linear", antialias=1, exclude_outside=1, axes=[2,3]>(x, "", "", s)',
        {"s": [2, 3]},
    ),
    "cumulative_sum": ("y = CumSum<exclusive=1, reverse=1>(x, a)", {"a": -2}),
    "top_k": ("y, i = TopK<axis=2, largest=0>(x, k)", {"k": [3]}),
    "einsum_of_three": ('y = Einsum<equation="nchw,ndhv,cd->nwvc">(x, x, m)', {"m": (4, 4)}),
    "local_response": ("y = LRN<size=3, alpha=0.5>(x)", {}),
    "instance_norm": ("y = InstanceNormalization(x, s, b)", {"s": (4,), "b": (4,)}),
    "region_pooling": (
        "y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r)",
        {"r": np.float32([[0, 0, 0, 9, 9], [0, -4, 2, 30, 5], [0, 3, 3, 3.5, 4]])},
    ),
    "log_sum_exp": ("y = ReduceLogSumExp(x, a)", {"a": [1, -1]}),
    "regions": (
        "y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, r, i)",
        {"r": np.float32([[0, 0, 9, 9], [-4, 2, 30, 5], [3, 3, 3.5, 4]]), "i": [0, 0, 0]},
    ),
}


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_operator_on_images_of_any_size(device, name):
    body, constants = IMAGE_CASES[name]
    weights = {key: normal(*value) if isinstance(value, tuple) else value for key, value in constants.items()}
    model = parse(f"g (float[n,4,h,w] x) => (float[?,?,?,?] y) {{ {body} }}", **weights)
    expect_peer_results(model, device, [normal(1, 4, 5, 8)], [normal(2, 4, 12, 7)])


def test_float_arithmetic_on_sizes_is_known_before_running(device):
    model = parse(
        """g (float[n] x) => (float[?] y) {
            size = Shape(x)
            real = Cast<to=1>(size)
            thirds = Div(real, three)
            whole = Ceil(thirds)
            count = Cast<to=7>(whole)
            y = ConstantOfShape(count) }""",
        three=np.float32(3),
    )
    context = temper.build(model.SerializeToString(), device=device).create_context()
    assert [context.output_shapes({"x": [n]})["y"] for n in (6, 7)] == [(2,), (3,)]


@pytest.mark.parametrize(
    "body",
    [
        "last = Slice(x, minus_one, end) y = Div(x, last)",
        "head = Slice(x, zero, minus_one) tail = Slice(x, minus_one, end) y = Concat<axis=0>(tail, head)",
    ],
    ids=["broadcast_of_the_last", "roll"],
)
def test_a_size_that_comes_back_keeps_its_name(device, body):
    model = parse(f"g (float[n] x) => (float[?] y) {{ {body} }}", zero=[0], minus_one=[-1], end=[BIG])
    assert temper.build(model.SerializeToString(), device=device).outputs[0].shape == ("n",)
    expect_peer_results(model, device, [normal(0)], [normal(1)], [normal(5)])


def test_a_scale_of_open_length_is_for_the_tensor_or_for_an_axis(device):
    model = parse("g (uint8[2,3] x, float[k] s) => (float[2,3] y) { y = DequantizeLinear(x, s) }")
    x = np.random.randint(0, 256, (2, 3), np.uint8)
    expect_peer_results(model, device, [x, normal(1)], [x, normal(3)])


def test_integer_product_with_fractional_factors_is_cut_once(device):
    model = parse("g (int32[1,1] x) => (int32[1,1] y) { y = Gemm<alpha=0.5, beta=0.5>(x, x, x) }")
    assert temper.build(model.SerializeToString(), device=device).run({"x": np.int32([[3]])})["y"] == 6


@pytest.mark.parametrize("causal", [0, 1])
def test_capping_scores_does_not_reveal_hidden_keys(device, causal):
    model = parse(
        f"""g (float[1,2,4,8] x, bool[4,4] mask) => (float[1,2,4,8] y) {{
            y = Attention<softcap=1.5, is_causal={causal}>(x, x, x, mask) }}""",
        opset=23,
    )
    expect_peer_results(model, device, [normal(1, 2, 4, 8), np.tile([True, False, True, True], (4, 1))])


def test_unique_rows_in_order_of_appearance(device):
    model = parse("""g (int64[n,k] x) => (int64[?,k] y, int64[?] first, int64[n] group, int64[?] count) {
        y, first, group, count = Unique<axis=0, sorted=0>(x) }""")
    expect_peer_results(model, device, [np.random.randint(0, 2, (20, 3))], [np.random.randint(-1, 1, (5, 1))])


def test_integer_convolution_with_zero_points_and_groups(device):
    model = parse(
        "g (uint8[n,4,5,5] x, uint8 p) => (int32[n,6,?,?] y) { y = ConvInteger<group=2, pads=[1,0,2,1]>(x, w, p, q) }",
        w=np.random.randint(0, 256, (6, 2, 3, 3), np.uint8),
        q=np.uint8(77),
    )
    expect_peer_results(model, device, [np.random.randint(0, 256, (2, 4, 5, 5), np.uint8), np.uint8(200)])


def test_quantised_product_saturates(device):
    model = parse(
        "g (int8[n,8] x) => (int8[n,5] y) { y = QLinearMatMul(x, s, z, w, s, z, t, z) }",
        w=np.random.randint(-128, 128, (8, 5), np.int8),
        s=np.float32(0.0123),
        t=np.float32(0.0171),
        z=np.int8(3),
    )
    expect_peer_results(model, device, [np.random.randint(-128, 128, (6, 8), np.int8)])


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=3.0, scale=2.0>(x)", 3, 2),
        ("RandomUniformLike<low=1.0, high=4.0>(x)", 2.5, 3 / 12**0.5),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, half, yes)", 0.2, 0.2),
    ],
)
def test_random_numbers_have_their_distribution(device, node, mean, deviation):
    model = parse(f"g (float[n] x) => (float[n] y) {{ y = {node} }}", half=np.float32(0.5), yes=True)
    y = temper.build(model.SerializeToString(), device=device).run({"x": np.full(100_000, 0.2, np.float32)})["y"]
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.02


def test_each_run_and_context_draws_new_numbers_in_a_series_that_repeats_from_loading(device):
    model = parse("g () => (float[1000] y) { y = RandomUniform<shape=[1000], seed=1.0>() }")
    engine = temper.build(model.SerializeToString(), device=device)
    draws = [runner.run({})["y"] for runner in (engine, engine, engine, engine.create_context())]
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 0.15
    loaded = temper.load(engine.serialize(), device=device)
    np.testing.assert_array_equal([loaded.run({})["y"] for _ in draws], draws)


@pytest.mark.parametrize("trips", [3, 12], ids=["unrolled", "looped"])
def test_each_trip_draws_new_numbers(device, trips):
    model = parse(
        """g () => (float[?,1000] y) {
        y = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[1000] t) {
            on = Identity(go)
            t = RandomNormal<shape=[1000]>() }> }""",
        n=trips,
        yes=True,
    )
    y = temper.build(model.SerializeToString(), device=device).run({})["y"]
    assert abs(np.corrcoef(y) - np.eye(trips)).max() < 0.15


def test_a_double_is_rounded_once_to_half(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    x = np.concatenate([ties, ties * (1 + 1e-12), -ties * (1 - 1e-12), [1e300, -1e-300, np.inf, np.nan]])
    model = parse("g (double[n] x) => (float16[n] y) { y = Cast<to=10>(x) }")
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    np.testing.assert_array_equal(temper.build(model.SerializeToString(), device=device).run({"x": x})["y"], expected)


def test_multinomial_draws_classes_in_proportion(device):
    model = parse("g (float[1,3] x) => (int32[1,?] y) { y = Multinomial<sample_size=100000>(x) }")
    shares = np.float32([[0.1, 0.6, 0.3]])
    y = temper.build(model.SerializeToString(), device=device).run({"x": np.log(shares)})["y"]
    np.testing.assert_allclose(np.bincount(y[0]) / y.size, shares[0], atol=0.01)


def test_known_pads_stay_known_beside_computed_ones(device):
    """PyTorch's exporter shuffles the amounts through a matrix."""
    model = parse(
        """g (float[3,w] x, int64[1] extra) => (float[3,?] y) {
            pairs = Concat<axis=0>(zero, extra, zero, zero)
            rows = Reshape(pairs, two_columns)
            flipped = Slice(rows, last, far, zero, last)
            columns = Transpose(flipped)
            pads = Reshape(columns, last)
            y = Pad(x, pads) }""",
        zero=[0],
        two_columns=[-1, 2],
        last=[-1],
        far=[-BIG],
    )
    assert temper.build(model.SerializeToString(), device=device).outputs[0].shape[0] == 3
    expect_peer_results(model, device, [normal(3, 5), np.array([2])], [normal(3, 4), np.array([-1])])


def test_sizes_that_keep_growing_in_complexity(device):
    layer = """a{0} = Slice(x{0}, one, end, zero, three)
               b{0} = Slice(x{0}, zero, last, zero, two)
               x{1} = Concat<axis=0>(a{0}, b{0}, x0)"""
    body = " ".join(layer.format(i, i + 1) for i in range(12))
    constants = {"zero": [0], "one": [1], "two": [2], "three": [3], "last": [-1], "end": [BIG]}
    expect_peer_results(
        parse(f"g (float[n] x0) => (float[?] x12) {{ {body} }}", **constants), device, [normal(1)], [normal(9)]
    )


@pytest.mark.parametrize(("inverse", "one_sided"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_long_fourier_transform(device, inverse, one_sided):
    x = normal(2, 3000, 1 if one_sided and not inverse else 2)
    model = parse(
        f"g (float{list(x.shape)} x) => (float[?,?,?] y) {{ y = DFT<inverse={inverse}, onesided={one_sided}>(x, n) }}",
        n=4410,
    )
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][one_sided]
    expected = transform(x[..., 0] if x.shape[2] == 1 else x[..., 0] + 1j * x[..., 1], 4410)
    y = temper.build(model.SerializeToString(), device=device, time_budget=0).run({"x": x})["y"]
    np.testing.assert_allclose(y @ np.array([1, 1j])[: y.shape[2]], expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("length", [20, "n"])
def test_the_first_and_last_bins_of_a_real_signal_are_exactly_real(device, length):
    model = parse(f"g (float[3,{length},1] x) => (float[3,?,2] y) {{ y = DFT<onesided=1>(x) }}")
    y = temper.build(model.SerializeToString(), device=device, time_budget=0).run({"x": normal(3, 20, 1)})["y"]
    assert not y[:, [0, -1], 1].any()


@pytest.mark.parametrize("node", ["CumSum(x, axes)", "ReduceSum(x, axes)", "Slice(x, zero, one, axes)"])
def test_run_time_axis_out_of_range_is_an_error(device, node):
    model = parse(f"g (float[2,3] x, int64[1] axes) => (float[?,?] y) {{ y = {node} }}", zero=[0], one=[1])
    engine = temper.build(model.SerializeToString(), device=device, time_budget=0)
    for axis in (2, -3):
        with pytest.raises(temper.Error, match="an axis is out of range for rank 2"):
            engine.run({"x": normal(2, 3), "axes": np.array([axis])})

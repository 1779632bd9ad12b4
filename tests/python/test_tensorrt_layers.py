"""Each layer of `INetworkDefinition`, against NumPy, PyTorch or its definition."""

import math

import numpy as np
import pytest
from small_models import noise
from tensorrt_programs import Program, changed

import temper.tensorrt as trt

Op = trt.ElementWiseOperation


@pytest.fixture
def p():
    return Program()


@pytest.fixture
def functional():
    """PyTorch's, over NumPy's arrays."""
    torch = pytest.importorskip("torch")

    def call(name, *arguments, **named):
        tensors = [torch.from_numpy(each.copy()) if isinstance(each, np.ndarray) else each for each in arguments]
        return getattr(torch.nn.functional, name)(*tensors, **named).numpy()

    return call


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_convolutions(p, functional):
    a, w, b, cube, w3 = noise(2, 4, 7, 8), noise(6, 2, 3, 2), noise(6), noise(1, 2, 4, 5, 6), noise(3, 2, 2, 3, 1)
    x = p.input(a)

    def conv(source=x, **settings):
        return changed(p.add_convolution_nd(source, 6, (3, 2), w, b), num_groups=2, **settings)

    def padded(*pads, **named):
        return functional("conv2d", np.pad(a, ((0, 0), (0, 0), *pads)), w, b, groups=2, **named)

    from_tensors = changed(p.add_convolution_nd(x, 6, (3, 2), trt.Weights()), num_groups=2)
    from_tensors.set_input(1, p.input(w))
    from_tensors.set_input(2, p.constant(b))
    up, dense = noise(4, 3, 3, 2), noise(6, 224)
    transposed = changed(p.add_deconvolution_nd(x, 6, (3, 2), up, b), num_groups=2, stride_nd=(2, 3), padding_nd=(1, 0))
    p.check(
        (
            conv(stride_nd=(2, 1), padding_nd=(1, 2), dilation_nd=(1, 2)),
            padded((1, 1), (2, 2), stride=(2, 1), dilation=(1, 2)),
        ),
        (conv(pre_padding=(1, 0), post_padding=(0, 2)), padded((1, 0), (0, 2))),
        (conv(padding_mode=trt.PaddingMode.SAME_LOWER), padded((1, 1), (1, 0))),
        (conv(padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP, stride=(3, 3)), padded((0, 2), (0, 0), stride=3)),
        (conv(p.input(a.reshape(2, 1, 4, 7, 8))), padded((0, 0), (0, 0))[:, None]),
        (from_tensors, padded((0, 0), (0, 0))),
        (p.add_convolution_nd(p.input(cube), 3, (2, 3, 1), w3), functional("conv3d", cube, w3)),
        (transposed, functional("conv_transpose2d", a, up, b, stride=(2, 3), padding=(1, 0), groups=2)),
        (p.add_fully_connected(x, 6, dense, b), (a.reshape(2, -1) @ dense.T + b).reshape(2, 6, 1, 1)),
        tolerance=1e-4,
    )


def test_pooling_and_sampling(p, functional):
    a, grid = noise(2, 5, 7, 8), noise(2, 3, 4, 2)
    x, Kind, Mode, Map = p.input(a), trt.PoolingType, trt.InterpolationMode, trt.ResizeCoordinateTransformation

    def pool(kind, **settings):
        return changed(p.add_pooling_nd(x, kind, (3, 3)), stride_nd=(2, 2), **settings)

    def resize(**settings):
        return changed(p.add_resize(x), **settings)

    def torch_resize(mode, **named):
        return functional("interpolate", a, size=(10, 5), mode=mode, **named)

    most, mean, size = functional("max_pool2d", a, 3, 2), functional("avg_pool2d", a, 3, 2), (2, 5, 10, 5)
    by_tensor = resize()
    by_tensor.set_input(1, p.constant(size, np.int32))
    sample = changed(p.add_grid_sample(x, p.input(grid)), align_corners=True, sample_mode=trt.SampleMode.REFLECT)
    p.check(
        (
            pool(Kind.MAX, padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP),
            functional("max_pool2d", a, 3, 2, ceil_mode=True),
        ),
        (pool(Kind.AVERAGE, padding_nd=(1, 1)), functional("avg_pool2d", a, 3, 2, 1, count_include_pad=False)),
        (
            pool(Kind.AVERAGE, padding=(1, 1), average_count_excludes_padding=False),
            functional("avg_pool2d", a, 3, 2, 1),
        ),
        (pool(Kind.MAX_AVERAGE_BLEND, blend_factor=0.25), 0.75 * most + 0.25 * mean),
        (p.add_lrn(x, 3, 0.5, 0.75, 2), functional("local_response_norm", a, 3, 0.5, 0.75, 2)),
        (resize(scales=(1, 1, 2, 3)), a.repeat(2, 2).repeat(3, 3)),
        (resize(scales=(1, 1, 1.5, 0.7)), torch_resize("nearest")),
        (by_tensor, torch_resize("nearest")),
        (resize(shape=size, resize_mode=Mode.LINEAR, align_corners=True), torch_resize("bilinear", align_corners=True)),
        (resize(shape=size, resize_mode=Mode.CUBIC, coordinate_transformation=Map.HALF_PIXEL), torch_resize("bicubic")),
        (sample, functional("grid_sample", a, grid, padding_mode="reflection", align_corners=True)),
        tolerance=1e-4,
    )


def test_products(p):
    a, b, v, M = noise(2, 3, 4), noise(1, 5, 4), noise(2, 4), trt.MatrixOperation
    x, y, z = p.input(a), p.constant(b), p.input(v)
    q, k, values = noise(1, 2, 3, 4), noise(1, 2, 3, 4)[..., ::-1], noise(1, 2, 3, 5)
    scores = q @ k.swapaxes(2, 3)
    heads = [p.input(each) for each in (q, k, values)]
    masked = changed(p.add_attention(*heads, trt.AttentionNormalizationOp.SOFTMAX, False), mask=p.input(scores))
    angle = noise(1, 3, 2)
    cos, sin, first, second = np.cos(angle), np.sin(angle), q[..., :2], q[..., 2:]
    update = p.add_kv_cache_update(heads[0], p.input(k[:, :, :1]), p.input(np.int32([1])), trt.KVCacheMode.LINEAR)
    p.check(
        (p.add_matrix_multiply(x, M.NONE, y, M.TRANSPOSE), a @ b.swapaxes(1, 2)),
        (p.add_matrix_multiply(x, M.NONE, z, M.VECTOR), np.einsum("bij,bj->bi", a, v)),
        (p.add_matrix_multiply(z, M.VECTOR, z, M.VECTOR), (v * v).sum(1)),
        (p.add_einsum([x, z], "bij,bj->ib"), np.einsum("bij,bj->ib", a, v)),
        (
            p.add_attention(*heads, trt.AttentionNormalizationOp.SOFTMAX, True),
            softmax(np.where(np.tri(3), scores, -np.inf), 3) @ values,
        ),
        (masked, softmax(2 * scores, 3) @ values),
        (p.add_attention(*heads, trt.AttentionNormalizationOp.NONE, False), scores @ values),
        (
            p.add_rotary_embedding(heads[0], p.input(cos), p.input(sin), False, 0),
            np.concatenate([first * cos - second * sin, first * sin + second * cos], 3),
        ),
        (update, np.stack([q[:, :, 0], k[:, :, 0], q[:, :, 2]], 2)),
        tolerance=1e-4,
    )


def test_activations(p):
    a, alpha, beta = 3 * noise(2, 9), 0.3, 1.5
    definitions = {
        "RELU": a.clip(0),
        "SIGMOID": 1 / (1 + np.exp(-a)),
        "TANH": np.tanh(a),
        "LEAKY_RELU": np.where(a >= 0, a, alpha * a),
        "ELU": np.where(a >= 0, a, alpha * np.expm1(a)),
        "SELU": beta * np.where(a > 0, a, alpha * np.expm1(a)),
        "SOFTSIGN": a / (1 + abs(a)),
        "SOFTPLUS": alpha * np.log1p(np.exp(beta * a)),
        "CLIP": a.clip(alpha, beta),
        "HARD_SIGMOID": (alpha * a + beta).clip(0, 1),
        "SCALED_TANH": alpha * np.tanh(beta * a),
        "THRESHOLDED_RELU": np.where(a > alpha, a, 0),
        "GELU_ERF": a / 2 * (1 + np.vectorize(math.erf)(a / 2**0.5)),
        "GELU_TANH": a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3))),
    }
    x = p.input(a)
    layers = [changed(p.add_activation(x, kind), alpha=alpha, beta=beta) for kind in trt.ActivationType]
    p.check(*[(layer, definitions[layer.type.name]) for layer in layers])


def test_unary_operations(p):
    a = np.float32([-0.9, -0.5, 0, 0.3, 0.5, 1.5, 2.5, np.inf, np.nan])
    names = {"RECIP": "reciprocal", "NEG": "negative", "ROUND": "rint", "NOT": "logical_not"}
    pairs = []
    for op in trt.UnaryOperation:
        name = op.name.lower()
        name = names.get(op.name, "arc" + name[1:] if name[0] == "a" and name != "abs" else name)
        given = a > 0 if op.name == "NOT" else a if name.startswith("is") else a[:-2]
        with np.errstate(all="ignore"):
            pairs.append(
                (
                    p.add_unary(p.input(given), op),
                    (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(given),
                )
            )
    p.check(*pairs)


def test_operations_on_two_and_three_operands(p):
    a, b, i, j = abs(noise(2, 3)) + 1, noise(1, 3), np.int32([[-7, 7, -7, 6]]), np.int64([[2], [-2]])
    x, y, yes, no = p.input(a), p.input(b), p.input(a > 1.5), p.input(b > 0)
    functions = "add multiply maximum minimum subtract divide power floor_divide "
    functions += "logical_and logical_or logical_xor equal greater less"
    pairs = []
    for op, name in zip(Op, functions.split(), strict=True):
        tensors, arrays = ((yes, no), (a > 1.5, b > 0)) if "logical" in name else ((x, y), (a, b))
        pairs.append((p.add_elementwise(*tensors, op), getattr(np, name)(*arrays)))
    image, factors = abs(noise(2, 3, 2, 2)), abs(noise(3, 1, 1)) + 1
    as_integers = p.add_identity(x)
    as_integers.set_output_type(0, trt.int32)
    p.check(
        *pairs,
        (p.add_elementwise(p.input(i), p.input(j), Op.FLOOR_DIV), i // j),
        (p.add_elementwise(p.input(np.float16(b)), x, Op.SUM), np.float16(b) + a),
        (p.add_select(yes, x, y), np.where(a > 1.5, a, b)),
        (p.add_parametric_relu(p.input(-a), y), -a * b),
        (
            p.add_scale(p.input(image), trt.ScaleMode.CHANNEL, factors, 2 * factors, factors),
            (image * 2 * factors + factors) ** factors,
        ),
        (p.add_scale(p.input(image), trt.ScaleMode.ELEMENTWISE, shift=image[0]), image + image[0]),
        (p.add_scale_nd(x, trt.ScaleMode.CHANNEL, None, b, None, 1), a * b),
        (p.add_cast(x, trt.float16), np.float16(a)),
        (as_integers, np.int32(a)),
    )


def test_quantisation(p):
    a, scales = 4 * noise(3, 8), np.float32([0.01, 0.05, 0.1])
    x, one, each, blocks = (
        p.input(a),
        p.constant(scales[1]),
        p.constant(scales),
        np.tile(scales[:, None], 2) * np.float32([9, 5]),
    )

    def through(scale, dtype=trt.int8, **settings):
        quantized = changed(p.add_quantize(x, scale, dtype), **settings)
        return changed(p.add_dequantize(quantized.get_output(0), scale), **settings)

    def rounded(scale, most=127):
        return np.rint(a / scale).clip(-most - 1, most) * scale

    exact = np.float32([[6, 3, -1.5, 0, 1, -12, 4, 8]])  # FP4 values times the scales 1 and 2.
    dynamic = p.add_dynamic_quantize(p.input(exact), 1, 4, trt.fp4, trt.fp8)
    block_scales = p.add_cast(dynamic.get_output(1), trt.float32)
    p.check(
        (p.add_quantize(x, one), np.rint(a / scales[1]).clip(-128, 127)),
        (through(one), rounded(scales[1])),
        (through(each, axis=0), rounded(scales[:, None])),
        (through(p.constant(blocks), trt.int4), rounded(blocks.repeat(4, 1), 7)),
        (block_scales, [[1, 2]]),
        (p.add_dequantize(dynamic.get_output(0), block_scales.get_output(0)), exact),
    )


def test_reductions_and_norms(p):
    a, bounds = noise(2, 4, 3, 5), np.int32([[2], [5]])
    x, rows = p.input(a), a[:, 0, 0]

    def norm(shape, axes, **settings):
        scale = noise(*shape)
        return changed(p.add_normalization(x, p.constant(scale), p.constant(-scale), axes), **settings), scale

    def standard(values, axes):
        return (values - values.mean(axes, keepdims=True)) / np.sqrt(values.var(axes, keepdims=True) + 1e-5)

    grouped = standard(a.reshape(2, 2, -1), 2).reshape(a.shape)
    norms = [
        (*norm((1, 1, 3, 5), 0b1100), standard(a, (2, 3))),
        (*norm((1, 4, 1, 1), 0b1100), standard(a, (2, 3))),
        (*norm((1, 4, 1, 1), 0b0010), standard(a, 1)),
        (*norm((1, 4, 1, 1), 0b1100, num_groups=2), grouped),
    ]
    by_group, group_scale = norm((1, 2, 1, 1), 0b1100, num_groups=2)
    least = p.add_topk(x, trt.TopKOperation.MIN, 2, 0b10)
    reductions = zip(trt.ReduceOperation, (np.sum, np.prod, np.max, np.min, np.mean), strict=False)
    p.check(
        *[(p.add_reduce(x, op, 0b1010, op % 2 == 1), f(a, (1, 3), keepdims=op % 2 == 1)) for op, f in reductions],
        *[(layer, (unit - 1) * scale) for layer, scale, unit in norms],
        (by_group, (grouped - 1) * group_scale.repeat(2, 1)),
        (p.add_softmax(x), softmax(a, 1)),
        (changed(p.add_softmax(x), axes=0b1000), softmax(a, 3)),
        (
            p.add_ragged_softmax(p.input(rows), p.input(bounds)),
            softmax(np.where(np.arange(5) < bounds, rows, -np.inf), 1),
        ),
        (p.add_cumulative(x, p.constant(2, np.int32), trt.CumulativeOperation.SUM, True, False), a.cumsum(2) - a),
        (least, np.sort(a, 1)[:, :2]),
        (least.get_output(1), np.argsort(a, 1)[:, :2]),
        (p.add_non_zero(p.input(rows > 0)), np.nonzero(rows > 0)),
        tolerance=1e-4,
    )


def test_suppression(p):
    boxes = np.float32([[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [5, 5, 6, 6]]]).repeat(2, 0)
    scores = np.float32([[[0.5, 0.1], [0.6, 0.3], [0.4, 0.9]], [[0.95, 0], [0.7, 0], [0, 0]]])
    apart = np.stack([boxes, boxes[:, ::-1]], 2)

    def nms(candidates, **settings):
        layer = changed(p.add_nms(p.input(candidates), p.input(scores), p.constant(2, np.int32)), **settings)
        layer.set_input(3, p.constant(0.5, np.float32))
        layer.set_input(4, p.constant(0.2, np.float32))
        return layer

    shared = nms(boxes)
    p.check(
        (shared, [[0, 1, 2], [0, 0, 1], [0, 0, 2], [0, 1, 1], [1, 0, 0]]),
        (shared.get_output(1), 5),
        (nms(boxes, topk_box_limit=2), [[0, 1, 2], [0, 0, 1], [1, 0, 0]]),
        (nms(apart), [[0, 1, 2], [0, 0, 1], [0, 0, 2], [1, 0, 0]]),
    )


def test_making_and_rearranging_elements(p):
    a = noise(2, 3, 4, 5)
    x, Fill = p.input(a), trt.FillOperation
    ramp = p.add_fill((2, 3), Fill.LINSPACE, trt.int32)
    ramp.set_input(1, p.constant(5, np.int32))
    ramp.set_input(2, p.constant([10, 1], np.int32))
    shuffle = changed(
        p.add_shuffle(x), first_transpose=(0, 2, 3, 1), reshape_dims=(0, -1, 3), second_transpose=(2, 0, 1)
    )
    wider = p.add_unsqueeze(x, p.constant([1, -1], np.int32))
    lengths = np.int32([2, 1, 2])
    p.check(
        (shuffle, a.transpose(0, 2, 3, 1).reshape(2, -1, 3).transpose(2, 0, 1)),
        (p.add_shape(x), a.shape),
        (wider, a[:, None, ..., None]),
        (p.add_squeeze(wider.get_output(0), p.constant([1], np.int32)), a[..., None]),
        (p.add_concatenation([x, x]), np.concatenate([a, a], 1)),
        (changed(p.add_concatenation([x, p.constant(a)]), axis=3), np.concatenate([a, a], 3)),
        (p.add_padding_nd(x, (1, -1), (0, 2)), np.pad(a[..., 1:], ((0, 0), (0, 0), (1, 0), (0, 2)))),
        (changed(p.add_fill((4,), Fill.LINSPACE), alpha=1, beta=0.5), [1, 1.5, 2, 2.5]),
        (ramp, [[5, 6, 7], [15, 16, 17]]),
        (p.add_reverse_sequence(x, p.input(lengths)), np.where((lengths == 2)[:, None, None], a[::-1], a)),
    )


def test_random_fills_have_their_distributions(p):
    kinds = trt.FillOperation.RANDOM_UNIFORM, trt.FillOperation.RANDOM_NORMAL
    uniform, normal = p.build(*[changed(p.add_fill((20000,), kind), alpha=2, beta=3) for kind in kinds]).run()
    moments = [uniform.min(), uniform.max(), uniform.mean(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [2, 3, 2.5, 2, 3], atol=0.1)


def test_slices(p):
    a, Mode = noise(4, 5), trt.SampleMode
    x = p.input(a)
    modes = {Mode.WRAP: "wrap", Mode.CLAMP: "edge", Mode.REFLECT: "reflect", Mode.FILL: "constant"}
    filled = changed(p.add_slice(x, (-1,), (3,), (3,)), axes=(1,), mode=Mode.FILL)
    filled.set_input(4, p.constant(9, np.float32))
    given = p.add_slice(x, (), (), ())
    for index, values in enumerate([[3, 0], [2, 3], [-2, 2]], 1):
        given.set_input(index, p.input(np.int32(values)))
    p.check(
        (p.add_slice(x, (1, 0), (2, 3), (1, 2)), a[1:3, ::2]),
        (p.add_slice(x, (3, 2), (4, 3), (-1, 0)), a[::-1, [2, 2, 2]]),
        *[
            (changed(p.add_slice(x, (-2, -6), (7, 12), (1, 1)), mode=mode), np.pad(a, ((2, 1), (6, 1)), name))
            for mode, name in modes.items()
        ],
        (filled, np.stack([np.full(4, 9), a[:, 2], np.full(4, 9)], 1)),
        (given, a[3::-2, ::2]),
    )


def test_indexing(p):
    a, rows, places = noise(2, 3, 4), np.int32([[1, 0], [3, 3]]), np.int32([[1, 2], [0, 0]])
    x, i, along = p.input(a), p.input(rows), np.int32(np.argsort(a, 1)[:, :2])
    by_element, by_place = a.copy(), a.copy()
    np.put_along_axis(by_element, along, a[:, :2], 1)
    by_place[tuple(places.T)] = a[0, :2]
    p.check(
        (p.add_gather(x, i, 2), a[:, :, rows]),
        (changed(p.add_gather(x, i, 2), num_elementwise_dims=1), np.stack([a[n][:, rows[n]] for n in (0, 1)])),
        (changed(p.add_gather_v2(x, p.input(along), trt.GatherMode.ELEMENT), axis=1), np.sort(a, 1)[:, :2]),
        (p.add_gather_v2(x, p.input(places), trt.GatherMode.ND), a[tuple(places.T)]),
        (changed(p.add_scatter(x, p.input(along), p.input(a[:, :2]), trt.ScatterMode.ELEMENT), axis=1), by_element),
        (p.add_scatter(x, p.input(places), p.input(a[0, :2]), trt.ScatterMode.ND), by_place),
        (p.add_one_hot(i, p.constant([2, 7], np.float32), p.constant(4, np.int32), -1), 2 + 5 * np.eye(4)[rows]),
    )


def add(p, a, b, op=Op.SUM):
    return p.add_elementwise(a, b, op).get_output(0)


def test_a_loop_with_a_count_iterators_and_all_kinds_of_output(p):
    a = noise(2, 3)
    x, loop, length = p.input(a), p.add_loop(), p.constant(4, np.int32)
    loop.add_trip_limit(p.constant(3, np.int32), trt.TripLimit.COUNT)
    total = loop.add_recurrence(p.constant([0, 0], np.float32))
    following = add(p, total.get_output(0), loop.add_iterator(x, 1, reverse=True).get_output(0))
    assert following.shape == (2,)
    total.set_input(1, following)
    forwards, backwards = (loop.add_loop_output(following, kind, 1) for kind in list(trt.LoopOutput)[1:])
    forwards.set_input(1, length)
    backwards.set_input(1, p.constant(3, np.int32))
    sums = a[:, ::-1].cumsum(1)
    last = loop.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE)
    p.check((last, a.sum(1)), (forwards, np.pad(sums, ((0, 0), (0, 1)))), (backwards, sums[:, ::-1]))


def test_a_conditional_inside_a_while_loop_counts_the_steps_of_collatz(p):
    start, loop, branch = p.input(np.int32(6)), p.add_loop(), p.add_if_conditional()
    zero, one, two, three = (p.constant(value, np.int32) for value in range(4))
    number, steps = loop.add_recurrence(start), loop.add_recurrence(zero)
    n = number.get_output(0)
    loop.add_trip_limit(add(p, n, one, Op.GREATER), trt.TripLimit.WHILE)
    branch.set_condition(add(p, add(p, add(p, n, two, Op.FLOOR_DIV), two, Op.PROD), n, Op.EQUAL))
    inner = branch.add_input(n).get_output(0)
    number.set_input(
        1, branch.add_output(add(p, inner, two, Op.DIV), add(p, add(p, inner, three, Op.PROD), one)).get_output(0)
    )
    steps.set_input(1, add(p, steps.get_output(0), one))
    p.build(loop.add_loop_output(steps.get_output(0), trt.LoopOutput.LAST_VALUE))
    assert [p.run(x0=np.array(first, np.int32))[0] for first in (6, 1, 27)] == [8, 0, 111]


def test_nested_loops(p):
    a = noise(3, 4)
    outer, inner = p.add_loop(), p.add_loop()
    outer.add_trip_limit(p.constant(3, np.int32), trt.TripLimit.COUNT)
    inner.add_trip_limit(p.constant(4, np.int32), trt.TripLimit.COUNT)
    element = inner.add_iterator(outer.add_iterator(p.input(a)).get_output(0)).get_output(0)
    total = inner.add_recurrence(p.constant(0, np.float32))
    total.set_input(1, add(p, total.get_output(0), element))
    row_sum = inner.add_loop_output(total.get_output(0), trt.LoopOutput.LAST_VALUE).get_output(0)
    p.check((outer.add_loop_output(row_sum, trt.LoopOutput.CONCATENATE), a.sum(1)))


def test_shapes_follow_each_change(p):
    x = p.input(noise(1, 3, 8, 8))
    conv = p.add_convolution_nd(x, 2, (3, 3), noise(2, 3, 3, 3))
    flat = changed(p.add_shuffle(conv.get_output(0)), reshape_dims=(0, -1))
    y = flat.get_output(0)
    assert y.shape == (1, 72)
    conv.stride_nd = (2, 2)
    assert y.shape == (1, 18)
    x.shape = (-1, 3, 4, 4)
    assert y.shape == (-1, 2)
    conv.num_output_maps = 5
    assert not y.shape
    assert '[Convolution]": its KERNEL has 54 values, but must have the shape (5, 3, 3, 3)' in p.logger.text
    flat.set_input(0, x)
    assert y.shape == (-1, 48)


def test_a_long_chain_has_its_shapes_all_along(p):
    x, count = p.input(np.float32([[1, 2]])), 5000
    for _ in range(count):
        x = changed(p.add_shuffle(x), first_transpose=(1, 0)).get_output(0)
        assert x.shape in ((1, 2), (2, 1))
    p.check((x, [[1, 2]]))


def test_shape_tensors_and_shape_inputs(p):
    a = noise(4, 6)
    x, wanted = p.input(a, (-1, 6)), p.input(np.int32([-1, 3]))
    half = add(p, p.add_shape(x).get_output(0), p.constant([1, 2], np.int32), Op.FLOOR_DIV)
    left = p.add_slice(x, (0, 0), (0, 0), (1, 1))
    left.set_input(2, half)
    shuffle = p.add_shuffle(x)
    shuffle.set_input(1, wanted)
    assert left.get_output(0).shape == (-1, 3)
    assert (wanted.is_shape_tensor, half.is_shape_tensor, x.is_shape_tensor) == (True, True, False)
    profile = p.builder.create_optimization_profile()
    profile.set_shape("x0", (1, 6), (4, 6), (4, 6))
    profile.set_shape_input("x1", [-1, 2], [-1, 3], [-1, 8])
    p.config.add_optimization_profile(profile)
    p.check((left, a[:, :3]), (shuffle, a.reshape(8, 3)))
    assert (p.engine.is_shape_inference_io("x1"), p.engine.get_tensor_shape("x1")) == (True, (2,))
    assert p.engine.get_tensor_profile_values(0, "x1") == [[-1, 2], [-1, 3], [-1, 8]]
    values = np.int32([-1, 8])
    p.context.set_tensor_address("x1", values.ctypes.data)
    assert p.context.get_tensor_shape(shuffle.get_output(0).name) == (3, 8)
    values[1] = 12
    assert not p.context.execute_async_v3(0)
    assert "is given the values (-1, 12), but the profile is for (-1, 2) to (-1, 8)" in p.logger.text


def test_an_assertion_stops_a_run_with_its_message(p):
    x = p.input(noise(3), (-1,))
    p.add_assertion(add(p, p.add_shape(x).get_output(0), p.constant([2]), Op.GREATER), "at least three")
    p.check((p.add_identity(x), noise(3)))
    with pytest.raises(AssertionError, match="at least three"):
        p.run(x0=noise(2))


def test_layers_that_do_not_fit_are_named_with_the_cause(p):
    x = p.input(noise(2, 3))
    assert '"cut": it takes 4 elements from 0 in steps of 1, but axis 1 has 3' in p.fails(
        changed(p.add_slice(x, (0, 0), (2, 4), (1, 1)), name="cut")
    )
    p = Program(1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    assert "must have one type" in p.fails(p.add_elementwise(p.input(noise(2)), p.input(np.float16(noise(2))), Op.SUM))
    p = Program()
    first = p.add_identity(p.input(noise(2)))
    first.set_input(0, p.add_identity(first.get_output(0)).get_output(0))
    assert "depends on itself" in p.fails(first)


def test_a_layer_keeps_its_own_precision(p):
    x = p.input(np.float32([[2049, 1]]))  # FP16 has only even numbers there.
    exact, folded = p.add_reduce(x, trt.ReduceOperation.MAX, 2, False), p.add_identity(x)
    exact.precision = folded.precision = trt.float32
    rounded = changed(p.add_elementwise(x, x, Op.SUM), precision=trt.float16)
    p.config.set_flag(trt.BuilderFlag.FP16)
    p.check((exact, [2049]), (folded, [[2049, 1]]), (rounded, [[4096, 2]]), tolerance=0)


def add_rnn(p, x, steps, module, op):
    """With the weights of one of PyTorch's."""
    gates = {"LSTM": "INPUT FORGET CELL OUTPUT", "GRU": "RESET UPDATE HIDDEN"}.get(op, "INPUT").split()
    layer = p.add_rnn_v2(x, module.num_layers, module.hidden_size, steps, trt.RNNOperation[op])
    layer.direction = trt.RNNDirection(int(module.bidirectional))
    for index, parameters in enumerate(module.all_weights):
        for kind, parameter in enumerate(parameters):
            give = layer.set_weights_for_gate if kind < 2 else layer.set_bias_for_gate
            for gate, part in zip(gates, np.split(parameter.detach().numpy(), len(gates)), strict=True):
                give(index, trt.RNNGateType[gate], kind % 2 == 0, part)
    return layer


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RELU", "TANH"])
def test_an_rnn_layer_with_first_states_and_lengths(p, op):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    directions = 1 if op == "RELU" else 2
    settings = {"num_layers": 2, "bidirectional": directions == 2, "batch_first": True}
    if op in ("RELU", "TANH"):
        module = torch.nn.RNN(3, 5, nonlinearity=op.lower(), **settings)
    else:
        module = getattr(torch.nn, op)(3, 5, **settings)
    x, lengths, states = noise(2, 4, 3), np.int32([4, 2]), noise(2, 2, 2 * directions, 5)[: 1 + (op == "LSTM")]
    layer = add_rnn(p, p.input(x), 4, module, op)
    layer.seq_lengths, layer.hidden_state = p.input(lengths), p.input(states[0])
    if op == "LSTM":
        layer.cell_state = p.input(states[1])

    rnn = torch.nn.utils.rnn
    first = tuple(torch.tensor(states).transpose(1, 2))
    with torch.no_grad():
        y, last = module(rnn.pack_padded_sequence(torch.tensor(x), lengths, True), first if op == "LSTM" else first[0])
    wanted = [
        rnn.pad_packed_sequence(y, True)[0],
        *(each.transpose(0, 1) for each in (last if op == "LSTM" else [last])),
    ]
    p.check(*((layer.get_output(index), each.numpy()) for index, each in enumerate(wanted)))


def test_an_rnn_layer_that_skips_its_input_under_an_implicit_batch():
    p, x, r = Program(0), noise(3, 1, 4, 2), noise(2, 2)
    p.builder.max_batch_size = 3
    layer = p.add_rnn_v2(p.add_input("x", trt.float32, (1, 4, 2)), 1, 2, 4, trt.RNNOperation.TANH)
    layer.input_mode = trt.RNNInputMode.SKIP
    assert (layer.get_output(0).shape, layer.get_output(1).shape) == ((1, 4, 2), (1, 1, 2))
    assert "its R0 of gate 0 has 0 values" in p.fails(layer)
    layer.set_weights_for_gate(0, trt.RNNGateType.INPUT, False, r)
    result, state = np.zeros_like(x), np.zeros((3, 1, 2))
    assert p.build().context.execute(3, [x.ctypes.data, result.ctypes.data]), p.logger.text
    for step in range(4):
        state = np.tanh(x[:, :, step] + state @ r.T)
        np.testing.assert_allclose(result[:, :, step], state, atol=1e-5)


def test_a_network_without_flags_that_looks_old_has_an_implicit_batch(functional):
    p, a, w, table = Program(0), noise(3, 2, 4, 4), noise(5, 2, 3, 3), noise(1, 2, 2)
    features = p.add_convolution(p.add_input("x", trt.float32, (2, 4, 4)), 5, (3, 3), w).get_output(0)
    joined = p.add_concatenation([features, p.constant(table)]).get_output(0)
    flat = changed(
        p.add_shuffle(p.add_slice(joined, (1, 0, 0), (5, 2, 2), (1, 1, 1)).get_output(0)), reshape_dims=(5, -1)
    )
    y = p.add_gather(p.add_softmax(flat.get_output(0)).get_output(0), p.constant([3, 0], np.int32), 1).get_output(0)
    assert (p.has_implicit_batch_dimension, joined.shape, y.shape) == (True, (6, 2, 2), (5, 2))
    p.builder.max_batch_size = 4
    result = np.zeros((3, 5, 2), np.float32)
    assert p.build(y).context.execute(3, [a.ctypes.data, result.ctypes.data]), p.logger.text
    wanted = np.concatenate([functional("conv2d", a, w), table[None].repeat(3, 0)], 1)[:, 1:].reshape(3, 5, 4)
    np.testing.assert_allclose(result, softmax(wanted, 1)[..., [3, 0]], atol=1e-5)

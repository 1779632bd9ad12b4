"""The moves that grow a random model. Each takes an f32 tensor and returns the name of another.

Several spell a layer out as exporters do, since that is what the passes have to see through.
"""

import math

import numpy as np
from onnx import TensorProto, helper

from .draft import Draft, fixed, require

MOVES = []
TO_THE_END = np.iinfo(np.int64).max


def move(weight=1, keeps_exact=False):
    def register(function):
        function.keeps_exact = keeps_exact
        MOVES.extend([function] * weight)
        return function

    return register


def random_model(seed):
    """A model, and for each run its inputs and the outputs that ONNX Runtime gives."""
    d = Draft(seed)
    sizes = [(2, 3), (3, 1), (5, 8), (9, 4), *map(fixed, [1, 2, 3, 4, 4, 6, 8, 8, 16, 17])]
    d.tensors.append(d.input([d.pick(sizes) for _ in range(d.pick([1, 2, 3, 3, 4, 4, 4]))]))
    wanted = d.between(3, 12)
    for _ in range(wanted * 6):
        if len(d.tensors) < wanted:
            d.try_move(d.pick(MOVES), d.pick(d.tensors) if d.one_in(5) else d.tensors[-1])
    return d.finish([tensor for tensor in d.tensors[1:-1] if d.one_in(8)] + d.tensors[-1:])


def broadcast_partner(d, x):
    shape = [fixed(1) if d.one_in(2) else size for size in x.shape]
    return d.partner(x.shape if d.one_in(3) else shape[d.between(0, x.rank) :])


# ---- Arithmetic


@move(weight=4)
def activation(d, x):
    plain = "Relu Relu Sigmoid Tanh Erf Gelu Elu Selu Celu LeakyRelu HardSigmoid HardSwish Softplus Softsign Mish"
    return d.op(d.pick([*plain.split(), "Neg", "Abs", "Sin", "Atan", "Exp"]), x)


@move(weight=2)
def spelled_activation(d, x):
    match d.between(0, 4):
        case 0:
            erf = d.op("Erf", d.op("Div", x, d.constant(d.pick([math.sqrt(2), math.sqrt(2), 1.5]))))
            return d.op("Mul", d.op("Mul", x, d.op("Add", erf, d.constant(1))), d.constant(0.5))
        case 1:
            cubic = d.op("Add", x, d.op("Mul", d.op("Pow", x, d.constant(3)), d.constant(d.pick([0.044715, 0.05]))))
            tanh = d.op("Tanh", d.op("Mul", cubic, d.constant(math.sqrt(2 / math.pi))))
            return d.op("Mul", d.op("Mul", x, d.constant(0.5)), d.op("Add", tanh, d.constant(1)))
        case 2:
            return d.op("Mul", x, d.op("Sigmoid", x))
        case 3:
            return d.op("PRelu", x, broadcast_partner(d, x))
    return d.op("Clip", x, d.pick(["", d.constant(0), d.constant(-0.5)]), d.constant(0.75))


@move(weight=5)
def arithmetic(d, x):
    other = d.constant(d.pick([0, 1, -1, 0.5, 2])) if d.one_in(4) else broadcast_partner(d, x)
    if d.one_in(8):
        return d.op("Div", x, d.op("Add", d.op("Abs", other), d.constant(1)))
    operands = (x, other) if d.one_in(2) else (other, x)
    return d.op(d.pick(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Mean"]), *operands)


@move(weight=2, keeps_exact=True)
def jump(d, x):
    require(x.is_exact)
    scaled = d.op("Mul", x, d.constant(4))
    match d.between(0, 4):
        case 0:
            return d.op(d.pick(["Floor", "Ceil", "Round", "Sign"]), scaled)
        case 1:
            whole = d.op("Cast", scaled, to=d.pick([TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL]))
        case 2:
            last = d.between(0, 1)
            whole = d.op(
                d.pick(["ArgMax", "ArgMin"]), x, axis=d.axis(x), keepdims=d.between(0, 1), select_last_index=last
            )
        case 3:
            whole = d.op("Mod", d.op("Cast", scaled, to=TensorProto.INT64), d.ints(d.pick([3, -2])))
        case _:
            return d.op("Where", d.op("Greater", x, d.constant(0)), x, d.constant(-2))
    return d.op("Cast", whole, to=TensorProto.FLOAT)


# ---- Movement


@move(weight=4, keeps_exact=True)
def transpose(d, x):
    require(x.rank > 1)
    return d.op("Transpose", x, perm=[int(axis) for axis in d.random.permutation(x.rank)])


@move(weight=4, keeps_exact=True)
def reshape(d, x):
    axis = d.pick(range(x.rank))
    sizes = [d.size(x, other) for other in range(x.rank)]
    match d.between(0, 4):
        case 0:
            return d.op("Flatten", x, axis=axis)
        case 1:
            return d.op("Unsqueeze", x, d.ints([d.axis(x)]))
        case 2:
            sizes[axis : axis + 2] = [d.ints([-1])]
        case 3:
            sizes[axis : axis + 1] = [d.ints(d.pick([[2, -1], [-1, 2], [-1, 4]]))]
        case _:
            sizes = [sizes[other] for other in d.random.permutation(x.rank)]
    return d.op("Reshape", x, d.op("Concat", *sizes, axis=0))


@move(weight=2, keeps_exact=True)
def cut(d, x):
    if d.one_in(4):
        return d.pick(d.op("Split", x, axis=d.axis(x), num_outputs=2, outputs=2))
    start, end, step = d.pick(
        [(1, TO_THE_END, 1), (0, -1, 1), (0, 3, 1), (-2, 99, 1), (1, 99, 2), (-1, -99, -1), (4, 0, -2)]
    )
    return d.op("Slice", x, d.ints([start]), d.ints([end]), d.ints([d.axis(x)]), d.ints([step]))


@move(weight=2, keeps_exact=True)
def pad(d, x):
    require(x.rank > 0)
    mode = d.pick(["constant", "constant", "edge", "reflect", "wrap"])
    most = [min(2, min(size) - 1) if mode in ("reflect", "wrap") else 2 for size in x.shape] * 2
    amounts = [d.between(0, limit) if d.one_in(2) else 0 for limit in most]
    return d.op("Pad", x, d.ints(amounts), d.constant(d.pick([0, 0, 0.5])), mode=mode)


@move(keeps_exact=True)
def repeat(d, x):
    if d.one_in(2):
        return d.op("Tile", x, d.ints([d.pick([1, 1, 2, 3]) for _ in range(x.rank)]))
    return d.op("Expand", x, d.op("Shape", d.input([d.pick([(2, 3), fixed(2)]), *x.shape])))


@move(weight=2)
def concatenate(d, x):
    axis = d.axis(x)
    shape = x.shape
    shape[axis] = d.pick([shape[axis], fixed(1), fixed(4), (2, 3)])
    parts = [x, *(d.partner(shape) for _ in range(d.between(1, 2)))]
    return d.op("Concat", *(parts if d.one_in(2) else reversed(parts)), axis=axis)


@move(weight=2, keeps_exact=True)
def gather(d, x):
    axis = d.axis(x)
    least = min(x.shape[axis])
    if d.one_in(3):
        shape = [min(size) for size in x.shape]
        return d.op("GatherElements", x, d.ints(d.random.integers(-least, least, shape)), axis=axis)
    return d.op("Gather", x, d.ints(d.random.integers(-least, least, d.pick([(), (3,), (2, 2)]))), axis=axis)


@move(keeps_exact=True)
def rearrange(d, x):
    match d.between(0, 3):
        case 0:
            return d.op("DepthToSpace", x, blocksize=2, mode=d.pick(["DCR", "CRD"]))
        case 1:
            return d.op("SpaceToDepth", x, blocksize=2)
        case 2:
            return d.op("Trilu", x, d.ints(d.between(-1, 1)), upper=d.between(0, 1))
    return d.op("TopK", x, d.ints([d.between(1, 3)]), axis=d.axis(x), largest=d.between(0, 1), outputs=2)[0]


@move(keeps_exact=True)
def size_from_data(d, x):
    axis = d.axis(x)
    keep = d.op("Greater", d.input([x.shape[axis]]), d.constant(-0.5))
    if d.one_in(2):
        return d.op("Compress", x, keep, axis=axis)
    return d.op("Gather", x, d.op("Squeeze", d.op("NonZero", keep), d.ints([0])), axis=axis)


@move()
def branch(d, x):
    def subgraph(kind):
        output = helper.make_tensor_value_info(d.name(), TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, [x.name], [output.name])], kind, [], [output])

    condition = (
        d.op("Greater", d.input([]), d.constant(0)) if d.one_in(2) else d.op("Less", d.size(x, d.axis(x)), d.ints(4))
    )
    return d.op("If", condition, then_branch=subgraph("Tanh"), else_branch=subgraph("Identity"))


# ---- Reductions and norms


@move(weight=3)
def reduce(d, x):
    if d.one_in(6):
        return d.op("CumSum", x, d.ints(d.axis(x)), exclusive=d.between(0, 1), reverse=d.between(0, 1))
    kind = "Reduce" + d.pick(["Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare"])
    if d.one_in(2):
        return d.op(d.pick(["Sub", "Mul"]), x, d.op(kind, x, d.ints(d.axes(x))))
    return d.op(kind, x, d.ints(d.axes(x)), keepdims=d.between(0, 1))


@move(weight=3)
def normalise(d, x):
    kind = d.pick(["Softmax", "LogSoftmax", "LayerNormalization", "InstanceNormalization", "BatchNormalization", "LRN"])
    if kind.endswith("Softmax"):
        return d.op(kind, x, axis=d.axis(x))
    if kind == "LRN":
        return d.op(kind, x, size=3, alpha=0.5)
    size = x.fixed_size(-1 if kind == "LayerNormalization" else 1)
    statistics = [d.weight(size), d.weight(size, low=0.5)] if kind == "BatchNormalization" else []
    return d.op(kind, x, d.weight(size), d.weight(size), *statistics, epsilon=0.25)


@move()
def spelled_norm(d, x):
    axes = d.ints(d.axes(x) if d.one_in(2) else [d.axis(x)])
    centred = d.op("Sub", x, d.op("ReduceMean", x, axes)) if d.one_in(2) else x
    variance = d.op("ReduceMean", d.op("Pow", centred, d.constant(2)), d.ints([-1]) if d.one_in(5) else axes)
    return d.op("Div", centred, d.op("Sqrt", d.op("Add", variance, d.constant(0.25))))


# ---- Products


def linear(d, x, depth, columns):
    product = d.op("MatMul", x, d.weight(depth, columns, low=-(depth**-0.5), high=depth**-0.5))
    return product if d.one_in(3) else d.op("Add", product, d.weight(columns))


@move(weight=4)
def matmul(d, x):
    require(x.rank > 0)
    columns = d.pick([1, 4, 7, 8, 16])
    match d.between(0, 4):
        case 0:
            other = d.partner([*x.shape[d.between(0, x.rank) : -2], x.shape[-1], d.pick([fixed(columns), (5, 8)])])
            return d.op("MatMul", x, other)
        case 1:
            weight = d.weight(columns, x.fixed_size(-1))
            return d.op(
                "Gemm", x, weight, d.weight(columns), transB=1, alpha=d.pick([1.0, 0.5]), beta=d.pick([1.0, 2.0])
            )
        case 2:
            gate = d.op("Sigmoid", linear(d, x, x.fixed_size(-1), columns))
            return d.op("Mul", gate, linear(d, x, x.fixed_size(-1), columns))
    return linear(d, x, x.fixed_size(-1), columns)


@move(weight=2)
def spelled_attention(d, x):
    require(x.rank == 3)
    heads, depth = d.pick([1, 2, 3]), d.pick([2, 4, 16])

    def project(order):
        split = d.op("Reshape", linear(d, x, x.fixed_size(2), heads * depth), d.ints([0, 0, heads, depth]))
        return d.op("Transpose", split, perm=order)

    q, k, v = project([0, 2, 1, 3]), project([0, 2, 3, 1]), project([0, 2, 1, 3])
    if d.one_in(2):
        scores = d.op("Div", d.op("MatMul", q, k), d.constant(depth**0.5))
    else:
        scores = d.op("MatMul", *(d.op("Mul", side, d.constant(depth**-0.25)) for side in (q, k)))
    mask_shape = d.pick([[x.shape[0], fixed(1), fixed(1), x.shape[1]], [x.shape[1], x.shape[1]]])
    if d.one_in(2):
        scores = d.op("Add", scores, d.input(mask_shape))
    elif d.one_in(2):
        hidden = d.constant(d.pick([-1e4, np.finfo(np.float32).min]))
        scores = d.op("Where", d.op("Less", d.input(mask_shape), d.constant(0)), scores, hidden)
    mixed = d.op("MatMul", d.op("Softmax", scores, axis=d.pick([-1, -1, -1, 2])), v)
    return d.op("Reshape", d.op("Transpose", mixed, perm=[0, 2, 1, 3]), d.ints([0, 0, -1]))


# ---- Extremes. What is large is a power of two times a small whole number, so that it is computed without rounding.


def spoilt_where_masked(d, x, axis):
    """Puts NaN or an infinity in some places along an axis of the input `x`, and gives a vector of the others."""
    mask = d.input([x.shape[axis]])
    for values, kept in zip(x.values, mask.values, strict=True):
        np.moveaxis(values, axis, 0)[kept < 0] = d.pick([np.nan, np.inf, -np.inf, 1e30])
    return d.op("GreaterOrEqual", mask, d.constant(0))


@move(weight=3)
def extreme_attention(d, x):
    require(x.rank >= 2)
    size = 2.0 ** d.pick([0, 4, 16, 50])
    queries, keys = d.pick([x.shape[-2], fixed(3)]), x.shape[-2]
    q, k = (
        d.input([*x.shape[:-2], *matrix], lambda values: size * np.round(2 * values))
        for matrix in ([queries, fixed(4)], [fixed(4), keys])
    )
    scores = d.op("Mul", d.op("MatMul", q, k), d.constant(0.5))
    fills = [-1e4, -1e9, np.finfo(np.float32).min, -np.inf]
    if d.one_in(2):
        scores = d.op("Where", spoilt_where_masked(d, k, -1), scores, d.constant(d.pick(fills)))
    if d.one_in(2):
        ones = d.op("Expand", d.constant(1), d.op("Concat", d.size(q, -2), d.size(k, -1), axis=0))
        future = d.op("Cast", d.op("Trilu", ones, d.ints(1)), to=TensorProto.BOOL)
        whole_rows = d.op("Less", d.input([queries, fixed(1)]), d.constant(0))
        scores = d.op("Where", d.pick([future, whole_rows]), d.constant(d.pick(fills)), scores)
    if d.one_in(2):
        fill = d.pick(fills)
        scores = d.op("Add", scores, d.input([keys], lambda values: np.where(values < 0, fill, 0)))
    weights = d.op("Softmax", scores)
    if d.one_in(2):
        weights = d.op("Where", d.op("IsNaN", weights), d.constant(0), weights)
    return d.op("MatMul", weights, x)


@move(weight=2)
def masked_garbage(d, x):
    require(x.rank > 1)
    garbage = d.input(x.shape)
    kept = d.op("Unsqueeze", spoilt_where_masked(d, garbage, -2), d.ints([1]))
    mixed = d.op(d.pick(["Add", "Mul"]), x, garbage)
    if d.one_in(2):
        mixed = linear(d, mixed, x.fixed_size(-1), d.pick([1, 4, 16]))
    return d.op("Where", kept, d.op("Mul", mixed, d.constant(d.pick([0, 1, 0.5]))), d.constant(d.pick([0, 1])))


@move()
def extreme_scales(d, x):
    factor = 2.0 ** d.pick([-80, -30, 30, 80])
    weight = d.weight(x.fixed_size(-1), 4, low=-factor, high=factor)
    product = d.op("MatMul", d.op("Div", x, d.constant(factor)), weight)
    return d.op("Div", d.op("Abs", d.op("Mul", product, d.constant(factor))), d.constant(factor))


@move()
def long_window(d, x):
    """Over an open length, which must be far more than the builder would guess unaided."""
    taps, hop = d.pick([200, 400, 512]), d.pick([64, 160])
    length = (taps + d.between(0, 400), taps + d.between(401, 800))
    if d.one_in(2):
        frames = d.op("Conv", d.input([fixed(1), fixed(1), length]), d.weight(4, 1, taps), strides=[hop])
    else:
        frames = d.op("STFT", d.input([fixed(1), length, fixed(1)]), d.ints(hop), d.weight(taps))
    return d.op("Add", x, d.op("ReduceMean", frames, keepdims=0))


# ---- Windows


def window(d, x, can_dilate=True):
    require(3 <= x.rank <= 5)
    kernel = [d.pick([1, 2, 3, 3]) for _ in x.shape[2:]] if d.one_in(2) else [d.pick([1, 3])] * (x.rank - 2)
    attributes = {"kernel_shape": kernel, "strides": [d.pick([1, 1, 2]) for _ in kernel]}
    if d.one_in(6):
        return attributes | {"auto_pad": d.pick(["SAME_UPPER", "SAME_LOWER"])}
    dilations = [d.pick([1, 1, 1, 2]) if can_dilate else 1 for _ in kernel]
    pads = [d.between(0, size - 1) for size in kernel * 2]
    for axis, sizes in enumerate(x.shape[2:]):
        require(min(sizes) + pads[axis] + pads[axis + len(kernel)] > (kernel[axis] - 1) * dilations[axis])
    return attributes | {"dilations": dilations, "pads": pads}


@move(weight=6)
def convolve(d, x):
    channels = x.fixed_size(1)
    group = d.pick([1, 1, 1, 2, channels])
    require(channels % group == 0)
    attributes = window(d, x)
    outputs = group * d.pick([1, 2, 4, 16])
    bound = (channels // group * math.prod(attributes["kernel_shape"])) ** -0.5
    is_transposed = d.one_in(5)
    leading = (channels, outputs // group) if is_transposed else (outputs, channels // group)
    weights = [d.weight(*leading, *attributes["kernel_shape"], low=-bound, high=bound)]
    weights += [] if d.one_in(3) else [d.weight(outputs)]
    y = d.op("ConvTranspose" if is_transposed else "Conv", x, *weights, group=group, **attributes)
    if d.one_in(3):
        y = d.op("BatchNormalization", y, *(d.weight(outputs) for _ in range(3)), d.weight(outputs, low=0.5))
    return y


@move(weight=2)
def pool(d, x):
    if d.one_in(5):
        return d.op(d.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
    attributes = window(d, x, can_dilate=False)
    if "pads" in attributes:
        attributes["ceil_mode"] = d.between(0, 1)
    if d.one_in(2):
        return d.op("MaxPool", x, **attributes)
    return d.op("AveragePool", x, count_include_pad=d.between(0, 1), **attributes)


@move()
def resize(d, x):
    require(x.rank == 4)
    scales = [1, 1, d.pick([1, 2, 2, 0.5]), d.pick([2, 2, 4, 0.5])]
    mode = d.pick(["nearest", "linear", "cubic"])
    transformation = d.pick(
        ["half_pixel", "asymmetric", "align_corners" if mode != "nearest" else "pytorch_half_pixel"]
    )
    return d.op("Resize", x, "", d.constant(scales), mode=mode, coordinate_transformation_mode=transformation)

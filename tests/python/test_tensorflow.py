"""TensorFlow's operators against NumPy and PyTorch, the forms of its graphs, UFF, and files that are neither."""

import json

import numpy as np
import pytest
from legacy import assert_close, build, error_of, normal, run, wire
from uff_writer import Uff

torch = pytest.importorskip("torch")
functional = torch.nn.functional

X = normal(2, 6, 8, 4)
FIRST = torch.from_numpy(X).permute(0, 3, 1, 2)


def last(y):
    return y.permute(0, 2, 3, 1).numpy()


def attribute(value):
    if isinstance(value, list):
        return f"list {{ i: {value} }}"
    if isinstance(value, str):
        return value if ":" in value else f's: "{value}"'
    return f"{ {bool: 'b', int: 'i', float: 'f'}[type(value)] }: {value}"


def node(name, op, *inputs, **attributes):
    entries = " ".join(f'attr {{ key: "{key}" value {{ {attribute(value)} }} }}' for key, value in attributes.items())
    return f'node {{ name: "{name}" op: "{op}" input: {json.dumps(inputs)} {entries} }}\n'


def const(name, value, *inputs, shape=None):
    value = np.asarray(value)
    dtype, key = {"f": ("FLOAT", "float"), "i": ("INT32", "int"), "b": ("BOOL", "bool")}[value.dtype.kind]
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape or value.shape)
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims} }} {key}_val: {value.ravel().tolist()} }}"
    return node(name, "Const", *inputs, value=tensor)


INPUT = node("x", "Placeholder", dtype="type: DT_FLOAT")


def one_node(op, operands, attributes):
    names = [each if isinstance(each, str) else f"c{i}" for i, each in enumerate(operands)]
    constants = [const(name, each) for name, each in zip(names, operands, strict=True) if name != "x"]
    return node("y", op, *names, **attributes) + "".join(constants) + INPUT


W = normal(3, 3, 4, 2)
FILTERS = torch.from_numpy(W).permute(3, 2, 0, 1)
PADS = [[0, 0], [1, 2], [3, 0], [0, 0]]
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
HALVING = {"ksize": [1, 3, 3, 1]} | STRIDED
AVERAGED = last(functional.avg_pool2d(FIRST, 3, 2, ceil_mode=True))
DEPTHWISE = last(functional.conv2d(FIRST, FILTERS.transpose(0, 1).reshape(8, 1, 3, 3), groups=4))
SPREAD = last(functional.conv_transpose2d(FIRST, torch.from_numpy(normal(3, 3, 2, 4)).permute(3, 2, 0, 1), stride=2))
SPREAD_IN_GROUPS = last(
    functional.conv_transpose2d(FIRST, torch.from_numpy(normal(3, 3, 3, 4)).permute(3, 2, 0, 1), groups=2)
)
NORMALISED = last(functional.local_response_norm(FIRST, 3, 3 * 0.5, 0.5, 1))

OPERATORS = [
    ("Selu", ["x"], {}, functional.selu(torch.from_numpy(X))),
    ("LogSoftmax", ["x"], {}, torch.from_numpy(X).log_softmax(-1)),
    ("FloorMod", ["x", -0.75], {}, X % -0.75),
    ("TruncateDiv", ["x", -0.75], {}, np.trunc(X / np.float32(-0.75))),
    ("TruncateDiv", [[7, -7], 2], {}, [3, -3]),
    ("FloorDiv", [[7, -7, -(2**31)], 3], {}, [2, -3, -(2**31) // 3]),
    ("ClipByValue", ["x", 1.0, -1.0], {}, np.ones(X.shape)),
    ("FakeQuantWithMinMaxVars", ["x", 0.0, 0.0], {}, np.zeros(X.shape)),
    ("Cast", ["x"], {"DstT": "type: DT_HALF", "Truncate": True}, (X.view("u4") >> 13 << 13).view("f4").astype("f2")),
    ("Select", [[True, False], "x", np.zeros(X.shape)], {}, X * np.reshape([1, 0], (2, 1, 1, 1))),
    ("Max", ["x", [-1, 1, 3]], {}, X.max((1, 3))),
    ("ArgMin", ["x", 2], {}, X.argmin(2)),
    ("Cumsum", ["x", 1], {"exclusive": True, "reverse": True}, X[:, ::-1].cumsum(1)[:, ::-1] - X),
    ("Einsum", ["x", normal(4, 3)], {"equation": "abcd,de->aebc"}, np.einsum("abcd,de->aebc", X, normal(4, 3))),
    (
        "CropAndResize",
        ["x", [[0, 0, 1, 1.0], [2, 2, 3, 3]], [1, 0], [9, 5]],
        {"extrapolation_value": 7.0},
        [last(functional.interpolate(FIRST, (9, 5), None, "bilinear", True))[1], np.full((9, 5, 4), 7)],
    ),
    ("TopKV2", ["x", 2], {}, -np.sort(-X)[..., :2]),
    ("BatchMatMulV2", ["x", "x"], {"adj_x": True}, X.swapaxes(2, 3) @ X),
    ("MirrorPad", ["x", PADS], {"mode": "REFLECT"}, np.pad(X, PADS, "reflect")),
    ("MirrorPad", ["x", PADS], {"mode": "SYMMETRIC"}, np.pad(X, PADS, "symmetric")),
    ("Tile", ["x", [2, 1, 1, 3]], {}, np.tile(X, (2, 1, 1, 3))),
    ("SplitV", ["x", [-1, 2], 1], {}, X[:, :4]),
    ("Unpack", ["x"], {"num": 6, "axis": 1}, X[:, 0]),
    ("Concat", [-1, "x", "x"], {}, np.concatenate([X, X], -1)),
    (
        "StridedSlice",
        ["x", [0, -2, 0, 9], [0, -9, 0, 0], [1, -3, 1, -1]],
        {"ellipsis_mask": 1, "new_axis_mask": 4, "end_mask": 8},
        X[..., -2:-9:-3, None, 9::-1],
    ),
    ("StridedSlice", ["x", [-1, 1], [0, 99], [1, 2]], {"shrink_axis_mask": 1}, X[-1, 1:99:2]),
    ("GatherV2", ["x", [[7, 0], [1, 1]], 2], {"batch_dims": 1}, np.stack([X[0][:, [7, 0]], X[1][:, [1, 1]]])),
    ("GatherNd", ["x", [[1, 5], [0, 2]]], {}, X[[1, 0], [5, 2]]),
    ("SpaceToDepth", ["x"], {"block_size": 2}, X.reshape(2, 3, 2, 4, 2, 4).swapaxes(2, 3).reshape(2, 3, 4, 16)),
    ("DepthToSpace", ["x"], {"block_size": 2}, last(functional.pixel_shuffle(FIRST, 2))),
    (
        "Conv2D",
        ["x", W],
        {"padding": "EXPLICIT", "explicit_paddings": np.ravel(PADS).tolist(), "dilations": [1, 2, 1, 1]},
        last(functional.conv2d(functional.pad(FIRST, (3, 0, 1, 2)), FILTERS, dilation=(2, 1))),
    ),
    ("DepthwiseConv2dNative", ["x", W], {"padding": "VALID"}, DEPTHWISE),
    ("Conv2DBackpropInput", [[2, 12, 16, 2], normal(3, 3, 2, 4), "x"], STRIDED, SPREAD[:, :12, :16]),
    ("Conv2DBackpropInput", [[2, 8, 10, 6], normal(3, 3, 3, 4), "x"], {"padding": "VALID"}, SPREAD_IN_GROUPS),
    ("AvgPool", ["x"], HALVING, AVERAGED),
    ("LRN", ["x"], {"depth_radius": 1, "alpha": 0.5}, NORMALISED),
    (
        "ResizeBilinear",
        ["x", [9, 5]],
        {"half_pixel_centers": True},
        last(functional.interpolate(FIRST, (9, 5), None, "bilinear")),
    ),
    (
        "ResizeBilinear",
        ["x", [9, 5]],
        {"align_corners": True},
        last(functional.interpolate(FIRST, (9, 5), None, "bilinear", True)),
    ),
    ("ResizeNearestNeighbor", ["x", [4, 16]], {}, last(functional.interpolate(FIRST, (4, 16)))),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "expected"), OPERATORS, ids=[case[0] for case in OPERATORS])
def test_operator(device, op, operands, attributes, expected):
    inputs = {"x": X} if any(isinstance(operand, str) for operand in operands) else {}
    assert_close(run(one_node(op, operands, attributes), inputs, device, outputs=["y"])["y"], expected, 1e-4)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        ("Conv2D", ["x", W], {"padding": "SAME", "strides": [2, 1, 1, 1]}, "steps or pools over images or channels"),
        ("BiasAdd", ["x", normal(6)], {"data_format": "NCHW_VECT_C"}, '"NCHW_VECT_C" is not supported'),
        ("EnsureShape", ["x"], {"shape": "shape { dim { size: -1 } dim { size: 5 } dim {} dim {} }"}, "requires 5"),
        ("Relu", ["x"], {"tomorrow": "func { name: 'f' }"}, "--set y.tomorrow=ignore"),
        ("Relu", ["x", 1.0], {}, "--set y.input1=ignore"),
    ],
)
def test_what_would_change_the_result_is_refused(op, operands, attributes, words):
    assert words in error_of(one_node(op, operands, attributes), shapes={"x": X.shape})


def test_a_short_list_repeats_its_last_value():
    source = (
        INPUT
        + const("c", [1.0, 2.0], shape=[4])
        + const("z", np.zeros(0), shape=[4])
        + node("y", "AddN", "x", "c", "z")
    )
    assert_close(run(source, {"x": X})["y"], X + np.float32([1, 2, 2, 2]))


def test_outputs_are_found_past_training_leftovers():
    source = INPUT + node("y", "Relu", "x:0", "^check") + node("check", "Assert", "x") + node("v", "VariableV2")
    source += node("save", "SaveV2", "v") + node("unused", "Placeholder", dtype="type: DT_STRING")
    assert list(run(source, {"x": X})) == ["y"]
    assert list(run(source, {"x": X}, outputs=["y:0"])) == ["y:0"]
    assert "not frozen" in error_of(source, outputs=["v"])
    assert 'no tensor "z"' in error_of(source, outputs=["z"])
    assert 'what rank input "x" has' in error_of(source)


def test_a_training_flag_picks_the_inference_branch():
    source = INPUT + "".join(
        [
            node("training", "Placeholder", dtype="type: DT_BOOL"),
            node("switch", "Switch", "training", "training"),
            node("if_false", "Identity", "switch"),
            node("if_true", "Identity", "switch:1"),
            const("shape", [4], "^if_true"),
            node("noise", "RandomUniform", "shape"),
            const("three", 3.0, "^if_false"),
            node("factor", "Merge", "noise", "three"),
            node("y", "Mul", "x", "factor"),
        ]
    )
    assert_close(run(source, {"x": X})["y"], 3 * X)
    assert '"RandomUniform" ("noise")' in error_of(source, shapes={"x": [4]}, fields={"training.value": True})


def test_faulty_graphs_are_explained():
    assert "depends on its own output" in error_of(node("a", "Relu", "b") + node("b", "Relu", "a"), outputs=["a"])
    assert 'layer "y" reads "z"' in error_of(node("y", "Relu", "z"))
    assert 'two layers are named "x"' in error_of(INPUT + INPUT)
    assert "output 1 of layer" in error_of(INPUT + node("y", "Relu", "x:1"), shapes={"x": [1]})


def test_channels_last_layers_have_no_transposes_between_them(cli, tmp_path):
    convolutions = [node(y, "Conv2D", x, "w", padding="SAME") for x, y in ["xa", "ay"]]
    (tmp_path / "m.pbtxt").write_text(INPUT + const("w", normal(3, 3, 4, 4)) + "".join(convolutions))
    steps = json.loads(cli("inspect", "m.pbtxt", "--shape", "x=2x6x8x4", "--time-budget", 0, "--json").stdout)["steps"]
    assert [step["layers"] for step in steps] == [["a"], ["y"]]


UFF_NODES = [
    ("Conv", [W], {"orders": ["N+C", "+CK"], "number_groups": 4}, DEPTHWISE),
    (
        "Conv",
        [W],
        {"orders": ["N+C", "+CK"], "padding": [1, 2]},
        last(functional.conv2d(FIRST, FILTERS, padding=(1, 2))),
    ),
    ("ConvTranspose", [normal(3, 3, 2, 4), [2, 13, 17, 2]], {"orders": ["N+C", "+KC"], "strides": [2, 2]}, SPREAD),
    (
        "Pool",
        [],
        {"orders": ["N+C"], "func": "avg", "kernel": [3, 3], "strides": [2, 2], "implicit_padding": "same"},
        AVERAGED,
    ),
    (
        "Pool",
        [],
        {"orders": ["NC+"], "func": "max", "kernel": [2, 2]},
        functional.max_pool2d(torch.from_numpy(X), 2, 1),
    ),
    ("FullyConnected", [normal(3, 192)], {"orders": ["NC", "KC"]}, X.reshape(2, -1) @ normal(3, 192).T),
    (
        "BatchNorm",
        list(np.float32([[2] * 4, [3] * 4, [1] * 4, [15] * 4])),
        {"orders": ["N+C"], "epsilon": 1.0},
        (X - 1) / 2 + 3,
    ),
    ("LRN", [], {"orders": ["N+C"], "window_size": 1, "alpha": 0.5, "beta": 0.5, "k": 1.0}, NORMALISED),
    ("Binary", [normal(4)], {"func": "min"}, np.minimum(X, normal(4))),
    ("Unary", [], {"func": "asinh"}, np.arcsinh(X)),
    ("Reduce", [], {"func": "mean", "axes": [1, 2], "keepdims": False}, X.mean((1, 2))),
    ("Softmax", [], {"axis": 0}, torch.from_numpy(X).softmax(-1)),
    ("ArgMax", [], {"axis": 3}, X.argmax(3)),
    ("GatherV2", [[3, 0]], {"axis": 1}, X[:, [3, 0]]),
    ("_ResizeNearestNeighbor", [[12, 16]], {}, X.repeat(2, 1).repeat(2, 2)),
]


@pytest.mark.parametrize(("op", "operands", "fields", "expected"), UFF_NODES, ids=[case[0] for case in UFF_NODES])
def test_uff_node(device, op, operands, fields, expected):
    uff = Uff()
    model = uff.finish(uff.add(op, uff.input("x", [-1, 6, 8, 4]), *operands, name="y", **fields))
    assert_close(build(model, device).run({"x": X})["y"], expected, 1e-4)


def test_uff_input_declared_channels_first_feeds_a_channels_last_network():
    uff = Uff()
    model = uff.finish(uff.add("Conv", uff.input("x", [2, 4, 6, 8]), W, name="y", orders=["N+C", "+CK"]))
    assert_close(build(model).run({"x": FIRST.numpy()})["y"], last(functional.conv2d(FIRST, FILTERS)), 1e-4)
    assert "truncated" in error_of(model[:-20])


SAVED_MODEL = wire((1, 1), (2, wire((2, wire((1, wire((1, "x"), (2, "Placeholder"))))))))
NOISE = bytes(range(199, 99, -1))


@pytest.mark.parametrize(
    ("name", "content", "kind", "advice"),
    [
        ("saved_model.pb", SAVED_MODEL, "SavedModel", "tf2onnx.convert --saved-model"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras", "tf2onnx.convert --keras"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite", "tf2onnx.convert --tflite"),
        ("m.pt", b"PK\3\4", "PyTorch", "torch.onnx.export"),
        ("m.tlt", NOISE, "encrypted", "ONNX"),
        ("m.bin", b"\5\0\0\0Input" + NOISE, "encrypted", "ONNX"),
        ("m.plan", b"ftrt\0\0\0\0", "TensorRT", "ONNX"),
    ],
    ids=range(7),
)
def test_a_foreign_file_is_recognised(tmp_path, name, content, kind, advice):
    (tmp_path / name).write_bytes(content)
    message = error_of(tmp_path / name).split(name, 1)[1]
    assert kind in message and advice in message


def test_the_folder_of_a_saved_model_is_recognised(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(SAVED_MODEL)
    assert "tf2onnx.convert --saved-model" in error_of(tmp_path)

"""Caffe's layers against NumPy and PyTorch, and the forms that its files come in."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from legacy import SHARED, assert_close, build, error_of, needs_shared, normal, run, wire

import temper

torch = pytest.importorskip("torch")
functional = torch.nn.functional

X = normal(2, 6, 7, 9)
T = torch.from_numpy


def layer(kind, fields="", bottoms="x", tops="y", name="y"):
    ports = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{each}"' for each in tops]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} some_param {{ {fields} }} }}\n'


def blob(value):
    return wire((7, wire((1, list(value.shape)))), (5, value.astype("<f4").tobytes()))


def weights_file(folder, *layers):
    path = folder / "net.caffemodel"
    path.write_bytes(wire((100, [wire((1, name), (2, "Any"), (7, list(map(blob, blobs)))) for name, blobs in layers])))
    return path


def channel(vector):
    return vector[:, None, None]


def standardised(x, axes, inside=0.0, outside=0.0):
    return (x - x.mean(axes, keepdims=True)) / (np.sqrt(x.var(axes, keepdims=True) + inside) + outside)


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("AbsVal", "", abs(X)),
        ("BNLL", "", np.logaddexp(X, 0)),
        ("ReLU", "negative_slope: 2", np.where(X < 0, 2 * X, X)),
        ("ELU", "alpha: 0.5", functional.elu(T(X), 0.5)),
        ("Clip", "min: -0.5 max: 1", X.clip(-0.5, 1)),
        ("Power", "power: 2 scale: 3 shift: 1", (1 + 3 * X) ** 2),
        ("Exp", "base: 2 scale: 0.5", 2 ** (0.5 * X)),
        ("Log", "base: 10 shift: 9", np.log10(X + 9)),
        ("Threshold", "threshold: 0.3", X > 0.3),
        ("Dropout", "dropout_ratio: 0.25 scale_train: false", X * 0.75),
        ("Softmax", "", T(X).softmax(1)),
        ("MVN", "eps: 0.1", standardised(X, (2, 3), outside=0.1)),
        ("MVN", "across_channels: true normalize_variance: false", X - X.mean((1, 2, 3), keepdims=True)),
        ("BatchNorm", "use_global_stats: false eps: 0.1", standardised(X, (0, 2, 3), inside=0.1)),
        ("LRN", "local_size: 3 alpha: 0.5 k: 2", functional.local_response_norm(T(X), 3, 0.5, 0.75, 2)),
        (
            "LRN",
            "local_size: 3 norm_region: WITHIN_CHANNEL",
            T(X) * (1 + functional.avg_pool2d(T(X * X), 3, 1, 1)) ** -0.75,
        ),
        ("Pooling", "kernel_size: 2 stride: 2", functional.max_pool2d(T(X), 2, ceil_mode=True)),
        ("Pooling", "kernel_size: 2 stride: 2 round_mode: FLOOR", functional.max_pool2d(T(X), 2)),
        ("Pooling", "kernel_size: 2 stride: 2 pad: 1", functional.max_pool2d(T(X), 2, 2, 1, ceil_mode=True)),
        (
            "Pooling",
            "pool: AVE kernel_h: 4 kernel_w: 3 stride: 3 pad: 1",
            functional.avg_pool2d(T(X), (4, 3), 3, 1, True),
        ),
        ("Pooling", "pool: AVE kernel_size: 2 stride: 2", functional.avg_pool2d(T(X), 2, ceil_mode=True)),
        ("Pooling", "pool: AVE global_pooling: true", X.mean((2, 3), keepdims=True)),
        ("Reduction", "operation: SUMSQ axis: 2 coeff: 2", 2 * (X * X).sum((2, 3))),
        ("ArgMax", "axis: 1", X.argmax(1, keepdims=True)),
        ("ArgMax", "out_max_val: true", np.stack([f(X.reshape(2, -1, 1, 1), 1) for f in (np.argmax, np.max)], 1)),
        ("Reshape", "shape { dim: 3 dim: -1 } axis: 1 num_axes: 2", X.reshape(2, 3, 14, 9)),
        ("Reshape", "shape { dim: [0, -1, 1] }", X.reshape(2, -1, 1)),
        ("Flatten", "axis: 0 end_axis: -2", X.reshape(-1, 9)),
        ("Permute", "order: 2 order: 0", X.transpose(2, 0, 1, 3)),
        ("Tile", "axis: 2 tiles: 2", np.tile(X, (1, 1, 2, 1))),
        ("ShuffleChannel", "group: 2", functional.channel_shuffle(T(X), 2)),
        ("Upsample", "scale: 3", X.repeat(3, 2).repeat(3, 3)),
        ("Interp", "shrink_factor: 2 zoom_factor: 3", functional.interpolate(T(X), (10, 13), None, "bilinear", True)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layer_without_weights(device, kind, fields, expected):
    assert_close(run('input: "x"' + layer(kind, fields), {"x": X}, device)["y"], expected)


W, WIDE, B, S = normal(4, 3, 3, 2), normal(6, 2, 7, 5), normal(4), abs(normal(6))


@pytest.mark.parametrize(
    ("kind", "fields", "blobs", "expected"),
    [
        (
            "Convolution",
            "num_output: 4 group: 2 kernel_size: [3, 2] stride_h: 2 stride_w: 1 pad: 1 dilation: 2",
            [W, B],
            functional.conv2d(T(X), T(W), T(B), (2, 1), 1, 2, 2),
        ),
        (
            "Deconvolution",
            "num_output: 4 group: 2 kernel_h: 7 kernel_w: 5 stride: 2 pad: 1",
            [WIDE, B],
            functional.conv_transpose2d(T(X), T(WIDE), T(B), 2, 1, groups=2),
        ),
        (
            "Deconvolution",
            "num_output: 2 kernel_size: [7, 5] stride: [3, 4] pad: [2, 1] bias_term: false",
            [WIDE],
            functional.conv_transpose2d(T(X), T(WIDE), None, (3, 4), (2, 1)),
        ),
        (
            "InnerProduct",
            "num_output: 4 axis: 2",
            [normal(1, 1, 4, 63), B],
            X.reshape(2, 6, 63) @ normal(1, 1, 4, 63)[0, 0].T + B,
        ),
        ("InnerProduct", "num_output: 4 axis: -1 transpose: true", [normal(9, 4), B], X @ normal(9, 4) + B),
        (
            "BatchNorm",
            "",
            [normal(6), S, np.float32([4])],
            (X - channel(normal(6)) / 4) / np.sqrt(channel(S) / 4 + 1e-5),
        ),
        ("Scale", "bias_term: true", [S, normal(6)], X * channel(S) + channel(normal(6))),
        ("Bias", "axis: 2 num_axes: -1", [normal(7, 9)], X + normal(7, 9)),
        ("PReLU", "", [S], np.where(X < 0, X * channel(S), X)),
        ("Normalize", "", [np.float32([3])], 3 * X / np.sqrt((X * X).sum((1, 2, 3), keepdims=True))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layer_with_weights(device, tmp_path, kind, fields, blobs, expected):
    weights = weights_file(tmp_path, ("y", blobs))
    assert_close(run('input: "x"' + layer(kind, fields), {"x": X}, device, weights=weights)["y"], expected, 1e-4)


def test_layers_with_several_ports(device):
    source = 'input: "x" input: "s"' + "".join(
        [
            layer("Slice", "slice_point: 1 slice_point: 2", tops="abc"),
            layer("Eltwise", "coeff: 2 coeff: -1", "ab", "d"),
            layer("Crop", "axis: 1 offset: [2, 0, 0]", "cd", "e"),
            layer("Scale", "axis: 0", "es", "f"),
            layer("Pooling", "kernel_size: 2 stride: 2", "x", "pm"),
            layer("Upsample", "upsample_h: 7 upsample_w: 9", "pm", "u"),
        ]
    )
    outputs = run(source, {"x": X, "s": np.float32([2, 3])}, device, outputs=["d", "f", "u"])
    assert_close(outputs["d"], 2 * X[:, :1] - X[:, 1:2])
    assert_close(outputs["f"], X[:, 4:5] * np.reshape([2, 3], (2, 1, 1, 1)))
    pooled, places = functional.max_pool2d(T(X), 2, ceil_mode=True, return_indices=True)
    assert_close(outputs["u"], functional.max_unpool2d(pooled, places, 2, output_size=(7, 9)))


def test_a_training_file_gives_its_test_scores(device):
    source = (
        """
    layer { type: "Data" top: "x" top: "l" include { phase: TRAIN } }
    layer { type: "Data" top: "x" top: "l" include { phase: TEST } }
    layer { type: "Unknown" bottom: "x" top: "x" exclude { phase: TEST } }
    layer { type: "Unknown" bottom: "x" top: "x" include { stage: "other" } }
    """
        + layer("Accuracy", "top_k: 2", "xl", "a")
        + layer("SoftmaxWithLoss", "ignore_label: 1", "xl")
    )
    x, labels = normal(12, 5, 1, 1), np.arange(12) % 5
    outputs = run(source, {"x": x, "l": labels.astype(np.float32)}, device)
    assert_close(outputs["a"], (np.argsort(-x[:, :, 0, 0])[:, :2] == labels[:, None]).any(1).mean())
    assert_close(outputs["y"], functional.cross_entropy(T(x[:, :, 0, 0]), T(labels), ignore_index=1))
    assert "--shape x=" in error_of(source)


def test_old_syntax_and_old_weights(tmp_path):
    source = """input: "x" input_dim: 1 input_dim: 3 input_dim: 1 input_dim: 1
    layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 inner_product_param { num_output: 2 } }
    layers { name: "act" type: TANH bottom: "y" top: "y" }"""
    w, bias, x = normal(2, 3), normal(2), normal(1, 3, 1, 1)
    blobs = [wire((1, 1), (2, 1), (3, 2), (4, 3), (5, w.tobytes())), wire((8, bias.astype("<f8").tobytes()))]
    for stored in [wire((4, "fc"), (5, 14), (6, blobs)), wire((1, wire((1, "fc"), (50, blobs))))]:
        (tmp_path / "w").write_bytes(wire((2, stored)))
        assert_close(run(source, {"x": x}, weights=tmp_path / "w")["y"], np.tanh(x[..., 0, 0] @ w.T + bias))


def test_names_may_repeat_and_blobs_be_shared(tmp_path):
    source = """input: "x"
    layer { name: "a" type: "Scale" bottom: "x" top: "x" param { name: "shared" } }
    layer { name: "a" type: "ReLU" bottom: "x" top: "x" }
    layer { name: "a" type: "Bias" bottom: "x" top: "x" }
    layer { name: "b" type: "Scale" bottom: "x" top: "y" param { name: "shared" } }"""
    weights = weights_file(tmp_path, ("loss", [B]), ("a", [S]), ("a", [normal(6)]))
    expected = (np.maximum(X * channel(S), 0) + channel(normal(6))) * channel(S)
    assert_close(run(source, {"x": X}, weights=weights)["y"], expected)


def test_the_middle_of_a_mean_file_is_subtracted(tmp_path):
    mean = normal(1, 6, 11, 11)
    (tmp_path / "mean.binaryproto").write_bytes(blob(mean))
    fields = {"x.mean_file": tmp_path / "mean.binaryproto", "x.scale": 0.5}
    assert_close(run('input: "x"' + layer("AbsVal"), {"x": X}, fields=fields)["y"], abs(X - mean[:, :, 2:9, 1:10]) / 2)


NET = 'name: "net"\ninput: "x"\ninput_shape { dim: [2, 6, 7, 9] }\n' + layer("InnerProduct", "num_output: 3")


@pytest.mark.parametrize(
    "content",
    [
        NET.replace("\n", "\r\n").encode(),
        ("# old Mac\n" + NET).replace("\n", "\r").encode(),
        NET.encode("utf-8-sig"),
        NET.encode("utf-16"),
        NET.replace(" ", "\t").encode(),
        ("# 卷积层 é\n" + NET).encode(),
        ("# 卷积层\n" + NET).encode("gbk"),
        NET.replace('"', "'").replace(" {", ": <").replace("}", ">;").encode(),
    ],
    ids=range(8),
)
def test_a_prototxt_reads_the_same_however_it_was_saved(content):
    assert_close(*(run(source, {"x": X}, random_weights=True)["y"] for source in (content, NET)), 0)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (NET.replace("input: ", "input "), 'line 2, column 7: expected ":" or "{" after input'),
        (NET.replace('"net"', '"net'), "line 1, column 11: expected the closing quote"),
        (NET.replace('"net"', "“net”"), "line 1, column 7: expected a value for name"),
        (NET[:-3], 'expected "}" to close the layer of line 4'),
        (NET.replace("[2,", "[two,"), "line 3, column 21: dim must be an integer"),
        ('name: "n"' + "layer {" * 1000, "levels of nesting"),
        (NET.replace('bottom: "x"', 'bottom: "z"'), 'layer "y" reads blob "z"'),
        (NET.replace("num_output: 3", ""), 'layer "y" (InnerProduct): field "num_output" is missing'),
        (NET, "--weights FILE, or use --random-weights"),
        (NET.replace("InnerProduct", "Odd") + layer("Odder", name="z", bottoms="y"), '"Odd" ("y"), "Odder" ("z")'),
        ('net: "train.prototxt" base_lr: 0.1', "a Caffe solver"),
    ],
    ids=range(11),
)
def test_a_faulty_prototxt_is_explained(source, words):
    assert words in error_of(source)


def test_faulty_weights_are_explained(tmp_path):
    assert "no blob 0" in error_of(NET, weights=weights_file(tmp_path, ("other", [B])))
    weights = weights_file(tmp_path, ("y", [W, B]))
    assert "is [4,3,3,2], but the layer needs [3,378]" in error_of(NET, weights=weights)
    assert "give the .prototxt as the model" in error_of(weights)
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "truncated" in error_of(NET, weights=weights)


def data_layer(fields, kind="Data"):
    source = f'layer {{ name: "d" type: "{kind}" top: "x" top: "label" {fields} }}'
    return source + layer("Power")


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        (
            "MemoryData",
            "transform_param { scale: 0.5 mean_value: 100 } memory_data_param { batch_size: 2 channels: 6 height: 7 }",
            (X - 100) / 2,
        ),
        (
            "ImageData",
            "transform_param { crop_size: 4 mirror: true mean_value: [1, 2, 3, 4, 5, 6] }"
            'image_data_param { source: "a" }',
            X[..., 1:5, 2:6] - channel(np.arange(1, 7)),
        ),
        ("Data", "data_param { scale: 0.25 backend: LMDB }", X / 4),
    ],
)
def test_a_data_layer_applies_its_transform(device, kind, fields, expected):
    assert_close(run(data_layer(fields, kind), {"x": X}, device, outputs=["y"])["y"], expected)


def test_a_data_layer_finds_its_mean_image_beside_the_model(tmp_path):
    model, mean = tmp_path / "net.prototxt", normal(1, 6, 7, 9, seed=1)
    model.write_text(data_layer('transform_param { crop_size: 5 mean_file: "data/set/mean.binaryproto" }'))
    options = {"outputs": ["y"], "shapes": {"x": X.shape}}
    assert "--set x.mean_file=PATH" in error_of(model, **options)
    assert_close(build(model, fields={"x.mean_file": ""}, **options).run({"x": X})["y"], X[..., 1:6, 2:7])
    (tmp_path / "mean.binaryproto").write_bytes(blob(mean))
    assert_close(build(model, **options).run({"x": X})["y"], (X - mean)[..., 1:6, 2:7])


def test_an_input_layer_has_no_transform():
    source = 'layer { name: "d" type: "Input" top: "x" transform_param { scale: 9 } }' + layer("Power")
    assert_close(run(source, {"x": X})["y"], X)


def test_the_block_of_another_type_of_layer_has_no_effect():
    source = 'input: "x" ' + layer("Power").replace(
        "some_param {", "loss_param { normalize: true } exp_param { scale: 9"
    )
    assert_close(run(source, {"x": X})["y"], X)


def test_a_layer_in_the_training_phase(device):
    def in_training(kind):
        return 'input: "x" ' + layer(kind).replace("some_param", "phase: TRAIN some_param")

    assert_close(run(in_training("BatchNorm"), {"x": X}, device)["y"], standardised(X, (0, 2, 3), inside=1e-5))
    assert "--set y.phase=TEST" in error_of(in_training("Dropout"), shapes={"x": X.shape})
    assert_close(run(in_training("Dropout"), {"x": X}, device, fields={"y.phase": "TEST"})["y"], X)


def test_a_depthwise_convolution_needs_no_group(device, tmp_path):
    filters = normal(6, 1, 3, 3)
    source = 'input: "x" ' + layer("ConvolutionDepthwise", "num_output: 6 kernel_size: 3 bias_term: false")
    result = run(source, {"x": X}, device, weights=weights_file(tmp_path, ("y", [filters])))["y"]
    assert_close(result, functional.conv2d(T(X), T(filters), groups=6))


def test_a_stored_blob_that_the_layer_does_not_use_is_named(tmp_path):
    source = NET.replace("num_output", "bias_term: false num_output")
    assert '"blob1"' in error_of(source, weights=weights_file(tmp_path, ("y", [normal(3, 378), normal(3)])))


@needs_shared
def test_the_detect_example_finds_the_astronauts_face(tmp_path):
    program = Path(temper.__file__).parent / "bin" / "detect"
    if not program.exists():
        pytest.skip("examples/detect is not built")
    stem = SHARED / "caffe/yufacedetectnet_v1_ssd/yufacedetectnet-open-v1"
    files = [f"{stem}.prototxt", f"{stem}.caffemodel", SHARED / "images/astronaut.jpg", tmp_path / "boxes.jpg"]
    done = subprocess.run([program, *files, "104,117,123"], capture_output=True, text=True, check=True)
    left, top, _, right, bottom = done.stdout.splitlines()[0].split()[-5:]
    assert 0.3 < float(left) < 0.4 < 0.5 < float(right) < 0.6 and 0.05 < float(top) < 0.2 < 0.3 < float(bottom) < 0.4
    assert (tmp_path / "boxes.jpg").read_bytes().startswith(b"\xff\xd8")

"""An SSD as NVIDIA's Transfer Learning Toolkit exports it: ResNet-18, six BatchTilePlugin_TRT nodes and NMS_TRT.

One description of the network is played three times: into a UFF file, into an ONNX file, and on NumPy arrays.
"""

import functools

import detection_oracle as oracle
import numpy as np
import pytest
from legacy import assert_close, build, error_of, normal
from onnx import helper
from small_models import model_of
from uff_writer import Uff

CLASSES, HEIGHT, WIDTH = 5, 96, 160
NMS = {
    "shareLocation": 1,
    "varianceEncodedInTarget": 0,
    "backgroundLabelId": CLASSES - 1,
    "confidenceThreshold": 0.6,
    "nmsThreshold": 0.45,
    "topK": 40,
    "keepTopK": 25,
    "codeType": 1,
    "inputOrder": [1, 2, 0],
    "confSigmoid": 1,
    "isNormalized": 1,
}


def same_padding(size, kernel, stride):
    total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def describe(net, image, classes):
    """A tensor is (what `net` made, channels, height, width)."""
    seeds = iter(range(1000))

    def conv(x, channels, kernel, stride=1, gain=1.0):
        value, inputs, height, width = x
        weights = normal(channels, inputs, kernel, kernel, seed=next(seeds)) * np.float32(gain / (kernel * inputs**0.5))
        pads = same_padding(height, kernel, stride), same_padding(width, kernel, stride)
        y = net.add(net.conv(value, weights, stride, pads), normal(1, channels, 1, 1, seed=next(seeds)) / 10)
        return y, channels, -(-height // stride), -(-width // stride)

    def relu(x, shortcut=None):
        return net.relu(net.add(x[0], shortcut[0]) if shortcut else x[0]), *x[1:]

    x = relu(conv((image, 3, HEIGHT, WIDTH), 64, 7, 2))
    maps = []
    for channels, stride in [(64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 1), (512, 1)]:
        x = relu(
            conv(relu(conv(x, channels, 3, stride)), channels, 3),
            x if stride == 1 and x[1] == channels else conv(x, channels, 1, stride),
        )
        maps.append(x)
    maps = [maps[3], maps[7]]
    while len(maps) < 6:
        maps.append(relu(conv(relu(conv(maps[-1], 64, 1)), 128, 3, 2, gain=2)))

    priors, offsets, scores = [], [], []
    for level, x in enumerate(maps):
        side = 0.15 * (level + 1)
        boxes = oracle.grid(
            *x[2:], (1 / x[3], 1 / x[2]), [(side, side), (1.4 * side, 0.7 * side), (0.7 * side, 1.4 * side)]
        )
        priors.append(net.tile(x[0], oracle.planes(boxes, [0.1, 0.1, 0.2, 0.2])))
        offsets.append(net.flatten(conv(x, 3 * 4, 3)[0]))
        scores.append(net.flatten(conv(x, 3 * CLASSES, 3)[0]))
    return net.nms(net.concat(priors, 2), net.concat(offsets, 1), net.concat(scores, 1), classes)


class AsNumpy:
    add = staticmethod(np.add)
    concat = staticmethod(np.concatenate)

    def conv(self, x, weights, stride, pads):
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(0, 0), (0, 0), *pads]), weights.shape[2:], (2, 3)
        )
        return np.tensordot(windows[:, :, ::stride, ::stride], weights, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2)

    def relu(self, x):
        return np.maximum(x, 0)

    def tile(self, x, priors):
        return priors.repeat(len(x), 0)

    def flatten(self, x):
        return x.transpose(0, 2, 3, 1).reshape(len(x), -1)

    def nms(self, priors, offsets, scores, classes):
        rule = {"background": classes - 1, "least": 0.6, "top_k": 40, "threshold": 0.45, "keep": 25}
        return [
            oracle.per_class(
                oracle.decode_all(loc.reshape(-1, 1, 4), priors[0], "CENTER_SIZE"),
                1 / (1 + np.exp(-conf.reshape(-1, classes))),
                **rule,
            )
            for loc, conf in zip(offsets, scores, strict=True)
        ]


class AsUff:
    def __init__(self):
        self.file = Uff()
        self.file.input("Input", [-1, 3, HEIGHT, WIDTH])

    def conv(self, x, weights, stride, _pads):
        filters = weights.transpose(2, 3, 1, 0)
        return self.file.add("Conv", x, filters, orders=["NC+", "+CK"], strides=[stride] * 2, implicit_padding="same")

    def add(self, x, y):
        return self.file.add("Binary", x, y, func="add")

    def relu(self, x):
        return self.file.add("Activation", x, func="relu")

    def tile(self, x, priors):
        return self.file.plugin("BatchTilePlugin_TRT", x, priors)

    def flatten(self, x):
        batch = self.file.add("StridedSlice", self.file.add("Shape", x), [0], [1], [1], shrink_axis_mask=1)
        shape = self.file.add("Stack", batch, -1, 1, 1, axis=0)
        return self.file.add("Reshape", self.file.add("Transpose", x, permutation=[0, 2, 3, 1]), shape)

    def concat(self, parts, axis):
        return self.file.add("Concat", *parts, axis=axis)

    def nms(self, priors, offsets, scores, classes):
        return self.file.finish(
            self.file.plugin("NMS_TRT", priors, offsets, scores, name="NMS", numClasses=classes, **NMS)
        )


class AsOnnx:
    def __init__(self):
        self.nodes = []
        self.weights = {}

    def node(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else f"w{len(self.nodes)}_{i}" for i, each in enumerate(inputs)]
        self.weights |= {name: each for name, each in zip(names, inputs, strict=True) if not isinstance(each, str)}
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, weights, stride, pads):
        return self.node("Conv", x, weights, strides=[stride] * 2, pads=np.transpose(pads).ravel().tolist())

    def add(self, x, y):
        return self.node("Add", x, y)

    def relu(self, x):
        return self.node("Relu", x)

    def tile(self, x, priors):
        return self.node("BatchTilePlugin_TRT", x, priors)

    def flatten(self, x):
        return self.node("Reshape", self.node("Transpose", x, perm=[0, 2, 3, 1]), np.array([0, -1, 1, 1]))

    def concat(self, parts, axis):
        return self.node("Concat", *parts, axis=axis)

    def nms(self, priors, offsets, scores, classes):
        last = helper.make_node(
            "NMS_TRT", [priors, offsets, scores], ["NMS", "NMS_1"], "NMS", numClasses=classes, **NMS
        )
        return model_of([*self.nodes, last], {"Input": ["batch", 3, HEIGHT, WIDTH]}, last.output, self.weights)


IMAGES = normal(4, 3, HEIGHT, WIDTH)


@functools.cache
def expected():
    return describe(AsNumpy(), IMAGES, CLASSES)


def assert_detects(engine, batch):
    outputs = engine.run({"Input": IMAGES[:batch]})
    assert outputs["NMS_1"].ravel().tolist() == [25] * batch
    assert_close(outputs["NMS"], oracle.nms_rows(expected()[:batch], 25), 1e-4)


@pytest.mark.parametrize("writer", [AsUff, AsOnnx])
def test_one_engine_is_right_at_batch_1_and_4(writer, device):
    engine = build(describe(writer(), "Input", CLASSES), device)
    assert_detects(engine, 1)
    assert_detects(engine, 4)


@pytest.mark.parametrize("writer", [AsUff, AsOnnx])
def test_wrong_class_count_is_explained_and_can_be_set(writer, device):
    model = describe(writer(), "Input", 91)
    message = error_of(model)
    assert "numClasses is 91, but the tensors imply 5 classes" in message and "--set NMS.numClasses=5" in message
    assert_detects(build(model, device, fields={"NMS.numClasses": 5}), 1)

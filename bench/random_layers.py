"""Single ONNX layers of random kinds and geometries, at sizes that keep a GPU busy. `cliffs.py` times them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper, numpy_helper

CHANNELS = (3, 8, 16, 24, 29, 32, 40, 58, 64, 96, 100, 128, 192, 256, 320, 512, 768, 1024)
ELEMENTS = 1 << 22
MOST_FLOPS = 2e10

Shape = list[int]


@dataclass
class Layer:
    op: str
    inputs: list[Shape]
    """The shapes of its activations, which come before its constants."""
    constants: list[NDArray[Any] | Shape | None] = field(default_factory=list)
    """A shape stands for random weights, and None for an input that is left out."""
    attributes: dict[str, Any] = field(default_factory=dict)
    flops: float = 0
    outputs: int = 1

    def __str__(self) -> str:
        constants = [c if isinstance(c, list) else c.tolist() for c in self.constants if c is not None]
        return " ".join(
            map(str, [self.op, *self.inputs, *constants, *(f"{k}={v}" for k, v in self.attributes.items())])
        )

    def model(self, rng: np.random.Generator) -> ModelProto:
        inputs = [helper.make_tensor_value_info(f"x{i}", 1, shape) for i, shape in enumerate(self.inputs)]
        names, weights = [x.name for x in inputs], []
        for i, constant in enumerate(self.constants):
            names.append("" if constant is None else f"w{i}")
            if isinstance(constant, list):
                values = rng.standard_normal(constant, np.float32) / math.sqrt(math.prod(constant[1:]))
                weights.append(numpy_helper.from_array(values, names[-1]))
            elif constant is not None:
                weights.append(numpy_helper.from_array(constant, names[-1]))
        node = helper.make_node(self.op, names, [f"y{i}" for i in range(self.outputs)], **self.attributes)
        graph = helper.make_graph([node], "layer", inputs, [helper.make_empty_tensor_value_info("y0")], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


KINDS: list[Callable[[Random], Layer]] = []


def kind(draw: Callable[[Random], Layer]) -> Callable[[Random], Layer]:
    KINDS.append(draw)
    return draw


def image(r: Random, channels: int, rank: int = 2) -> Shape:
    batch = r.choice((1, 1, 2, 8, 32))
    side = (ELEMENTS * r.uniform(0.2, 1.5) / batch / channels) ** (1 / rank)
    return [batch, channels, *[max(round(side), 8)] * rank]


def tensor(r: Random) -> Shape:
    shape = [r.choice((2, 3, 7, 12, 49, 64, 100, 197, 512)) for _ in range(r.randint(1, 2))]
    shape.insert(r.randint(0, len(shape)), ELEMENTS // math.prod(shape))
    return shape


def window(r: Random, rank: int, sizes: tuple[int, ...]) -> dict[str, Any]:
    size = r.choice(sizes if rank < 3 else sizes[:3])
    return {
        "kernel_shape": [size] * rank,
        "strides": [r.choice((1, 1, 2))] * rank,
        "pads": [(size - 1) // 2] * 2 * rank,
    }


def convolution(r: Random, op: str, groups: int, inputs: int, outputs: int) -> Layer:
    rank = r.choice((1, 2, 2, 2, 3))
    x, attributes = image(r, groups * inputs, rank), window(r, rank, (1, 3, 3, 4, 5, 7, 11))
    weights = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    weights += attributes["kernel_shape"]
    pixels = x[0] * math.prod(x[2:]) / (math.prod(attributes["strides"]) if op == "Conv" else 1)
    return Layer(
        op, [x], [weights, [groups * outputs]], attributes | {"group": groups}, 2 * pixels * math.prod(weights)
    )


@kind
def dense_conv(r: Random) -> Layer:
    return convolution(r, "Conv", 1, r.choice(CHANNELS), r.choice((1, *CHANNELS)))


@kind
def grouped_conv(r: Random) -> Layer:
    width = r.choice((2, 4, 6, 8, 24, 48))
    return convolution(r, "Conv", r.choice((2, 3, 8, 32)), width, width * r.choice((1, 1, 2)))


@kind
def depthwise_conv(r: Random) -> Layer:
    return convolution(r, r.choice(("Conv", "Conv", "ConvTranspose")), r.choice(CHANNELS), 1, r.choice((1, 1, 2)))


@kind
def transposed_conv(r: Random) -> Layer:
    return convolution(r, "ConvTranspose", r.choice((1, 1, 4)), r.choice(CHANNELS), r.choice(CHANNELS[:-4]))


@kind
def matmul(r: Random) -> Layer:
    m, n, k = (r.choice((1, 4, 49, 77, 197, 768, 1001, 3072, 8192)) for _ in range(3))
    if r.random() < 0.5:
        return Layer("MatMul", [[m, k]], [[k, n]], flops=2 * m * n * k)
    batch = max(ELEMENTS // (m * k + k * n + m * n), 1)
    return Layer("MatMul", [[batch, m, k], [batch, k, n]], flops=2 * batch * m * n * k)


@kind
def pool(r: Random) -> Layer:
    rank = r.choice((1, 2, 2, 3))
    x = image(r, r.choice(CHANNELS), rank)
    return Layer(r.choice(("MaxPool", "AveragePool")), [x], [], window(r, rank, (2, 3, 5, 7, 13)))


@kind
def norm(r: Random) -> Layer:
    channels = 8 * r.choice((4, 8, 12, 40, 64))
    x, scales = image(r, channels, r.choice((1, 2, 2, 3))), [[channels], [channels]]
    if r.random() < 0.3:
        return Layer("InstanceNormalization", [x], [*scales])
    return Layer("GroupNormalization", [x], [*scales], {"num_groups": r.choice((1, 8, 32))})


@kind
def along_an_axis(r: Random) -> Layer:
    x = tensor(r)
    axis = r.randrange(len(x))
    return r.choice(
        (
            Layer("Softmax", [x], [], {"axis": axis}),
            Layer(r.choice(("ReduceMean", "ReduceMax", "ReduceL2")), [x], [np.array([axis])]),
            Layer("CumSum", [x], [np.array(axis)]),
            Layer("TopK", [x], [np.array([min(x[axis], r.choice((1, 5, 300, 5000)))])], {"axis": axis}, outputs=2),
        )
    )


@kind
def movement(r: Random) -> Layer:
    x = tensor(r)
    axis = r.randrange(len(x))
    return r.choice(
        (
            Layer("Transpose", [x], [], {"perm": r.sample(range(len(x)), len(x))}),
            Layer("Concat", [x] * r.choice((2, 3, 6)), [], {"axis": axis}),
            Layer("Pad", [x], [np.array([1, 1]), None, np.array([axis])], {"mode": r.choice(("reflect", "constant"))}),
        )
    )


@kind
def resize(r: Random) -> Layer:
    scales = np.array([1, 1, *[r.choice((0.5, 1.5, 2))] * 2], np.float32)
    attributes = {"mode": r.choice(("nearest", "linear", "cubic"))}
    return Layer("Resize", [image(r, r.choice(CHANNELS))], [None, scales], attributes)


def draw_layer(seed: int) -> Layer:
    r = Random(seed)
    draw = KINDS[seed % len(KINDS)]
    while (layer := draw(r)).flops > MOST_FLOPS or max(map(math.prod, layer.inputs)) > 8 * ELEMENTS:
        pass
    return layer

"""How the time of a build grows with the size of the graph, for graphs of several forms.

python bench/scaling.py [--nodes 10000 100000] [--runs 3] [FORM ...]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import temper

WIDTH = 8


class Draft:
    """A graph on one input, `x`, which is f32[n,8]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name=name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.3, 0.3, shape).astype(np.float32))

    def model(self, outputs: list[str]) -> bytes:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", WIDTH])
        declared = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "scaling", [x], declared, self.weights)
        return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString())


def maps(d: Draft, x: str) -> str:
    return d.op("Tanh", d.op("Add", x, d.weight(WIDTH)))


def constants(d: Draft, x: str) -> str:
    return d.op("Add", d.op("Mul", x, d.weight(WIDTH)), d.weight(WIDTH))


def layers(d: Draft, x: str) -> str:
    hidden = d.op("Relu", d.op("Add", d.op("MatMul", x, d.weight(WIDTH, WIDTH)), d.weight(WIDTH)))
    return d.op("LayerNormalization", d.op("Add", x, hidden), d.weight(WIDTH))


def shuffles(d: Draft, x: str) -> str:
    turned = d.op("Transpose", d.op("Reshape", x, d.constant([0, 2, -1])), perm=[0, 2, 1])
    return d.op("Sin", d.op("Reshape", turned, d.op("Shape", x)))


def branches(d: Draft, x: str) -> str:
    def branch(kind: str) -> onnx.GraphProto:
        output = helper.make_tensor_value_info(f"{x}_{kind}", onnx.TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, [x], [output.name])], kind, [], [output])

    is_positive = d.op("Greater", d.op("ReduceSum", x, keepdims=0), d.weight())
    return d.op("If", is_positive, then_branch=branch("Sin"), else_branch=branch("Cos"))


def projection(d: Draft, x: str) -> str:
    return d.op("Tanh", d.op("MatMul", x, d.weight(WIDTH, WIDTH)))


Block = Callable[[Draft, str], str]


def chain(block: Block, nodes: int) -> bytes:
    d = Draft()
    x = "x"
    while len(d.nodes) < nodes:
        x = block(d, x)
    return d.model([x])


def fan(block: Block, nodes: int, join: str | None, **attributes: Any) -> bytes:
    d = Draft()
    parts = []
    while len(d.nodes) < nodes:
        parts.append(block(d, "x"))
    return d.model([d.op(join, *parts, **attributes)] if join else parts)


FORMS: dict[str, Callable[[int], bytes]] = {
    "maps": lambda nodes: chain(maps, nodes),
    "constants": lambda nodes: chain(constants, nodes),
    "layers": lambda nodes: chain(layers, nodes),
    "shuffles": lambda nodes: chain(shuffles, nodes),
    "branches": lambda nodes: chain(branches, nodes),
    "wide-sum": lambda nodes: fan(maps, nodes, "Sum"),
    "wide-concat": lambda nodes: fan(projection, nodes, "Concat", axis=1),
    "many-outputs": lambda nodes: fan(maps, nodes, None),
}


def seconds_to_first_result(model: bytes) -> tuple[float, float]:
    """The time of an untuned build, and that of the first run."""
    start = time.process_time()
    engine = temper.build(model, device="cpu", threads=1, time_budget=0)
    built = time.process_time()
    engine.run({"x": np.ones((2, WIDTH), np.float32)})
    return built - start, time.process_time() - built


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"any of {', '.join(FORMS)}; all by default")
    parser.add_argument("--nodes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--runs", type=int, default=3, help="the sizes take turns, and each one's best run counts")
    arguments = parser.parse_args()
    print(f"| form | build of {arguments.nodes[0]:,} nodes | of {arguments.nodes[1]:,} | ratio | first run |")
    print("|---|---|---|---|---|")
    for form in arguments.forms or FORMS:
        models = [FORMS[form](nodes) for nodes in arguments.nodes]
        runs = [[seconds_to_first_result(model) for model in models] for _ in range(arguments.runs)]
        (small, _), (large, run) = map(min, zip(*runs, strict=True))
        print(f"| {form} | {small:.2f} s | {large:.2f} s | {large / small:.1f} | {run:.2f} s |", flush=True)


if __name__ == "__main__":
    main()

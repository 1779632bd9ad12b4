"""A model under construction, with the value of each tensor at two input sizes.

ONNX Runtime evaluates each move as it is made. That gives the shapes and the expected results, and it
rejects the moves that are not valid.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 20
RUNS = 2
LARGEST_MAGNITUDE = 30
MOST_ELEMENTS = 20_000


class Declined(Exception):
    """The move does not apply to this tensor."""


@dataclass(eq=False)
class Tensor:
    name: str
    values: list  # One array for each run.
    is_exact: bool = False  # No rounding went into it, so an operator that jumps may take it.

    @property
    def shape(self):
        """For each axis, its size in each run."""
        return list(zip(*(value.shape for value in self.values), strict=True))

    @property
    def rank(self):
        return self.values[0].ndim

    def fixed_size(self, axis):
        require(-self.rank <= axis < self.rank and len(set(self.shape[axis])) == 1)
        return self.shape[axis][0]


def require(condition):
    if not condition:
        raise Declined


def fixed(size):
    return (size,) * RUNS


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, feed) for feed in feeds]


def declare(tensor, sizes):
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.values[0].dtype), sizes)


def declare_input(tensor):
    """Sizes that are equal in every run share a symbol."""
    return declare(
        tensor, [size[0] if len(set(size)) == 1 else "d" + "_".join(map(str, size)) for size in tensor.shape]
    )


def make_model(nodes, inputs, outputs, weights):
    graph = helper.make_graph(nodes, "random", [declare_input(tensor) for tensor in inputs], outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9)


def feeds_of(tensors):
    return [{tensor.name: tensor.values[run] for tensor in tensors} for run in range(RUNS)]


class Draft:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], []
        self.tensors = []  # The f32 results of the moves so far.
        self._names = 0

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def one_in(self, odds):
        return self.between(1, odds) == 1

    def pick(self, items):
        require(items)
        return items[self.between(0, len(items) - 1)]

    def axis(self, x):
        """Counted from either end."""
        return self.pick(range(-x.rank, x.rank))

    def axes(self, x):
        require(x.rank > 0)
        return [int(axis) for axis in self.random.permutation(x.rank)[: self.between(1, x.rank)]]

    def name(self):
        self._names += 1
        return f"t{self._names}"

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), self.name()))
        return self.weights[-1].name

    def ints(self, value):
        return self.constant(value, np.int64)

    def weight(self, *shape, low=-1.0, high=1.0):
        return self.constant(self.random.uniform(low, high, shape))

    def input(self, shape, spread=lambda values: values):
        """`spread` gets values from -1 to 1."""
        sizes = [[size[run] for size in shape] for run in range(RUNS)]
        values = [np.asarray(spread(self.random.uniform(-1, 1, each)), np.float32) for each in sizes]
        self.inputs.append(Tensor(self.name(), values, is_exact=True))
        return self.inputs[-1]

    def partner(self, shape):
        """The name of an earlier tensor, a weight or a new input of that shape."""
        earlier = [tensor for tensor in self.tensors if tensor.shape == list(shape)]
        if earlier and not self.one_in(3):
            return self.pick(earlier).name
        if all(len(set(size)) == 1 for size in shape) and not self.one_in(4):
            return self.weight(*(size[0] for size in shape))
        return self.input(shape).name

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        operands = [operand if isinstance(operand, str) else operand.name for operand in inputs]
        self.nodes.append(helper.make_node(kind, operands, names, name=f"{kind}_{names[0]}", **attributes))
        return names[0] if outputs == 1 else names

    def size(self, x, axis):
        """As exporters write it: a vector of one element."""
        return self.op("Gather", self.op("Shape", x), self.ints([axis]))

    def try_move(self, move, x):
        """Adds the move's result to `tensors`, or leaves everything as it was."""
        before = len(self.nodes), len(self.weights), len(self.inputs)
        try:
            name = move(self, x)
            values = self._evaluate(name, self.nodes[before[0] :], self.weights[before[1] :])
            self.tensors.append(Tensor(name, values, x.is_exact and move.keeps_exact))
        except Declined:
            del self.nodes[before[0] :], self.weights[before[1] :], self.inputs[before[2] :]

    def _evaluate(self, name, nodes, weights):
        known = list({tensor.name: tensor for tensor in self.tensors + self.inputs}.values())
        model = make_model(nodes, known, [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)], weights)
        try:
            values = [outputs[0] for outputs in run_onnxruntime(model, feeds_of(known))]
        except Exception as error:  # Its errors have no common base.
            raise Declined from error
        for value in values:
            require(0 < value.size <= MOST_ELEMENTS and value.ndim <= 6 and np.abs(value).max() <= LARGEST_MAGNITUDE)
        require(len({value.ndim for value in values}) == 1)
        return values

    def finish(self, outputs):
        declared = [declare(tensor, [None] * tensor.rank) for tensor in outputs]
        return make_model(self.nodes, self.inputs, declared, self.weights), feeds_of(self.inputs), feeds_of(outputs)

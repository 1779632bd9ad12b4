"""Writing layers into a `Network` with PyTorch's types and symbolic sizes.

A size is an int or a SymPy expression. Wherever a layer needs one as a tensor, `_sizes.py` computes it from the shapes
of earlier tensors, and Temper turns that arithmetic back into a formula.
"""

import contextlib
import copy
import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch

from temper import _native, _tensors
from temper._network import Network
from temper.torch import _sizes

OPSET = 25

Size = Any
"""An int, or a SymPy expression."""

ELEMENT_CODES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
    torch.float8_e4m3fn: 17,
    torch.float8_e4m3fnuz: 18,
    torch.float8_e5m2: 19,
    torch.float8_e5m2fnuz: 20,
}
"""The types that both PyTorch and Temper have, with ONNX's numbers for them."""


class UnsupportedError(Exception):
    """Why an operator cannot be imported, as the end of a sentence about it."""


@functools.cache
def native_dtype(dtype: torch.dtype) -> _native.DType:
    if dtype not in ELEMENT_CODES:
        raise UnsupportedError(f"Temper has no type {dtype}")
    return _native.DType[str(dtype).removeprefix("torch.")]


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return _tensors.numpy_dtype(native_dtype(dtype))


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


def host_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """A view if the tensor is contiguous and on the host. Unlike `Tensor.numpy`, it leaves the storage resizable."""
    flat = tensor.detach().cpu().resolve_neg().reshape(-1).contiguous()
    if flat.numel() == 0:
        return np.empty(tensor.shape, numpy_dtype(tensor.dtype))
    content = np.from_dlpack(flat.as_strided(flat.shape, (1,)).view(torch.uint8))
    return content.view(numpy_dtype(tensor.dtype)).reshape(tensor.shape)


class Value:
    """A tensor of the network. In arithmetic, a number or a size takes the tensor's type."""

    def __init__(self, emitter: "Emitter", name: str) -> None:
        self._emitter, self.name = emitter, name
        self._dtype: torch.dtype | None = None
        self._shape: tuple[Size, ...] | None = None

    @property
    def dtype(self) -> torch.dtype:
        if self._dtype is None:
            self._dtype = self._emitter.dtype_of(self.name)
        return self._dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        """In PyTorch's symbols for the result of one of its operators. Other tensors get symbols of their own."""
        if self._shape is None:
            sizes = self._emitter.network.info(self.name).shape
            self.set_shape([size if isinstance(size, int) else sympy.Dummy(integer=True) for size in sizes])
        assert self._shape is not None
        return self._shape

    def set_shape(self, shape: Sequence[Size]) -> None:
        self._shape = tuple(shape)
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                self._emitter.current.axes.setdefault(size, (self, axis))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """Counted from the start."""
        return dim % max(self.rank, 1)

    def to(self, dtype: torch.dtype) -> "Value":
        return self._emitter.current.cast(self, dtype)

    def apply(self, op: str, *others: Any, **attributes: Any) -> "Value":
        """A layer whose operands all have this tensor's type."""
        g = self._emitter.current
        return g.op(op, self, *(g.cast(other, self.dtype) for other in others), **attributes)

    def _reflected(self, op: str, other: Any) -> "Value":
        return self._emitter.current.cast(other, self.dtype).apply(op, self)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Or" if self.dtype == torch.bool else "Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self._reflected("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("And" if self.dtype == torch.bool else "Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        """Integers are truncated."""
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._reflected("Div", other)

    def __mod__(self, other: Any) -> "Value":
        """With the sign of the divisor."""
        return self.apply("Mod", other)

    def __lt__(self, other: Any) -> "Value":
        return self.apply("Less", other)

    def __le__(self, other: Any) -> "Value":
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other)

    def __ge__(self, other: Any) -> "Value":
        return self.apply("GreaterOrEqual", other)

    def __and__(self, other: Any) -> "Value":
        return self.apply("And", other)

    def __or__(self, other: Any) -> "Value":
        return self.apply("Or", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __abs__(self) -> "Value":
        return self.apply("Abs")

    def equals(self, other: Any) -> "Value":
        return self.apply("Equal", other)


@dataclass(frozen=True)
class Result:
    """What PyTorch says that an operator gives."""

    dtype: torch.dtype
    """Of each part, if it is complex."""
    shape: tuple[Size, ...]
    is_used: bool
    is_complex: bool


class Emitter:
    """Adds layers to a network or a subgraph, and names them after `stem`."""

    def __init__(self) -> None:
        self.network = Network(OPSET)
        self.stem = "input"
        self.node: torch.fx.Node = None
        """The operator that is being imported."""
        self.results: list[Result | None] = []
        self.axes: ChainMap[Any, tuple[Value, int]] = ChainMap()
        """For each symbolic size, an axis that has it."""
        self.numbers: ChainMap[Any, Value] = ChainMap()
        """The expressions that have been computed, as scalars."""
        self.checks: list[tuple[Value, bool]] = []
        """Scalars that are true if computing them succeeds, and whether each depends only on sizes."""
        self._constants: dict[Any, Value] = {}
        self.names: dict[str, int] = {}
        """Those that are taken, each with the last number that was appended to it."""
        self._open = [self]

    @property
    def result(self) -> Result:
        assert self.results[0] is not None
        return self.results[0]

    def uses(self, index: int) -> bool:
        result = self.results[index]
        return result is not None and result.is_used

    @property
    def current(self) -> "Emitter":
        """That of the innermost subgraph which is being written."""
        return self._open[-1]

    @contextlib.contextmanager
    def subgraph(self) -> Iterator["Emitter"]:
        inner = copy.copy(self)
        inner.network, inner.checks = self.network.subgraph(), []
        inner.axes, inner.numbers = self.axes.new_child(), self.numbers.new_child()
        self._open.append(inner)
        try:
            yield inner
        finally:
            self._open.pop()

    def unique(self, name: str) -> str:
        """Takes that name, or the first free one of `name.1`, `name.2` and so on."""
        free = name
        while free in self.names:
            self.names[name] += 1
            free = f"{name}.{self.names[name]}"
        self.names[free] = 0
        return free

    # ---- Layers

    def op(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        """An input is a tensor, a list of sizes, or None."""
        names = self._operands(inputs)
        return Value(self, self.network.add(op, *names, name=self.unique(self.stem), **attributes))

    def mark_output(self, x: Value, name: str) -> str:
        """`name` is from `unique`."""
        self.network.mark_output(self.network.add("Identity", x.name, name=name))
        return name

    def multiple(self, count: int, op: str, /, *inputs: Any, **attributes: Any) -> list[Value]:
        names = self.network.add_multiple(count, op, *self._operands(inputs), name=self.unique(self.stem), **attributes)
        return [Value(self, name) for name in names]

    def _operands(self, inputs: Sequence[Any]) -> list[str | None]:
        return [None if x is None else (x if isinstance(x, Value) else self.vector(x)).name for x in inputs]

    def input(self, name: str, dtype: torch.dtype, shape: Sequence[int | str]) -> Value:
        return Value(self, self.network.input(name, numpy_dtype(dtype), shape))

    def dtype_of(self, name: str) -> torch.dtype:
        return torch_dtype(self.network.info(name).dtype)

    def weight(self, array: np.ndarray[Any, Any], name: str) -> Value:
        return Value(self, self.network.weight(array, name))

    # ---- Numbers and sizes

    def constant(self, numbers: Any, dtype: torch.dtype) -> Value:
        key = (repr(numbers), dtype)
        if key not in self._constants:
            with np.errstate(all="ignore"):
                array = np.asarray(numbers).astype(numpy_dtype(dtype))
            self._constants[key] = self.weight(array, "")
        return self._constants[key]

    def cast(self, x: Any, dtype: torch.dtype) -> Value:
        """A tensor, a number or an expression as a tensor of that type."""
        if isinstance(x, complex):
            raise UnsupportedError("it has a complex number")
        if isinstance(x, sympy.Basic):
            x = _sizes.compute(self, x)
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        native_dtype(dtype)
        overflow = {"saturate": 0} if dtype.is_floating_point and dtype.itemsize == 1 else {}
        return self.op("Cast", x, to=ELEMENT_CODES[dtype], **overflow)

    def bitcast(self, x: Value, dtype: torch.dtype) -> Value:
        return self.op("BitCast", x, to=ELEMENT_CODES[dtype])

    def index(self, size: Size) -> Value:
        return self.cast(size, torch.int64)

    def vector(self, sizes: Sequence[Size]) -> Value:
        sizes = [_sizes.plain(size) for size in sizes]
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, torch.int64)
        parts = [[size] if isinstance(size, int) else self.reshape(self.index(size), [1]) for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def require(self, condition: Any, name: str) -> None:
        """Makes it an error, in a layer of that name, to run where `condition`, a scalar or an expression, is false."""
        self.stem = "check"
        failures = self.cast(~self.reshape(self.cast(condition, torch.bool), []), torch.int64)
        self.stem = name
        check = self.op("Gather", self.constant([True], torch.bool), failures)
        is_of_sizes = not isinstance(condition, Value) and _sizes.is_formula(self, condition)
        self.checks.append((check, is_of_sizes))

    def after_checks(self, results: Sequence[Any]) -> list[Any]:
        """The same values. Layers that no output needs are dropped, so the first tensor is made to need the checks.

        One of sizes is made when they are bound, so it is enough that its layer is read. Any other must be computed.
        """
        results, self.stem = list(results), "check"
        first = next((index for index, result in enumerate(results) if isinstance(result, Value)), None)
        while self.checks and first is not None:
            check, is_of_sizes = self.checks.pop()
            results[first] = results[first].apply("CastLike", check) if is_of_sizes else results[first] * check
        return results

    # ---- What most operators are made of

    def reshape(self, x: Value, shape: Sequence[Size]) -> Value:
        result = self.op("Reshape", x, shape, allowzero=1)
        result.set_shape([_sizes.plain(size) for size in shape])
        return result

    def expand(self, x: Value, shape: Sequence[Size]) -> Value:
        return x if x.shape == tuple(shape) else self.op("Expand", x, shape)

    def full(self, shape: Sequence[Size], fill: Any, dtype: torch.dtype) -> Value:
        return self.expand(self.cast(fill, dtype), shape)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        if all(a < b for a, b in itertools.pairwise(order)):
            return x
        result = self.op("Transpose", x, perm=list(order))
        result.set_shape([x.shape[axis] for axis in order])
        return result

    def move_axes(self, x: Value, sources: Sequence[int], first: int) -> Value:
        """Puts those axes side by side, from position `first` on."""
        others = [axis for axis in range(x.rank) if axis not in sources]
        return self.permute(x, [*others[:first], *sources, *others[first:]])

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self.op("Unsqueeze", x, axes) if axes else x

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self.op("Squeeze", x, axes) if axes else x

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [_sizes.product(x.shape)])

    def at_least_1d(self, x: Value) -> Value:
        """PyTorch lets a scalar stand in for a vector of one element wherever an axis is named."""
        return x if x.rank else self.reshape(x, [1])

    def slice(self, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
        return self.op("Slice", x, [start], [end], [axis], [step])

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def arange(self, count: Size, trailing_axes: int = 0) -> Value:
        """From 0 to `count`, followed by that many axes of size 1."""
        positions = self.op("Range", self.index(0), self.index(count), self.index(1))
        return self.reshape(positions, [count, *[1] * trailing_axes])

    def where(self, condition: Value, x: Any, y: Any) -> Value:
        dtype = (x if isinstance(x, Value) else y).dtype
        return self.op("Where", condition, self.cast(x, dtype), self.cast(y, dtype))

    def reduce(self, op: str, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
        return self.op(op, x, sorted(axes), keepdims=int(keep), noop_with_empty_axes=1)

    def widened(self, x: Value) -> Value:
        """In the type that PyTorch computes with."""
        return x.to(torch.float32) if x.dtype.is_floating_point and x.dtype.itemsize < 4 else x

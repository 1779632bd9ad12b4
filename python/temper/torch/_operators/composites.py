"""Common operators that decomposition would only rename, so that a program of them need not be traced again."""

from collections.abc import Sequence
from typing import Any

from temper.torch._emitter import Emitter, Size, Value
from temper.torch._operators import norms, reductions, shapes
from temper.torch._operators.registry import COMPOSITE_CONVERTERS, converts

converts("to.dtype to.device to.dtype_layout type_as contiguous", COMPOSITE_CONVERTERS)(shapes.same)
converts("reshape flatten.using_ints", COMPOSITE_CONVERTERS)(shapes.view)
converts("softmax.int", COMPOSITE_CONVERTERS)(reductions.softmax)


@converts("ones_like", COMPOSITE_CONVERTERS)
def ones(g: Emitter, *_: Any) -> Value:
    return g.full(g.result.shape, 1, g.result.dtype)


@converts("dropout", COMPOSITE_CONVERTERS)
def dropout(g: Emitter, x: Value, chance: float, is_training: bool) -> Value:
    return shapes.dropout(g, x, chance, is_training)[0]


@converts("transpose.int mT", COMPOSITE_CONVERTERS)
def transpose(g: Emitter, x: Value, first: int = -2, second: int = -1) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)} if x.rank else {}
    return g.permute(x, [swapped.get(axis, axis) for axis in range(x.rank)])


@converts("split.Tensor chunk", COMPOSITE_CONVERTERS)
def split(g: Emitter, x: Value, _size: Size, dim: int) -> list[Value]:
    sizes = [result.shape[dim] for result in g.results if result]
    return g.multiple(len(sizes), "Split", x, sizes, axis=dim)


@converts("layer_norm", COMPOSITE_CONVERTERS)
def layer_norm(
    g: Emitter, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: float, *_: Any
) -> Value:
    return norms.normalised_layer(g, x, shape, scale, bias, epsilon)

"""Reading and writing at positions that are data."""

from collections.abc import Sequence
from typing import Any

import torch

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._layouts import inverse
from temper.torch._operators.registry import converts

_REDUCTIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _from_start(g: Emitter, indices: Value, size: Size) -> Value:
    """For the operators to which a negative index is an error. ONNX's would count it from the end."""
    indices = indices.to(torch.int64)
    return g.where(indices < 0, indices - size, indices)


@converts("embedding")
def embedding(g: Emitter, table: Value, indices: Value, *_: Any) -> Value:
    return g.op("Gather", table, _from_start(g, indices, table.shape[0]))


@converts("index_select")
def index_select(g: Emitter, x: Value, dim: int, indices: Value) -> Value:
    x = g.at_least_1d(x)
    return g.op("Gather", x, _from_start(g, g.at_least_1d(indices), x.shape[dim]), axis=dim)


@converts("gather")
def gather(g: Emitter, x: Value, dim: int, indices: Value, *_: Any) -> Value:
    x = g.at_least_1d(x)
    return g.op("GatherElements", x, _from_start(g, g.at_least_1d(indices), x.shape[dim]), axis=dim)


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(g: Emitter, x: Value, dim: int, indices: Value, source: Any, reduction: str | None = None) -> Value:
    if 0 in indices.shape:
        return x
    x, indices, source = g.at_least_1d(x), g.at_least_1d(indices), g.cast(source, x.dtype)
    if source.rank and source.shape != indices.shape:
        source = g.op("Slice", source, [0] * source.rank, indices.shape)
    operands = (x, _from_start(g, indices, x.shape[dim]), g.expand(source, indices.shape))
    return g.op("ScatterElements", *operands, axis=dim, reduction=_REDUCTIONS[reduction] if reduction else "none")


@converts("scatter_add")
def scatter_add(g: Emitter, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return scatter(g, x, dim, indices, source, "sum")


@converts("scatter_reduce.two")
def scatter_reduce(g: Emitter, x: Value, dim: int, indices: Value, source: Value, how: str, with_self: bool) -> Value:
    if not with_self:  # Any of an element's updates is neutral for their maximum or minimum.
        x = scatter(g, x, dim, indices, {"sum": 0, "mean": 0, "prod": 1}.get(how, source))
    if how != "mean":
        return scatter(g, x, dim, indices, source, how)
    total = scatter(g, x, dim, indices, source, "sum")
    counts = scatter(g, g.full(x.shape, int(with_self), torch.int64), dim, indices, 1, "sum").apply("Max", 1)
    return total / counts if x.dtype.is_floating_point else (total - total % counts) / counts


@converts("index_reduce")
def index_reduce(g: Emitter, x: Value, dim: int, indices: Value, source: Value, how: str, with_self: bool) -> Value:
    source = g.at_least_1d(source)
    along = g.reshape(indices, [_sizes.product(indices.shape), *[1] * (source.rank - source.axis(dim) - 1)])
    return scatter_reduce(g, x, dim, g.expand(along, source.shape), source, how, with_self)


# ---- NumPy's advanced indexing


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Indexing:
    """`indices` as tuples that index the first axes of the tensor, once it is permuted by `order`."""

    def __init__(self, g: Emitter, x: Value, indices: Sequence[Value | None]) -> None:
        by_axis: list[Value | None] = []
        for index in indices:
            if index is None or not _is_mask(index):
                by_axis.append(index and index.to(torch.int64))
            elif index.rank == 0:
                raise UnsupportedError("its mask is a scalar")
            else:
                places = g.op("NonZero", index)
                by_axis += [g.op("Gather", places, g.index(axis)) for axis in range(index.rank)]
        self.axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        self.order = [*self.axes, *(axis for axis in range(x.rank) if axis not in self.axes)]
        self.indices = [index for index in by_axis if index is not None]
        self.shape = g.op("Max", *self.indices).shape
        self.tuples = g.concat([g.unsqueeze(g.expand(index, self.shape), -1) for index in self.indices], -1)
        # The indexed axes keep their place only if they are neighbours.
        self.place = self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0


@converts("index.Tensor _unsafe_index.Tensor")
def index(g: Emitter, x: Value, indices: Sequence[Value | None]) -> Value:
    indexing = _Indexing(g, x, indices)
    if len(indexing.axes) == 1:
        return g.op("Gather", x, indexing.indices[0], axis=indexing.axes[0])
    gathered = g.op("GatherND", g.permute(x, indexing.order), indexing.tuples)
    return g.move_axes(gathered, range(len(indexing.shape)), indexing.place)


@converts("index_put _unsafe_index_put")
def index_put(g: Emitter, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values = values.to(x.dtype)
    *skipped, mask = indices
    if mask is not None and _is_mask(mask) and not any(skipped) and _sizes.product(values.shape) == 1:
        mask = g.reshape(mask.to(torch.bool), [*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)])
        return g.where(mask, x + g.reshape(values, []) if accumulate else g.reshape(values, []), x)
    indexing = _Indexing(g, x, indices)
    rest = [x.shape[axis] for axis in indexing.order[len(indexing.axes) :]]
    place, count = indexing.place, len(indexing.shape)
    values = g.squeeze(values, *range(values.rank - count - len(rest)))
    values = g.expand(values, [*rest[:place], *indexing.shape, *rest[place:]])
    operands = (g.permute(x, indexing.order), indexing.tuples, g.move_axes(values, range(place, place + count), 0))
    result = g.op("ScatterND", *operands, reduction="add" if accumulate else "none")
    return g.permute(result, inverse(indexing.order))


# ---- Masks


@converts("nonzero")
def nonzero(g: Emitter, x: Value) -> Value:
    places = g.permute(g.op("NonZero", g.at_least_1d(x)), [1, 0])
    return places if x.rank else g.slice(places, 1, 0, 0)


@converts("masked_select")
def masked_select(g: Emitter, x: Value, mask: Value) -> Value:
    shape = g.where(mask, x, x).shape
    return g.op("Compress", g.expand(x, shape), g.flatten(g.expand(mask, shape)))


@converts("masked_scatter")
def masked_scatter(g: Emitter, x: Value, mask: Value, source: Value) -> Value:
    shape = g.result.shape
    mask = g.flatten(g.expand(mask, shape))
    numbers = g.op("CumSum", mask.to(torch.int64), g.index(0))
    # The first element is for the places before the first that is masked, so the source may be empty.
    padded = g.op("Pad", g.flatten(source), [1, 0])
    return g.reshape(g.where(mask, g.op("Gather", padded, numbers), g.flatten(g.expand(x, shape))), shape)

"""Searching sorted rows, and the operators that count or group elements."""

from typing import Any

import torch

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._operators.indexing import embedding, scatter, scatter_reduce
from temper.torch._operators.registry import converts


def _count_before(g: Emitter, rows: Value, values: Value, with_equal: bool) -> Value:
    """How many elements of each sorted row come before each of its values, by a binary search. NaN comes last."""
    length = rows.shape[-1]
    counts = g.full(values.shape, 0, torch.int64)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else 32)):
        further = counts + (1 << bit)
        element = g.op("GatherElements", rows, further.apply("Min", length) - 1, axis=-1)
        is_after = element > values if with_equal else element >= values
        counts = g.where((further <= length) & ~is_after, further, counts)
    return counts


@converts("searchsorted.Tensor")
def search_sorted(g: Emitter, rows: Value, values: Value, _: bool, right: bool, side: Any, order: Any) -> Value:
    dtype = torch.promote_types(rows.dtype, values.dtype)
    rows = rows if order is None else g.op("GatherElements", rows, order, axis=-1)
    values = g.flatten(values) if rows.rank == 1 else values
    return g.reshape(_count_before(g, rows.to(dtype), values.to(dtype), right or side == "right"), g.result.shape)


@converts("bucketize.Tensor")
def bucketize(g: Emitter, x: Value, boundaries: Value, _: bool, right: bool) -> Value:
    dtype = torch.promote_types(x.dtype, boundaries.dtype)
    return g.reshape(_count_before(g, boundaries.to(dtype), g.flatten(x).to(dtype), right), x.shape)


@converts("repeat_interleave.Tensor")
def repeat_positions(g: Emitter, counts: Value, total: Size) -> Value:
    counts = counts.to(torch.int64)
    length = g.reduce("ReduceSum", counts, [0]) if total is None else g.index(total)
    positions = g.op("Range", g.index(0), length, g.index(1))
    return _count_before(g, g.op("CumSum", counts, g.index(0)), positions, with_equal=True)


@converts("histc")
def histogram(g: Emitter, x: Value, count: int, low: float, high: float) -> Value:
    if low == high:
        raise UnsupportedError("its range is that of the data")
    x = g.flatten(x)
    bins = ((x - low) * count / (high - low)).to(torch.int64).apply("Min", count - 1)
    bins = g.where((x >= low) & (x <= high), bins, count)  # One more is for what is out of range.
    return g.slice(scatter(g, g.full([count + 1], 0, torch.int64), 0, bins, 1, "sum"), 0, 0, count)


@converts("bincount")
def count_values(g: Emitter, x: Value, weights: Value | None, least: Size) -> Value:
    x = x.to(torch.int64)
    length = (g.reduce("ReduceMax", x, [0]).apply("Max", -1) + 1).apply("Max", least)
    zeros = g.op("Expand", g.cast(0, g.result.dtype), g.reshape(length, [1]))
    return scatter(g, zeros, 0, x, weights or 1, "sum")


@converts("nonzero_static")
def first_nonzero(g: Emitter, x: Value, count: Size, fill: int) -> Value:
    running = g.op("CumSum", g.flatten(x.to(torch.bool)).to(torch.int64), g.index(0))
    places = g.unsqueeze(_count_before(g, running, g.arange(count), with_equal=True), 1)
    strides = [_sizes.product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    return g.where(places < running.shape[0], places / g.vector(strides) % g.vector(x.shape), fill)


@converts("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(g: Emitter, table: Value, indices: Value, offsets: Value, *settings: Any) -> list[Value | None]:
    _, mode, _, weights, _, padding = settings
    bag_count, width = g.result.shape
    rows = embedding(g, table, indices)
    rows = rows if weights is None else rows * g.unsqueeze(weights, 1)
    bags = _count_before(g, offsets.to(torch.int64), g.arange(indices.shape[0]), with_equal=True) - 1
    bags = g.expand(g.unsqueeze(g.where(indices.equals(padding), bag_count, bags), 1), rows.shape)
    empty = g.full([bag_count + 1, width], 0, table.dtype)  # The last is for what is in no bag.
    pooled = scatter_reduce(g, empty, 0, bags, rows, ("sum", "mean", "amax")[mode], with_self=mode == 0)
    return [g.slice(pooled, 0, 0, bag_count), None, None, None]


@converts("_grouped_mm transformers::grouped_mm_fallback")
def grouped_matmul(
    g: Emitter, x: Value, weights: Value, ends: Value | None, bias: Value | None = None, *_: Any
) -> Value:
    """The experts of a mixture: each matrix multiplies a run of rows. Rows after the last run give zeros."""
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise UnsupportedError("Temper has only the form in which runs of rows each meet one matrix")
    groups = g.unsqueeze(_count_before(g, ends.to(torch.int64), g.arange(x.shape[0]), with_equal=True), 1)
    last = weights.shape[0] - 1
    product = g.op("GroupedMatMul", x, g.permute(weights, [0, 2, 1]), groups.apply("Min", last), transB=1)
    return g.where(groups <= last, g.squeeze(product, 1), 0)

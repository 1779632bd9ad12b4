"""Convolutions and pools."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._operators.registry import converts


def _per_axis(values: Sequence[Size], rank: int) -> list[int]:
    if not all(isinstance(value, int) for value in values):
        raise UnsupportedError(f"its window depends on the sizes of the inputs: {list(values)}")
    return list(values) * (rank // len(values))


@converts("convolution")
def convolution(g: Emitter, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    strides, pads, dilations, is_transposed, extra, groups = settings
    rank = x.rank - 2
    window: dict[str, Any] = {
        "strides": _per_axis(strides, rank),
        "pads": _per_axis(pads, rank) * 2,
        "dilations": _per_axis(dilations, rank),
        "group": _per_axis([groups], 1)[0],
    }
    if is_transposed:
        return g.op("ConvTranspose", x, weight, bias, output_padding=_per_axis(extra, rank), **window)
    return g.op("Conv", x, weight, bias, **window)


@converts("col2im")
def fold(g: Emitter, x: Value, size: Sequence[Size], kernel: Any, dilations: Any, pads: Any, strides: Any) -> Value:
    window = {"dilations": _per_axis(dilations, 2), "pads": _per_axis(pads, 2) * 2, "strides": _per_axis(strides, 2)}
    batched = g.unsqueeze(x, *range(3 - x.rank))
    return g.reshape(g.op("Col2Im", batched, size, kernel, **window), g.result.shape)


def _pool_window(rank: int, kernel: Any, strides: Any, pads: Any, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": _per_axis(kernel, rank),
        "strides": _per_axis(strides or kernel, rank),
        "pads": _per_axis(pads, rank) * 2,
        "ceil_mode": int(ceil_mode),
    }


def _max_pool(rank: int, g: Emitter, x: Value, *settings: Any) -> tuple[Value, Value | None]:
    kernel, strides, pads, dilations, ceil_mode = settings
    window = _pool_window(rank, kernel, strides, pads, ceil_mode) | {"dilations": _per_axis(dilations, rank)}
    batch = range(rank + 2 - x.rank)
    if not g.uses(1):
        return g.squeeze(g.op("MaxPool", g.unsqueeze(x, *batch), **window), *batch), None
    values, places = (g.squeeze(each, *batch) for each in g.multiple(2, "MaxPool", g.unsqueeze(x, *batch), **window))
    return values, places % _sizes.product(x.shape[-rank:])  # ONNX counts through the whole tensor.


def _average_pool(rank: int, g: Emitter, x: Value, *settings: Any) -> Value:
    kernel, strides, pads, ceil_mode, counts_padding, divisor = settings
    batch = range(rank + 2 - x.rank)
    if tuple(kernel) == x.shape[-rank:] and not any(pads) and divisor is None:
        return g.reduce("ReduceMean", x, range(x.rank - rank, x.rank), keep=True)
    window = _pool_window(rank, kernel, strides, pads, ceil_mode)
    if divisor is None:
        pooled = g.op("AveragePool", g.unsqueeze(x, *batch), count_include_pad=int(counts_padding), **window)
        return g.squeeze(pooled, *batch)
    # With the padding written out, every window has as many elements as the kernel.
    kernel, strides, before = window["kernel_shape"], window["strides"], window["pads"][:rank]
    after = [(g.result.shape[i] - 1) * strides[i] + kernel[i] - x.shape[i] - before[i] for i in range(-rank, 0)]
    padded = g.op("Pad", g.unsqueeze(x, *batch), [0, 0, *before, 0, 0, *after])
    means = g.op("AveragePool", padded, kernel_shape=kernel, strides=strides)
    return g.squeeze(means, *batch) * float(math.prod(kernel) / divisor)


def _adaptive_windows(g: Emitter, size: Size, count: Size) -> tuple[Value, Value]:
    """The places [count, longest] of each window's elements, and where each ends."""
    numbers = g.arange(count, 1)
    starts, ends = numbers * size / count, ((numbers + 1) * size + (count - 1)) / count
    return starts + g.arange(_sizes.floor_div(size + count - 1, count) + 1), ends


def _adaptive_average_pool(rank: int, g: Emitter, x: Value, counts: Sequence[Size]) -> Value:
    sizes, axes = x.shape[-rank:], range(x.rank - rank, x.rank)
    if all(count == 1 for count in counts):
        return g.reduce("ReduceMean", x, axes, keep=True)
    if all(isinstance(size, int) for size in (*sizes, *counts)):
        kernel, rests = zip(*map(divmod, sizes, counts), strict=True)
        if not any(rests):
            return _average_pool(rank, g, x, kernel, kernel, [0], False, False, None)
    x = g.widened(x)
    for axis, size, count in zip(axes, sizes, counts, strict=True):
        if size != count:
            places, ends = _adaptive_windows(g, size, count)
            is_inside = g.unsqueeze(places < ends, *range(2, x.rank - axis + 1))
            elements = g.where(is_inside, g.op("Gather", x, places.apply("Min", ends - 1), axis=axis), 0)
            x = g.reduce("ReduceSum", elements, [axis + 1]) / g.reduce("ReduceSum", is_inside.to(x.dtype), [1])
    return x


def _adaptive_max_pool(rank: int, g: Emitter, x: Value, counts: Sequence[Size]) -> tuple[Value, Value | None]:
    shape = x.shape
    numbers = g.expand(g.reshape(g.arange(_sizes.product(shape[-rank:])), shape[-rank:]), shape)
    for axis in reversed(range(x.rank - rank, x.rank)):  # The last axis first, so that the first of equals wins.
        places, ends = _adaptive_windows(g, shape[axis], counts[axis - x.rank])
        elements, numbers = (g.op("Gather", each, places.apply("Min", ends - 1), axis=axis) for each in (x, numbers))
        winners = g.op("ArgMax", elements, axis=axis + 1)
        numbers = g.squeeze(g.op("GatherElements", numbers, winners, axis=axis + 1), axis + 1)
        x = g.reduce("ReduceMax", elements, [axis + 1])
    return x, numbers


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_average_pool, _rank))
    converts(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
converts("adaptive_avg_pool1d")(functools.partial(_adaptive_average_pool, 1))

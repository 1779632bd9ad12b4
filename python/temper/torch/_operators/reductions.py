"""Reductions, scans and sorting."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, Value
from temper.torch._operators.registry import converts

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """No axes means all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [x.axis(dim) for dim in listed] if x.rank else []


def _reduce(op: str, g: Emitter, x: Value, dims: Dims = None, keep: bool = False, *_: Any) -> Value:
    return g.reduce(op, x.to(g.result.dtype), _axes(x, dims), keep)


def _reduce_all(op: str, g: Emitter, x: Value, *_: Any) -> Value:
    return _reduce(op, g, x)


for _op, _along, _whole in (
    ("ReduceMean", "mean.dim", "mean"),
    ("ReduceProd", "prod.dim_int", "prod"),
    ("ReduceMax", "amax", "max"),
    ("ReduceMin", "amin", "min"),
):
    converts(_along)(functools.partial(_reduce, _op))
    converts(_whole)(functools.partial(_reduce_all, _op))


@converts("sum.dim_IntList")
def total(g: Emitter, x: Value, dims: Dims, keep: bool, *_: Any) -> Value:
    return _reduce("ReduceMax" if g.result.dtype == torch.bool else "ReduceSum", g, x, dims, keep)


@converts("any any.dim any.dims")
def any_of(g: Emitter, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return g.reduce("ReduceMax", x.to(torch.bool), [] if dims == [] else _axes(x, dims), keep)


@converts("var_mean.correction")
def variance_and_mean(g: Emitter, x: Value, dims: Dims, correction: Any, keep: bool) -> tuple[Value, Value]:
    x, axes = g.widened(x), _axes(x, dims)
    mean = g.reduce("ReduceMean", x, axes, keep=True)
    deviations = x - mean
    if correction == 0:
        variance = g.reduce("ReduceMean", deviations * deviations, axes, keep)
    else:
        count = g.cast(_sizes.product(x.shape[axis] for axis in axes), x.dtype)
        freedom = (count - (1 if correction is None else correction)).apply("Max", 0)
        variance = g.reduce("ReduceSum", deviations * deviations, axes, keep) / freedom
    return variance, mean if keep else g.squeeze(mean, *axes)


converts("var.correction")(lambda *arguments: variance_and_mean(*arguments)[0])


@converts("prims::var")
def primitive_variance(g: Emitter, x: Value, dims: Dims, correction: Any, *_: Any) -> Value:
    return variance_and_mean(g, x, dims, correction, keep=False)[0]


@converts("prims::sum")
def primitive_sum(g: Emitter, x: Value, dims: Sequence[int], *_: Any) -> Value:
    return g.reduce("ReduceSum", x, dims)


@converts("_softmax")
def softmax(g: Emitter, x: Value, dim: int, *_: Any) -> Value:
    return g.op("Softmax", g.at_least_1d(x.to(g.result.dtype)), axis=dim)


@converts("_log_softmax")
def log_softmax(g: Emitter, x: Value, dim: int, *_: Any) -> Value:
    return g.op("LogSoftmax", g.at_least_1d(x.to(g.result.dtype)), axis=dim)


# ---- Positions of extremes. In both PyTorch and Temper the first NaN wins.


def _position(op: str, g: Emitter, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None or not x.rank:
        return g.reshape(g.op(op, g.flatten(x)), [1] * x.rank if keep else [])
    return g.op(op, x, axis=dim, keepdims=int(keep))


def _extreme(which: str, g: Emitter, x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return g.reduce(f"Reduce{which}", x, _axes(x, dim), keep), _position(f"Arg{which}", g, x, dim, keep)


for _which in ("Max", "Min"):
    converts(f"arg{_which.lower()}")(functools.partial(_position, f"Arg{_which}"))
    converts(f"{_which.lower()}.dim")(functools.partial(_extreme, _which))


# ---- Scans


def _scan(op: str, g: Emitter, x: Value, dim: int, *_: Any) -> Value:
    return g.op(op, g.at_least_1d(x.to(g.result.dtype)), g.index(dim))


converts("cumsum")(functools.partial(_scan, "CumSum"))
converts("cumprod")(functools.partial(_scan, "CumProd"))


@converts("logcumsumexp")
def log_cumulative_sum_exp(g: Emitter, x: Value, dim: int) -> Value:
    return g.op("LogCumSumExp", g.at_least_1d(x), axis=dim)


def _running_extreme(beats: str, g: Emitter, x: Value, dim: int) -> tuple[Value, Value]:
    """Hillis and Steele's scan, in which each round doubles the span. The last of equals wins, and so does NaN."""
    x = g.at_least_1d(x)
    axis, length = x.axis(dim), x.shape[dim]
    positions = g.expand(g.arange(length, x.rank - axis - 1), x.shape)
    for bit in range((length - 1).bit_length() if isinstance(length, int) else 31):
        back = (g.arange(length) - (1 << bit)).apply("Max", 0)
        earlier, earlier_positions = (g.op("Gather", each, back, axis=axis) for each in (x, positions))
        stays = x.apply(beats, earlier) | x.apply("IsNaN")
        x, positions = g.where(stays, x, earlier), g.where(stays, positions, earlier_positions)
    return x, positions


converts("cummax")(functools.partial(_running_extreme, "GreaterOrEqual"))
converts("cummin")(functools.partial(_running_extreme, "LessOrEqual"))


# ---- Sorting. Temper's is stable, and takes NaN for the largest value, as PyTorch's does.


@converts("topk")
def top_k(g: Emitter, x: Value, count: Size, dim: int, largest: bool, *_: Any) -> list[Value]:
    return g.multiple(2, "TopK", g.at_least_1d(x), [count], axis=dim, largest=int(largest))


@converts("sort")
def sort(g: Emitter, x: Value, dim: int, descending: bool) -> list[Value]:
    return top_k(g, x, g.at_least_1d(x).shape[dim], dim, descending)


converts("sort.stable")(lambda g, x, _, dim, descending: sort(g, x, dim, descending))


def _ranked(g: Emitter, x: Value, dim: int, places: Value, keep: bool) -> list[Value]:
    """`places` has the axis `dim`, with size 1."""
    chosen = [g.op("GatherElements", each, places, axis=dim) for each in sort(g, x, dim, descending=False)]
    return chosen if keep else [g.squeeze(each, dim) for each in chosen]


@converts("kthvalue")
def kth_value(g: Emitter, x: Value, k: Size, dim: int, keep: bool) -> list[Value]:
    x = g.at_least_1d(x)
    shape = [1 if axis == x.axis(dim) else size for axis, size in enumerate(x.shape)]
    return _ranked(g, x, dim, g.full(shape, k - 1, torch.int64), keep)


def _median(skips_nan: bool, g: Emitter, x: Value, dim: int, keep: bool) -> list[Value]:
    x = g.at_least_1d(x)
    numbers = g.reduce("ReduceSum", (~x.apply("IsNaN")).to(torch.int64), [dim], keep=True)
    middle = (numbers - 1) / 2
    return _ranked(g, x, dim, middle if skips_nan else g.where(numbers < x.shape[dim], numbers, middle), keep)


def _median_of_all(skips_nan: bool, g: Emitter, x: Value) -> Value:
    return _median(skips_nan, g, g.flatten(x), 0, keep=False)[0]


for _name in ("median", "nanmedian"):
    converts(f"{_name}.dim")(functools.partial(_median, _name == "nanmedian"))
    converts(_name)(functools.partial(_median_of_all, _name == "nanmedian"))


@converts("_unique2")
def unique(g: Emitter, x: Value, *_: Any) -> tuple[Value, Value, Value]:
    values, _firsts, inverse, counts = g.multiple(4, "Unique", x)
    return values, g.reshape(inverse, x.shape), counts

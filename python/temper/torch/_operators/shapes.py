"""Operators that make tensors, or move their elements in ways that do not depend on data."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from temper.torch import _sizes
from temper.torch._emitter import ELEMENT_CODES, Emitter, Size, UnsupportedError, Value
from temper.torch._layouts import dense_order, inverse
from temper.torch._operators.registry import converts

_END = 2**63 - 1

# ---- New tensors


@converts("full full_like fill.Scalar")
def full(g: Emitter, _shape: Any, fill: Any, *_: Any) -> Value:
    return g.full(g.result.shape, fill, g.result.dtype)


@converts("scalar_tensor")
def scalar(g: Emitter, number: Any, *_: Any) -> Value:
    return g.cast(number, g.result.dtype)


@converts("empty.memory_format empty_strided empty_permuted empty_like new_empty_strided")
def empty(g: Emitter, *_: Any) -> Value:
    return g.full(g.result.shape, 0, g.result.dtype)


@converts("arange.start_step")
def arange(g: Emitter, start: Any, _end: Any, step: Any, *_: Any) -> Value:
    values = g.arange(g.result.shape[0])
    if g.result.dtype.is_floating_point and not (isinstance(start, int) and isinstance(step, int)):
        values = values.to(torch.float64)
    values = values if step == 1 else values * step
    return values if start == 0 else values + start


def _random(op: str, g: Emitter) -> Value:
    return g.op(op, g.full(g.result.shape, 0, g.result.dtype), dtype=ELEMENT_CODES[g.result.dtype])


converts("rand rand_like")(lambda g, *_: _random("RandomUniformLike", g))
converts("randn randn_like")(lambda g, *_: _random("RandomNormalLike", g))


# ---- The same elements


@converts("alias clone detach lift_fresh_copy _to_copy prims::convert_element_type prims::device_put")
def same(g: Emitter, x: Value, *_: Any) -> Value:
    return x


@converts("native_dropout")
def dropout(g: Emitter, x: Value, chance: float, is_training: bool | None) -> tuple[Value, Value]:
    if chance != 0 and is_training is not False:
        raise UnsupportedError("the module is in training mode; call its eval()")
    return x, g.full(x.shape, True, torch.bool)


@converts("copy fill.Tensor")
def copy(g: Emitter, _destination: Value, source: Value, *_: Any) -> Value:
    return g.expand(g.cast(source, g.result.dtype), g.result.shape)


@converts("view _unsafe_view view_copy squeeze squeeze.dim squeeze.dims prims::split_dim prims::collapse_view")
def view(g: Emitter, x: Value, *_: Any) -> Value:
    return g.reshape(x, g.result.shape)


@converts("view.dtype")
def reinterpret(g: Emitter, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError("the two types differ in size")
    return g.bitcast(x, dtype)


@converts("unsqueeze")
def unsqueeze(g: Emitter, x: Value, dim: int) -> Value:
    return g.unsqueeze(x, dim)


@converts("expand")
def expand(g: Emitter, x: Value, *_: Any) -> Value:
    return g.expand(x, g.result.shape)


@converts("permute permute_copy")
def permute(g: Emitter, x: Value, dims: Sequence[int]) -> Value:
    return g.permute(x, [x.axis(dim) for dim in dims])


@converts("repeat")
def repeat(g: Emitter, x: Value, counts: Sequence[Size]) -> Value:
    return g.op("Tile", g.unsqueeze(x, *range(len(counts) - x.rank)), counts) if counts else x


@converts("flip")
def flip(g: Emitter, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = g.slice(x, dim, -1, -_END, -1)
    return x


@converts("roll")
def roll(g: Emitter, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if not dims or not x.rank:
        return g.reshape(roll(g, g.flatten(x), shifts[:1], [0]), x.shape)
    shape = x.shape
    for shift, dim in zip(shifts, dims, strict=True):
        cut = g.reshape(g.index(-shift) % shape[dim], [1])
        x = g.concat([g.op("Slice", x, cut, [_END], [dim]), g.op("Slice", x, [0], cut, [dim])], dim)
    return x


@converts("tril")
def lower_triangle(g: Emitter, x: Value, diagonal: Size) -> Value:
    return g.op("Trilu", x, g.index(diagonal), upper=0)


@converts("triu")
def upper_triangle(g: Emitter, x: Value, diagonal: Size) -> Value:
    return g.op("Trilu", x, g.index(diagonal), upper=1)


# ---- Parts


@converts("slice.Tensor")
def slice_of(g: Emitter, x: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    return g.slice(x, dim, 0 if start is None else start, _END if end is None else end, step)


@converts("select.int")
def select(g: Emitter, x: Value, dim: int, index: Size) -> Value:
    return g.op("Gather", x, g.index(index), axis=dim)


@converts("split_with_sizes")
def split(g: Emitter, x: Value, sizes: Sequence[Size], dim: int) -> list[Value]:
    return g.multiple(len(sizes), "Split", x, sizes, axis=dim)


@converts("cat")
def concatenate(g: Emitter, parts: Sequence[Value], dim: int) -> Value:
    return g.concat([part.to(g.result.dtype) for part in parts if 0 not in part.shape], dim)


@converts("slice_scatter")
def replace_slice(g: Emitter, x: Value, part: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    part, axis = part.to(x.dtype), x.axis(dim)
    if part.shape == x.shape or 0 in part.shape:
        return x if 0 in part.shape else part
    if step != 1:
        places = slice_of(g, g.arange(x.shape[axis], x.rank - axis - 1), 0, start, end, step)
        return g.op("ScatterElements", x, g.expand(places, part.shape), part, axis=axis)
    before = g.slice(x, axis, 0, 0 if start is None else start)
    whole = g.concat([before, part, g.slice(x, axis, before.shape[axis] + part.shape[axis], _END)], axis)
    return g.reshape(whole, x.shape)


@converts("unfold unfold_copy")
def unfold(g: Emitter, x: Value, dim: int, size: Size, step: Size) -> Value:
    if not x.rank:
        return g.reshape(x, g.result.shape)
    axis = x.axis(dim)
    windows = g.op("Gather", x, g.arange(g.result.shape[axis], 1) * step + g.arange(size), axis=axis)
    return g.move_axes(windows, [axis + 1], x.rank)


def _diagonal_places(g: Emitter, count: Size, offset: int, columns: Size) -> Value:
    return (g.arange(count) * g.index(columns + 1)) + g.index(offset if offset >= 0 else -offset * columns)


@converts("diagonal diagonal_copy")
def diagonal(g: Emitter, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    moved = g.move_axes(x, [x.axis(dim1), x.axis(dim2)], x.rank - 2)
    *batch, rows, columns = moved.shape
    places = _diagonal_places(g, g.result.shape[-1], offset, columns)
    return g.op("Gather", g.reshape(moved, [*batch, rows * columns]), places, axis=-1)


@converts("diagonal_scatter")
def replace_diagonal(g: Emitter, x: Value, part: Value, offset: int, dim1: int, dim2: int) -> Value:
    axes = [x.axis(dim1), x.axis(dim2)]
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved = g.permute(x, order)
    *batch, rows, columns = moved.shape
    places = g.expand(_diagonal_places(g, part.shape[-1], offset, columns), part.shape)
    flat = g.op("ScatterElements", g.reshape(moved, [*batch, rows * columns]), places, part.to(x.dtype), axis=-1)
    return g.permute(g.reshape(flat, moved.shape), inverse(order))


def _storage_order(g: Emitter, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> list[int]:
    """Engines have no storages, so a strided view must lie within its operand, which is laid out as PyTorch would."""
    traced = g.node.args[0].meta["val"]
    order = dense_order(traced.shape, traced.stride())
    last = _sizes.plain(sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + (offset or 0))
    spare = _sizes.plain(_sizes.product(x.shape) - last)
    if order is None or _sizes.plain(traced.storage_offset()) != 0 or (isinstance(spare, int) and spare <= 0):
        raise UnsupportedError("it may read parts of a storage that are outside its operand")
    return order


def _strided_places(g: Emitter, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Value:
    places = g.index(offset or 0)
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + g.arange(size, len(shape) - axis - 1) * stride
    return places


@converts("as_strided as_strided_copy")
def as_strided(g: Emitter, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Value:
    flat = g.flatten(g.permute(x, _storage_order(g, x, shape, strides, offset)))
    by_stride = dense_order(shape, strides)
    if by_stride is not None and not offset and _sizes.product(shape) == flat.shape[0]:
        stored = g.reshape(flat, [shape[axis] for axis in by_stride])
        return g.permute(stored, inverse(by_stride))
    return g.op("Gather", flat, _strided_places(g, shape, strides, offset))


@converts("as_strided_scatter")
def replace_strided(g: Emitter, x: Value, part: Value, *view: Any) -> Value:
    order = _storage_order(g, x, *view)
    stored = g.permute(x, order)
    flat = g.op("ScatterElements", g.flatten(stored), g.flatten(_strided_places(g, *view)), g.flatten(part.to(x.dtype)))
    return g.permute(g.reshape(flat, stored.shape), inverse(order))


# ---- Padding


def _pad(g: Emitter, x: Value, amounts: Sequence[Size], mode: str, fill: Value | None = None) -> Value:
    """PyTorch lists the last axis first."""
    unpadded = [0] * (x.rank - len(amounts) // 2)
    return g.op("Pad", x, [*unpadded, *amounts[-2::-2], *unpadded, *amounts[::-2]], fill, mode=mode)


@converts("constant_pad_nd")
def pad_with_constant(g: Emitter, x: Value, amounts: Sequence[Size], fill: Any) -> Value:
    return _pad(g, x, amounts, "constant", g.cast(fill, x.dtype)) if amounts else x


def _pad_from_border(g: Emitter, x: Value, amounts: Sequence[Size], mode: str) -> Value:
    """Where one side is cropped, the other still repeats the whole tensor."""
    crops = [_sizes.plain(sympy.Min(amount, 0)) for amount in amounts]
    padded = _pad(g, x, [amount - crop for amount, crop in zip(amounts, crops, strict=True)], mode)
    return _pad(g, padded, crops, "constant") if any(crop != 0 for crop in crops) else padded


converts("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda g, x, by: _pad_from_border(g, x, by, "reflect"))
converts("replication_pad1d replication_pad2d replication_pad3d")(lambda g, x, by: _pad_from_border(g, x, by, "edge"))

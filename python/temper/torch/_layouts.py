"""The order in which a traced tensor's elements lie in memory."""

from collections.abc import Sequence
from typing import Any

from temper.torch import _sizes

Order = list[int] | None
"""A tensor's axes from the outermost to the innermost. None is row-major."""


def dense_order(sizes: Sequence[Any], steps: Sequence[Any]) -> list[int] | None:
    """A tensor's axes from the outermost to the innermost, or None if it has gaps or overlaps. This adds no guards."""
    shape = list(map(_sizes.plain, sizes))
    strides = [_canonical(_sizes.plain(stride)) for stride in steps]
    remaining = [axis for axis, size in enumerate(shape) if size != 1]
    order: list[int] = []
    while remaining and 0 not in shape:
        step = _canonical(_sizes.product(shape[axis] for axis in order))
        inner = next((axis for axis in reversed(remaining) if strides[axis] == step), None)
        if inner is None:
            return None
        remaining.remove(inner)
        order.insert(0, inner)
    if order == sorted(order):
        return list(range(len(shape)))
    for axis in (axis for axis, size in enumerate(shape) if size == 1):
        order.insert(axis, axis)
    return order


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _canonical(stride: Any) -> Any:
    """PyTorch writes `max(1, size)` in some strides, and multiplies others out."""
    if isinstance(stride, int):
        return stride
    return stride.replace(
        lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1,
        lambda part: part.args[1],
    ).expand()

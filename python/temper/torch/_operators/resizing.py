"""Resizing and sampling images."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._operators.registry import converts

Factors = Sequence[float | None] | None


def _factors(g: Emitter, x: Value, given: Factors) -> list[float | None]:
    """For each spatial axis, the factor that places its samples, unless that is the ratio of its two sizes."""
    axes = zip(given or [None] * (x.rank - 2), x.shape[2:], g.result.shape[2:], strict=True)
    if not all(isinstance(factor, int | float | None) for factor in given or ()):
        raise UnsupportedError("its scale factor depends on the sizes of the inputs")
    return [None if not f or float(f).is_integer() or size * f == resized else f for f, size, resized in axes]


def _nearest(centre: float, g: Emitter, x: Value, _size: Any, factors: Factors) -> Value:
    """Ties depend on how the places are rounded, so those are computed as PyTorch does it."""
    shape = x.shape
    for axis, factor in enumerate(_factors(g, x, factors), 2):
        size, resized = shape[axis], g.result.shape[axis]
        times = _sizes.floor_div(resized, size)
        if factor is None and isinstance(times, int) and _sizes.plain(size * times - resized) == 0:
            options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            x = g.op("Resize", x, None, None, [x.shape[axis] * times], axes=[axis], **options)
            continue
        step = g.cast(1 / factor, torch.float32) if factor else g.cast(size, torch.float32) / resized
        places = ((g.arange(resized).to(torch.float32) + centre) * step).to(torch.int64)
        x = g.op("Gather", x, places.apply("Min", size - 1), axis=axis)
    return x


def _interpolate(
    mode: str, antialias: bool, g: Emitter, x: Value, _size: Any, aligns_corners: bool, factors: Factors
) -> Value:
    if not x.dtype.is_floating_point:
        raise UnsupportedError("PyTorch interpolates integers in fixed point")
    options: dict[str, Any] = {"mode": mode}
    options["coordinate_transformation_mode"] = "align_corners" if aligns_corners else "half_pixel"
    if antialias:
        if aligns_corners:
            raise UnsupportedError("it has both antialias and align_corners")
        options |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    shape: list[Size] = list(x.shape)
    for axis, factor in enumerate(_factors(g, x, None if aligns_corners else factors), 2):
        resized = g.result.shape[axis]
        if factor is None or (resized == shape[axis] and (mode == "linear" or antialias)):
            x = g.op("Resize", x, None, None, [resized], axes=[axis], **options)
        else:
            x = g.op("Resize", x, None, g.constant([factor], torch.float32), axes=[axis], **options)
        shape[axis] = resized
        x = g.reshape(x, shape)  # ONNX rounds the size in float32.
    return x


def _register(name: str, converter: Any, leading: int) -> None:
    """The default overload has a factor for each axis, after `leading` other arguments."""
    converts(f"{name}.vec")(converter)
    converts(name)(lambda g, x, *settings: converter(g, x, *settings[:leading], settings[leading:]))


for _rank, _linear in enumerate(("linear1d", "bilinear2d", "trilinear3d"), 1):
    _register(f"upsample_nearest{_rank}d", functools.partial(_nearest, 0), 1)
    _register(f"_upsample_nearest_exact{_rank}d", functools.partial(_nearest, 0.5), 1)
    _register(f"upsample_{_linear}", functools.partial(_interpolate, "linear", False), 2)
_register("upsample_bicubic2d", functools.partial(_interpolate, "cubic", False), 2)
_register("_upsample_bilinear2d_aa", functools.partial(_interpolate, "linear", True), 2)
_register("_upsample_bicubic2d_aa", functools.partial(_interpolate, "cubic", True), 2)


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(g: Emitter, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool) -> Value:
    return g.op(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(aligns_corners),
    )

"""Normalisation layers. The statistics that they also return are computed apart, and only where they are used."""

from collections.abc import Sequence
from typing import Any

import torch

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._operators.reductions import variance_and_mean
from temper.torch._operators.registry import converts


def _or_filled(g: Emitter, parameter: Value | None, fill: float, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    return g.full(shape, fill, dtype) if parameter is None else parameter.to(dtype)


def _statistics(g: Emitter, x: Value, axes: Sequence[int], epsilon: float) -> list[Value | None]:
    """The mean and the reciprocal of the standard deviation."""
    if not (g.uses(1) or g.uses(2)):
        return [None, None]
    if 0 in x.shape:
        raise UnsupportedError("an empty tensor has no statistics")
    variance, mean = variance_and_mean(g, x, axes, 0, keep=False)
    pairs = zip((mean, 1 / (variance + epsilon).apply("Sqrt")), g.results[1:], strict=False)
    return [g.reshape(statistic, result.shape) if result else None for statistic, result in pairs]


def normalised_layer(
    g: Emitter, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: float
) -> Value:
    first = x.rank - len(shape)
    return g.op("LayerNormalization", x, scale or g.cast(1, x.dtype), bias, axis=first, epsilon=float(epsilon))


@converts("native_layer_norm")
def layer_norm(
    g: Emitter, x: Value, shape: Sequence[Size], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value | None]:
    normal = normalised_layer(g, x, shape, scale, bias, epsilon)
    return [normal, *_statistics(g, x, range(x.rank - len(shape), x.rank), epsilon)]


@converts("rms_norm")
def rms_norm(g: Emitter, x: Value, shape: Sequence[Size], scale: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        epsilon = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    return g.op("RMSNormalization", x, scale or g.cast(1, x.dtype), axis=-len(shape), epsilon=float(epsilon))


@converts("native_group_norm")
def group_norm(g: Emitter, x: Value, scale: Value | None, bias: Value | None, *sizes: Any) -> list[Value | None]:
    *_, groups, epsilon = sizes
    parameters = (_or_filled(g, scale, 1, x.shape[1:2], x.dtype), _or_filled(g, bias, 0, x.shape[1:2], x.dtype))
    normal = g.op("GroupNormalization", x, *parameters, num_groups=groups, epsilon=float(epsilon))
    grouped = g.reshape(x, [x.shape[0], groups, _sizes.floor_div(_sizes.product(x.shape[1:]), groups)])
    return [normal, *_statistics(g, grouped, [2], epsilon)]


@converts("_native_batch_norm_legit_no_training _batch_norm_no_update")
def batch_norm(g: Emitter, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, *settings: Any) -> list[Any]:
    parameters = (scale or g.full(mean.shape, 1, x.dtype), bias or g.full(mean.shape, 0, x.dtype), mean, variance)
    normal = g.op("BatchNormalization", x, *parameters, epsilon=float(settings[-1]))
    return [normal, *[None] * (len(g.results) - 1)]


@converts("_native_batch_norm_legit.no_stats")
def norm_over_batch(g: Emitter, x: Value, scale: Any, bias: Any, *settings: Any) -> list[Value | None]:
    """PyTorch writes an instance norm as this, on a batch of one that has all the items' channels."""
    epsilon = float(settings[-1])
    parameters = (_or_filled(g, scale, 1, x.shape[1:2], x.dtype), _or_filled(g, bias, 0, x.shape[1:2], x.dtype))
    if x.shape[0] == 1 and x.rank > 2:
        normal = g.op("InstanceNormalization", x, *parameters, epsilon=epsilon)
    else:
        by_channel = g.unsqueeze(g.move_axes(x, [1], 0), 0)
        normal = g.op("InstanceNormalization", by_channel, *parameters, epsilon=epsilon)
        normal = g.move_axes(g.squeeze(normal, 0), [0], 1)
    return [normal, *_statistics(g, x, [0, *range(2, x.rank)], epsilon)]

"""The pairs of quantisation and dequantisation that PyTorch's and torchao's tools put into a model."""

from typing import Any

import torch

from temper.torch._emitter import Emitter, UnsupportedError, Value
from temper.torch._operators.registry import converts

_BYTES = (torch.int8, torch.uint8)


def _quantize(g: Emitter, x: Value, scale: Any, zero: Any, axis: int, low: int, high: int, dtype: torch.dtype) -> Value:
    if dtype not in _BYTES:
        raise UnsupportedError(f"it quantises to {dtype}")
    codes = g.op("QuantizeLinear", g.widened(x), g.cast(scale, torch.float32), g.cast(zero, dtype), axis=axis)
    limits = torch.iinfo(dtype)
    return codes if (low, high) == (limits.min, limits.max) else codes.apply("Max", low).apply("Min", high)


def _dequantize(g: Emitter, codes: Value, scale: Any, zero: Any, axis: int) -> Value:
    zero = None if zero is None else g.cast(zero, codes.dtype)
    return g.op("DequantizeLinear", codes, g.cast(scale, torch.float32), zero, axis=axis)


def _round_trip(g: Emitter, x: Value, scale: Any, zero: Any, axis: int, low: int, high: int) -> Value:
    fitting = (dtype for dtype in _BYTES if torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max)
    return _dequantize(g, _quantize(g, x, scale, zero, axis, low, high, next(fitting, torch.int32)), scale, zero, axis)


@converts("quantized_decomposed::quantize_per_tensor quantized_decomposed::quantize_per_tensor.tensor")
def quantize(g: Emitter, x: Value, scale: Any, zero: Any, low: int, high: int, dtype: torch.dtype) -> Value:
    return _quantize(g, x, scale, zero, 0, low, high, dtype)


@converts("quantized_decomposed::dequantize_per_tensor quantized_decomposed::dequantize_per_tensor.tensor")
def dequantize(g: Emitter, codes: Value, scale: Any, zero: Any, *_: Any) -> Value:
    return _dequantize(g, codes, scale, zero, 0)


converts("quantized_decomposed::quantize_per_channel")(_quantize)
converts("quantized_decomposed::dequantize_per_channel")(lambda g, *operands: _dequantize(g, *operands[:4]))
converts("fake_quantize_per_channel_affine")(_round_trip)


@converts("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams")
def fake_quantize(g: Emitter, x: Value, scale: Any, zero: Any, low: int, high: int) -> Value:
    scale, zero = (g.reshape(each, []) if isinstance(each, Value) else each for each in (scale, zero))
    return _round_trip(g, x, scale, zero, 0, low, high)


@converts("_int_mm")
def integer_matmul(g: Emitter, x: Value, y: Value) -> Value:
    return g.op("MatMulInteger", x, y)

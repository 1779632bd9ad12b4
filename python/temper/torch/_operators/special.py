"""Functions that ONNX lacks, from series and identities. They are computed in float64, for float32's accuracy."""

import math
from typing import Any

import torch

from temper.torch._emitter import Emitter, UnsupportedError, Value
from temper.torch._operators.elementwise import promoted
from temper.torch._operators.registry import converts

# Stirling's series are exact to float32 from here on. Smaller arguments are raised to it by the recurrence.
_STIRLING_START = 8


def _in_float64(g: Emitter, x: Value) -> Value:
    if g.result.dtype == torch.float64:
        raise UnsupportedError("Temper computes it only to the accuracy of float32")
    return x.to(torch.float64)


def _polynomial(x: Value, *coefficients: float) -> Value:
    """Without a constant term, and with the highest power first."""
    result = x * coefficients[0]
    for coefficient in coefficients[1:]:
        result = (result + coefficient) * x
    return result


@converts("signbit")
def sign_bit(g: Emitter, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x < 0
    x = g.widened(x)
    return g.bitcast(x, torch.int64 if x.dtype == torch.float64 else torch.int32) < 0


@converts("copysign.Tensor copysign.Scalar")
def copy_sign(g: Emitter, x: Value, y: Any) -> Value:
    a, b = promoted(g, x, y)
    return g.where(sign_bit(g, b), -abs(a), abs(a))


@converts("atan2")
def atan2(g: Emitter, y: Value, x: Value) -> Value:
    y, x = map(g.widened, promoted(g, y, x))
    # Two zeros and two infinities have no quotient.
    slope = g.where(abs(y).equals(abs(x)), (~y.equals(0)).to(y.dtype), abs(y / x))
    angle = slope.apply("Atan")
    angle = g.where(sign_bit(g, x), math.pi - angle, angle)
    return g.where(sign_bit(g, y), -angle, angle)


@converts("hypot")
def hypot(g: Emitter, x: Value, y: Value) -> Value:
    a, b = (abs(g.widened(each)) for each in promoted(g, x, y))
    longer, shorter = a.apply("Max", b), a.apply("Min", b)
    ratio = g.where(longer.equals(0), 0, shorter / longer)
    return g.where(a.apply("IsInf") | b.apply("IsInf"), math.inf, longer * (ratio * ratio + 1).apply("Sqrt"))


@converts("erfc")
def erfc(g: Emitter, x: Value) -> Value:
    x = _in_float64(g, x)
    # Where `1 - erf` cancels, Laplace's continued fraction has converged.
    fraction = x
    for term in range(8, 0, -1):
        fraction = x + (term / 2) / fraction
    return g.where(x > 4, (-x * x).apply("Exp") / (fraction * math.sqrt(math.pi)), 1 - x.apply("Erf"))


def _reflected(g: Emitter, x: Value) -> tuple[Value, Value, Value]:
    """Whether the reflection formula is needed, the positive argument that is left, and the angle in that formula."""
    is_negative = x < 0
    return is_negative, g.where(is_negative, 1 - x, x), (x - x.apply("Round")) * math.pi


@converts("lgamma")
def log_gamma(g: Emitter, x: Value) -> Value:
    x = _in_float64(g, x)
    is_negative, positive, angle = _reflected(g, x)
    factors = positive
    for step in range(1, _STIRLING_START):
        factors = factors * (positive + step)
    z = positive + _STIRLING_START
    series = _polynomial(1 / (z * z), -1 / 1680, 1 / 1260, -1 / 360, 1 / 12) * z
    result = (z - 0.5) * z.apply("Log") - z + math.log(2 * math.pi) / 2 + series - factors.apply("Log")
    result = g.where(is_negative, (math.pi / abs(angle.apply("Sin"))).apply("Log") - result, result)
    return g.where(x.apply("IsInf"), math.inf, g.where(x.equals(1) | x.equals(2), 0, result))


@converts("digamma")
def digamma(g: Emitter, x: Value) -> Value:
    is_negative, positive, angle = _reflected(g, _in_float64(g, x))
    z = positive + _STIRLING_START
    result = z.apply("Log") - 0.5 / z + _polynomial(1 / (z * z), 1 / 240, -1 / 252, 1 / 120, -1 / 12)
    for step in range(_STIRLING_START):
        result = result - 1 / (positive + step if step else positive)
    return g.where(is_negative, g.where(angle.equals(0), math.nan, result - math.pi / angle.apply("Tan")), result)

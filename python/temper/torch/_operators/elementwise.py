"""Arithmetic, comparisons and activations, with PyTorch's type promotion."""

import functools
import math
from typing import Any

import sympy
import torch

from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _number_dtype(number: Any) -> torch.dtype:
    if isinstance(number, bool) or (isinstance(number, sympy.Basic) and not isinstance(number, sympy.Expr)):
        return torch.bool
    return torch.int64 if isinstance(number, int) or getattr(number, "is_integer", None) is True else torch.float32


def common_dtype(*operands: Any) -> torch.dtype:
    """As `torch.result_type`: scalar tensors, and after them numbers, only count if they are of a higher kind."""
    tensors = [x for x in operands if isinstance(x, Value)]
    groups = (
        [x.dtype for x in tensors if x.rank > 0],
        [x.dtype for x in tensors if x.rank == 0],
        [_number_dtype(x) for x in operands if not isinstance(x, Value)],
    )
    return max((functools.reduce(torch.promote_types, group) for group in groups if group), key=_kind)


def promoted(g: Emitter, *operands: Any) -> list[Value]:
    """In the result's type. PyTorch does not round scalars to 16 bits, so one that may not fit makes it float32."""
    dtype = g.result.dtype
    if dtype.is_floating_point and dtype.itemsize < 4 and not all(_fits(x, dtype) for x in operands):
        dtype = torch.float32
    return [g.cast(x, dtype) for x in operands]


def _fits(operand: Any, dtype: torch.dtype) -> bool:
    if isinstance(operand, Value):
        return operand.rank > 0 or operand.dtype == dtype
    limits = torch.finfo(dtype)
    return isinstance(operand, int | float) and (operand == 0 or limits.tiny <= abs(operand) <= limits.max)


def _register_maps(**ops: str) -> None:
    for op, names in ops.items():
        converts(names)(lambda g, *operands, op=op: g.op(op, *(g.cast(x, g.result.dtype) for x in operands)))


_register_maps(
    Acos="acos",
    Acosh="acosh",
    Asin="asin",
    Asinh="asinh",
    Atan="atan",
    Atanh="atanh",
    BitwiseAnd="bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor logical_and",
    BitwiseNot="bitwise_not logical_not",
    BitwiseOr="bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor logical_or",
    BitwiseXor="bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor logical_xor",
    Cos="cos",
    Cosh="cosh",
    Erf="erf",
    Exp="exp",
    Expm1="expm1",
    HardSwish="hardswish",
    Log="log",
    Log1p="log1p",
    Max="maximum",
    Min="minimum",
    Mish="mish",
    Neg="neg _neg_view",
    Reciprocal="reciprocal",
    Relu="relu",
    Sigmoid="sigmoid",
    Sin="sin",
    Sinh="sinh",
    Sqrt="sqrt",
    Swish="silu",
    Tan="tan",
    Tanh="tanh",
)


# ---- Arithmetic


@converts("add.Tensor add.Scalar")
def add(g: Emitter, x: Any, y: Any, alpha: Any) -> Value:
    a, b, factor = promoted(g, x, y, alpha)
    return a + (b if alpha == 1 else b * factor)


@converts("sub.Tensor sub.Scalar")
def subtract(g: Emitter, x: Any, y: Any, alpha: Any) -> Value:
    a, b, factor = promoted(g, x, y, alpha)
    return a - (b if alpha == 1 else b * factor)


@converts("mul.Tensor mul.Scalar")
def multiply(g: Emitter, x: Any, y: Any) -> Value:
    a, b = promoted(g, x, y)
    return a * b


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def divide(g: Emitter, x: Any, y: Any, rounding: str | None = None) -> Value:
    a, b = promoted(g, x, y)
    if rounding != "floor":
        return a / b if rounding is None else truncate(g, a / b)
    a, b = g.widened(a), g.widened(b)
    rest = a.apply("Mod", b, fmod=1)
    is_negative = ~rest.equals(0) & (rest < 0).apply("Xor", b < 0)
    if not a.dtype.is_floating_point:
        return a / b - is_negative
    # As Python does it: the floor of `a / b` would be one too high where that quotient is rounded up to an integer.
    return g.where(b.equals(0), a / b, ((a - rest) / b - is_negative).apply("Round"))


@converts("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(g: Emitter, x: Any, y: Any) -> Value:
    a, b = promoted(g, x, y)
    return a % b


@converts("fmod.Tensor fmod.Scalar")
def fmod(g: Emitter, x: Any, y: Any) -> Value:
    a, b = promoted(g, x, y)
    return a.apply("Mod", b, fmod=1)


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def power(g: Emitter, x: Any, y: Any) -> Value:
    a, b = promoted(g, x, y)
    if isinstance(y, float) and abs(y) == 0.5:
        return a.apply("Sqrt") if y > 0 else rsqrt(g, a)
    return a.apply("Pow", b)


@converts("rsqrt")
def rsqrt(g: Emitter, x: Value) -> Value:
    return x.to(g.result.dtype).apply("Sqrt").apply("Reciprocal")


@converts("abs")
def absolute(g: Emitter, x: Value) -> Value:
    return abs(x) if x.dtype.is_signed else x


@converts("sign")
def sign(g: Emitter, x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0)  # Zero for NaN.


@converts("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar")
def shift_left(g: Emitter, x: Value, y: Any) -> Value:
    return g.op("BitShift", *promoted(g, x, y), direction="LEFT")


@converts("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar")
def shift_right(g: Emitter, x: Value, y: Any) -> Value:
    return g.op("BitShift", *promoted(g, x, y), direction="RIGHT")


# ---- Rounding and limits

for _op in ("Floor", "Ceil", "Round"):
    converts(_op.lower())(lambda g, x, op=_op: x.apply(op) if x.dtype.is_floating_point else x)


@converts("trunc")
def truncate(g: Emitter, x: Value) -> Value:
    return g.where(x < 0, x.apply("Ceil"), x.apply("Floor")) if x.dtype.is_floating_point else x


@converts("round.decimals")
def round_to_decimals(g: Emitter, x: Value, decimals: int) -> Value:
    x, scale = g.widened(x), 10.0 ** abs(decimals)
    return (x * scale).apply("Round") / scale if decimals >= 0 else (x / scale).apply("Round") * scale


@converts("clamp clamp.Tensor hardtanh")
def clamp(g: Emitter, x: Value, low: Any, high: Any) -> Value:
    x = x.to(g.result.dtype)
    x = x if low is None else x.apply("Max", low)
    return x if high is None else x.apply("Min", high)


@converts("fmax")
def fmax(g: Emitter, x: Value, y: Value) -> Value:
    a, b = promoted(g, x, y)
    return g.where((a >= b) | is_nan(g, b), a, b)


@converts("fmin")
def fmin(g: Emitter, x: Value, y: Value) -> Value:
    a, b = promoted(g, x, y)
    return g.where((a <= b) | is_nan(g, b), a, b)


# ---- Comparisons


def _compare(op: str, g: Emitter, x: Any, y: Any) -> Value:
    return g.cast(x, common_dtype(x, y)).apply(op, y)


for _name, _op in {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}.items():
    converts(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, _op))


@converts("ne.Tensor ne.Scalar")
def not_equal(g: Emitter, x: Value, y: Any) -> Value:
    return ~_compare("Equal", g, x, y)


@converts("isnan")
def is_nan(g: Emitter, x: Value) -> Value:
    return x.apply("IsNaN")


@converts("isinf")
def is_infinite(g: Emitter, x: Value) -> Value:
    return x.apply("IsInf") if x.dtype.is_floating_point else g.full(x.shape, False, torch.bool)


@converts("where.self")
def where(g: Emitter, condition: Value, x: Value, y: Value) -> Value:
    return g.where(condition.to(torch.bool), x.to(g.result.dtype), y)


# ---- Activations


@converts("gelu")
def gelu(g: Emitter, x: Value, approximate: str) -> Value:
    return x.apply("Gelu", approximate=approximate)


@converts("leaky_relu")
def leaky_relu(g: Emitter, x: Value, slope: Any) -> Value:
    return x.apply("PRelu", slope)


@converts("elu")
def elu(g: Emitter, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return g.where(x > 0, x * scale, (x * input_scale).apply("Expm1") * (alpha * scale))


@converts("hardsigmoid")
def hard_sigmoid(g: Emitter, x: Value) -> Value:
    return clamp(g, x * (1 / 6) + 0.5, 0, 1)


@converts("log2")
def log2(g: Emitter, x: Value) -> Value:
    """In float64, so that a power of two gives a whole number."""
    return x.to(torch.float64).apply("Log") / math.log(2)


@converts("log10")
def log10(g: Emitter, x: Value) -> Value:
    return x.to(torch.float64).apply("Log") / math.log(10)


@converts("exp2")
def exp2(g: Emitter, x: Value) -> Value:
    return g.op("Pow", *promoted(g, 2, x))

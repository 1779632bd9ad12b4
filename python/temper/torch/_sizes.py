"""PyTorch's symbolic numbers, and computing them with layers."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

if TYPE_CHECKING:
    from temper.torch._emitter import Emitter, Value

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_VARIADIC = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min"}
_RELATIONS = {
    "Equality": "Equal",
    "StrictLessThan": "Less",
    "LessThan": "LessOrEqual",
    "StrictGreaterThan": "Greater",
    "GreaterThan": "GreaterOrEqual",
}
_ROUNDINGS = {"FloorToInt": "Floor", "floor": "Floor", "CeilToInt": "Ceil", "ceiling": "Ceil", "RoundToInt": "Round"}
_REAL_FUNCTIONS = {f"OpaqueUnaryFn_{op.lower()}": op for op in ("Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Tanh")}


class UnknownSizeError(Exception):
    """An expression that cannot be computed from the tensors at hand."""


def plain(number: Any) -> Any:
    """A Python number if it is known, and otherwise a SymPy expression."""
    if isinstance(number, SYMBOLIC):
        number = number.node.expr
    if not isinstance(number, sympy.Basic):
        return number
    if number in (sympy.true, sympy.false):
        return bool(number)
    return int(number) if number.is_Integer else float(number) if number.is_Number else number


def shape_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tuple(map(plain, tensor.shape))


def symbols_in(numbers: Iterable[Any]) -> set[sympy.Symbol]:
    return {symbol for number in numbers for symbol in getattr(plain(number), "free_symbols", ())}


def product(sizes: Iterable[Any]) -> Any:
    return plain(math.prod(sizes))


def floor_div(a: Any, b: Any) -> Any:
    return plain(functions.FloorDiv(sympy.sympify(a), sympy.sympify(b)))


def is_formula(g: "Emitter", expression: Any) -> bool:
    """Whether it is integer arithmetic on the sizes of tensors, which Temper does before it runs anything."""
    if not isinstance(expression, sympy.Basic) or expression.is_Integer or expression in g.axes:
        return True
    kind, operands = type(expression).__name__, expression.args
    if kind in ("Mod", "PythonMod", "FloorDiv", "CleanDiv") and not operands[1].is_Integer:
        return False
    is_exact = kind in (*_VARIADIC, *_RELATIONS, "Unequality", "And", "Or", "Not", "Mod", "PythonMod", "FloorDiv")
    return is_exact and all(is_formula(g, operand) for operand in operands)


def as_python(expression: sympy.Basic) -> str:
    return str(PythonPrinter().doprint(expression))


def compute(g: "Emitter", expression: Any) -> "Value":
    """A scalar of int64, float64 or bool."""
    number = plain(expression)
    if not isinstance(number, sympy.Basic):
        return g.constant(number, {bool: torch.bool, int: torch.int64, float: torch.float64}[type(number)])
    if number not in g.numbers:
        if number in g.axes:
            tensor, axis = g.axes[number]
            g.numbers[number] = g.reshape(g.op("Shape", tensor, start=axis, end=axis + 1), [])
        else:
            g.numbers[number] = _apply(g, number)
    return g.numbers[number]


def _apply(g: "Emitter", expression: sympy.Basic) -> "Value":
    kind = type(expression).__name__
    if kind in ("FloorDiv", "CleanDiv"):
        return _floor_quotient(g, *expression.args)
    if kind in ("TruncToInt", "FloorToInt") and (ratio := _exact_ratio(expression.args[0])):
        return _floor_quotient(g, *ratio)
    if kind == "Piecewise":
        *cases, (last, _) = expression.args
        result = compute(g, last)
        for choice, condition in reversed(cases):
            result = g.where(compute(g, condition), compute(g, choice), result)
        return result
    if not expression.args:
        raise UnknownSizeError(f"the size {expression} does not follow from the inputs' shapes")

    operands = [compute(g, operand) for operand in expression.args]
    if kind in ("And", "Or"):
        return functools.reduce(operator.and_ if kind == "And" else operator.or_, operands)
    if kind == "Not":
        return ~operands[0]
    is_real = kind in ("ToFloat", "IntTrueDiv", "FloatTrueDiv", "FloatPow", *_ROUNDINGS, *_REAL_FUNCTIONS)
    is_real |= kind == "Pow" and not expression.args[1].is_nonnegative
    is_real |= any(operand.dtype.is_floating_point for operand in operands)
    x, *others = (operand.to(torch.float64 if is_real else torch.int64) for operand in operands)
    if kind in _VARIADIC:
        return functools.reduce(lambda a, b: a.apply(_VARIADIC[kind], b), others, x)
    if kind in _RELATIONS:
        return x.apply(_RELATIONS[kind], *others)
    if kind in _ROUNDINGS:
        return x.apply(_ROUNDINGS[kind]).to(torch.int64)
    if kind in _REAL_FUNCTIONS:
        return x.apply(_REAL_FUNCTIONS[kind])
    match kind:
        case "Unequality":
            return ~x.equals(others[0])
        case "Mod" | "PythonMod":
            return x % others[0]
        case "IntTrueDiv" | "FloatTrueDiv":
            return x / others[0]
        case "Pow" | "PowByNatural" | "FloatPow":
            return x * x if expression.args[1] == 2 else x.apply("Pow", *others)
        case "TruncToInt":
            return x.to(torch.int64)
        case "Abs":
            return x.apply("Max", -x)
        case "ToFloat" | "Identity":
            return x
    raise UnknownSizeError(f"Temper cannot compute the size {expression}")


def _floor_quotient(g: "Emitter", a: sympy.Expr, b: sympy.Expr) -> "Value":
    """`Div` truncates. Where the dividend is known not to be negative, Temper gets the formula that PyTorch has."""
    if b.is_Integer and b > 0:
        shift = max(-(a.as_coeff_Add()[0] // b), 0)
        if (a + shift * b).is_nonnegative:
            return compute(g, a + shift * b) / int(b) - int(shift)
    x, y = compute(g, a), compute(g, b)
    return x / y if a.is_nonnegative and b.is_nonnegative else (x - x % y) / y


def _exact_ratio(real: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr] | None:
    """A size times a float such as 0.5, or a quotient of sizes, as a ratio of integers that rounds down alike."""
    if type(real).__name__ == "IntTrueDiv" and all(operand.is_nonnegative for operand in real.args):
        return real.args[0], real.args[1]
    factor, rest = real.as_coeff_Mul()
    numerator, denominator = float(factor).as_integer_ratio()
    if type(rest).__name__ == "ToFloat" and rest.args[0].is_nonnegative and numerator > 0 and denominator <= 1024:
        return rest.args[0] * numerator, sympy.Integer(denominator)
    return None

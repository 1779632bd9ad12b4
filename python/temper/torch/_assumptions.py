"""What an export assumed of its inputs' sizes. The graph may be wrong wherever one of these does not hold."""

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy
from torch.utils._sympy import functions

from temper.torch import _sizes
from temper.torch._log import log

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.FloorDiv: functions.FloorDiv,
    ast.Mod: functions.PythonMod,
    ast.Div: functions.FloatTrueDiv,
    ast.Not: sympy.Not,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
}
_FUNCTIONS = {
    "max": functions.Max,
    "min": functions.Min,
    "abs": sympy.Abs,
    "float": functions.ToFloat,
    "int": functions.TruncToInt,
    "trunc": functions.TruncToInt,
    "floor": functions.FloorToInt,
    "ceil": functions.CeilToInt,
    "round": functions.RoundToInt,
    "sqrt": functions.OpaqueUnaryFn_sqrt,
}


def parse_guards(guards: Iterable[str], sizes: Mapping[str, Any]) -> list[Any]:
    """A saved program has its guards only as Python, such as `L['x'].size()[1] % 8 == 0`. `sizes` has the operands."""
    conditions = []
    for guard in guards:
        if not re.search(r"\.(stride|storage_offset)\(", guard):  # An engine makes its inputs dense.
            with contextlib.suppress(KeyError, SyntaxError, AttributeError):
                conditions.append(_translate(ast.parse(guard, mode="eval").body, sizes))
                continue
            log.warning("the engine will not check this assumption of the export: %s", guard)
    return conditions


def _translate(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    def apply(op: ast.AST, *operands: ast.expr) -> Any:
        return _OPERATORS[type(op)](*(_translate(operand, sizes) for operand in operands))

    match node:
        case ast.Constant(value=int() | float()):
            return sympy.sympify(node.value)
        case ast.UnaryOp():
            return apply(node.op, node.operand)
        case ast.BinOp():
            return apply(node.op, node.left, node.right)
        case ast.BoolOp():
            return apply(node.op, *node.values)
        case ast.Compare():
            return sympy.And(*map(apply, node.ops, [node.left, *node.comparators], node.comparators))
        case ast.Call():
            name = ast.unparse(node.func).rpartition(".")[2].lstrip("_").removeprefix("sym_")
            return _FUNCTIONS[name](*(_translate(argument, sizes) for argument in node.args))
    return sympy.sympify(sizes[ast.unparse(node)])


def binding(conditions: Iterable[Any]) -> list[Any]:
    """Leaves out those that always hold, and those that only say that some size is not 1.

    PyTorch adds the latter for nearly every axis while it works out strides, and does not hold an input's own sizes to
    them either.
    """
    distinct = {str(condition): condition for condition in map(_sizes.plain, conditions) if condition is not True}
    return [each for each in distinct.values() if not (isinstance(each, sympy.Ne) and 1 in each.args)]

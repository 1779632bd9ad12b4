"""Matrix products."""

import math
from typing import Any

from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts


@converts("matmul mm bmm")
def matmul(g: Emitter, x: Value, y: Value) -> Value:
    return g.op("MatMul", x, y)


@converts("linear")
def linear(g: Emitter, x: Value, weight: Value, bias: Value | None) -> Value:
    product = g.op("MatMul", x, g.permute(weight, range(weight.rank)[::-1]))
    return product if bias is None else product + bias


@converts("addmm addmv baddbmm")
def add_product(g: Emitter, addend: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Value:
    return _scaled_sum(addend, g.op("MatMul", x, y), beta, alpha)


@converts("addbmm")
def add_products(g: Emitter, addend: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Value:
    return _scaled_sum(addend, g.reduce("ReduceSum", g.op("MatMul", x, y), [0]), beta, alpha)


def _scaled_sum(addend: Value, product: Value, beta: Any, alpha: Any) -> Value:
    """With a `beta` of zero, not even the addend's NaNs count."""
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


@converts("_linalg_det")
def determinant(g: Emitter, x: Value) -> tuple[Value, None, None]:
    return g.op("Det", x), None, None


@converts("_cdist_forward")
def distances(g: Emitter, x: Value, y: Value, p: float, *_: Any) -> Value:
    gaps = abs(g.unsqueeze(x, -2) - g.unsqueeze(y, -3))
    if op := {1: "ReduceSum", 2: "ReduceL2", math.inf: "ReduceMax"}.get(p):
        return g.reduce(op, gaps, [-1])
    if p == 0:
        return g.reduce("ReduceSum", gaps.apply("Ceil").apply("Min", 1), [-1])
    return g.reduce("ReduceSum", gaps.apply("Pow", p), [-1]).apply("Pow", 1 / p)

"""Declaring a network's inputs, so that PyTorch's symbols can be computed from their shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.value_ranges import bound_sympy

from temper.torch import _sizes
from temper.torch._emitter import Emitter, Size, Value

UNBOUNDED = 2**63 - 1

Range = tuple[int, int, int]


class Inputs:
    """Each symbolic size among the inputs becomes one named dimension."""

    def __init__(self, g: Emitter, names: Mapping[Size, str] | None = None) -> None:
        self._g = g
        self.names = dict(names or {})
        self._declared: dict[str, tuple[Value, tuple[Size, ...]]] = {}
        self._traced: dict[Size, torch.SymInt] = {}

    def declare(self, name: str, dtype: torch.dtype, shape: Sequence[Any]) -> None:
        """`shape` has ints and `SymInt`s."""
        sizes = tuple(map(_sizes.plain, shape))
        for axis, size in enumerate(sizes):
            if not isinstance(size, int):
                self.names.setdefault(size, f"{name}_{axis}")
                self._traced.setdefault(size, shape[axis])
        dims = [size if isinstance(size, int) else self.names[size] for size in sizes]
        self._declared[name] = self._g.input(name, dtype, dims), sizes

    def values(self) -> dict[str, Value]:
        """Once all are declared. An axis of size `2 * n` is reshaped to that formula, which also checks it."""
        g = self._g
        derived: dict[Size, tuple[Value, int]] = {}
        for value, sizes in self._declared.values():
            for axis, size in enumerate(sizes):
                if not isinstance(size, int):
                    (g.axes if size.is_Symbol else derived).setdefault(size, (value, axis))
        for size, (value, axis) in derived.items():
            self._solve(size, g.reshape(g.op("Shape", value, start=axis, end=axis + 1), []))
        values = {}
        for name, (value, sizes) in self._declared.items():
            is_known = _sizes.symbols_in(sizes) <= g.axes.keys() | g.numbers.keys()
            g.stem = f"{name}/shape"
            values[name] = g.reshape(value, sizes) if is_known and derived.keys() & set(sizes) else value
            values[name].set_shape(sizes)
        return values

    def _solve(self, size: sympy.Expr, actual: Value) -> None:
        offset, term = size.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in self._g.axes:
            self._g.numbers.setdefault(symbol, (actual - int(offset)) / int(factor))

    def ranges(self, least: int | None) -> dict[str, Range]:
        """By dimension. PyTorch traces as if no size were below 2; `least` replaces that limit."""
        ranges = {}
        for size, traced in self._traced.items():
            limits = {symbol: _limits_of(symbol, traced.node.shape_env, least) for symbol in size.free_symbols}
            bounds = bound_sympy(size, limits)
            low = max(int(bounds.lower), 0) if bounds.lower.is_Integer else 0
            high = min(int(bounds.upper), UNBOUNDED) if bounds.upper.is_Integer else UNBOUNDED
            ranges[self.names[size]] = low, min(max(traced.node.hint or 1, low), high), high
        return ranges

    def dimensions_of(self, name: str) -> set[str]:
        sizes = self._declared[name][1] if name in self._declared else ()
        return {self.names[size] for size in sizes if not isinstance(size, int)}


def _limits_of(symbol: sympy.Symbol, shape_env: Any, least: int | None) -> Any:
    limits = shape_env.var_to_range[symbol]
    return type(limits)(least, limits.upper) if least and 0 <= limits.lower <= 2 and limits.upper >= least else limits

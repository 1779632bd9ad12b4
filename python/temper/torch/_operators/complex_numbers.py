"""Complex numbers inside a graph, as rotary embeddings and spectra have them. Each tensor is a pair of real ones."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from temper.torch._emitter import Emitter, Size, UnsupportedError, Value
from temper.torch._operators.registry import COMPLEX_CONVERTERS, CONVERTERS, converts
from temper.torch._operators.special import atan2, hypot

converts_complex = functools.partial(converts, table=COMPLEX_CONVERTERS)

# These do to each part what they do to a real tensor.
_LINEAR = """
    alias clone detach lift_fresh_copy _to_copy view _unsafe_view squeeze.dim squeeze.dims unsqueeze expand permute
    repeat flip roll slice.Tensor select.int split_with_sizes cat slice_scatter copy index.Tensor index_select gather
    neg sum.dim_IntList mean.dim
"""


@dataclasses.dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value


def _parts(g: Emitter, x: Any) -> tuple[Value, Value]:
    """In the type of the result's parts."""
    dtype = g.result.dtype
    if isinstance(x, Complex):
        return x.real.to(dtype), x.imaginary.to(dtype)
    if isinstance(x, complex):
        return g.cast(x.real, dtype), g.cast(x.imag, dtype)
    real = g.cast(x, dtype)
    return real, g.full(real.shape, 0, dtype)


def _for_each_part(name: str, g: Emitter, *arguments: Any) -> Any:
    operands = arguments[0] if isinstance(arguments[0], list) else arguments[: 1 + name.endswith(("scatter", "copy"))]
    if name != "_to_copy" and any(isinstance(operand, Value) for operand in operands):
        raise UnsupportedError("it mixes real and complex tensors")
    convert = CONVERTERS[f"aten.{name}{'' if '.' in name else '.default'}"]
    real = convert(g, *tree_map_only(Complex, lambda x: x.real, arguments))
    imaginary = convert(g, *tree_map_only(Complex, lambda x: x.imaginary, arguments))
    return list(map(Complex, real, imaginary)) if isinstance(real, list) else Complex(real, imaginary)


for _name in _LINEAR.split():
    converts_complex(_name)(functools.partial(_for_each_part, _name))


@converts_complex("_to_copy")
def convert_type(g: Emitter, x: Any, *_: Any) -> Any:
    if g.result.dtype == torch.bool:
        raise UnsupportedError("it makes booleans of complex numbers")
    return Complex(*_parts(g, x)) if g.result.is_complex else x.real


@converts_complex("complex")
def from_parts(g: Emitter, real: Value, imaginary: Value) -> Complex:
    return Complex(g.expand(real, g.result.shape), g.expand(imaginary, g.result.shape))


@converts_complex("view_as_complex")
def unpack(g: Emitter, x: Value) -> Complex:
    return Complex(*(g.op("Gather", x, g.index(part), axis=-1) for part in (0, 1)))


@converts_complex("view_as_real")
def pack(g: Emitter, x: Complex) -> Value:
    return g.concat([g.unsqueeze(x.real, -1), g.unsqueeze(x.imaginary, -1)], -1)


@converts_complex("polar")
def polar(g: Emitter, length: Value, angle: Value) -> Complex:
    return Complex(length * angle.apply("Cos"), length * angle.apply("Sin"))


converts_complex("exp")(lambda g, x: polar(g, x.real.apply("Exp"), x.imaginary))
converts_complex("abs")(lambda g, x: hypot(g, x.real, x.imaginary))
converts_complex("angle")(lambda g, x: atan2(g, x.imaginary, x.real))
converts_complex("_conj _conj_physical conj_physical")(lambda g, x: Complex(x.real, -x.imaginary))


@converts_complex("mul.Tensor mul.Scalar")
def multiply(g: Emitter, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(g, x), _parts(g, y)
    if not isinstance(y, Complex | complex):
        return Complex(a * c, b * c)
    return Complex(a * c - b * d, a * d + b * c) if isinstance(x, Complex) else Complex(a * c, a * d)


@converts_complex("div.Tensor div.Scalar")
def divide(g: Emitter, x: Any, y: Any) -> Complex:
    if isinstance(y, Complex | complex):
        raise UnsupportedError("its divisor is complex")
    return Complex(*(part / y for part in _parts(g, x)))


def _add(sign: int, g: Emitter, x: Any, y: Any, alpha: Any) -> Complex:
    return Complex(*(a + b * (sign * alpha) for a, b in zip(_parts(g, x), _parts(g, y), strict=True)))


converts_complex("add.Tensor add.Scalar")(functools.partial(_add, 1))
converts_complex("sub.Tensor sub.Scalar")(functools.partial(_add, -1))


# ---- Fourier transforms


def _transform(g: Emitter, x: Value, axes: Sequence[int], lengths: Sequence[Size], **mode: int) -> Value:
    """`x` has the parts on a last axis. Neither direction is scaled."""
    for axis, length in zip(axes, lengths, strict=True):
        x = g.op("DFT", x, g.index(length), g.index(axis), **mode)
        x = x * length if mode.get("inverse") else x
    return x


def _scaled(g: Emitter, x: Value, lengths: Sequence[Size], normalisation: int) -> Value:
    count = g.cast(math.prod(lengths), x.dtype)
    return x / (count if normalisation == 2 else count.apply("Sqrt")) if normalisation else x


@converts_complex("_fft_c2c")
def complex_transform(g: Emitter, x: Complex, axes: Sequence[int], normalisation: int, is_forward: bool) -> Complex:
    lengths = [g.result.shape[axis] for axis in axes]
    spectrum = _transform(g, pack(g, x), axes, lengths, inverse=int(not is_forward))
    return unpack(g, _scaled(g, spectrum, lengths, normalisation))


@converts_complex("_fft_r2c")
def transform_of_reals(g: Emitter, x: Value, axes: Sequence[int], normalisation: int, is_one_sided: bool) -> Complex:
    lengths = [x.shape[axis] for axis in axes]
    spectrum = _transform(g, g.unsqueeze(x, -1), axes[-1:], lengths[-1:], onesided=int(is_one_sided))
    return unpack(g, _scaled(g, _transform(g, spectrum, axes[:-1], lengths[:-1]), lengths, normalisation))


@converts_complex("_fft_c2r")
def transform_to_reals(g: Emitter, x: Complex, axes: Sequence[int], normalisation: int, _length: Size) -> Value:
    lengths = [g.result.shape[axis] for axis in axes]
    signal = _transform(g, pack(g, x), axes[:-1], lengths[:-1], inverse=1)
    signal = _transform(g, signal, axes[-1:], lengths[-1:], inverse=1, onesided=1)
    return g.squeeze(_scaled(g, signal, lengths, normalisation), -1)

"""Shapes, weights and fields. The extension makes and reads these."""

import ctypes
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, SupportsIndex, TypeVar

import numpy as np

from temper import _native, _tensorrt
from temper._tensors import numpy_dtype

_Self = TypeVar("_Self")
DataType = _tensorrt.DataType
PluginFieldType = _tensorrt.PluginFieldType

_NUMPY_NAMES = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.BF16: "bfloat16",
    DataType.FP8: "float8_e4m3fn",
    DataType.FP4: "float4_e2m1fn",
    DataType.E8M0: "float8_e8m0fnu",
    DataType.DOUBLE: "float64",
}


def _numpy_name(dtype: Any) -> str:
    return str(_NUMPY_NAMES.get(dtype, dtype.name.lower()))


def nptype(dtype: Any) -> Any:
    return numpy_dtype(_native.DType[_numpy_name(dtype)]).type


def volume(shape: Iterable[int]) -> int:
    return math.prod(shape)


def missing(owner: str, name: str) -> AttributeError:
    return AttributeError(
        f"{owner}.{name} is not part of Temper's TensorRT layer. The native way is temper.build, temper.Network and "
        "Engine.run; docs/guide/migrating.md lists what is there"
    )


class Scoped:
    """Works in a `with` statement. Objects are freed when the last reference goes, so nothing happens at its end."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def destroy(self) -> None:
        pass


class Dims(list[int]):
    """It can be changed like a list, and is otherwise like a tuple. It equals either."""

    MAX_DIMS = 8

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        return tuple(self)[key]

    def __add__(self, other: Iterable[int]) -> tuple[int, ...]:  # type: ignore[override]
        return (*self, *other)

    def __radd__(self, other: Iterable[int]) -> Any:
        return [*other, *self] if isinstance(other, list) else (*other, *self)

    def __repr__(self) -> str:
        return repr(tuple(self))


class NoDims(Dims):
    """The shape of a tensor whose layer has a fault, or a setting that has not been given."""

    def __len__(self) -> NoReturn:
        raise ValueError("there is no shape; if that is an error, the logger has the reason")

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoDims)

    def __repr__(self) -> str:
        return "(no shape)"


class _FixedRank(Dims):
    _rank = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._rank)
        if len(self) != self._rank:
            raise ValueError(f"{type(self).__name__} takes {self._rank} sizes, but is given {self}")


class Dims2(_FixedRank):
    _rank = 2


class Dims3(_FixedRank):
    _rank = 3


class Dims4(_FixedRank):
    _rank = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    pass


class LayerKind:
    """The `type` of an activation or a pooling layer, which equals both its own kind and its `LayerType`.

    TensorRT gives one or the other, according to whether the layer has been cast to its class. Here it always has been.
    """

    def __init__(self, layer_type: Any, kind: Any) -> None:
        self._layer_type = layer_type
        self._kind = kind
        self.name = kind.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, LayerKind):
            return other._kind is self._kind
        return other is self._layer_type or other is self._kind

    def __hash__(self) -> int:
        return hash(self._layer_type)

    def __index__(self) -> int:
        return int(self._kind)

    def __repr__(self) -> str:
        return str(self._kind)

    @staticmethod
    def replace_property(layer_class: Any) -> None:
        own, common = layer_class.type, _tensorrt.ILayer.type
        layer_class.type = property(
            lambda layer: LayerKind(common.fget(layer), own.fget(layer)),
            lambda layer, kind: own.fset(layer, getattr(kind, "_kind", kind)),
        )


class Weights:
    """From an array, which is shared if it is dense; from a type, for none; or from a type, an address and a count."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0) -> None:
        self._array = None if isinstance(a, DataType) else np.ascontiguousarray(a)
        if self._array is None:
            self.dtype, self._address, self.size = a, ptr, count
            return
        if self._array.dtype == np.float64:
            self._array = self._array.astype(np.float32)
        types = {_numpy_name(dtype): dtype for dtype in DataType if dtype not in (DataType.INT4, DataType.FP4)}
        if self._array.dtype.name not in types:
            raise TypeError(f"weights cannot be an array of {self._array.dtype}")
        self.dtype, self._address, self.size = types[self._array.dtype.name], self._array.ctypes.data, self._array.size

    def numpy(self) -> Any:
        return weights_at(self.dtype, self._address, self.size) if self._array is None else self._array

    @property
    def nbytes(self) -> int:
        return math.ceil(float(self.size * self.dtype.itemsize))

    def __len__(self) -> int:
        return self.size


def as_weights(given: Any) -> Weights:
    return given if isinstance(given, Weights) else Weights() if given is None else Weights(given)


def weights_at(dtype: Any, address: int, count: int) -> Any:
    """A copy, as an array. Types under a byte stay packed, as `Weights`."""
    if dtype.itemsize < 1:
        return Weights(dtype, address, count)
    if not address or count <= 0:
        return np.zeros(max(count, 0), nptype(dtype))
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), nptype(dtype)).copy()


class IHostMemory(bytes, Scoped):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)


def engine_bytes(given: Any) -> Any:
    """Reads an `IStreamReader` to its end."""
    if not hasattr(given, "_read"):
        return given
    content = bytearray()
    while piece := given._read(1 << 24):
        content += piece
    return content


class ParserError(str):
    _details: tuple[Any, int, str, str]

    def __new__(cls, message: bytes, code: Any, node: int, name: bytes, op: bytes) -> "ParserError":
        error = super().__new__(cls, message, errors="replace")
        error._details = code, node, name.decode(errors="replace"), op.decode(errors="replace")
        return error

    def desc(self) -> str:
        return str(self)

    def code(self) -> Any:
        return self._details[0]

    def node(self) -> int:
        return self._details[1]

    def node_name(self) -> str:
        return self._details[2]

    def node_operator(self) -> str:
        return self._details[3]

    # These are for a place in the parser's source, which an error here does not need.
    def file(self) -> str:
        return ""

    def func(self) -> str:
        return ""

    def line(self) -> int:
        return 0


@dataclass
class PluginField:
    name: str = ""
    data: Any = None
    type: Any = PluginFieldType.UNKNOWN

    @property
    def size(self) -> int:
        return int(_field_values(self)[0].size)


class PluginFieldCollection(list[PluginField]):
    pass


def _field_values(field: PluginField) -> tuple[Any, Any]:
    data = field.data.encode() if isinstance(field.data, str) else field.data
    if data is None or isinstance(data, bytes | bytearray) or field.type == PluginFieldType.CHAR:
        kind = PluginFieldType.CHAR if isinstance(field.data, str) else field.type
        return np.frombuffer(bytes(data if data is not None else b"") + b"\0", np.uint8)[:-1], kind
    values = np.ascontiguousarray(data).ravel()
    name = values.dtype.name.upper() if field.type == PluginFieldType.UNKNOWN else field.type.name
    if name.startswith(("FLOAT", "INT")) and name != "INT4":
        return values.astype(name.lower()), PluginFieldType[name]
    return values, field.type


def stored_fields(fields: Iterable[PluginField]) -> list[tuple[str, int, Any, int, Any]]:
    """The name, the address, the type and the length of each, and the array that has its values."""
    arrays = [(field.name, *_field_values(field)) for field in fields]
    return [(name, values.ctypes.data, kind, values.size, values) for name, values, kind in arrays]

"""Plugins that are written in Python. They sit behind the same C interface as any other, `temper/plugin_abi.h`."""

import atexit
import ctypes
import dataclasses
import itertools
import math
import os
import typing
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int32, c_int64, c_uint32, c_void_p
from typing import Any, TypeVar

import numpy as np

from temper import _native
from temper._error import Error
from temper._plugin_types import Size, Type

_ABI = 2
_CAPTURABLE = 1
_INTEGERS, _REALS, _TEXT = range(3)
_STATUSES = {2: "unsupported", 8: "file"}


def _struct(**members: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(members.items())})


_Field = _struct(name=c_char_p, kind=c_int32, count=c_int64, values=c_void_p)
_Type = _struct(dtype=c_char_p, rank=c_int32, sizes=POINTER(c_char_p))
_Tensor = _struct(
    name=c_char_p,
    dtype=c_char_p,
    rank=c_int32,
    shape=POINTER(c_int64),
    strides=c_void_p,
    data=c_void_p,
    is_on_gpu=c_int32,
)
_Call = _struct(
    user=c_void_p,
    fail=CFUNCTYPE(None, c_void_p, c_char_p),
    add_output=CFUNCTYPE(None, c_void_p, POINTER(_Type)),
    expand=CFUNCTYPE(None, c_void_p, c_char_p),
    output=CFUNCTYPE(c_void_p, c_void_p, c_int32, POINTER(c_int64), c_int32),
    workspace=CFUNCTYPE(c_void_p, c_void_p, c_int64),
    stream=c_void_p,
)
_Create = CFUNCTYPE(c_void_p, POINTER(_Call), POINTER(_Field))
_Destroy = CFUNCTYPE(None, c_void_p)
_Describe = CFUNCTYPE(None, POINTER(_Call), c_void_p, POINTER(_Type), c_int32)
_Run = CFUNCTYPE(None, POINTER(_Call), c_void_p, POINTER(_Tensor), c_int32)
_Plugin = _struct(
    abi=c_uint32,
    field_count=c_int32,
    fields=POINTER(_Field),
    name=c_char_p,
    version=c_char_p,
    user=c_void_p,
    create=_Create,
    destroy=_Destroy,
    describe=_Describe,
    run_cpu=_Run,
    run_cuda=_Run,
    flags=c_uint32,
)

_library = ctypes.CDLL(_native.__file__)
_library.temper_last_error.restype = c_char_p
_adapters: list["_Adapter"] = []  # The library refers to these for ever.


def _check(status: int) -> None:
    if status != 0:
        raise Error(os.fsdecode(_library.temper_last_error()), _STATUSES.get(status, "invalid_argument"))


def _numpy_type(name: str) -> np.dtype[Any]:
    if name == "bool":
        return np.dtype(bool)
    if name[0] in "fiu" and name[1:] in ("8", "16", "32", "64"):
        return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    raise TypeError(f"NumPy has no type {name}")


class _Memory:
    """A tensor of the runtime's, as NumPy or a CUDA library sees it."""

    def __init__(self, tensor: Any) -> None:
        self.shape = tuple(tensor.shape[: tensor.rank])
        self.dtype = _numpy_type(tensor.dtype.decode())
        self.address: int = tensor.data or 0
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
        }

    def on_host(self) -> np.ndarray[Any, Any]:
        size_bytes = math.prod(self.shape) * self.dtype.itemsize
        content: Any = (ctypes.c_char * size_bytes).from_address(self.address) if size_bytes else bytearray()
        return np.frombuffer(content, self.dtype).reshape(self.shape)


def _output(call: Any, index: int, shape: Sequence[int] | None) -> _Memory:
    sizes = None if shape is None else (c_int64 * (len(shape) + 1))(*shape)
    address = call.contents.output(call, index, sizes, len(shape or ()))
    if not address:
        raise RuntimeError("the runtime refused an output")  # It keeps its own reason.
    return _Memory(_Tensor.from_address(address))


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(call: Any, *arguments: Any) -> Any:
        try:
            return function(call, *arguments)
        except BaseException as error:
            call.contents.fail(call, f"{type(error).__name__}: {error}".encode(errors="replace"))
            return None

    return guarded


class _Member:
    """A field of a dataclass."""

    def __init__(self, field: dataclasses.Field[Any], hint: Any) -> None:
        self.name = field.name
        self.container = typing.get_origin(hint)
        self.element = typing.get_args(hint)[0] if self.container else hint
        kinds: dict[Any, tuple[int, Any]] = {
            int: (_INTEGERS, c_int64),
            bool: (_INTEGERS, c_int64),
            float: (_REALS, c_double),
        }
        if hint is not str and (self.element not in kinds or self.container not in (None, list, tuple)):
            raise Error(f"field {field.name} must be an int, a bool, a float, a list or tuple of those, or a str")
        kind, self.c_type = kinds.get(self.element, (_TEXT, ctypes.c_char))
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        self.declaration = _Field(field.name.encode(), kind, -1)
        if default is not dataclasses.MISSING:
            values: Any = default.encode() if isinstance(default, str) else default if self.container else [default]
            self.default = (self.c_type * len(values))(*values)
            self.declaration.count = len(values)
            self.declaration.values = ctypes.addressof(self.default)

    def read(self, field: Any) -> Any:
        values = ctypes.cast(field.values, POINTER(self.c_type))[: field.count] if field.count else []
        if self.element is str:
            return bytes(values).decode()
        if not self.container and len(values) != 1:
            raise ValueError(f"field {self.name} must be one value")
        return self.container(map(self.element, values)) if self.container else self.element(values[0])


class _Adapter:
    def __init__(self, plugin: Any, name: str, version: str, capturable: bool) -> None:
        self.plugin = plugin
        hints = typing.get_type_hints(plugin)
        fields = dataclasses.fields(plugin) if dataclasses.is_dataclass(plugin) else ()
        self.members = [_Member(field, hints[field.name]) for field in fields if field.init]
        self.instances: dict[int, Any] = {}
        self.numbers = itertools.count(1)
        declarations = (_Field * len(self.members))(*(member.declaration for member in self.members))
        self.table = _Plugin(_ABI, len(declarations), declarations, name.encode(), version.encode())
        self.table.create = _Create(_guarded(self.create))
        self.table.destroy = _Destroy(self.destroy)
        self.table.describe = _Describe(_guarded(self.describe))
        if hasattr(plugin, "run"):
            self.table.run_cpu = _Run(_guarded(self.run_cpu))
        if hasattr(plugin, "run_cuda"):
            self.table.run_cuda = _Run(_guarded(self.run_cuda))
        self.table.flags = _CAPTURABLE if capturable else 0

    def create(self, _call: Any, fields: Any) -> int:
        number = next(self.numbers)
        self.instances[number] = self.plugin(**{each.name: each.read(fields[i]) for i, each in enumerate(self.members)})
        return number

    def destroy(self, number: int) -> None:
        del self.instances[number]

    def describe(self, call: Any, number: int, inputs: Any, count: int) -> None:
        instance = self.instances[number]
        types = [
            Type(each.dtype.decode(), tuple(Size.parse(size.decode()) for size in each.sizes[: each.rank]))
            for each in inputs[:count]
        ]
        if hasattr(instance, "expand"):
            call.contents.expand(call, instance.expand(*types).encode())
            return
        outputs = instance.infer(*types)
        for dtype, shape in [outputs] if isinstance(outputs, Type) else outputs:
            sizes = (c_char_p * len(shape))(*(b"?" if size is None else str(size).encode() for size in shape))
            call.contents.add_output(call, _Type(dtype.encode(), len(shape), sizes))

    def run_cpu(self, call: Any, number: int, inputs: Any, count: int) -> None:
        arrays = [_Memory(tensor).on_host() for tensor in inputs[:count]]
        for array in arrays:
            array.flags.writeable = False
        results = self.instances[number].run(*arrays)
        for index, result in enumerate(results if isinstance(results, tuple | list) else [results]):
            np.copyto(_output(call, index, np.shape(result)).on_host(), result)

    def run_cuda(self, call: Any, number: int, inputs: Any, count: int) -> None:
        def output(index: int, shape: Sequence[int] | None = None) -> _Memory:
            return _output(call, index, shape)

        self.instances[number].run_cuda(
            [_Memory(tensor) for tensor in inputs[:count]], output, call.contents.stream or 0
        )


@atexit.register
def _stop_calling_back() -> None:
    """An engine may be freed while the interpreter shuts down."""
    for adapter in _adapters:
        adapter.table.destroy = _Destroy()


_Class = TypeVar("_Class", bound=type)


def register(name: str, version: str = "1", *, capturable: bool = False) -> Callable[[_Class], _Class]:
    """Makes a class the plugin for operators of that name, in this process.

    The fields of a dataclass are filled from the layer. The class has either `expand(*types)`, which returns a graph as
    text, or `infer(*types)` with `run(*arrays)`, `run_cuda(inputs, output, stream)` or both. docs/guide/plugins.md has
    examples.

    `capturable` promises that `run_cuda` only enqueues work on its stream, and the same work for the same shapes and
    addresses. That may then become part of the engine's CUDA graph, which is replayed without calling the plugin.
    """

    def add(plugin: _Class) -> _Class:
        _adapters.append(_Adapter(plugin, name, version, capturable))
        _check(_library.temper_register_plugin(ctypes.byref(_adapters[-1].table)))
        return plugin

    return add


def load(library: str | os.PathLike[str]) -> None:
    """Adds the plugins of a shared library, for as long as the process lives."""
    _check(_library.temper_load_plugins(os.fsencode(library)))


def capture_all(enabled: bool = True) -> None:
    """Has later contexts take every plugin to be `capturable`. Those for TensorRT cannot say so."""
    _library.temper_capture_all_plugins(int(enabled))

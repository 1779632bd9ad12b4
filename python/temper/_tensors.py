"""Arrays of NumPy and DLPack as Temper's tensors, and back."""

import functools
import importlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from temper import _native
from temper._error import Error

_DLPACK_CUDA = 2
_DLPACK_ON_GPU = (_DLPACK_CUDA, 13)  # The second is managed memory.
_DLPACK_DEFAULT_STREAM = 1  # DLPack does not allow CUDA's own name for it, 0.


@functools.cache
def numpy_dtype(dtype: _native.DType) -> np.dtype[Any]:
    if not hasattr(np, dtype.name):
        importlib.import_module("ml_dtypes")  # It teaches NumPy the other names.
    return np.dtype(dtype.name)


@functools.cache
def native_dtype(dtype: np.dtype[Any]) -> _native.DType:
    if dtype.name not in _native.DType.__members__:
        raise Error(f"its element type, {dtype}, is not one that Temper has")
    return _native.DType[dtype.name]


class DeviceTensor:
    """A tensor on the GPU. `torch.from_dlpack` and its like take it without copying."""

    def __init__(self, tensor: _native.Tensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._tensor.dtype)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # Its run has ended, so no stream has anything to wait for.
        return self._tensor.dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._tensor.gpu or 0

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self.shape}, dtype={self.dtype}, device='cuda:{self._tensor.gpu}')"


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_ON_GPU


def stream_handle(stream: Any) -> int:
    """The address of a stream of PyTorch, CuPy or cuda-python, or an address as it is."""
    for attribute in ("cuda_stream", "ptr"):
        stream = getattr(stream, attribute, stream)
    try:
        return int(stream)
    except (TypeError, ValueError):
        raise Error(f"{stream!r} is not a CUDA stream") from None


def implied_stream(values: Iterable[Any]) -> int | None:
    """The stream on which these tensors are in use: PyTorch's current one, or the default. None on the host."""
    for value in values:
        if not isinstance(value, np.ndarray) and _is_on_gpu(value):
            torch = sys.modules.get("torch")
            is_torch = torch is not None and isinstance(value, torch.Tensor)
            return stream_handle(torch.cuda.current_stream(value.device)) if torch and is_torch else 0
    return None


def _share(value: Any, stream: int | None) -> tuple[Any, _native.DType | None]:
    """What the extension can view, and the type of its elements if only their bits are shared."""
    if isinstance(value, np.ndarray):
        return value.view(f"u{value.itemsize}") if value.dtype.isbuiltin == 2 else value, native_dtype(value.dtype)
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if _is_on_gpu(value):
        return value.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM), None
    return value, None


def _is_plain(array: np.ndarray[Any, Any]) -> bool:
    return array.dtype.isnative and array.flags.aligned and min(array.strides, default=0) >= 0


def _array_of(numbers: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Converts Python's own numbers and lists, if that loses at most the precision of floats."""
    given = np.asarray(numbers)
    if given.dtype.kind in "SUc":
        raise Error(f"its elements are {given.dtype.name}, not real numbers")
    with np.errstate(all="ignore"):
        # Not from `given`, in which large integers may have become floats.
        array = np.asarray(numbers, dtype)
        wanted, stored = given.astype(np.float64), array.astype(np.float64)
    kept = stored == wanted
    if "float" in dtype.name:
        kept |= np.isfinite(stored) & np.isfinite(wanted)
        kept |= np.isnan(stored) & np.isnan(wanted) & (given.dtype != object)  # NumPy makes NaN of None.
    if not kept.all():
        raise Error(f"it has the value {given[~kept][0]}, which {dtype} cannot hold")
    return array


def input_tensor(value: Any, dtype: np.dtype[Any] | None, stream: int | None) -> _native.Tensor:
    """Python's own numbers and lists become arrays of `dtype`. Nothing else is converted."""
    if not hasattr(value, "__dlpack__"):
        value = np.asarray(value) if hasattr(value, "dtype") or dtype is None else _array_of(value, dtype)
    if isinstance(value, np.ndarray) and not _is_plain(value):
        value = np.array(value, dtype=value.dtype.newbyteorder("="), order="C")
    return _native.Tensor.reading(*_share(value, stream))


def output_tensor(value: Any, stream: int | None) -> _native.Tensor:
    if not hasattr(value, "__dlpack__"):
        raise Error(f"it is a {type(value).__name__}, not an array")
    if isinstance(value, np.ndarray) and not (value.flags.writeable and _is_plain(value)):
        raise Error("it must be writable, aligned, dense, and in this machine's byte order")
    return _native.Tensor.writing(*_share(value, stream))


def result(tensor: _native.Tensor) -> Any:
    if tensor.gpu is not None:
        return DeviceTensor(tensor)
    return tensor.numpy_bits().view(numpy_dtype(tensor.dtype))

"""Enums, shapes and loggers."""

import contextlib
import enum
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from temper import Error, _native
from temper._tensors import numpy_dtype

_Self = TypeVar("_Self")


def missing(owner: str, name: str) -> AttributeError:
    return AttributeError(
        f"{owner}.{name} is not part of Temper's TensorRT layer. The native way is temper.build, temper.Network and "
        "Engine.run; docs/guide/migrating.md sets the two side by side"
    )


class Handle:
    """Works in a `with` statement, and says what to do about a name that it lacks, whether it is read or set."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise missing(type(self).__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise missing(type(self).__name__, name)
        super().__setattr__(name, value)


class DataType(enum.Enum):
    """The values are NumPy's names."""

    FLOAT = "float32"
    HALF = "float16"
    BF16 = "bfloat16"
    INT8 = "int8"
    UINT8 = "uint8"
    INT32 = "int32"
    INT64 = "int64"
    BOOL = "bool"
    FP8 = "float8_e4m3fn"
    # TensorRT lacks the rest.
    DOUBLE = "float64"
    INT16 = "int16"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"

    @property
    def itemsize(self) -> int:
        return numpy_dtype(_native.DType[self.value]).itemsize


def nptype(dtype: DataType) -> Any:
    return numpy_dtype(_native.DType[dtype.value]).type


class Dims(tuple[int, ...]):
    """Equal to a tuple or a list of the same sizes."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def dims_of(shape: Iterable[int | str]) -> Dims:
    return Dims(-1 if isinstance(size, str) else int(size) for size in shape)


def volume(shape: Iterable[int]) -> int:
    return math.prod(shape)


class TensorIOMode(enum.IntEnum):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class NetworkDefinitionCreationFlag(enum.IntEnum):
    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 1


class BuilderFlag(enum.IntEnum):
    FP16 = 0
    INT8 = 1
    BF16 = 2
    TF32 = 3
    DISABLE_TIMING_CACHE = 4
    REFIT = 13
    REFIT_IDENTICAL = 14
    # These ask for what Temper does anyway, or allow what it has no use for.
    DIRECT_IO = 5
    GPU_FALLBACK = 6
    OBEY_PRECISION_CONSTRAINTS = 7
    PREFER_PRECISION_CONSTRAINTS = 8
    REJECT_EMPTY_ALGORITHMS = 9
    SPARSE_WEIGHTS = 10
    STRICT_TYPES = 11
    VERSION_COMPATIBLE = 12
    FP8 = 15


class MemoryPoolType(enum.IntEnum):
    WORKSPACE = 0


class ProfilingVerbosity(enum.IntEnum):
    LAYER_NAMES_ONLY = 0
    NONE = 1
    DETAILED = 2


class UffInputOrder(enum.IntEnum):
    NCHW = 0
    NHWC = 1
    NC = 2


class _Severity(enum.IntEnum):
    INTERNAL_ERROR = 0
    ERROR = 1
    WARNING = 2
    INFO = 3
    VERBOSE = 4


class ILogger:
    Severity = _Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _Severity

    def log(self, severity: _Severity, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger, Handle):
    min_severity = _Severity.WARNING

    def __init__(self, min_severity: _Severity = _Severity.WARNING) -> None:
        self.min_severity = min_severity

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)  # Subclasses keep state of their own.

    def log(self, severity: _Severity, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[TRT] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


@contextlib.contextmanager
def logging_errors(logger: ILogger) -> Iterator[None]:
    """An error ends the block, and goes to the logger instead of the caller."""
    try:
        yield
    except Error as error:
        logger.log(ILogger.ERROR, str(error))

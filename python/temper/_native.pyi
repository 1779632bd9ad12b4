import enum
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

# The members of the enums are looked up by name. Those of `DType` have NumPy's names.
class DType(enum.Enum):
    float32 = ...

class Precision(enum.Enum):
    fp32 = ...

class Quantization(enum.Enum):
    none = ...

class CalibrationMethod(enum.Enum):
    minmax = ...

class IoType(enum.Enum):
    fp32 = ...

class Layout(enum.Enum):
    row_major = ...

class LogLevel(enum.Enum):
    warning = ...

class Tensor:
    dtype: DType
    shape: list[int]
    strides: list[int]
    address: int
    gpu: int | None
    @staticmethod
    def reading(array: Any, dtype: DType | None) -> Tensor: ...
    @staticmethod
    def writing(array: Any, dtype: DType | None) -> Tensor: ...
    @staticmethod
    def at_address(address: int, dtype: DType, shape: list[int], gpu: int | None) -> Tensor: ...
    def numpy_bits(self) -> np.ndarray[Any, Any]: ...
    def dlpack(self) -> Any: ...

class Range:
    min: int
    opt: int
    max: int
    def __init__(self, least: int, best: int, most: int, /) -> None: ...

class Profile:
    shapes: dict[str, list[Range]]
    dims: dict[str, Range]

class LayerPrecision:
    def __init__(self, pattern: str, precision: Precision, /) -> None: ...

class PixelFormat(enum.Enum):
    rgb = ...

class DetectionHead(enum.Enum):
    yolov8 = ...

# These two take each field of the C++ struct by name.
class Preprocessing:
    def __init__(self, **fields: Any) -> None: ...

class Detection:
    def __init__(self, **fields: Any) -> None: ...

class BuildOptions:
    preprocessing: Preprocessing
    detection: Detection
    metadata: dict[str, str]
    device: str
    threads: int
    weights: str | os.PathLike[str] | None
    outputs: list[str]
    fields: dict[str, str]
    random_weights: bool
    refittable: bool
    runtime_checks: bool
    precision: Precision
    io_type: IoType
    io_layout: Layout
    profiles: list[Profile]
    states: dict[str, str]
    layer_precisions: list[LayerPrecision]
    calibration_cache: str | os.PathLike[str] | None
    quantize: Quantization
    calibration_method: CalibrationMethod
    max_error: float | None
    memory_limit_bytes: int | None
    time_budget_seconds: float
    use_timing_cache: bool
    timing_cache: str | os.PathLike[str] | None

class TensorInfo:
    name: str
    dtype: DType
    shape: list[int]
    dim_names: list[str]
    layout: Layout

# The reports have the fields of the C++ structs. These are the ones that Python reads by name.
class StepInfo:
    trials: list[object]

class PlanInfo:
    steps: list[StepInfo]

class MemoryInfo: ...

class Verdict(enum.Enum):
    passed = ...

class OutputCheck:
    name: str
    shape: list[int]
    expected_shape: list[int]
    error: float
    verdict: Verdict

class LayerCheck:
    dtype: DType

class Verification:
    outputs: list[OutputCheck]
    first_overflow: LayerCheck | None
    first_divergence: LayerCheck | None

class Network:
    def __init__(self, opset: int, /) -> None: ...
    def input(self, name: str, dtype: DType, shape: list[int | str], /) -> str: ...
    def weight(self, value: Tensor, name: str, /) -> str: ...
    def add(self, op: str, inputs: list[str], attributes: dict[str, Any], name: str, /) -> str: ...
    def add_multiple(
        self, count: int, op: str, inputs: list[str], attributes: dict[str, Any], name: str, /
    ) -> list[str]: ...
    @staticmethod
    def plugins() -> set[tuple[str, str]]: ...
    def mark_output(self, tensor: str, /) -> None: ...
    def info(self, tensor: str, /) -> TensorInfo: ...
    def subgraph(self) -> Network: ...
    @staticmethod
    def supports(op: str, /) -> bool: ...
    def require_addable(self, op: str, inputs: list[str], attributes: dict[str, Any], result_count: int, /) -> None: ...
    def serialize(self) -> bytes: ...

class Context:
    def run(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor], stream: int | None) -> dict[str, Tensor]: ...
    def bind(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor], /) -> None: ...
    def enqueue(self, stream: int, /) -> None: ...
    def synchronize(self) -> None: ...
    def cancel(self) -> None: ...
    def reset_states(self) -> None: ...
    def read_states(self) -> dict[str, Tensor]: ...
    def write_states(self, states: dict[str, Tensor], /) -> None: ...
    def output_shapes(self, inputs: dict[str, list[int]], /) -> dict[str, list[int]]: ...

class Engine:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    states: list[TensorInfo]
    metadata: dict[str, str]
    profiles: list[Profile]
    precision: Precision
    device: str
    is_refittable: bool
    obstacle_to_batching: str | None
    weights: list[TensorInfo]
    def with_missing_inputs(self, inputs: dict[str, Tensor], /) -> dict[str, Tensor]: ...
    def describe_plan(self, profile: int, /) -> PlanInfo: ...
    def describe_memory(self) -> MemoryInfo: ...
    def time_steps(self, inputs: dict[str, Tensor], /) -> PlanInfo: ...
    def time_runs_ms(self, inputs: dict[str, Tensor], count: int, /) -> list[float]: ...
    def refit(self, weights: dict[str, Tensor], /) -> Engine: ...
    def refit_from(self, model: str | bytes | Network, weights: str | os.PathLike[str] | None) -> Engine: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def serialize(self) -> bytes: ...
    def create_context(self) -> Context: ...

_Model = str | bytes | Network
_Progress = Callable[[str, int, int], bool | None] | None
_Samples = Callable[[list[TensorInfo]], Iterable[dict[str, Tensor]]] | None

def build(source: _Model, options: BuildOptions, progress: _Progress, calibration: _Samples) -> Engine: ...
def open(source: _Model, options: BuildOptions, progress: _Progress, calibration: _Samples, strict: bool) -> Engine: ...
def cross_compile(
    source: _Model,
    options: BuildOptions,
    progress: _Progress,
    calibration: _Samples,
    architecture: int,
    cuda_version: int,
) -> bytes: ...
def verify(
    engine: Engine,
    inputs: dict[str, Tensor],
    expected: dict[str, Tensor],
    tolerance: float | None,
    source: _Model | None,
    options: BuildOptions,
) -> Verification: ...
def strict_build_device(request: str, /) -> str: ...
def load(source: str | bytes, device: str, threads: int, strict: bool, ignore_plans: bool, /) -> Engine: ...
def set_log_level(level: LogLevel, /) -> None: ...
def version() -> str: ...

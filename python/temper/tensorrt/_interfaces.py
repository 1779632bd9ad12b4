"""The classes that a program derives from, to observe or to supply something."""

import sys
from collections.abc import Sequence
from typing import Any

from temper import _tensorrt
from temper.tensorrt._values import Dims, Scoped

_Algorithm = _tensorrt.CalibrationAlgoType


class ILogger(Scoped):
    Severity = _tensorrt.Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[TRT] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """Giving False stops the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IGpuAllocator:
    """It supplies the activations of contexts on a GPU. Override one method of each pair."""

    def allocate(self, size: int, alignment: int, flags: int) -> int:
        raise NotImplementedError

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int:
        return self.allocate(size, alignment, flags)

    def deallocate(self, memory: int) -> bool:
        raise NotImplementedError

    def deallocate_async(self, memory: int, stream: int) -> bool:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IStreamReader:
    def read(self, size: int) -> bytes:
        raise NotImplementedError

    def _read(self, size: int) -> bytes:
        return self.read(size)


class IStreamReaderV2:
    def read(self, num_bytes: int, stream: int) -> bytes:
        raise NotImplementedError

    def _read(self, size: int) -> bytes:
        return self.read(size, 0)


class IInt8Calibrator:
    """The cache that is read may be TensorRT's or Temper's. The one that is written is Temper's.

    If the calibrator has batches too, its cache counts only if it is of those.
    """

    _algorithm = _Algorithm.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> Any:
        return self._algorithm

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        """The address of each input's next batch, or None at the end."""
        return None

    def read_calibration_cache(self) -> bytes | None:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _algorithm = _Algorithm.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _algorithm = _Algorithm.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _algorithm = _Algorithm.LEGACY_CALIBRATION

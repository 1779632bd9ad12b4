"""INT8 calibrators, whose batches become Temper's calibration data."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import temper
from temper._tensors import output_tensor
from temper.tensorrt._addresses import Addresses
from temper.tensorrt._values import DataType, ILogger


class IInt8Calibrator:
    """The cache that is read may be TensorRT's or Temper's. The one that is written is Temper's.

    If the calibrator has batches too, its cache counts only if it is of those.
    """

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
    pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8MinMaxCalibrator(IInt8Calibrator):
    pass


class IInt8LegacyCalibrator(IInt8Calibrator):
    pass


@contextlib.contextmanager
def cache_file(calibrator: IInt8Calibrator) -> Iterator[Path]:
    """Holds the calibrator's cache. If that has changed at the end, the calibrator is given the new one."""
    known = bytes(calibrator.read_calibration_cache() or b"")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "calibration-cache"
        path.write_bytes(known)
        yield path
        if (measured := path.read_bytes()) != known:
            calibrator.write_calibration_cache(memoryview(measured))


def samples(
    calibrator: IInt8Calibrator, inputs: Mapping[str, tuple[DataType, Sequence[int]]], cache: Path, logger: ILogger
) -> Iterator[dict[str, Any]]:
    """TensorRT never asks a calibrator that has a cache for batches, so such a one may be unable to give any."""
    batches = _batches(calibrator, inputs)
    try:
        first = next(batches, None)
    except Exception as error:
        if cache.stat().st_size == 0:
            raise
        logger.log(ILogger.WARNING, f"the calibrator gives no batch ({error!r}), so its cache is used")
        return
    if first is not None:
        yield first
        yield from batches


def _batches(
    calibrator: IInt8Calibrator, inputs: Mapping[str, tuple[DataType, Sequence[int]]]
) -> Iterator[dict[str, Any]]:
    """Copies each batch to the host, by running a network that gives back its inputs, wherever they are."""
    network = temper.Network()
    arrays = {}
    for index, (name, (dtype, shape)) in enumerate(inputs.items()):
        if -1 in shape:
            raise temper.Error(f'input "{name}" has the shape {shape}, so calibration needs a profile for it')
        arrays[name] = np.empty(shape, dtype.value)
        network.mark_output(network.input(str(index), dtype.value, shape))
    copier = temper.build(network, time_budget=0, timing_cache=False)
    context = copier._native.create_context()
    targets = {str(index): output_tensor(array, None) for index, array in enumerate(arrays.values())}
    memory = Addresses(copier)

    while addresses := calibrator.get_batch(list(inputs)):
        if len(addresses) != len(inputs) or not all(addresses):
            raise temper.Error(f"the calibrator must give an address for each of {list(inputs)}")
        sources = {
            key: memory.tensor(name, int(address), target.dtype, target.shape)
            for name, (key, target), address in zip(inputs, targets.items(), addresses, strict=True)
        }
        context.run(sources, targets, 0)
        yield arrays

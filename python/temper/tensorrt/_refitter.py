"""Refitting. As in TensorRT it changes the engine in place, and its contexts with it."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

import temper
from temper.tensorrt._engine import ICudaEngine
from temper.tensorrt._values import DataType, Handle, ILogger, logging_errors, nptype


class Weights(Handle):
    def __init__(self, a: Any = DataType.FLOAT) -> None:
        self._array = np.empty(0, nptype(a)) if isinstance(a, DataType) else np.asarray(a)

    def numpy(self) -> np.ndarray[Any, Any]:
        return self._array

    @property
    def dtype(self) -> DataType:
        return DataType(self._array.dtype.name)

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def __len__(self) -> int:
        return self.size


class Refitter(Handle):
    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._engine = engine
        self._logger = logger
        self._weights: dict[str, Any] = {}
        self._from_file: temper.Engine | None = None
        self._known = {info.name: info for info in engine._engine.weights}

    def get_all_weights(self) -> list[str]:
        return list(self._known)

    def get_missing_weights(self) -> list[str]:
        """None ever is: the engine keeps those that a new one is folded with."""
        return []

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return [], []

    def _info(self, name: str) -> temper.TensorInfo:
        if name not in self._known:
            advice = "" if self._engine.refittable else ": it was built without BuilderFlag.REFIT"
            raise temper.Error(f'the engine has no weight named "{name}"{advice}')
        return self._known[name]

    def get_weights_prototype(self, weights_name: str) -> Weights:
        info = self._info(weights_name)
        return Weights(np.broadcast_to(np.zeros((), info.dtype), [*map(int, info.shape)]))

    def set_named_weights(self, name: str, weights: Any) -> bool:
        """They are on the host, and may have any shape with the right number of elements."""
        with logging_errors(self._logger):
            array = weights.numpy() if isinstance(weights, Weights) else np.asarray(weights)
            shape = [*map(int, self._info(name).shape)]
            if array.size != math.prod(shape):
                raise temper.Error(f'weight "{name}" is given {array.size} elements, but has the shape {shape}')
            self._weights[name] = array.reshape(shape)
            return True
        return False

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._weights.pop(weights_name, None) is not None

    def refit_cuda_engine(self) -> bool:
        with logging_errors(self._logger):
            engine = self._from_file or self._engine._engine
            self._engine._engine = engine if self._from_file and not self._weights else engine.refit(self._weights)
            self._weights, self._from_file = {}, None
            return True
        return False

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return self.refit_cuda_engine()


class OnnxParserRefitter(Handle):
    """What it reads takes effect at the refitter's `refit_cuda_engine`."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        self._refitter = refitter
        self._logger = logger

    def refit_from_file(self, model: str) -> bool:
        return self._read(os.fspath(model), None)

    def refit_from_bytes(self, model: Any, path: str | None = None) -> bool:
        """`path` is where the model came from, for finding its external data."""
        return self._read(bytes(model), Path(path).parent if path else None)

    def _read(self, model: str | bytes, weights: Path | None) -> bool:
        with logging_errors(self._logger):
            self._refitter._from_file = self._refitter._engine._engine.refit_from(model, weights=weights)
            self._refitter._weights.clear()
            return True
        return False

"""Engines, seen through names as in 10.x and through binding indices as in 8.x."""

from collections.abc import Iterator, Sequence
from typing import Any

import temper
from temper.tensorrt._context import IExecutionContext
from temper.tensorrt._values import DataType, Dims, Handle, ILogger, TensorIOMode, dims_of, logging_errors

MAX_BATCH_KEY = "tensorrt.max_batch_size"
"""In the metadata of an engine whose callers leave the batch out of its shapes."""


class IHostMemory(bytes, Handle):
    @property
    def nbytes(self) -> int:
        return len(self)


class ICudaEngine(Handle):
    def __init__(self, engine: temper.Engine, logger: ILogger) -> None:
        self._engine = engine
        self._logger = logger
        self._tensors = {info.name: info for info in engine.inputs + engine.outputs}
        self._names = [info.name for info in engine.inputs + engine.outputs]
        self._input_names = self._names[: len(engine.inputs)]
        self._max_batch = engine.metadata.get(MAX_BATCH_KEY)
        self._profiles = engine.profiles

    def create_execution_context(self) -> IExecutionContext | None:
        with logging_errors(self._logger):
            return IExecutionContext(self)
        return None

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._engine.serialize())

    @property
    def refittable(self) -> bool:
        return self._engine.is_refittable

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._max_batch is not None

    @property
    def max_batch_size(self) -> int:
        return int(self._max_batch or 1)

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def _shown(self, shape: Sequence[int | str]) -> Dims:
        return dims_of(shape[self.has_implicit_batch_dimension :])

    def _info(self, name: str) -> temper.TensorInfo:
        if name not in self._tensors:
            raise temper.Error(f'the engine has no tensor named "{name}"; it has {self._names}')
        return self._tensors[name]

    # By name

    @property
    def num_io_tensors(self) -> int:
        return len(self._names)

    def get_tensor_name(self, index: int) -> str:
        return self._names[index]

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name not in self._tensors:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if name in self._input_names else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name: str) -> Dims:
        return self._shown(self._info(name).shape)

    def get_tensor_dtype(self, name: str) -> DataType:
        return DataType(self._info(name).dtype.name)

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        """The least, the best and the greatest shape, with -1 where the profile sets no range."""
        ranges: Any = self._profiles[profile_index].dims
        sizes = [ranges.get(size, (size,) * 3) for size in self._info(name).shape]
        return [self._shown([ends[end] for ends in sizes]) for end in range(3)]

    # By binding. Each profile has its own run of indices.

    @property
    def num_bindings(self) -> int:
        return len(self._names) * self.num_optimization_profiles

    def __len__(self) -> int:
        return self.num_bindings

    def __iter__(self) -> Iterator[str]:
        return map(self.get_binding_name, range(self.num_bindings))

    def __getitem__(self, key: int | str) -> int | str:
        return self.get_binding_index(key) if isinstance(key, str) else self.get_binding_name(key)

    def get_binding_name(self, index: int) -> str:
        profile, position = divmod(range(self.num_bindings)[index], len(self._names))
        return self._names[position] + (f" [profile {profile}]" if profile else "")

    def get_binding_index(self, name: str) -> int:
        return next((index for index, known in enumerate(self) if known == name), -1)

    def _name_of(self, binding: int | str) -> str:
        index = self.get_binding_index(binding) if isinstance(binding, str) else binding
        if not 0 <= index < self.num_bindings:
            raise temper.Error(f"the engine has no binding {binding!r}; it has {list(self)}")
        return self._names[index % len(self._names)]

    def binding_is_input(self, binding: int | str) -> bool:
        return self._name_of(binding) in self._input_names

    def get_binding_shape(self, binding: int | str) -> Dims:
        return self.get_tensor_shape(self._name_of(binding))

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self.get_tensor_dtype(self._name_of(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self.get_tensor_profile_shape(self._name_of(binding), profile_index)


class Runtime(Handle):
    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        with logging_errors(self._logger):
            return ICudaEngine(temper.load(bytes(serialized_engine)), self._logger)
        return None

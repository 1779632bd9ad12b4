"""Running an engine over the caller's addresses."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from temper import Error, _native
from temper.tensorrt._addresses import Addresses
from temper.tensorrt._values import Dims, Handle, dims_of, logging_errors

if TYPE_CHECKING:
    from temper.tensorrt._engine import ICudaEngine

Tensors = dict[str, _native.Tensor]


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IExecutionContext(Handle):
    profiler: IProfiler | None = None
    """It is told the time of each whole run, which is then waited for. `temper bench --profile` times the steps."""
    active_optimization_profile = 0
    """It chooses the binding indices. A run uses whichever profile admits its shapes."""

    def __init__(self, engine: "ICudaEngine") -> None:
        self._engine = engine
        self._logger = engine._logger
        self._memory = Addresses(engine._engine)
        self._shapes = {name: dims_of(engine._info(name).shape) for name in engine._input_names}
        self._addresses: dict[str, int] = {}
        self._open()

    def _open(self) -> None:
        self._opened_on = self._engine._engine
        self._context = self._opened_on._native.create_context()
        self._bound: object = None

    @property
    def engine(self) -> "ICudaEngine":
        return self._engine

    # Shapes

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        is_known = 0 <= profile_index < self._engine.num_optimization_profiles
        if is_known:
            self.active_optimization_profile = profile_index
        return is_known

    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        with logging_errors(self._logger):
            least, _, most = self._engine.get_tensor_profile_shape(name, self.active_optimization_profile)
            if name not in self._shapes:
                raise Error(f'"{name}" is an output, so its shape cannot be set')
            sizes = dims_of(shape)
            ends = zip(least, sizes, most, strict=False)
            if len(sizes) != len(least) or any(size < max(low, 0) or 0 <= high < size for low, size, high in ends):
                raise Error(f'input "{name}" is given the shape {sizes}, but the profile is for {least} to {most}')
            self._shapes[name] = sizes
            return True
        return False

    def set_binding_shape(self, binding: int, shape: Sequence[int]) -> bool:
        return self.set_input_shape(self._engine._name_of(binding), shape)

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    def infer_shapes(self) -> list[str]:
        """The inputs whose shapes have yet to be set."""
        return [name for name, shape in self._shapes.items() if -1 in self._engine._shown(shape)]

    def _output_shapes(self) -> dict[str, list[int]]:
        return self._context.output_shapes({name: list(shape) for name, shape in self._shapes.items()})

    def get_tensor_shape(self, name: str) -> Dims:
        declared = self._engine.get_tensor_shape(name)
        if name in self._shapes:
            return self._engine._shown(self._shapes[name])
        if any(-1 in shape for shape in self._shapes.values()):
            return declared
        return self._engine._shown(self._output_shapes()[name])

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(self._engine._name_of(binding))

    # Running

    def set_tensor_address(self, name: str, memory: int) -> bool:
        with logging_errors(self._logger):
            self._addresses[self._engine._info(name).name] = int(memory)
            return True
        return False

    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(name, 0)

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._execute(stream_handle)

    def execute_async_v2(self, bindings: Sequence[int | None], stream_handle: int, input_consumed: None = None) -> bool:
        self._take_bindings(bindings)
        return self._execute(stream_handle)

    def execute_v2(self, bindings: Sequence[int | None]) -> bool:
        self._take_bindings(bindings)
        return self._execute(None)

    def execute_async(self, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0) -> bool:
        self._take_batch(batch_size)
        return self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[int] = ()) -> bool:
        self._take_batch(batch_size)
        return self.execute_v2(bindings)

    def _take_batch(self, batch_size: int) -> None:
        if self._engine.has_implicit_batch_dimension:
            self._shapes = {name: Dims((batch_size, *shape[1:])) for name, shape in self._shapes.items()}

    def _take_bindings(self, bindings: Sequence[int | None]) -> None:
        names = self._engine._names
        first = self.active_optimization_profile * len(names) if len(bindings) > len(names) else 0
        self._addresses = {name: int(address or 0) for name, address in zip(names, bindings[first:], strict=False)}

    def _tensor(self, name: str, shape: Sequence[int]) -> _native.Tensor:
        if -1 in shape:
            raise Error(f'the size of output "{name}" depends on the data, so it needs temper.Engine.run')
        if not self._addresses.get(name) and 0 not in shape:
            raise Error(f'tensor "{name}" has no address')
        dtype = _native.DType[self._engine._info(name).dtype.name]
        return self._memory.tensor(name, self._addresses.get(name, 0), dtype, shape)

    def _tensors(self) -> tuple[Tensors, Tensors]:
        outputs = {name: self._tensor(name, shape) for name, shape in self._output_shapes().items()}
        return {name: self._tensor(name, shape) for name, shape in self._shapes.items()}, outputs

    def _execute(self, stream: int | None) -> bool:
        """Without a stream, it runs on the default one and waits."""
        with logging_errors(self._logger):
            if self._opened_on is not self._engine._engine:  # It has been refitted.
                self._open()
            if stream is None or self.profiler is not None:
                start = time.perf_counter()
                self._context.run(*self._tensors(), int(stream or 0))
                if self.profiler is not None:
                    self.profiler.report_layer_time("(all layers)", 1000 * (time.perf_counter() - start))
                return True
            if self._bound != (self._shapes, self._addresses):
                self._bound = None
                self._context.bind(*self._tensors())
                self._bound = (dict(self._shapes), dict(self._addresses))
            self._context.enqueue(int(stream))
            return True
        return False

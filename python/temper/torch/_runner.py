"""Running an engine on PyTorch's tensors, with as little work for each call as can be.

What follows from the inputs' shapes and strides is worked out once. PyTorch's allocator hands out the same few
addresses again and again, so the engine's views of those are kept too.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from temper import _native
from temper._engine import Engine
from temper._tensor_info import TensorInfo
from temper.torch._emitter import native_dtype, torch_dtype
from temper.torch._layouts import Order, inverse

_MOST_REMEMBERED = 64
_MOST_SPARE_BYTES = 16 << 20

_address_of = torch.Tensor.data_ptr

Views = dict[str, _native.Tensor]


class _Port:
    """An input or an output. The engine's tensor is PyTorch's with its axes permuted by `order`."""

    def __init__(self, info: TensorInfo, order: Order) -> None:
        self.name, self.dtype, rank = info.name, torch_dtype(info.dtype), len(info.shape)
        self._order = order or list(range(rank))
        is_channels_last = info.layout == "channels-last" and rank in (4, 5)
        self._memory_order = [0, *range(2, rank), 1] if is_channels_last else self._order

    def engine_sizes(self, sizes: Sequence[int]) -> list[int]:
        """The engine itself reports a wrong rank."""
        return [sizes[axis] for axis in self._order] if len(sizes) == len(self._order) else list(sizes)

    def is_dense(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.permute(self._memory_order).is_contiguous())

    def made_dense(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.permute(self._memory_order).contiguous().permute(inverse(self._memory_order))

    def _strides(self, shape: Sequence[int]) -> list[int]:
        strides, step = [0] * len(shape), 1
        for axis in reversed(self._memory_order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return strides

    def allocator(self, engine_shape: Sequence[int], device: torch.device) -> Callable[[], torch.Tensor]:
        shape = [engine_shape[axis] for axis in inverse(self._order)]
        return functools.partial(torch.empty_strided, shape, self._strides(shape), dtype=self.dtype, device=device)

    def view(self, tensor: torch.Tensor) -> _native.Tensor:
        """Of a dense tensor, which it does not keep alive."""
        shape, strides = self.engine_sizes(tensor.shape), self.engine_sizes(self._strides(tensor.shape))
        gpu = tensor.get_device() if tensor.is_cuda else None
        return _native.Tensor.at_address(tensor.data_ptr(), native_dtype(tensor.dtype), shape, gpu, strides)


def _views(ports: Sequence[_Port], tensors: Sequence[torch.Tensor]) -> Views:
    return {port.name: port.view(tensor) for port, tensor in zip(ports, tensors, strict=True)}


def _remember(memo: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memo) >= _MOST_REMEMBERED:
        memo.clear()
    memo[key] = value
    return value


@dataclasses.dataclass(slots=True, eq=False)
class _Plan:
    """For inputs of certain shapes and strides."""

    needs_copies: bool
    allocators: list[Callable[[], torch.Tensor]] | None
    """None if an output's shape depends on data or on the states."""
    views: dict[tuple[int, ...], tuple[Views, Views]]
    """By the addresses of the inputs and the outputs."""
    output_bytes: int


class Runner:
    """On a GPU, a call goes to PyTorch's current stream and does not wait. Threads that share a runner take turns."""

    def __init__(self, engine: Engine, input_orders: Sequence[Order] = (), output_orders: Sequence[Order] = ()) -> None:
        self.context = engine.create_context()
        self.device = torch.device(engine.device)
        self._gpu = self.device.index
        self._native, self._lock = self.context._native, self.context._lock
        self._inputs = list(itertools.starmap(_Port, itertools.zip_longest(engine.inputs, input_orders)))
        self._outputs = list(itertools.starmap(_Port, itertools.zip_longest(engine.outputs, output_orders)))
        self._has_growing_states = any(isinstance(size, str) for port in engine.states for size in port.shape)
        self._plans: dict[Any, _Plan] = {}

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The inputs are in the engine's order and types, and on its device or the host."""
        forms = tuple([(tensor.shape, tensor.stride()) for tensor in tensors])
        plan = self._plans.get(forms) or _remember(self._plans, forms, self._plan(tensors))
        if plan.needs_copies:
            tensors = [port.made_dense(tensor) for port, tensor in zip(self._inputs, tensors, strict=True)]
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        if plan.allocators is None:
            return self._run_and_allocate(tensors, stream)
        with self._lock:
            return self._enqueue(plan, tensors, stream)

    def _enqueue(self, plan: _Plan, tensors: Sequence[torch.Tensor], stream: int) -> list[torch.Tensor]:
        results = self._bind_new_outputs(plan, tensors)
        self._native.enqueue(stream)
        return results

    def _bind_new_outputs(self, plan: _Plan, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results = [allocate() for allocate in plan.allocators or ()]
        addresses = tuple(map(_address_of, (*tensors, *results)))
        views = plan.views.get(addresses)
        if views is None:
            views = _remember(plan.views, addresses, (_views(self._inputs, tensors), _views(self._outputs, results)))
        self._native.bind(*views)
        return results

    def _plan(self, tensors: Sequence[torch.Tensor]) -> _Plan:
        given = list(zip(self._inputs, tensors, strict=True))
        shapes = self.context.output_shapes({port.name: port.engine_sizes(tensor.shape) for port, tensor in given})
        allocators = None
        if not self._has_growing_states and not any(-1 in shape for shape in shapes.values()):
            allocators = [port.allocator(shapes[port.name], self.device) for port in self._outputs]
        output_bytes = sum(math.prod(shapes[port.name]) * port.dtype.itemsize for port in self._outputs)
        return _Plan(not all(port.is_dense(tensor) for port, tensor in given), allocators, {}, output_bytes)

    def _run_and_allocate(self, tensors: Sequence[torch.Tensor], stream: int) -> list[torch.Tensor]:
        ports, results = {port.name: port for port in self._outputs}, {}

        def allocate(output: _native.TensorInfo) -> _native.Tensor:
            results[output.name] = ports[output.name].allocator(output.shape, self.device)()
            return ports[output.name].view(results[output.name])

        with self._lock:
            self._native.run(_views(self._inputs, tensors), {}, stream, allocate)
        return [results[name] for name in ports]


class PrebindingRunner(Runner):
    """For a GPU, and a context that nobody else uses.

    While the inputs stay where they are, it allocates and binds the next call's outputs as soon as a run is under way.
    That call then only launches.
    """

    _spare: tuple[object, list[torch.Tensor]] | None = None
    _last_call: object = None

    def _enqueue(self, plan: _Plan, tensors: Sequence[torch.Tensor], stream: int) -> list[torch.Tensor]:
        spare, self._spare = self._spare, None
        # A capture has a memory pool of its own.
        if plan.output_bytes > _MOST_SPARE_BYTES or torch._C._cuda_isCurrentStreamCapturing():
            return super()._enqueue(plan, tensors, stream)
        call = plan, stream, torch.is_inference_mode_enabled(), *map(_address_of, tensors)
        results = spare[1] if spare is not None and spare[0] == call else self._bind_new_outputs(plan, tensors)
        self._native.enqueue(stream)
        if call == self._last_call:
            self._spare = call, self._bind_new_outputs(plan, tensors)
        self._last_call = call
        return results

"""Running an engine on PyTorch's tensors, with as little work for each call as can be.

What follows from the inputs' shapes and strides is worked out once. After that, native code compares those and reads
the addresses.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from temper import _native
from temper._engine import Engine
from temper._tensor_info import TensorInfo
from temper.torch._emitter import native_dtype, torch_dtype
from temper.torch._layouts import Order, inverse

_MOST_PLANS = 64
_MOST_SPARE_BYTES = 16 << 20

_is_inference_mode = torch.is_inference_mode_enabled

Tensors = Sequence[torch.Tensor]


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


def _views(ports: Sequence[_Port], tensors: Tensors) -> list[tuple[str, _native.Tensor]]:
    return [(port.name, port.view(tensor)) for port, tensor in zip(ports, tensors, strict=True)]


@dataclasses.dataclass(slots=True, eq=False)
class _Plan:
    """For inputs of certain layouts."""

    inputs: _native.TensorSnapshot
    needs_copies: bool
    binding: _native.Binding | None = None
    """None if an output's shape depends on data or on the states."""
    allocators: Sequence[Callable[[], torch.Tensor]] = ()
    output_bytes: int = 0


class Runner:
    """On a GPU, a call goes to PyTorch's current stream and does not wait. Threads that share a runner take turns."""

    def __init__(self, engine: Engine, input_orders: Sequence[Order] = (), output_orders: Sequence[Order] = ()) -> None:
        self.context = engine.create_context()
        self.device = torch.device(engine.device)
        gpu = self.device.index
        self._current_stream = int if gpu is None else functools.partial(torch._C._cuda_getCurrentRawStream, gpu)
        self._is_capturing = bool if gpu is None else torch._C._cuda_isCurrentStreamCapturing
        self._native, self._lock = self.context._native, self.context._lock
        self._inputs = list(itertools.starmap(_Port, itertools.zip_longest(engine.inputs, input_orders)))
        self._outputs = list(itertools.starmap(_Port, itertools.zip_longest(engine.outputs, output_orders)))
        self._has_growing_states = any(isinstance(size, str) for port in engine.states for size in port.shape)
        self._plans: dict[Any, _Plan] = {}
        self._last_plan: _Plan | None = None

    def __call__(self, tensors: Tensors) -> list[torch.Tensor]:
        """The inputs are in the engine's order and types, and on its device or the host."""
        plan = self._last_plan
        if plan is None or not plan.inputs.matches_layouts(tensors):
            plan = self._last_plan = self._plan_for(tensors)
        if plan.needs_copies:
            tensors = self._made_dense(tensors)
        if plan.binding is None:
            return self._run_and_allocate(tensors)
        results = [allocate() for allocate in plan.allocators]
        with self._lock:
            plan.binding.invalidate()
            plan.binding.enqueue(tensors, results, self._current_stream())
        return results

    def _made_dense(self, tensors: Tensors) -> list[torch.Tensor]:
        return [port.made_dense(tensor) for port, tensor in zip(self._inputs, tensors, strict=True)]

    def _plan_for(self, tensors: Tensors) -> _Plan:
        layouts = tuple([(x.shape, x.stride(), x.dtype, x.is_cpu) for x in tensors])
        if (plan := self._plans.get(layouts)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[layouts] = self._new_plan(tensors)
        return plan

    def _new_plan(self, tensors: Tensors) -> _Plan:
        given = list(zip(self._inputs, tensors, strict=True))
        shapes = self.context.output_shapes({port.name: port.engine_sizes(tensor.shape) for port, tensor in given})
        plan = _Plan(_native.TensorSnapshot(torch.Tensor, tensors), not all(port.is_dense(x) for port, x in given))
        if not self._has_growing_states and not any(-1 in shape for shape in shapes.values()):
            plan.allocators = [port.allocator(shapes[port.name], self.device) for port in self._outputs]
            examples = [allocate() for allocate in plan.allocators]
            plan.output_bytes = sum(example.nbytes for example in examples)
            views = _views(self._inputs, tensors), _views(self._outputs, examples)
            plan.binding = _native.Binding(self._native, torch.Tensor, *views)
        return plan

    def _run_and_allocate(self, tensors: Tensors) -> list[torch.Tensor]:
        ports, results = {port.name: port for port in self._outputs}, {}

        def allocate(output: _native.TensorInfo) -> _native.Tensor:
            results[output.name] = ports[output.name].allocator(output.shape, self.device)()
            return ports[output.name].view(results[output.name])

        with self._lock:
            self._native.run(dict(_views(self._inputs, tensors)), {}, self._current_stream(), allocate)
        return [results[name] for name in ports]


class PrebindingRunner(Runner):
    """For a GPU, one thread at a time, and a context that nobody else uses.

    While calls are alike, it allocates and binds the next one's outputs as soon as a run is under way. That call then
    only launches.
    """

    _spare: list[torch.Tensor] | None = None
    _last_call: tuple[Any, int, bool] = (None, 0, False)
    """Its plan, its stream, and whether its outputs were inference tensors. No plan if it is not to be repeated."""

    def _would_repeat(self, objects: Sequence[Any]) -> bool:
        """Whether these are tensors for which a call would be like the last, and would copy nothing."""
        plan, stream, is_inference = self._last_call
        return (
            plan is not None
            and plan.inputs.matches_layouts(objects)
            and stream == self._current_stream()
            and is_inference is _is_inference_mode()
            and not self._is_capturing()  # A capture has a memory pool of its own.
        )

    def _repeat(self, tensors: Tensors) -> list[torch.Tensor]:
        plan, stream, _ = self._last_call
        results = self._spare or [allocate() for allocate in plan.allocators]
        plan.binding.enqueue(tensors, results, stream)
        self._prebind(plan, tensors)
        return results

    def offer(self, run: _native.EarlyRun, checksums: _native.GpuChecksums | None) -> None:
        """Lets a guard repeat the last call. The run must be withdrawn before anything else is done here."""
        plan, stream, _ = self._last_call
        if plan is not None:
            run.offer(plan.binding, plan.inputs, self._spare, plan.allocators, stream, checksums)

    def adopt(self, tensors: Tensors) -> bool:
        """Whether the run that a guard launched was a call with these. If so, it counts as one."""
        plan = self._last_call[0]
        is_same = self._would_repeat(tensors) and plan.binding.has_inputs(tensors)
        if is_same:
            self._prebind(plan, tensors)
        return bool(is_same)

    def _prebind(self, plan: Any, tensors: Tensors) -> None:
        self._spare = None
        if plan.output_bytes <= _MOST_SPARE_BYTES:
            with contextlib.suppress(torch.OutOfMemoryError):
                self._spare = spare = [allocate() for allocate in plan.allocators]
                plan.binding.bind(tensors, spare)

    def __call__(self, tensors: Tensors) -> list[torch.Tensor]:
        if self._would_repeat(tensors):
            return self._repeat(tensors)
        self._spare, self._last_call = None, (None, 0, False)
        results = super().__call__(tensors)
        plan = self._last_plan
        if plan is not None and plan.binding is not None and not plan.needs_copies and not self._is_capturing():
            self._last_call = plan, self._current_stream(), _is_inference_mode()
        return results

"""Running an engine on PyTorch's tensors, with as little work for each call as can be."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

from temper import _native
from temper._engine import Engine
from temper._tensor_info import TensorInfo
from temper.torch._emitter import native_dtype, torch_dtype

_MOST_SHAPES = 256
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

_at_address = _native.Tensor.at_address


def _memory_format(port: TensorInfo) -> torch.memory_format | None:
    """None is row-major."""
    return _CHANNELS_LAST.get(len(port.shape)) if port.layout == "channels-last" else None


def _view(tensor: torch.Tensor, memory_format: torch.memory_format | None) -> _native.Tensor:
    """Of a tensor that is dense in that format."""
    if memory_format is not None:
        return _native.Tensor.writing(tensor.detach().__dlpack__(stream=-1 if tensor.is_cuda else None), None)
    gpu = tensor.get_device()
    return _at_address(tensor.data_ptr(), native_dtype(tensor.dtype), tensor.shape, None if gpu < 0 else gpu)


class Runner:
    """On a GPU, a call goes to PyTorch's current stream and does not wait. Threads that share a runner take turns."""

    def __init__(self, engine: Engine) -> None:
        self.context = engine.create_context()
        self.device = torch.device(engine.device)
        self._gpu = self.device.index
        self._native = self.context._native
        self._inputs = [(port.name, _memory_format(port)) for port in engine.inputs]
        self._outputs = {port.name: (torch_dtype(port.dtype), _memory_format(port)) for port in engine.outputs}
        self._shapes: dict[Any, dict[str, tuple[int, ...]]] = {}
        self._has_growing_states = any(isinstance(size, str) for port in engine.states for size in port.shape)
        self._lock = threading.Lock()

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The inputs are in the engine's order, and on its device or the host."""
        dense, given, sizes = [], {}, []
        for (name, memory_format), tensor in zip(self._inputs, tensors, strict=True):
            tensor = tensor.contiguous(memory_format=memory_format) if memory_format else tensor.contiguous()
            dense.append(tensor)  # A copy must live until the run is enqueued.
            sizes.append(tensor.shape)
            given[name] = _view(tensor, memory_format)
        shapes = self._shapes.get(tuple(sizes)) or self._output_shapes(tuple(sizes))
        results: dict[str, torch.Tensor] = {}
        buffers = {name: self._allocate(results, name, shape) for name, shape in shapes.items()}
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        with self._lock:
            if len(buffers) == len(self._outputs):
                self._native.bind(given, buffers)
                self._native.enqueue(stream)
                return list(results.values())
            self._native.run(given, buffers, stream, lambda port: self._allocate(results, port.name, port.shape))
        return [results[name] for name in self._outputs]

    def _allocate(self, results: dict[str, torch.Tensor], name: str, shape: Sequence[int]) -> _native.Tensor:
        dtype, memory_format = self._outputs[name]
        results[name] = torch.empty(shape, dtype=dtype, device=self.device, memory_format=memory_format)
        return _view(results[name], memory_format)

    def _output_shapes(self, sizes: tuple[torch.Size, ...]) -> dict[str, tuple[int, ...]]:
        """Without those that depend on data."""
        with self._lock:
            shapes = self.context.output_shapes(dict(zip(dict(self._inputs), sizes, strict=True)))
        shapes = {name: shape for name, shape in shapes.items() if -1 not in shape}
        if len(self._shapes) >= _MOST_SHAPES:
            self._shapes.clear()
        if not self._has_growing_states:
            self._shapes[sizes] = shapes
        return shapes

"""Engines, and the contexts that run them."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from temper import _native, _tensors
from temper._error import Error
from temper._network import Network
from temper._options import Profile, native_options
from temper._reports import Memory, Peaks, Step, StoredPlan, memory_of, peaks_of, steps_of, stored_plan_of
from temper._sources import Path, Source, native_model
from temper._tensor_info import TensorInfo, describe


def _convert(
    role: str, values: Mapping[str, Any], convert: Callable[[str, Any], _native.Tensor]
) -> dict[str, _native.Tensor]:
    tensors = {}
    for name, value in values.items():
        try:
            tensors[str(name)] = convert(name, value)
        except (Error, TypeError, ValueError, OverflowError, BufferError) as error:
            raise Error(f'{role} "{name}" cannot be used: {error}') from None
    return tensors


def host_tensors(
    role: str, values: Mapping[str, Any] | None, ports: Iterable[TensorInfo] = ()
) -> dict[str, _native.Tensor]:
    """Python's own numbers get the type of the port of that name, if there is one."""
    if not isinstance(values, Mapping | None):
        raise Error(f"{role}s are given as a dict by name")
    dtypes = {info.name: info.dtype for info in ports}
    return _convert(role, values or {}, lambda name, value: _tensors.input_tensor(value, dtypes.get(name), None))


def sample_tensors(
    samples: Iterable[Mapping[str, Any]], inputs: Sequence[_native.TensorInfo]
) -> Iterator[dict[str, _native.Tensor]]:
    """The builder copies each sample before it asks for the next, so a generator may fill the same arrays again."""
    dtypes = {info.name: _tensors.numpy_dtype(info.dtype) for info in inputs}

    def view(name: str, value: Any) -> _native.Tensor:
        return _tensors.input_tensor(np.asarray(value) if hasattr(value, "dtype") else value, dtypes.get(name), None)

    for sample in samples if isinstance(samples, Iterable) else [None]:
        if not isinstance(sample, Mapping):
            raise Error(f"calibration data is an iterable of dicts by name; the model's inputs are {list(dtypes)}")
        yield _convert("input", sample, view)


def _native_type(shape: int | Sequence[int], dtype: DTypeLike) -> tuple[_native.DType, list[int]]:
    return _tensors.native_dtype(np.dtype(dtype)), list(shape) if isinstance(shape, Iterable) else [shape]


def _batch_of(sequences: Mapping[int, int]) -> list[tuple[int, int]]:
    if not isinstance(sequences, Mapping) or not sequences:
        raise Error("sequences are given as a dict from each, in the order of packing, to the number of its tokens")
    return list(sequences.items())


@dataclass(frozen=True)
class KvCacheUsage:
    """A sequence of `n` tokens holds `n / block_tokens` blocks, rounded up. `block_bytes` counts all layers."""

    block_tokens: int
    block_bytes: int
    blocks: int
    free_blocks: int


class Context:
    """The memory and the stream for one run at a time. Threads that share one take turns."""

    def __init__(self, engine: "Engine") -> None:
        self._native = engine._native.create_context()
        self._input_dtypes = {info.name: info.dtype for info in engine.inputs}
        self._state_dtypes = {info.name: info.dtype for info in engine.states}
        self._output_names = [info.name for info in engine.outputs]
        self._has_batch = False
        self._lock = threading.Lock()

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        *,
        allocate: Callable[[TensorInfo], Any] | None = None,
        sequences: Mapping[int, int] | None = None,
    ) -> dict[str, Any]:
        """Runs as `Engine.run` does, writing into the arrays of `out` and allocating the other outputs.

        The work goes to `stream`. If one is given, `out` has every output and all tensors are on the GPU, the call
        returns without waiting for the end, and the tensors must be kept until then. A fault that such a run meets,
        such as an index out of range, is raised by `synchronize` or by a later run.

        `allocate` gives the memory for each other output, once its shape is known: any dense array that is large
        enough, on the host or on the GPU. The result is a view of that.

        With a paged KV cache, `sequences` says how many of the tokens continue each, in the order in which they are
        packed. Without it, all continue the context's own. A run that raises leaves every sequence as it was.
        """
        out = {} if out is None else out
        if not isinstance(inputs, Mapping) or not isinstance(out, Mapping):
            raise Error(f"tensors are given as a dict by name; the engine's inputs are {list(self._input_dtypes)}")
        if stream is None:
            handle = _tensors.implied_stream([*inputs.values(), *out.values()])
        else:
            handle = _tensors.stream_handle(stream)
        dtypes = self._input_dtypes
        given = _convert("input", inputs, lambda name, value: _tensors.input_tensor(value, dtypes.get(name), handle))
        buffers = _convert("output", out, lambda _, value: _tensors.output_tensor(value, handle))

        def memory_for(output: _native.TensorInfo) -> _native.Tensor:
            array = {output.name: allocate and allocate(describe(output))}
            return _convert("output", array, lambda _, value: _tensors.output_tensor(value, handle))[output.name]

        with self._lock:
            self._select(sequences)
            if stream is not None and buffers.keys() == set(self._output_names):
                self._native.bind(given, buffers)
                self._native.enqueue(handle or 0)
                return {name: out[name] for name in self._output_names}
            results = self._native.run(given, buffers, handle, None if allocate is None else memory_for)
        return {name: out[name] if name in out else _tensors.result(results[name]) for name in self._output_names}

    def _select(self, sequences: Mapping[int, int] | None) -> None:
        if sequences is not None or self._has_batch:
            self._native.set_sequences([] if sequences is None else _batch_of(sequences))
            self._has_batch = sequences is not None

    def synchronize(self) -> None:
        """Waits for the runs that returned without waiting."""
        with self._lock:
            self._native.synchronize()

    def cancel(self) -> None:
        """From another thread: makes the run in progress, if there is one, raise an error with the code "cancelled"."""
        self._native.cancel()

    def reset_states(self) -> None:
        """Starts a new sequence: each state is zeros again, and empty along the axis on which it grows."""
        with self._lock:
            self._native.reset_states()

    def read_states(self) -> dict[str, Any]:
        """Copies of what the next run will start from, by the names of the model's inputs. There are none at first."""
        with self._lock:
            states = self._native.read_states()
        return {name: _tensors.result(states[name]) for name in self._state_dtypes if name in states}

    def write_states(self, states: Mapping[str, Any]) -> None:
        """Sets them all, from arrays on the host."""
        dtypes = self._state_dtypes
        if not isinstance(states, Mapping):
            raise Error(f"states are given as a dict by name; the engine's are {list(dtypes)}")
        given = _convert("state", states, lambda name, value: _tensors.input_tensor(value, dtypes.get(name), None))
        with self._lock:
            self._native.write_states(given)

    def reserve_kv_cache(self, tokens: int) -> None:
        """Fixes the size of the paged KV cache. A run that needs more then raises, with the code "out_of_memory".

        Without this the cache grows as it must. On a CPU, only blocks that have been used take memory.
        """
        with self._lock:
            self._native.reserve_kv_cache(tokens)

    @property
    def kv_cache(self) -> KvCacheUsage:
        with self._lock:
            usage = self._native.kv_cache_usage()
        return KvCacheUsage(usage.block_tokens, usage.block_bytes, usage.blocks, usage.free_blocks)

    def open_sequence(self) -> int:
        """An empty sequence in the paged KV cache. Its number is never given out again; the context's own is 0."""
        with self._lock:
            return self._native.open_sequence()

    def free_sequence(self, sequence: int) -> None:
        with self._lock:
            self._native.free_sequence(sequence)

    def sequence_length(self, sequence: int) -> int:
        with self._lock:
            return self._native.sequence_length(sequence)

    def truncate_sequence(self, sequence: int, length: int) -> None:
        """Keeps the first `length` tokens."""
        with self._lock:
            self._native.truncate_sequence(sequence, length)

    def output_shapes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """The outputs' shapes for inputs of these shapes, with -1 where a size depends on the data."""
        with self._lock:
            self._select(None)
            results = self._native.output_shapes({name: list(shape) for name, shape in shapes.items()})
        return {name: tuple(results[name]) for name in self._output_names}

    def activation_memory_bytes(self, shapes: Mapping[str, Sequence[int]]) -> int:
        """What `set_activation_memory` needs for inputs of these shapes."""
        with self._lock:
            self._select(None)
            return self._native.activation_memory_bytes({name: list(shape) for name, shape in shapes.items()})

    def set_activation_memory(self, memory: Any) -> None:
        """Puts the activations and workspaces of later runs in this array, and frees the context's own.

        It is on the engine's device and aligned to 256 bytes, as those of `Engine.empty_on_device` are. Contexts of any
        engines may share it if their runs do not overlap. A run that finds it too small raises. None undoes this.
        """
        stream = _tensors.implied_stream([memory])
        given = {} if memory is None else {"activations": memory}
        tensors = _convert("the memory for", given, lambda _, value: _tensors.output_tensor(value, stream))
        with self._lock:
            self._native.set_activation_memory(tensors.get("activations"))


class Engine:
    """A network that is ready to run on one device. It comes from `build` or `load`, is thread-safe, and pickles."""

    def __init__(self, native: _native.Engine, device: str, threads: int) -> None:
        self._native = native
        self._requested = (device, threads)
        self._inputs = tuple(map(describe, native.inputs))
        self._outputs = tuple(map(describe, native.outputs))
        self._states = tuple(map(describe, native.states))
        self._idle: list[Context] = []

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._outputs)

    @property
    def states(self) -> list[TensorInfo]:
        """The model's inputs that a context feeds by itself, from its last run. `run` starts them afresh each time."""
        return list(self._states)

    @property
    def metadata(self) -> dict[str, str]:
        """The source model's metadata."""
        return self._native.metadata

    @property
    def profiles(self) -> list[Profile]:
        """Each has the ranges of the inputs' variable dimensions, under their names in `inputs`."""
        return [
            Profile(dims={name: (size.min, size.opt, size.max) for name, size in profile.dims.items()})
            for profile in self._native.profiles
        ]

    @property
    def precision(self) -> str:
        return self._native.precision.name

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"; or for an engine that was built for a `target`, such as "cuda 12 sm_87"."""
        return self._native.device

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs on arrays of NumPy or DLPack, and gives the outputs by name, in the model's order.

        They belong to the caller. They are NumPy arrays, or `DeviceTensor`s if any input is on the GPU.
        """
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.create_context()
        try:
            if self._states:
                context.reset_states()
            return context.run(inputs)
        finally:
            self._idle.append(context)

    def create_context(self) -> Context:
        return Context(self)

    @property
    def activation_memory_bytes(self) -> int | None:
        """What `Context.set_activation_memory` needs for all inputs. None unless the profiles bound every size."""
        return self._native.activation_memory_bytes()

    def empty_on_device(self, shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> Any:
        """A `DeviceTensor` that is not initialised, or for an engine on the CPU a NumPy array."""
        return _tensors.result(self._native.empty_on_device(*_native_type(shape, dtype)))

    def empty_pinned(self, shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> Any:
        """A NumPy array in pinned memory, which a GPU reads and writes without a staging copy.

        It is slow to allocate, so keep it. For an engine on the CPU it is ordinary memory.
        """
        return _tensors.result(self._native.empty_pinned(*_native_type(shape, dtype)))

    @property
    def stored_plans(self) -> list[StoredPlan]:
        """Those for other devices too."""
        return list(map(stored_plan_of, self._native.stored_plans()))

    def portable_graph_text(self) -> str:
        """For people to read: the text may change between releases."""
        return self._native.portable_graph_text()

    def plan_graph_text(self, profile: int = 0) -> str:
        """Likewise for the graph of steps that this device runs."""
        return self._native.plan_graph_text(profile)

    def measure_peaks(self, *, timing_cache: Path | bool = True) -> Peaks:
        """On the engine's device and in its precision. It takes a few seconds."""
        options = native_options(_native.BuildOptions, threads=self._requested[1], timing_cache=timing_cache)
        return peaks_of(self._native.measure_peaks(options))

    def steps(self, profile: int = 0) -> list[Step]:
        """What the plan of that profile runs, with the tactics that were tried for each step."""
        return steps_of(self._native.describe_plan(profile))

    @property
    def memory(self) -> Memory:
        return memory_of(self._native.describe_memory())

    def profile(self, inputs: Mapping[str, Any] | None = None) -> list[Step]:
        """Times each step by itself. The inputs are on the host, and those that are left out are made up."""
        return steps_of(self._native.time_steps(self._timed_inputs(inputs)))

    def time_runs(self, inputs: Mapping[str, Any] | None = None, count: int = 100) -> list[float]:
        """The milliseconds of each of `count` runs on such inputs, which stay on the device as the outputs do."""
        return self._native.time_runs_ms(self._timed_inputs(inputs), count)

    def _timed_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, _native.Tensor]:
        return self._native.with_missing_inputs(host_tensors("input", inputs, self._inputs))

    @property
    def obstacle_to_batching(self) -> str | None:
        """None if the graph proves that the items along the inputs' first axis do not affect each other.

        Otherwise, what stands in the way of that. Only proved items may be joined into a batch, or split, unasked.
        """
        return self._native.obstacle_to_batching

    @property
    def is_refittable(self) -> bool:
        return self._native.is_refittable

    @property
    def weights(self) -> list[TensorInfo]:
        """Those that `refit` can replace."""
        return list(map(describe, self._native.weights))

    def refit(self, weights: Mapping[str, Any]) -> "Engine":
        """What building with these weights would give, with the same tactics. This engine stays as it is.

        It must have been built with `refittable=True`. The arrays are on the host.
        """
        if not isinstance(weights, Mapping):
            raise Error("weights are given as a dict by name; `refit_from` takes a model")
        tensors = _convert("weight", weights, lambda _, value: _tensors.input_tensor(value, None, None))
        return Engine(self._native.refit(tensors), *self._requested)

    def refit_from(self, model: Source | Network, *, weights: Path | None = None) -> "Engine":
        """The same with all the weights of another file of the model. The arguments are those of `build`."""
        return Engine(self._native.refit_from(native_model(model), weights), *self._requested)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file all at once: after any failure it is as it was. A model or its weights is refused."""
        self._native.save(path)

    def serialize(self) -> bytes:
        """What `save` would write."""
        return self._native.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        # The device as it was asked for, so that "auto" chooses anew on the machine that unpickles.
        return _unpickle, (self.serialize(), *self._requested)

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in infos] for infos in (self._inputs, self._outputs))
        return f"<temper.Engine {inputs} -> {outputs}, {self.precision} on {self.device}>"


def _unpickle(content: bytes, device: str, threads: int) -> Engine:
    options = native_options(_native.LoadOptions, device=device, threads=threads)
    return Engine(_native.load(content, options), device, threads)

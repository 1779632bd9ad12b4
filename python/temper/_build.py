"""Building and loading engines."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from temper import _native, plugin
from temper._camera import Detection, Preprocessing
from temper._engine import Engine, sample_tensors
from temper._network import Network
from temper._options import Profile, Size, choose, native_options
from temper._reports import System, system_of
from temper._sources import EXPORT_ARGUMENTS, Path, Source, native_model, path_or_bytes, with_plain_source

Field = Path | float | Sequence[float]

# Every other argument of `build` is an option of the library's, by the same name.
OWN_ARGUMENTS = ("source", "plugins", "calibration", "progress", *EXPORT_ARGUMENTS)


def _load_plugins(libraries: Sequence[Path]) -> None:
    for library in [libraries] if isinstance(libraries, str | os.PathLike) else libraries:
        plugin.load(library)


class BuildRequest:
    """The arguments of `build`, as the extension takes them."""

    def __init__(self, given: SimpleNamespace) -> None:
        self._given = given = with_plain_source(given)
        listed = {name: value for name, value in vars(given).items() if name not in OWN_ARGUMENTS}
        self.options = native_options(_native.BuildOptions, **listed)
        self.source = native_model(given.source)
        self._samples = None if given.calibration is None else functools.partial(sample_tensors, given.calibration)
        _load_plugins(given.plugins)

    @classmethod
    def of(cls, source: Source | Network, options: Mapping[str, Any]) -> "BuildRequest":
        bound = inspect.signature(build).bind(source, **options)
        bound.apply_defaults()
        return cls(SimpleNamespace(**bound.arguments))

    def build(self) -> Engine:
        return self._engine(_native.build(self.source, self.options, self._given.progress, self._samples))

    def open(self) -> Engine:
        """Builds a model, but loads an engine."""
        return self._engine(_native.open(self.source, self.options, self._given.progress, self._samples))

    def _engine(self, native: _native.Engine) -> Engine:
        return Engine(native, self._given.device, self._given.threads)


def build(
    source: Source | Network | Any,
    *,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    device: str = "auto",
    threads: int = 0,
    strict: bool = False,
    precision: str = "fp32",
    layer_precisions: Mapping[str, str] | None = None,
    calibration: Iterable[Mapping[str, Any]] | None = None,
    calibration_cache: Path | None = None,
    quantize: str | None = None,
    calibration_method: str = "percentile",
    max_error: float | None = None,
    quantize_weights: str | None = None,
    quantize_activations: bool = False,
    io_type: str = "fp32",
    io_layout: str = "row-major",
    port_types: Mapping[str, str] | None = None,
    port_layouts: Mapping[str, str] | None = None,
    weights: Path | None = None,
    random_weights: bool = False,
    refittable: bool = False,
    runtime_checks: bool = True,
    fields: Mapping[str, Field] | None = None,
    plugins: Sequence[Path] = (),
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    dims: Mapping[str, Size] | None = None,
    profiles: Sequence[Profile] | None = None,
    preprocessing: Preprocessing | None = None,
    detection: Detection | None = None,
    states: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    memory_limit: int | None = None,
    time_budget: float | None = None,
    timing_cache: Path | bool = True,
    target: str | None = None,
    target_cuda: int | None = None,
    disabled_rules: Iterable[str] = (),
    max_rewrites: int | None = None,
    progress: Callable[[str, int, int], bool | None] | None = None,
) -> Engine:
    """Builds from a model of any supported format, or adds a tuned plan for this device to an engine.

    Args:
        source: A path, the content of the file, a `Network`, an `onnx.ModelProto`, or from PyTorch a module, an
            `ExportedProgram` or an `ONNXProgram`.
        example_inputs: For a module: the arguments to trace it on, as a tuple, or by name as a dict.
        example_kwargs: More of them, by name.
        dynamic_shapes: Which of their sizes may vary, as `torch.export.export` takes it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: On the CPU. Zero means as many as the process may use.
        strict: Raise for want of the GPU or of one of its libraries, instead of building a slower engine.
        precision: "fp32", "tf32", "fp16" or "bf16".
        layer_precisions: Exceptions, such as {"/head/*": "fp32"}. The last pattern that matches a layer's name wins.
        calibration: Typical inputs, each a dict as `run` takes. Layers that would overflow FP16 on them stay FP32.
        calibration_cache: A file that keeps what that data shows, and stands in if none is given. It may be TensorRT's.
        quantize: "int8" quantises matmuls and convolutions, and "fp8" matmuls, with ranges from the calibration data.
        calibration_method: "minmax", "percentile" or "entropy": where quantised values saturate.
        max_error: The most relative error that any output may have on that data. Layers are widened to meet it.
        quantize_weights: "int4", "int8" or "fp8": rounds the weights of matmuls and embeddings, without calibration.
        quantize_activations: Lets a CPU round to bytes the activations that such integer weights multiply.
        io_type: "fp32", "fp16" or "bf16": the type of the inputs and outputs that the model has as float32.
        io_layout: "row-major" or "channels-last": the memory order of inputs and outputs of rank 4 and 5.
        port_types: The types of single inputs and outputs, as in {"ids": "i32", "image": "f16"}.
        port_layouts: Likewise their memory orders.
        weights: For formats that keep them in a second file.
        random_weights: Seeded random values stand in for the weights that the files lack.
        refittable: Keeps the model's own weights in the engine too, so that `Engine.refit` can replace them.
        runtime_checks: Makes a run raise at an index out of range, an integer division by zero or an FP16 overflow.
        fields: Corrects fields of layers, as in {"NMS.numClasses": 5}. The field "plugin" binds a layer to one.
        plugins: Shared libraries of plugins to load first.
        outputs: Tensors to return instead of the model's own outputs.
        shapes: By input. Each size is a number or (min, opt, max).
        dims: The same for a named dimension, in all inputs at once.
        profiles: Instead of `shapes` and `dims`. A run uses the first that admits its inputs.
        preprocessing: Makes the engine take a camera's frames. Shapes and profiles still describe the model's inputs.
        detection: Makes it return boxes instead of a detector's head.
        states: Outputs that become inputs of a context's next run, as in {"present.*": "past_key_values.*"}.
        metadata: Stored on top of the source's own.
        memory_limit: The most bytes of the device's memory that the engine and one context may need.
        time_budget: Timing candidates stops after this many seconds, by default 40. Zero times nothing.
        timing_cache: A file, or True for the default one, or False for none.
        target: Such as "sm_87": compiles untuned plans for a GPU that need not be here. That needs NVRTC, but no
            driver. The engine can be saved, but not run.
        target_cuda: 12 or 13, the version of CUDA there. By default, that of the NVRTC which is found first.
        disabled_rules: Rewrite rules to switch off. The debug log has the name and the number of each rewrite.
        max_rewrites: Stops rewriting after this many, to find a faulty one by bisection.
        progress: Called with (stage, done, total). Returning False, or raising, stops the build.
    """
    return BuildRequest(SimpleNamespace(**locals())).build()


def load(
    source: Source,
    *,
    device: str = "auto",
    threads: int = 0,
    strict: bool = False,
    ignore_plans: bool = False,
    plugins: Sequence[Path] = (),
) -> Engine:
    """Loads an engine. If it has no plan for the device, an untuned one is made and a warning says so.

    Args:
        source: A path, or the content of the file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: On the CPU. Zero means as many as the process may use.
        strict: Raise instead of making a plan.
        ignore_plans: Use none of the machine code in the file. For engines from a source that is not trusted.
        plugins: Shared libraries of plugins to load first.
    """
    listed = {name: value for name, value in locals().items() if name not in OWN_ARGUMENTS}
    _load_plugins(plugins)
    return Engine(_native.load(path_or_bytes(source), native_options(_native.LoadOptions, **listed)), device, threads)


def describe_system() -> System:
    """The devices and libraries that would be used, as `temper doctor` shows them. Opening those may take a second."""
    return system_of(_native.describe_system())


def set_log_level(level: str) -> None:
    """What Temper writes to standard error: "debug", "info", "warning" (the default) or "error"."""
    _native.set_log_level(choose(_native.LogLevel, level, "the log level"))

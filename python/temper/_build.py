"""Building and loading engines."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from temper import _native, plugin
from temper._camera import Detection, Preprocessing, native_detection, native_preprocessing
from temper._engine import Engine, sample_tensors
from temper._error import Error
from temper._network import Network
from temper._options import Profile, Size, choose, native_profile
from temper._sources import Path, Source, path_or_bytes

Field = Path | float | Sequence[float]


def _field_text(value: Field) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _load_plugins(libraries: Sequence[Path]) -> None:
    for library in [libraries] if isinstance(libraries, str | os.PathLike) else libraries:
        plugin.load(library)


def build(
    source: Source | Network,
    *,
    device: str = "auto",
    threads: int = 0,
    precision: str = "fp32",
    layer_precisions: Mapping[str, str] | None = None,
    calibration: Iterable[Mapping[str, Any]] | None = None,
    calibration_cache: Path | None = None,
    quantize: str | None = None,
    calibration_method: str = "percentile",
    max_error: float | None = None,
    io_type: str = "fp32",
    io_layout: str = "row-major",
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
    progress: Callable[[str, int, int], bool | None] | None = None,
) -> Engine:
    """Builds from a model of any supported format, or adds a tuned plan for this device to an engine.

    Args:
        source: A path, the content of the file, or a `Network`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: On the CPU. Zero means as many as the process may use.
        precision: "fp32", "tf32", "fp16" or "bf16".
        layer_precisions: Exceptions, such as {"/head/*": "fp32"}. The last pattern that matches a layer's name wins.
        calibration: Typical inputs, each a dict as `run` takes. Layers that would overflow FP16 on them stay FP32.
        calibration_cache: A file that keeps what that data shows, and stands in if none is given. It may be TensorRT's.
        quantize: "int8" quantises matmuls and convolutions, and "fp8" matmuls, with ranges from the calibration data.
        calibration_method: "minmax", "percentile" or "entropy": where quantised values saturate.
        max_error: The most relative error that any output may have on that data. Layers are widened to meet it.
        io_type: "fp32", "fp16" or "bf16": the type of the inputs and outputs that the model has as float32.
        io_layout: "row-major" or "channels-last": the memory order of inputs and outputs of rank 4 and 5.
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
        progress: Called with (stage, done, total). Returning False, or raising, stops the build.
    """
    if shapes or dims:
        if profiles:
            raise Error("give either profiles, or shapes and dims")
        profiles = [Profile(shapes or {}, dims or {})]
    _load_plugins(plugins)
    options = _native.BuildOptions()
    options.device = device
    options.threads = threads
    options.precision = choose(_native.Precision, precision, "precision")
    options.layer_precisions = [
        _native.LayerPrecision(pattern, choose(_native.Precision, name, f'the precision of "{pattern}"'))
        for pattern, name in (layer_precisions or {}).items()
    ]
    options.calibration_cache = calibration_cache
    options.quantize = choose(_native.Quantization, quantize or "none", "quantize")
    options.calibration_method = choose(_native.CalibrationMethod, calibration_method, "calibration_method")
    options.max_error = max_error
    options.io_type = choose(_native.IoType, io_type, "io_type")
    options.io_layout = choose(_native.Layout, io_layout, "io_layout")
    options.weights = weights
    options.random_weights = random_weights
    options.refittable = refittable
    options.runtime_checks = runtime_checks
    options.fields = {name: _field_text(value) for name, value in (fields or {}).items()}
    options.outputs = [outputs] if isinstance(outputs, str) else list(outputs or ())
    options.profiles = [native_profile(profile) for profile in profiles or ()]
    if preprocessing is not None:
        options.preprocessing = native_preprocessing(preprocessing)
    if detection is not None:
        options.detection = native_detection(detection)
    options.states = dict(states or {})
    options.metadata = dict(metadata or {})
    if memory_limit is not None:
        if not isinstance(memory_limit, numbers.Real) or not 0 < float(memory_limit) < 2**63:
            raise Error(f"memory_limit is {memory_limit!r}, but must be a number of bytes above zero, such as 4 << 30")
        options.memory_limit_bytes = int(memory_limit)
    if time_budget is not None:
        options.time_budget_seconds = time_budget
    options.use_timing_cache = bool(timing_cache)
    options.timing_cache = None if isinstance(timing_cache, bool) else timing_cache
    read_samples = None if calibration is None else lambda inputs: sample_tensors(calibration, inputs)
    return Engine(_native.build(path_or_bytes(source), options, progress, read_samples), device, threads)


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
    _load_plugins(plugins)
    return Engine(_native.load(path_or_bytes(source), device, threads, strict, ignore_plans), device, threads)


def set_log_level(level: str) -> None:
    """What Temper writes to standard error: "debug", "info", "warning" (the default) or "error"."""
    _native.set_log_level(choose(_native.LogLevel, level, "the log level"))

"""Building and loading language models."""

import gc
import importlib.metadata
import inspect
import logging
import math
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from temper import _build, _cache, _native
from temper._engine import Engine
from temper._error import Error
from temper._network import Network
from temper._options import native_options
from temper.llm._extra import import_part
from temper.llm._model import LanguageModel
from temper.llm._sampling import require_number
from temper.llm._scheduler import validate_limits

_PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
_MOST_CACHED_BYTES = 64 << 30
# Those of `temper.build` that apply.
_OPTIONS = (
    *("layer_precisions", "runtime_checks", "metadata", "time_budget", "timing_cache", "strict"),
    *("target", "target_cuda", "disabled_rules"),
)


def _half_precisions(architecture: int) -> tuple[str, ...]:
    """BF16 has tensor cores from Ampere on."""
    return ("fp16",) if architecture < 80 else ("fp16", "bf16")


def _suitable_precisions(device: str, target: str | None) -> tuple[str, tuple[str, ...]]:
    """What `device` stands for, and the precisions that are fast on it."""
    if target is not None:
        digits = re.fullmatch(r"sm_(\d+)", target)  # The build refuses anything else.
        return target, _half_precisions(int(digits[1]) if digits else 0)
    network = Network()
    network.mark_output(network.add("Identity", network.input("x", "float32", [1])))
    found = _build.build(network, device=device, threads=1, time_budget=0, timing_cache=False).device
    if found == "cpu":
        return found, ("fp32",)
    gpu = _build.describe_system().gpus[int(found.rpartition(":")[2])]
    return gpu.name, _half_precisions(gpu.architecture)


def _versions_of(*packages: str) -> list[str | None]:
    return [next((each.version for each in importlib.metadata.distributions(name=name)), None) for name in packages]


def build(
    model: str | os.PathLike[str],
    *,
    revision: str | None = None,
    device: str = "auto",
    threads: int = 0,
    precision: str | None = None,
    quantize_weights: str | None = None,
    quantize_activations: bool = False,
    max_length: int | None = None,
    max_batch: int = 32,
    cache_tokens: int | None = None,
    cache: str | os.PathLike[str] | bool = True,
    progress: bool | Callable[[str, int, int], bool | None] = True,
    **options: Any,
) -> LanguageModel:
    """Builds a causal language model of `transformers`, or takes it from the cache of engines.

    Args:
        model: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote, with the tokeniser.
        revision: A branch, tag or commit on the hub.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: On the CPU. Zero means as many as the process may use.
        precision: "fp32", "tf32", "fp16" or "bf16". By default a CPU uses FP32, and a GPU uses BF16 if the checkpoint
            has that type and the GPU is fast in it, and otherwise FP16.
        quantize_weights: "int4", "int8" or "fp8".
        quantize_activations: Lets a CPU round to bytes the activations that integer weights multiply.
        max_length: The most tokens in a prompt and its answer. By default, as many as the model has positions.
        max_batch: The most sequences that run at once. Others wait.
        cache_tokens: The size of the KV cache that all sequences share, which is then allocated at once. By default it
            grows as needed, to 4 GiB or `max_length` tokens, whichever is more.
        cache: A folder for built engines, or True for the default one, or False for none.
        progress: Whether to show downloads and stages on standard error, or a callback as for `temper.build`.
        options: These of `temper.build`: layer_precisions, runtime_checks, metadata, time_budget, timing_cache, strict,
            disabled_rules, and for a model that is only saved, target and target_cuda.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        known = unknown[0] in inspect.signature(_build.build).parameters
        raise Error(f"{unknown[0]} is not an option{' for language models' if known else ''}")
    if precision not in (None, *_PRECISIONS):
        raise Error(f"precision is {precision!r}, but must be one of {', '.join(_PRECISIONS)}")
    if max_length is not None:
        require_number("max_length", max_length, 2, math.inf, is_whole=True)
    validate_limits(max_batch, cache_tokens)
    if Path(model).is_file():
        raise Error(f"{os.fsdecode(model)} is a file: give a model's folder, or open an engine with temper.llm.load")
    options |= {"quantize_weights": quantize_weights, "quantize_activations": quantize_activations}
    native_options(_native.BuildOptions, **options)  # A mistake shows now, and not after the download.
    import_part("_tokenizer")

    source = import_part("_source").find(model, revision)
    hardware, precisions = _suitable_precisions(device, options.get("target"))
    precisions = (precision,) if precision else precisions
    folder = _cache.default_folder("llm-1") if cache is True else Path(cache).expanduser() if cache else None
    engines = _cache.Cache(None if "target" in options else folder, _MOST_CACHED_BYTES, logging.getLogger("temper.llm"))
    software = _cache.software("llm", "torch"), _versions_of("torch", "transformers", "tokenizers")
    version = source.version(engines) if folder else None
    settings = sorted((name, float(x) if isinstance(x, int) else x) for name, x in options.items() if x is not None)
    key = _cache.key_of(software, source.name, version, hardware, precisions, max_length, settings)

    placement = {"device": device, "threads": threads}
    engine: Engine | None = engines.read_engine(key, **placement)
    if engine is None:
        if progress is True:  # Importing PyTorch is slow already.
            print(f"temper: building {source.name} for {hardware}", file=sys.stderr, flush=True)
        compiler = import_part("_compile")
        engine = compiler.compile_model(
            source, precisions, hardware != "cpu", max_length, progress, options | placement
        )
        gc.collect()  # The traced graphs are cycles, and hold PyTorch's copy of the weights.
        if folder and source.version(engines) == version:  # Files may be written while they are read.
            engines.write(key, engine)
    return LanguageModel(engine, max_batch=max_batch, cache_tokens=cache_tokens)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int = 0,
    strict: bool = False,
    ignore_plans: bool = False,
    max_batch: int = 32,
    cache_tokens: int | None = None,
) -> LanguageModel:
    """Loads what `LanguageModel.save` wrote. The arguments are those of `build` and of `temper.load`."""
    import_part("_tokenizer")
    engine = _build.load(path, device=device, threads=threads, strict=strict, ignore_plans=ignore_plans)
    return LanguageModel(engine, max_batch=max_batch, cache_tokens=cache_tokens)

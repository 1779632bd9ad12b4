"""From a checkpoint to an engine. This and the modules that it imports are all that need PyTorch."""

import contextlib
import gc
import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from temper._build import build
from temper._engine import Engine
from temper._error import Error
from temper._options import Profile
from temper.llm import _checkpoint, _probes
from temper.llm._description import MOST_SEQUENCES, Description
from temper.llm._experts import round_experts
from temper.llm._packed import Step, UnservableError
from temper.llm._progress import Progress
from temper.llm._source import Source
from temper.torch._exported import ImportedProgram
from temper.torch._importer import needs_decomposing
from temper.torch._tracing import Example

_DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# (min, opt, max) of the tokens in a step. With one profile a token meets the same kernels, and is rounded alike, in any
# batch. A CPU's adapt to the rows by themselves. A GPU has profiles for one sequence, for a batch and for prompts,
# except in FP32, which is chosen for its exactness.
_CPU_STEPS = [(1, 8, MOST_SEQUENCES)]
_GPU_STEPS = [(1, 1, 1), (1, 32, 64), (1, 512, 2048)]
_GPU_STEPS_IN_FP32 = [(1, 32, 2048)]


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """A model that does something else with the stand-in for its mask, or branches on data, fails in its own code."""
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise UnservableError(f"it does not run on packed sequences with a paged KV cache ({reason})") from error


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of objects and drops few, and each collection visits all of PyTorch's."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


def _export(step: Step) -> torch.export.ExportedProgram:
    tokens, rows, edits = torch.export.dims("tokens", "rows", "edits")
    inputs = {
        "tokens": (torch.zeros(7, dtype=torch.int64), tokens),
        "positions": (torch.zeros(7, dtype=torch.int64), tokens),
        "rows": (torch.arange(3), rows),
        "settings": (torch.zeros(3, 7), rows),
        "keys": (torch.zeros(3, dtype=torch.int64), rows),
        "edits": (torch.zeros(11, 4), edits),
    }
    shapes = {name: {0: size} for name, (_, size) in inputs.items()}
    examples = tuple(x for x, _ in inputs.values())
    return torch.export.export(step, examples, dynamic_shapes=shapes, strict=False)


def _profiles(steps: list[tuple[int, int, int]], vocabulary_size: int) -> list[Profile]:
    def profile(tokens: tuple[int, int, int]) -> Profile:
        rows = (1, tokens[1] if tokens[2] < MOST_SEQUENCES else 1, min(tokens[2], MOST_SEQUENCES))
        edits = (0, 0, 2 * rows[2] * max(vocabulary_size, 128))
        return Profile(dims={"tokens": tokens, "rows": rows, "edits": edits})

    return list(map(profile, steps))


def _length_of(config: Any, wanted: int | None) -> int:
    most: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
    if wanted is None:
        return most if most and most > 0 else 4096
    if most and wanted > most > 0:
        raise Error(f"max_length is {wanted}, but the model has only {most} positions")
    return wanted


def compile_model(
    source: Source,
    precisions: tuple[str, ...],
    is_for_gpu: bool,
    max_length: int | None,
    progress: Any,
    options: dict[str, Any],
) -> Engine:
    """`precisions` are those that suit the device, best first. One that the checkpoint has is preferred."""
    show = Progress(progress)
    config = _checkpoint.read_config(source)
    precision = next((each for each in precisions if _DTYPES[each] == config.dtype), precisions[0])
    max_length = _length_of(config, max_length)
    tokenizer = _checkpoint.read_tokenizer(source)
    with show.downloads():
        model = _checkpoint.read_model(source, _DTYPES[precision])

    with contextlib.closing(show):
        show("tracing the model")
        with _tracing():
            windows, vocabulary_size = _probes.adapt(model, max_length)
            if form := options["quantize_weights"]:
                round_experts(model, form)
            with _without_garbage_collection():
                program = _export(Step(model, windows))
        _probes.check_use_of_indices(program)
        steps = _CPU_STEPS if not is_for_gpu else _GPU_STEPS_IN_FP32 if precision == "fp32" else _GPU_STEPS
        generation = _checkpoint.generation_fields(model)
        description = Description(source.name, max_length, vocabulary_size, steps[-1][2], **generation, **tokenizer)

        show("importing the graph")
        metadata = {**(options.get("metadata") or {}), **description.as_metadata()}
        given = SimpleNamespace(profiles=_profiles(steps, vocabulary_size), metadata=metadata, states=None)
        with _without_garbage_collection():  # Decomposing would take longer than the export did.
            imported = ImportedProgram(program, Example() if needs_decomposing(program.graph_module) else None)
        return build(**options | imported.build_arguments(given), precision=precision, progress=show)

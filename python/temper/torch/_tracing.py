"""Having PyTorch make a functional program of ATen operators from a module, an `ExportedProgram` or a .pt2 file."""

import contextlib
import copy
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from temper._error import Error
from temper.torch import _decompositions


@dataclass(frozen=True)
class Example:
    args: Any = None
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None


@contextlib.contextmanager
def _as_error(failure: str, code: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(f"{failure}: {error}", code) from error


def _export(source: Any, example: Example) -> ExportedProgram:
    if isinstance(source, ExportedProgram):
        return source
    if not isinstance(source, torch.nn.Module):
        name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else "the model"
        with _as_error(f"{name}: PyTorch cannot load this exported program", "invalid_model"):
            return torch.export.load(source)
    args, kwargs = example.args, dict(example.kwargs or {})
    if args is None and not kwargs:
        raise Error("a PyTorch module is traced on some inputs: give example_inputs=(x, ...)")
    if isinstance(args, Mapping):
        kwargs, args = {**args, **kwargs}, None
    args = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
    with _as_error("torch.export cannot trace the module", "unsupported"), torch.no_grad():
        return torch.export.export(source, args, kwargs, dynamic_shapes=example.dynamic_shapes, strict=False)


def _without_aliases(program: ExportedProgram) -> ExportedProgram:
    """PyTorch cannot decompose a program that writes to a tensor which it knows by two names.

    That is how a cache object's tensors are exported once they are registered as buffers too. The first name gets all
    the uses, and the others tensors of their own.
    """
    tensors, aliases = {**program.constants, **program.state_dict}, []
    firsts: dict[Any, Any] = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            x = tensors[spec.target]
            place = (x.untyped_storage(), x.storage_offset(), x.shape, x.stride(), x.dtype)
            if firsts.setdefault(place, spec) is not spec:
                aliases.append((spec, firsts[place]))
    if not aliases:
        return program
    module, constants, state = copy.deepcopy(program.graph_module), dict(program.constants), dict(program.state_dict)
    for node, original in zip(module.graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name  # Copying renames those that are named like built-ins.
    nodes = {node.name: node for node in module.graph.nodes}
    for alias, first in aliases:
        nodes[alias.arg.name].replace_all_uses_with(nodes[first.arg.name], lambda user: user.op != "output")
        (constants if alias.target in constants else state)[alias.target] = torch.empty_like(tensors[alias.target])
    module.recompile()
    return program._update(module, program.graph_signature, state_dict=state, constants=constants)


def trace(source: Any, example: Example) -> tuple[ExportedProgram, ExportedProgram]:
    """The program as it was exported, and as Temper reads it."""
    decompositions = _decompositions.for_export()
    with _decompositions.symbolic_recurrence(), warnings.catch_warnings():
        # These are about PyTorch's own use of itself.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")
        original = _export(source, example)
        with _as_error("PyTorch cannot decompose the program", "unsupported"):
            return original, _without_aliases(original).run_decompositions(decompositions)

"""From an exported program to a `Network`, with the states, ranges and metadata that its build needs."""

import functools
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from temper._error import Error
from temper._options import Profile
from temper.torch import _assumptions, _signature, _sizes
from temper.torch._emitter import Emitter, UnsupportedError, Value, host_array
from temper.torch._importer import Importer, Refusal, add_weight
from temper.torch._inputs import UNBOUNDED, Inputs
from temper.torch._operators.complex_numbers import Complex
from temper.torch._signature import Tree
from temper.torch._tracing import Example, trace

HAS_RUN = "has_run"
"""A state that is false until a context's first run. It is there if some mutated buffer does not start at zero."""

Path = tuple[Any, ...]


def _refusal_error(refusals: Sequence[Refusal]) -> Error:
    lines = dict.fromkeys(f"  {refusal}" for refusal in refusals)
    note = 'note: torch.compile(model, backend="temper") leaves these to PyTorch'
    return Error("\n".join(["Temper cannot import these operators:", *lines, note]), "unsupported")


class ImportedProgram:
    """`network` borrows the weights that are on the host. With no `example`, the program is read as it is."""

    def __init__(self, source: Any, example: Example | None, emitter: Emitter | None = None) -> None:
        original, self._program = trace(source, example) if example else (source, source)
        self._g = emitter or Emitter()
        self._importer = Importer(self._g)
        self._nodes = {node.name: node for node in self._program.graph.find_nodes(op="placeholder")}
        self._sources: dict[str, Any] = {}  # The sizes of the inputs, by what guards call them.
        self._input_names: dict[str, str] = {}  # By placeholder.
        self.network = self._g.network
        self.states: dict[str, str] = {}

        try:
            signature = self._declare_arguments(original)
            result_names = self._name_results()
            self._define_weights()
            self._require_assumptions(original)
            outputs = self._importer.run(self._program.graph_module)
            if self._importer.refusals:
                raise _refusal_error(self._importer.refusals)
            signature |= self._mark_outputs(self._importer.read(outputs), iter(result_names))
        except (UnsupportedError, _sizes.UnknownSizeError) as error:
            raise Error(f"Temper cannot import the program: {error}", "unsupported") from None
        if isinstance(source, torch.nn.Module):
            signature |= _describe_module(source)
        self.metadata = {_signature.METADATA_KEY: json.dumps(signature)}

    def dims(self, shapes: Mapping[str, Any] | None, dims: Mapping[str, Any] | None) -> dict[str, Any]:
        """The export's ranges, for the dimensions of which a profile with these says nothing."""
        given = {name for port in shapes or {} for name in self._inputs.dimensions_of(port)}
        return {name: sizes for name, sizes in self._inputs.ranges(1).items() if name not in given} | dict(dims or {})

    def build_arguments(self, given: Any) -> dict[str, Any]:
        """What changes among those of `build`."""
        profiles = [Profile(each.shapes, self.dims(each.shapes, each.dims)) for each in given.profiles or ()]
        return {
            "source": self.network,
            "metadata": self.metadata | dict(given.metadata or {}),
            "states": self.states | dict(given.states or {}),
            **({"profiles": profiles} if profiles else {"dims": self.dims(given.shapes, given.dims)}),
        }

    # ---- Inputs

    def _declare_arguments(self, original: ExportedProgram) -> Tree:
        positional, keywords = _signature.children_of(self._program.call_spec.in_spec)
        known = getattr(original.module_call_graph[0].signature, "forward_arg_names", None) or []
        names = [*known, *(f"args_{index}" for index in range(len(known), positional.num_children))]
        names = [*names[: positional.num_children], *keywords.context]
        specs = [*_signature.children_of(positional), *_signature.children_of(keywords)]
        placeholders = [s.arg for s in self._program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT]
        leaves = functools.partial(self._describe_leaf, enumerate(placeholders))
        arguments = {name: _signature.describe(spec, (name,), leaves) for name, spec in zip(names, specs, strict=True)}

        traced = {name: self._nodes[placeholder].meta["val"] for placeholder, name in self._input_names.items()}
        debug_names = getattr(_shape_env(original), "source_name_to_debug_name", {})
        named = {self._sources[source]: name for source, name in debug_names.items() if source in self._sources}
        self._inputs = Inputs(self._g, {size: name for size, name in named.items() if name.isidentifier()})
        for name, value in traced.items():
            if isinstance(value, torch.Tensor):
                self._inputs.declare(name, value.dtype, value.shape)
            else:
                self._g.numbers[_sizes.plain(value)] = self._g.input(name, torch.int64, [])
        values = self._inputs.values()
        for placeholder, name in self._input_names.items():
            if name in values:
                self._importer.define(self._nodes[placeholder], values[name])
        return {"parameters": names, "arguments": arguments}

    def _describe_leaf(self, placeholders: Iterator[tuple[int, Any]], path: Path) -> Tree:
        position, argument = next(placeholders)
        value = self._nodes[argument.name].meta.get("val")
        is_tensor = isinstance(value, torch.Tensor)
        for source in _source_names(path, position):
            if is_tensor:
                self._sources |= {f"{source}.size()[{i}]": size for i, size in enumerate(_sizes.shape_of(value))}
            else:
                self._sources[source] = _sizes.plain(value)
        if not is_tensor and not isinstance(_sizes.plain(value), sympy.Basic):
            return _signature.constant(getattr(argument, "value", _sizes.plain(value)))
        name = self._input_names[argument.name] = self._g.unique(".".join(map(str, path)))
        return {"tensor" if is_tensor else "number": name}

    def _define_weights(self) -> None:
        g, signature = self._g, self._program.graph_signature
        tensors = {**self._program.constants, **self._program.state_dict}
        mutated = {spec.target for spec in signature.output_specs if _is_state(spec)}
        has_run = functools.cache(self._declare_first_run)
        shared: dict[int, Any] = {}  # Tied weights are one.
        for spec in signature.input_specs:
            tensor = tensors.get(spec.target)
            if not isinstance(tensor, torch.Tensor):
                continue
            if tensor.is_meta:
                raise Error(f'weight "{spec.target}" is on the meta device, so it has no values')
            name = g.unique(spec.target)
            if spec.target not in mutated:
                weight = shared.setdefault(id(tensor), functools.cache(functools.partial(add_weight, g, tensor, name)))
                self._importer.define(self._nodes[spec.arg.name], weight)
                continue
            state = g.input(name, tensor.dtype, tensor.shape)
            self._input_names[spec.target] = name
            if host_array(tensor).reshape(-1).view(np.uint8).any():
                g.stem = f"{name}/start"
                state = g.where(has_run(), state, add_weight(g, tensor, g.unique(f"{name}.initial")))
            self._importer.define(self._nodes[spec.arg.name], state)

    def _declare_first_run(self) -> Value:
        name = self._g.unique(HAS_RUN)
        state = self._g.input(name, torch.bool, [1])
        self.states[self._g.mark_output(self._g.constant([True], torch.bool), self._g.unique(f"{name}.next"))] = name
        return self._g.reshape(state, [])

    def _require_assumptions(self, original: ExportedProgram) -> None:
        shape_env = _shape_env(self._program)
        if shape_env is None:
            return
        conditions = [shape_env.replace(guard.expr) for guard in shape_env.guards]
        if not _shape_env(original).var_to_sources.keys() & _sizes.symbols_in(each.expr for each in shape_env.guards):
            conditions += _assumptions.parse_guards(getattr(original, "_guards_code", ()), self._sources)
        symbols = _sizes.symbols_in(self._sources.values())
        for symbol in sorted(symbols, key=str):
            limits = shape_env.var_to_range[symbol]
            conditions += [symbol >= limits.lower] if limits.lower > 2 else []
            conditions += [symbol <= limits.upper] if limits.upper < UNBOUNDED else []
        names = {size: sympy.Symbol(name) for size, name in self._inputs.names.items()}
        for condition in _assumptions.binding(conditions):
            if _sizes.symbols_in([condition]) <= symbols:
                shown = sympy.sympify(condition).xreplace(names)
                self._g.require(condition, f"the export assumed {_sizes.as_python(shown)}")

    # ---- Outputs

    def _name_results(self) -> list[str]:
        """Before any layer can take such a name."""
        names = []

        def name_leaf(path: Path) -> Tree:
            parts = path if path and isinstance(path[0], str) else ("output", *path)
            names.append(self._g.unique(".".join(map(str, parts))))
            return {}

        _signature.describe(self._program.call_spec.out_spec, (), name_leaf)
        return names

    def _mark_outputs(self, results: Sequence[Any], names: Iterator[str]) -> Tree:
        g, specs = self._g, self._program.graph_signature.output_specs
        g.stem = "results"
        if any(isinstance(result, Complex) for result in results):
            raise UnsupportedError("an output is complex; return torch.view_as_real of it")
        numbers = {index for index, result in enumerate(results) if isinstance(result, sympy.Basic)}
        values = [_sizes.compute(g, result) if index in numbers else result for index, result in enumerate(results)]
        values = g.after_checks(values)
        returned = iter([index for index, spec in enumerate(specs) if spec.kind == OutputKind.USER_OUTPUT])

        def describe_leaf(_path: Path) -> Tree:
            index, name = next(returned), next(names)
            if not isinstance(values[index], Value):
                return _signature.constant(values[index])
            return {"number" if index in numbers else "tensor": g.mark_output(values[index], name)}

        signature = {"result": _signature.describe(self._program.call_spec.out_spec, (), describe_leaf), "updates": {}}
        for spec, value in zip(specs, values, strict=True):
            if _is_state(spec) or spec.kind == OutputKind.USER_INPUT_MUTATION:
                name = self._input_names[spec.target]
                output = g.mark_output(value.to(g.dtype_of(name)), g.unique(f"{name}.next"))
                (self.states if _is_state(spec) else signature["updates"])[output] = name
        return signature


def _is_state(spec: Any) -> bool:
    return spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")


def _shape_env(program: ExportedProgram) -> Any:
    """None if every input has a fixed shape."""
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        for size in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(size, torch.SymInt):
                return size.node.shape_env
    return None


def _source_names(path: Path, position: int) -> list[str]:
    """What guards may call an argument's leaf. `forward` may have taken it through `*args` or `**kwargs`."""
    name, *keys = path
    roots = [f"L[{name!r}]", f"L['kwargs'][{name!r}]", re.sub(r"^(\w+)_(\d+)$", r"L['\1'][\2]", name)]
    tails = ["".join(f"[{key!r}]" for key in keys), "".join(f".{k}" if isinstance(k, str) else f"[{k}]" for k in keys)]
    return [f"L['flat_args'][{position}]", *(root + tail for root in roots for tail in tails)]


def _describe_module(module: torch.nn.Module) -> Tree:
    """What a caller may rely on beyond the export: `forward`'s other parameters, and a Hugging Face `config`."""
    parameters = inspect.signature(module.forward).parameters.values()
    described: Tree = {
        "defaults": {p.name: _signature.constant(p.default) for p in parameters if p.default is not p.empty}
    }
    if all(parameter.kind != parameter.VAR_POSITIONAL for parameter in parameters):
        described["parameters"] = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    config: Any = getattr(module, "config", None)
    config = config.to_dict() if hasattr(config, "to_dict") else config
    if isinstance(config, Mapping):
        described["config"] = json.loads(json.dumps(dict(config), default=str, skipkeys=True))
    return described

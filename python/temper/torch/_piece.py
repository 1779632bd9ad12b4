"""A graph that Temper runs in full, as a network whose inputs and outputs have PyTorch's strides.

An engine's tensors are row-major, so each is declared with its axes in the order in which they lie in memory, and
transposed inside the network. A channels-last tensor then needs no copy.
"""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves

from temper._error import Error
from temper._network import Network
from temper.torch import _checksums, _sizes
from temper.torch._cache import key_of
from temper.torch._emitter import Emitter
from temper.torch._importer import Importer, add_weight, module_of
from temper.torch._inputs import Inputs, Range
from temper.torch._layouts import Order, dense_order, inverse
from temper.torch._weights import digest_of


@dataclass(frozen=True)
class Interface:
    """All that calling a piece needs, in types that JSON has. Arguments are known by position."""

    key: str
    device: str
    tensors: list[tuple[int, Order]]
    weights: list[int]
    """Those of `tensors` that may be built into the engine."""
    checked: list[int]
    """Those of `weights` that are by default, with a check on the GPU at each call."""
    sizes: list[int]
    """Integers that no tensor has as a size. Each becomes the length of an empty input."""
    numbers: list[int]
    """Those that may be negative, which become scalars."""
    outputs: list[tuple[Order, str]]
    """With the device of each."""
    has_gpu_constants: bool
    """Then building an engine reads the GPU's memory even without any weights."""


def _order_of(tensor: torch.Tensor) -> Order:
    order = dense_order(tensor.shape, tensor.stride())
    return None if order is None or order == sorted(order) else order


def traced_values(module: torch.fx.GraphModule) -> list[Any]:
    return list(tree_leaves([node.meta.get("val") for node in module.graph.nodes]))


def device_of(module: torch.fx.GraphModule) -> torch.device:
    """The first that is not the host."""
    devices = (value.device for value in traced_values(module) if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def describe_value(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        sizes = [[_sizes.plain(each) for each in part] for part in (value.shape, value.stride())]
        return f"{value.dtype} {value.device} {sizes} {_sizes.plain(value.storage_offset())}"
    return repr(_sizes.plain(value))


def _attributes(module: torch.fx.GraphModule) -> list[Any]:
    """Its constants and its subgraphs."""
    return [
        functools.reduce(getattr, node.target.split("."), module) for node in module.graph.find_nodes(op="get_attr")
    ]


def _has_gpu_constants(module: torch.fx.GraphModule) -> bool:
    return any(x.is_cuda if isinstance(x, torch.Tensor) else _has_gpu_constants(x) for x in _attributes(module))


def _describe_graph(module: torch.fx.GraphModule) -> list[Any]:
    parts: list[Any] = [module.code, [module_of(node) for node in module.graph.nodes]]
    values = traced_values(module)
    parts += map(describe_value, values)
    for size in (
        size for value in values for size in getattr(value, "shape", [value]) if isinstance(size, torch.SymInt)
    ):
        parts += [size.node.shape_env.var_to_range.get(size.node.expr)] if size.node.expr.is_Symbol else []
    for constant in _attributes(module):
        parts.append(digest_of(constant) if isinstance(constant, torch.Tensor) else _describe_graph(constant))
    return parts


def interface_of(module: torch.fx.GraphModule, weights: Collection[int]) -> Interface:
    placeholders = module.graph.find_nodes(op="placeholder")
    traced = dict(enumerate(node.meta.get("val") for node in placeholders))
    tensors = {i: x for i, x in traced.items() if isinstance(x, torch.Tensor) and placeholders[i].users}
    known = {size for tensor in tensors.values() for size in _sizes.shape_of(tensor)}
    missing = {}
    for index, value in traced.items():
        if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol and value.node.expr not in known:
            known.add(value.node.expr)
            missing[index] = value.node.shape_env.var_to_range[value.node.expr].lower >= 0
    outputs = [node.meta["val"] for node in module.graph.output_node().args[0]]
    device = device_of(module)
    fixed = [i for i, tensor in tensors.items() if i in weights and not _sizes.symbols_in(tensor.shape)]
    on_gpu = [i for i in fixed if tensors[i].device == device and device.type == "cuda"]
    return Interface(
        key=key_of(_describe_graph(module)),
        device=str(device),
        tensors=[(index, _order_of(tensor)) for index, tensor in tensors.items()],
        weights=fixed,
        checked=[i for i in on_gpu if _checksums.is_worth_checking(placeholders[i])],
        sizes=[index for index, is_size in missing.items() if is_size],
        numbers=[index for index, is_size in missing.items() if not is_size],
        outputs=[(_order_of(tensor), str(tensor.device)) for tensor in outputs],
        has_gpu_constants=_has_gpu_constants(module),
    )


def make_network(
    module: torch.fx.GraphModule, interface: Interface, weights: Mapping[int, torch.Tensor]
) -> tuple[Network, dict[str, Range], Callable[[str], bool]]:
    """With the ranges of its dimensions, and a test of whether a pattern matches any of its layers.

    The inputs are the tensors that are not in `weights`, then the sizes, then the numbers.
    """
    g = Emitter()
    importer, inputs = Importer(g), Inputs(g)
    placeholders = module.graph.find_nodes(op="placeholder")
    names = [g.unique(node.name) for node in placeholders]
    variable = [(index, order) for index, order in interface.tensors if index not in weights]
    for index, order in variable:
        traced = placeholders[index].meta["val"]
        inputs.declare(names[index], traced.dtype, [traced.shape[axis] for axis in order or range(traced.dim())])
    for index in interface.sizes:
        inputs.declare(names[index], torch.uint8, [placeholders[index].meta["val"], 0])
    for index in interface.numbers:
        symbol: sympy.Symbol = _sizes.plain(placeholders[index].meta["val"])
        g.numbers[symbol] = g.input(names[index], torch.int64, [])
    values = inputs.values()
    for index, order in variable:
        importer.define(placeholders[index], g.permute(values[names[index]], inverse(order or [])))
    for index, weight in weights.items():
        importer.define(placeholders[index], add_weight(g, weight, names[index]))

    outputs = importer.run(module)
    if importer.refusals:
        raise Error(str(importer.refusals[0]), "unsupported")
    for result, (order, _) in zip(g.after_checks(importer.read(outputs)), interface.outputs, strict=True):
        g.mark_output(g.permute(result, order or []), g.unique("output"))

    def matches(pattern: str) -> bool:
        return any(map(re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch, g.names))

    return g.network, inputs.ranges(least=None), matches

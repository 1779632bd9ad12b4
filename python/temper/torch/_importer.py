"""From a functional graph of ATen operators to layers of a `Network`."""

import contextlib
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from temper._error import Error
from temper.torch import _sizes
from temper.torch._emitter import ELEMENT_CODES, Emitter, Result, UnsupportedError, Value, host_array, native_dtype
from temper.torch._operators import COMPLEX_CONVERTERS, COMPOSITE_CONVERTERS, CONVERTERS
from temper.torch._operators.complex_numbers import Complex, unpack

# What these assert of types and ranges has been used in tracing, and what is left of it is in `_assert_scalar`.
_NO_EFFECT = ("aten._assert_tensor_metadata.", "aten.sym_constrain_range")
_ITEM = "aten._local_scalar_dense.default"


@dataclass(frozen=True)
class Refusal:
    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{operator_name(self.node)}{place_of(self.node)}: {self.reason}"


def operator_name(node: Node) -> str:
    is_overload = isinstance(node.target, torch._ops.OpOverload)
    return str(node.target).removesuffix(".default") if is_overload else getattr(node.target, "__name__", node.name)


def module_of(node: Node) -> str:
    """As in `named_modules`. Dynamo has the expression that reaches the module, such as `L['self'].blocks[0]`."""
    path, _ = next(reversed((node.meta.get("nn_module_stack") or {"": ("", "")}).values()))
    if re.match(r"(getattr\()*[LG]\[", path):
        path = ".".join(part for part in re.findall(r"\w+", path) if part not in ("getattr", "_modules")).split(".", 2)
        return str(path[2]) if len(path) > 2 else ""
    return str(path)


def place_of(node: Node) -> str:
    """The module, and the innermost line of source that is not PyTorch's own."""
    frames = re.findall(r'File "(.+)", line (\d+), in .*\n(?: +(?!File ")(.+))?', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")] or frames
    module = f' in "{module_of(node)}"' if module_of(node) else ""
    return module + (" at {}:{} `{}`".format(*own[-1]) if own else "")


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*_sizes.SYMBOLIC, int, float))


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced ones that it reads and gives."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return [value for value in values if isinstance(value, torch.Tensor)]


def needs_decomposing(module: torch.fx.GraphModule) -> bool:
    """Whether an exported graph writes to a tensor, has complex numbers, or has an operator with no converter."""

    def is_ready(node: Node) -> bool:
        name = str(node.target)
        if node.target is operator.getitem or name.startswith(_NO_EFFECT) or is_number(node):
            return True
        has_converter = name in CONVERTERS or name in COMPOSITE_CONVERTERS
        return has_converter and not any(tensor.is_complex() for tensor in tensors_of(node))

    return not all(is_ready(node) for node in module.graph.nodes if node.op not in ("placeholder", "output"))


def add_weight(g: Emitter, tensor: torch.Tensor, name: str) -> Value | Complex:
    if tensor.is_complex():
        return unpack(g, g.weight(host_array(torch.view_as_real(tensor.detach().resolve_conj())), name))
    return g.weight(host_array(tensor), name)


def _reason_of(error: Exception) -> str:
    if not isinstance(error, UnsupportedError | _sizes.UnknownSizeError | Error):
        return f"Temper's importer failed with {error!r}"
    return re.sub(r'^node "[^"]*" ', "", str(error).splitlines()[0])


def _arguments(node: Node) -> list[Any]:
    given = list(node.args)
    return given + [node.kwargs.get(a.name, a.default_value) for a in node.target._schema.arguments[len(given) :]]


class Importer:
    """Goes on after an operator that it cannot import, so that `refusals` gets them all."""

    def __init__(self, emitter: Emitter, refusals: list[Refusal] | None = None) -> None:
        self.g = emitter
        self.refusals = [] if refusals is None else refusals
        self._values: dict[Node, Any] = {}

    def define(self, node: Node, value: Value | Complex | Callable[[], Value | Complex] | None) -> None:
        """A function is called when the value is first read, so that unused weights stay out of the network."""
        self._values[node] = value

    def read(self, argument: Any) -> Any:
        return torch.fx.node.map_arg(argument, self._read_node)

    def _read_node(self, node: Node) -> Any:
        if is_number(node):
            return _sizes.plain(node.meta["val"])
        if self._values.get(node) is None:
            raise UnsupportedError(f"its operand {node.name} is nothing that Temper has a type for")
        if callable(self._values[node]):
            self._values[node] = self._values[node]()
        return self._values[node]

    def run(self, module: torch.fx.GraphModule) -> list[Any]:
        """The placeholders must be defined. Returns the graph's outputs, to `read` if nothing is refused."""
        self._module = module
        for node in module.graph.nodes:
            if node.op in ("get_attr", "call_function"):
                try:
                    self._import(node)
                except MemoryError:
                    raise
                except Exception as error:  # Even a converter's own fault need not stop `torch.compile`.
                    self._refuse(node, _reason_of(error))
        return list(tree_leaves(module.graph.output_node().args))

    def _import(self, node: Node) -> None:
        g, name = self.g, str(node.target)
        if node.op == "get_attr":
            constant = operator.attrgetter(node.target)(self._module)
            if isinstance(constant, torch.Tensor):
                self.define(node, lambda: add_weight(g, constant, g.unique(node.target)))
            return
        if node.target is operator.getitem:
            if not is_number(node):
                parts = self._values.get(node.args[0])
                self._values[node] = parts[node.args[1]] if parts else None
            return
        if name.startswith(_NO_EFFECT) or (is_number(node) and name != _ITEM):
            return
        g.node, g.stem = node, "/".join(filter(None, (module_of(node), operator_name(node).split(".")[:2][-1])))
        if name.startswith(("aten._assert_scalar.", "aten._assert_async.")):
            condition = self.read(node.args[0])
            if condition is not True:
                with contextlib.suppress(_sizes.UnknownSizeError):  # It is about strides or offsets.
                    g.require(condition, f"the assertion{place_of(node)}")
            return
        if name == _ITEM and not isinstance(_sizes.plain(node.meta["val"]), sympy.Symbol):
            return
        if name == _ITEM:
            traced, scalar = node.meta["val"], g.reshape(self.read(node.args[0]), [])
            wide = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64}.get(type(traced), torch.bool)
            g.numbers.setdefault(_sizes.plain(traced), scalar.to(wide))
            return
        self._convert(node, self._converter(node))

    def _converter(self, node: Node) -> Callable[..., Any]:
        name, tensors = str(node.target), tensors_of(node)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            raise UnsupportedError("Temper has only dense tensors")
        is_complex = any(tensor.is_complex() for tensor in tensors)
        if name in ("cond", "while_loop") and not is_complex:
            return lambda: (self._branch if name == "cond" else self._loop)(*node.args)
        convert = COMPLEX_CONVERTERS.get(name) if is_complex else CONVERTERS.get(name, COMPOSITE_CONVERTERS.get(name))
        if convert is None:
            raise UnsupportedError(f"Temper has no such operator{' for complex numbers' if is_complex else ''}")
        for tensor in tensors:
            native_dtype(tensor.dtype.to_real())
        return lambda: convert(self.g, *self.read(_arguments(node)))

    def _convert(self, node: Node, convert: Callable[[], Any]) -> None:
        g, traced = self.g, node.meta["val"]
        is_single = not isinstance(traced, list | tuple)
        used = {0} if is_single else {user.args[1] for user in node.users if user.target is operator.getitem}
        expected = g.results = [
            Result(each.dtype.to_real(), _sizes.shape_of(each), index in used, each.is_complex())
            if isinstance(each, torch.Tensor)
            else None
            for index, each in enumerate([traced] if is_single else traced)
        ]
        has_new_sizes = bool(node.meta.get("unbacked_bindings"))
        if not has_new_sizes and all(result and 0 in result.shape for i, result in enumerate(expected) if i in used):
            values: Any = [None] * len(expected)
        else:
            values = [convert()] if is_single else convert()
        conformed = [
            self._conformed(value, result) if result and result.is_used else None
            for value, result in zip(values, expected, strict=True)
        ]
        self._values[node] = conformed[0] if is_single else conformed

    def _conformed(self, value: Any, result: Result) -> Value | Complex:
        if not result.is_complex:
            return self._conformed_part(value, result)
        return Complex(
            *(self._conformed_part(part, result) for part in (value and value.real, value and value.imaginary))
        )

    def _conformed_part(self, value: Value | None, result: Result) -> Value:
        g = self.g
        if value is None:
            if 0 not in result.shape:
                raise UnsupportedError("Temper lacks one of its results, which is meant for training")
            value = g.full(result.shape, 0, result.dtype)
        value = value.to(result.dtype)
        shape = g.network.info(value.name).shape
        if shape == (1,) and not result.shape:
            return g.reshape(value, [])
        if len(shape) != len(result.shape) or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(shape, result.shape, strict=True)
        ):
            raise UnsupportedError(f"Temper would give the shape {list(shape)}, and PyTorch {list(result.shape)}")
        value.set_shape(result.shape)
        return value

    def _refuse(self, node: Node, reason: str) -> None:
        """Inputs of the right types stand in for its results."""
        self.refusals.append(Refusal(node, reason))
        traced = node.meta.get("val")
        self._values[node] = tree_map(self.stand_in, traced)

    def stand_in(self, traced: Any) -> Value | Complex | None:
        """A new input that is like a traced tensor. For a number, one for each of its symbols."""
        g = self.g
        if isinstance(traced, _sizes.SYMBOLIC):
            for symbol in _sizes.symbols_in([traced]) - g.axes.keys() - g.numbers.keys():
                g.numbers[symbol] = g.input(g.unique("number"), torch.int64 if symbol.is_integer else torch.float64, [])
        if not isinstance(traced, torch.Tensor) or traced.is_nested or traced.dtype.to_real() not in ELEMENT_CODES:
            return None
        shape = _sizes.shape_of(traced)
        value = g.input(
            g.unique("tensor"), traced.dtype.to_real(), [size if isinstance(size, int) else str(size) for size in shape]
        )
        value.set_shape(shape)
        return Complex(value, value) if traced.is_complex() else value

    # ---- Control flow

    def _subgraph(self, attribute: Node, operands: Sequence[Any]) -> list[Value]:
        """Imports a branch or a body into the subgraph that is open."""
        module = operator.attrgetter(attribute.target)(self._module)
        inner = Importer(self.g.current)
        for placeholder, operand in zip(module.graph.find_nodes(op="placeholder"), operands, strict=True):
            inner.define(placeholder, operand)
        results = inner.run(module)
        if inner.refusals:
            raise UnsupportedError(f"inside it is {'; '.join(map(str, inner.refusals))}")
        results = list(inner.read(results))
        if not all(isinstance(result, Value) for result in results):
            raise UnsupportedError("it returns something other than tensors")
        return results

    def _branch(self, condition: Any, if_true: Node, if_false: Node, operands: Any) -> list[Value]:
        g, values, branches = self.g, self.read(operands), []
        for graph in (if_true, if_false):
            with g.subgraph() as inner:
                for result in inner.after_checks(self._subgraph(graph, values)):
                    inner.network.mark_output(result.name)
                branches.append(inner.network)
        taken = g.cast(self.read(condition), torch.bool)
        return g.multiple(len(g.results), "If", taken, then_branch=branches[0], else_branch=branches[1])

    def _loop(self, condition: Node, body: Node, carried: Any, others: Any) -> list[Value]:
        g, first, fixed = self.g, self.read(carried), self.read(others)
        if not all(isinstance(state, Value) for state in first):
            raise UnsupportedError("it carries something other than tensors")
        with g.subgraph() as inner:
            inner.input(g.unique("trip"), torch.int64, [])
            inner.input(g.unique("goes_on"), torch.bool, [])
            states = [inner.input(g.unique("state"), x.dtype, g.network.info(x.name).shape) for x in first]
            for state, start in zip(states, first, strict=True):
                state.set_shape(start.shape)
            states = self._subgraph(body, [*states, *fixed])
            for result in inner.after_checks([*self._subgraph(condition, [*states, *fixed]), *states]):
                inner.network.mark_output(result.name)
        (starts,) = self._subgraph(condition, [*first, *fixed])
        return g.multiple(len(first), "Loop", None, starts, *first, body=inner.network)

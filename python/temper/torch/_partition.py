"""Cutting an ATen graph into pieces for Temper, with what it lacks left between them."""

import collections
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from temper.torch import _sizes
from temper.torch._emitter import Emitter
from temper.torch._importer import Importer, Refusal, is_number, tensors_of
from temper.torch._piece import device_of

_RANDOM = {"aten.rand.default", "aten.rand_like.default", "aten.randn.default", "aten.randn_like.default"}


def _values_of(node: Node) -> list[Any]:
    """Those that it reads and those that it gives."""
    return list(tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)]))


def _symbols_of(node: Node) -> set[Any]:
    return _sizes.symbols_in(size for value in _values_of(node) for size in getattr(value, "shape", [value]))


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_complex())


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def _views_behind(node: Node) -> list[Node]:
    """From the node itself to the tensor that owns its storage."""
    return [node, *_views_behind(node.args[0])] if _is_view(node) else [node]


class Partition:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._calls = [node for node in module.graph.nodes if node.op == "call_function"]
        self._outputs = [node for node in tree_leaves(module.graph.output_node().args) if isinstance(node, Node)]
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._symbols = {_sizes.plain(node.meta.get("val")): node for node in self._placeholders if is_number(node)}
        self.refusals = self._find_refusals()
        """The work that stays in PyTorch."""
        self._left = {refusal.node for refusal in self.refusals} | self._shared_views()
        returned = module.graph.output_node().args[0]
        self.is_whole = (
            not self._left
            and all(isinstance(each, Node) and each.op == "call_function" and not is_number(each) for each in returned)
            and not any(_is_complex(node.meta.get("val")) for node in (*self._placeholders, *self._outputs))
            and 0 < len(returned) == len(set(returned))
        )
        """Whether one engine gives all the outputs."""
        if not self.is_whole:
            self._leave_dependents()

    def _find_refusals(self) -> list[Refusal]:
        importer = Importer(Emitter())
        for node in sorted(self._placeholders, key=is_number):
            importer.define(node, importer.stand_in(node.meta.get("val")))
        importer.run(self._module)
        reasons = {refusal.node: refusal.reason for refusal in importer.refusals}
        main = device_of(self._module)
        usable = {torch.device("cpu"), *([main] if main.type == "cuda" and torch.version.cuda else [])}
        for node in self._calls:
            tensors = tensors_of(node)
            if str(node.target) in _RANDOM:
                reasons[node] = "random numbers follow PyTorch's seed"
            elif others := {tensor.device for tensor in tensors} - usable:
                reasons[node] = f"it is on {others.pop()}"
            elif any(tensor.is_neg() for tensor in tensors):
                reasons[node] = "a tensor is negated lazily"
        return [Refusal(node, reasons[node]) for node in self._calls if node in reasons]

    def _shared_views(self) -> set[Node]:
        """Outputs that share memory with an input or with each other must go on doing so. Making them is no work."""
        chains = [_views_behind(node) for node in set(self._outputs)]
        readers = collections.Counter(chain[-1] for chain in chains)
        shared = [chain for chain in chains if readers[chain[-1]] > 1 or chain[-1].op != "call_function"]
        return {view for chain in shared for view in chain[:-1]}

    def _leave_dependents(self) -> None:
        for node in self._calls:
            if node not in self._left and not is_number(node) and any(map(_is_complex, tensors_of(node))):
                self._left.add(node)
                self.refusals.append(Refusal(node, "complex tensors cannot enter or leave an engine"))
            if node not in self._left and not is_number(node) and not _symbols_of(node) <= self._symbols.keys():
                self._left.add(node)
                if node.target is not operator.getitem and isinstance(node.meta.get("val"), torch.Tensor):
                    self.refusals.append(Refusal(node, "it has a size or a number that depends on data"))
            if is_number(node) or node.meta.get("val") is None:  # The latter are assertions.
                self._left.add(node)
            if node in self._left and "as_strided" in str(node.target):  # It reads the storage behind its operand.
                self._left.update(_views_behind(node.args[0])[:-1])
        for node in self._calls:
            if node.target is operator.getitem and not is_number(node):
                (self._left.add if node.args[0] in self._left else self._left.discard)(node)

    def _stages(self) -> dict[Node, int]:
        """Counted from the end, and odd for Temper's. Nodes that nothing needs are left out.

        Each node is as late as can be, so that what is done to a weight stays with its reader.
        """
        stages: dict[Node, int] = {self._module.graph.output_node(): 0}
        last_effect = 0
        for node in reversed(self._calls):
            is_left = node in self._left
            # An engine computes the sizes that it needs by itself.
            users = [user for user in node.users if user in stages and not (is_number(node) and stages[user] % 2)]
            has_effect = is_left and node.is_impure()
            if users or has_effect:
                stage = max([stages[user] for user in users] + [last_effect if has_effect else 0])
                stages[node] = stage + (stage % 2 == is_left)
                last_effect = stages[node] if has_effect else last_effect
        for node in self._calls:
            if node.target is operator.getitem and node in stages and not is_number(node):
                stages[node] = stages[node.args[0]]
        return stages

    def split(self, compile_piece: Callable[[GraphModule, Sequence[Node]], Callable[..., Any]]) -> GraphModule:
        """`compile_piece` gets each piece, with the nodes of this graph that are its arguments."""
        stages, graph = self._stages(), Graph()
        copies = {
            node: graph.node_copy(node) for node in self._module.graph.nodes if node.op in ("placeholder", "get_attr")
        }
        for stage in sorted(set(stages.values()), reverse=True):
            nodes = [node for node in self._calls if stages.get(node) == stage]
            if stage % 2 == 0 or all(map(_is_view, nodes)):
                for node in nodes:
                    for operand in node.all_input_nodes:
                        self._copy_number(operand, graph, copies)
                    copies[node] = copies.get(node) or graph.node_copy(node, copies.__getitem__)
                continue
            results = [node for node in nodes if any(stages.get(user, stage) != stage for user in node.users)]
            piece, operands = self._extract(nodes, results)
            call = graph.call_function(compile_piece(piece, operands), tuple(copies[node] for node in operands))
            copies |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(results)}
        graph.node_copy(self._module.graph.output_node(), copies.__getitem__)
        return GraphModule(self._module, graph)

    def _copy_number(self, node: Node, graph: Graph, copies: dict[Node, Node]) -> None:
        """For a view that was meant for an engine, which would not have needed its sizes computed."""
        if node not in copies:
            for operand in node.all_input_nodes:
                self._copy_number(operand, graph, copies)
            copies[node] = graph.node_copy(node, copies.__getitem__)

    def _extract(self, nodes: Collection[Node], results: Sequence[Node]) -> tuple[GraphModule, list[Node]]:
        inside = set(nodes)
        read = dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in inside)
        symbols = sorted(set().union(*map(_symbols_of, nodes)), key=str)
        operands = [node for node in read if node.op != "get_attr" and not is_number(node)]
        operands += [self._symbols[symbol] for symbol in symbols]
        graph, copies = Graph(), {}
        for node in operands:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = dict(node.meta)
        for node in (node for node in read if node not in copies):
            copies[node] = graph.node_copy(node) if node.op == "get_attr" else self._recomputed(node, graph, copies)
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in results))
        return GraphModule(self._module, graph), operands

    def _recomputed(self, number: Node, graph: Graph, copies: dict[Node, Node]) -> Node:
        """From the symbols alone. Only PyTorch runs this, if the piece's build fails."""
        expression = _sizes.plain(number.meta["val"])
        symbols = sorted(_sizes.symbols_in([expression]), key=str)
        node = graph.call_function(_Formula(expression, symbols), tuple(copies[self._symbols[s]] for s in symbols))
        node.meta = dict(number.meta)
        return node


class _Formula:
    __name__ = "formula"

    def __init__(self, expression: Any, symbols: Sequence[Any]) -> None:
        self._expression, self._symbols = expression, symbols

    def __call__(self, *sizes: int) -> Any:
        if not sizes:
            return self._expression
        return _sizes.plain(self._expression.subs(dict(zip(self._symbols, sizes, strict=True))))

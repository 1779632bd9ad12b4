"""Doing something before Dynamo checks a frame's guards.

At each call Dynamo checks the guards and then gathers the weights, which takes 50 to 150 us for a usual network while a
GPU stands idle. A back end may not skip that, but it can add a guard that is checked first and always holds. Whatever
that guard does is a guess, since the others may yet fail.
"""

import ast
import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule

from temper._native import TensorFinder

Scope = dict[str, Any]
"""A frame's local variables."""

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def calls_directly(backend: object, module: GraphModule) -> bool:
    """Whether Dynamo is compiling all of `module` with just that back end, so that nothing runs between the guards
    and what the back end returns."""
    try:
        output = InstructionTranslator.current_tx().output
    except AttributeError:  # Someone else called the back end.
        return False
    given = getattr(output.compiler_fn, "_torchdynamo_orig_backend", None)
    return (
        getattr(given, "compiler_fn", given) is backend
        and module.graph is output.graph
        and output.package is None  # Its guards are saved.
    )


def can_run_first(module: GraphModule) -> bool:
    """Not if data decides a size or a branch. On inputs that were meant for another graph, it might never end."""
    has_branches = any(isinstance(child, GraphModule) for child in module.children())
    return not has_branches and not any(node.meta.get("unbacked_bindings") for node in module.graph.nodes)


def check_first(guard: Callable[[Scope], object]) -> None:
    """Adds it to the frame that is being compiled. It must not raise, and must give something true."""

    def add_guard(builder: Any, _guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(guard, ["Temper's early launch"], None)

    InstructionTranslator.current_tx().output.guards.add(GlobalStateSource().make_guard(add_guard))


def are_skipped() -> bool:
    """Then a graph may be called without that guard."""
    return bool(eval_frame._stance.skip_guard_eval_unsafe)


def finders_of(module: GraphModule) -> list[TensorFinder]:
    """For what each of the graph's arguments is likely to be. No type on the way to it has been checked yet."""
    global_scope = InstructionTranslator.current_tx().output.global_scope
    sources = (node.meta["grapharg"].source for node in module.graph.find_nodes(op="placeholder"))
    return [_finder(source.name, global_scope) for source in sources]


def _finder(source: str, global_scope: Scope) -> TensorFinder:
    """Of a source such as `L['self']._parameters['weight']`. For one with a call in it, nothing is ever found."""
    steps: list[tuple[bool, Any]] = []
    with contextlib.suppress(SyntaxError, ValueError):
        node = ast.parse(source, mode="eval").body
        while isinstance(node, ast.Attribute | ast.Subscript):
            key = node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
            steps.insert(0, (isinstance(node, ast.Attribute), sys.intern(key) if isinstance(key, str) else key))
            node = node.value
        if isinstance(node, ast.Name) and node.id in ("L", "G") and all(key is not None for _, key in steps):
            return TensorFinder(_PLAIN_TYPES, None if node.id == "L" else global_scope, steps)
    return TensorFinder((), None, [])

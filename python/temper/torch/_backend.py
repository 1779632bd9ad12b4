"""The back end of `torch.compile`.

AOTAutograd turns Dynamo's graph into a functional one of ATen operators, and wraps it with whatever mutations and
aliases need. The usual graph needs none of that and becomes one engine. It is then called directly, and a record on
disk spares the next process from tracing it.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext, tracing
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from temper.torch import _decompositions, _guards
from temper.torch._cache import key_of
from temper.torch._compiled import CompiledPiece
from temper.torch._partition import Partition
from temper.torch._piece import Interface, describe_value, interface_of
from temper.torch._settings import Settings

Compiled = Callable[..., Any]


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, **_hints: Any
) -> Compiled:
    """Compiles a graph of Dynamo's. `mode` has no effect: every engine is tuned, and replays CUDA graphs."""
    settings = Settings.of(options)
    if _needs_gradients(module):
        settings.report_fallback("a call that needs gradients; for inference, call the model under torch.no_grad()")
        return module.forward  # type: ignore[no-any-return]

    key = _key_of_call(module, inputs)
    if record := key and settings.cache.read_record(key):
        with contextlib.suppress(TypeError):
            return _called_directly(module, Interface(**record), _tracing_later(module, inputs), settings)

    direct: list[tuple[Interface, GraphModule]] = []

    def compile_graph(graph: GraphModule) -> Compiled:
        facts = TracingContext.get().fw_metadata
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        partition = Partition(graph)
        if partition.refusals:
            settings.report_fallback("\n  ".join(["these operators:", *dict.fromkeys(map(str, partition.refusals))]))
        if not partition.is_whole:
            constant = {node for i, node in enumerate(graph.graph.find_nodes(op="placeholder")) if i in weights}
            return partition.split(functools.partial(_compile_piece, settings, constant)).forward  # type: ignore[no-any-return]
        interface = interface_of(graph, weights)
        if not _needs_no_wrapper(facts, graph, inputs):
            return CompiledPiece(interface, lambda: graph, graph.forward, settings)
        if key:
            settings.cache.write(key, dataclasses.asdict(interface))
        direct.append((interface, graph))
        return graph.forward  # type: ignore[no-any-return]

    wrapped = _trace(module, inputs, compile_graph)
    if not direct:
        return wrapped
    ((interface, graph),) = direct
    return _called_directly(module, interface, lambda: graph, settings)


def _called_directly(
    module: GraphModule, interface: Interface, graph: Callable[[], GraphModule], settings: Settings
) -> Compiled:
    piece = CompiledPiece(interface, graph, module.forward, settings)
    if _guards.calls_directly(backend, module):
        piece.launch_before_guards(module)
    return piece


def _needs_gradients(module: GraphModule) -> bool:
    """For an output, or for an input that the graph may write to."""
    nodes = [*module.graph.output_node().all_input_nodes]
    nodes += module.graph.find_nodes(op="placeholder") if torch.is_grad_enabled() else []
    values = (node.meta.get("example_value") for node in nodes)
    return any(isinstance(value, torch.Tensor) and value.grad_fn is not None for value in values)


def _trace(module: GraphModule, inputs: Sequence[Any], compile_graph: Callable[[GraphModule], Compiled]) -> Compiled:
    def compile_boxed(graph: GraphModule, _inputs: Any) -> Any:
        with _disable_current_modes():
            compiled = compile_graph(graph)
        return make_boxed_func(lambda *arguments: compiled(*arguments))

    with _decompositions.for_aot_autograd() as table:
        compiler = aot_autograd(
            fw_compiler=lambda graph, _: make_boxed_func(graph.forward),
            inference_compiler=compile_boxed,
            decompositions=table,
        )
        return compiler(module, inputs)  # type: ignore[no-any-return]


def _compile_piece(
    settings: Settings, weights: Collection[Node], piece: GraphModule, operands: Sequence[Node]
) -> Compiled:
    interface = interface_of(piece, [index for index, node in enumerate(operands) if node in weights])
    return CompiledPiece(interface, lambda: piece, piece.forward, settings)


def _is_plain(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def _needs_no_wrapper(facts: Any, graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the ATen graph takes and gives just what Dynamo's does."""
    return (
        len(graph.graph.find_nodes(op="placeholder")) == len(inputs)
        and all(_is_plain(value) or isinstance(value, int | torch.SymInt) for value in inputs)
        and len(graph.graph.output_node().args[0]) == len(facts.output_info) == len(facts.subclass_fw_graph_out_meta)
        and all(type(meta).__name__ == "PlainTensorMeta" for meta in facts.subclass_fw_graph_out_meta)
        and not any(info.mutates_data or info.mutates_metadata for info in facts.input_info)
        and not facts.num_outputs_aliased
        and facts.grad_enabled_mutation is None
    )


# ---- Skipping the trace


def _is_pytorchs_own(node: Node) -> bool:
    """Whether its name alone says what it does."""
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target).startswith("aten.")
    return str(getattr(node.target, "__module__", "")).partition(".")[0] in ("torch", "_operator", "builtins", "math")


def _key_of_call(module: GraphModule, inputs: Sequence[Any]) -> str | None:
    """None for a graph that must be traced. With symbolic sizes, tracing adds to the guards that Dynamo checks."""
    if not all(map(_is_plain, inputs)) or not all(map(_is_pytorchs_own, module.graph.nodes)):
        return None
    traced = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    if not all(isinstance(x, torch.Tensor) and not x._has_symbolic_sizes_strides for x in traced):
        return None
    operands = [(type(x).__name__, describe_value(x), x.is_neg(), x.layout, x.requires_grad) for x in inputs]
    paths = [
        node.meta.get("nn_module_stack") and list(node.meta["nn_module_stack"].values()) for node in module.graph.nodes
    ]
    return key_of(module.code, operands, paths, _modes())


def _modes() -> dict[str, Any]:
    """PyTorch's settings that change what a graph means."""
    casts = {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}
    return {"autocast": casts, "dtype": torch.get_default_dtype(), "device": torch.get_default_device()}


def _tracing_later(module: GraphModule, inputs: Sequence[Any]) -> Callable[[], GraphModule]:
    """For new weights. It happens in a call, where Dynamo's guards have found PyTorch's settings unchanged."""
    forms = [(x.shape, x.stride(), x.storage_offset(), x.dtype, x.device) for x in inputs]

    def trace() -> GraphModule:
        graphs: list[GraphModule] = []

        def keep(graph: GraphModule) -> Compiled:
            graphs.append(graph)
            return lambda: None

        mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        with mode:
            fakes = [_fake(*form) for form in forms]
        with tracing(TracingContext(mode)):
            _trace(module, fakes, keep)
        return graphs[0]

    return trace


def _fake(shape: Sequence[int], strides: Sequence[int], offset: int, dtype: Any, device: Any) -> torch.Tensor:
    extent = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.empty(extent, dtype=dtype, device=device).as_strided(shape, strides, offset).detach()

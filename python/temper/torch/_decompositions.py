"""What PyTorch decomposes before Temper reads a graph: all but Core ATen and the operators that have converters."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table, get_decompositions
from torch._export.utils import _is_cia_op
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from temper.torch import _fused_layers
from temper.torch._operators import CONVERTERS

aten = torch.ops.aten
Table = dict[torch._ops.OpOverload, Callable[..., Any]]

# PyTorch can decompose these, but by default does not, at least in 2.11.
_ALSO_DECOMPOSED = """
    _addmm_activation _batch_norm_with_update_functional _native_batch_norm_legit_functional dist ldexp lift narrow_copy
    unbind_copy tril_indices triu_indices linalg_vector_norm
"""
# These decompositions have a copy of the cell for each step.
_UNROLLED = {
    op: decomposition_table[op] for op in (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
}


def _has_projections(first_states: Any) -> bool:
    return isinstance(first_states, list | tuple) and first_states[0].shape[-1] != first_states[1].shape[-1]


def _unroll_if_projected(x: torch.Tensor, first_states: Any, *settings: Any) -> Any:
    return _UNROLLED[aten.lstm.input](x, first_states, *settings) if _has_projections(first_states) else NotImplemented


def _recurrent_shapes(op: Any, x: torch.Tensor, first_states: Any, *settings: Any) -> Any:
    """Tensors like a recurrent layer's results, where nothing but their shapes is looked at."""
    if get_proxy_mode() is not None or not torch._subclasses.fake_tensor.is_fake(x) or _has_projections(first_states):
        return _UNROLLED[op](x, first_states, *settings)
    states = first_states if isinstance(first_states, list | tuple) else [first_states]
    *_, is_bidirectional, is_batch_first = settings
    by_step = x.transpose(0, 1) if is_batch_first else x
    outputs = x.new_empty(*by_step.shape[:2], states[0].shape[-1] * (1 + is_bidirectional))
    return outputs.transpose(0, 1) if is_batch_first else outputs, *(state.new_empty(state.shape) for state in states)


@contextlib.contextmanager
def symbolic_recurrence() -> Iterator[None]:
    """PyTorch finds the shapes of a recurrent layer by unrolling it, which is slow and fixes the sequence's length."""
    with contextlib.ExitStack() as stack:
        for op in _UNROLLED:
            shapes = functools.partial(_recurrent_shapes, op)
            keys = {DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd} & op.py_kernels.keys()
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(mock.patch.dict(op.py_kernels, dict.fromkeys(keys, shapes)))
            stack.callback(decomposition_table.__setitem__, op, decomposition_table[op])
            decomposition_table[op] = shapes
            op._dispatch_cache.clear()
        yield


def _completed(table: Table) -> Table:
    packets = [getattr(aten, name) for name in _ALSO_DECOMPOSED.split()]
    table = table | get_decompositions(packets) | _fused_layers.DECOMPOSITIONS
    return {op: rule for op, rule in table.items() if str(op) not in CONVERTERS}


@functools.cache
def for_export() -> Table:
    """For `ExportedProgram.run_decompositions`, which keeps the composites that are not in it."""
    return _completed(torch.export.default_decompositions().materialize()) | {aten.lstm.input: _unroll_if_projected}


@functools.cache
def _kept_composites() -> Table:
    """Unless told otherwise, the dispatcher takes these apart before any table is asked."""
    names = (name.split(".") for name in CONVERTERS if name.startswith("aten."))
    overloads = (getattr(getattr(aten, packet, None), overload, None) for _, packet, overload in names)
    table: Table = {op: lambda *_, **__: NotImplemented for op in overloads if op is not None and _is_cia_op(op)}
    return table | {aten.lstm.input: _unroll_if_projected}


@functools.cache
def _after_autograd() -> Table:
    """Random operators stay in PyTorch, and as they are, they draw the numbers that they would without compiling."""
    table = _completed(_core_aten_decompositions_post_autograd())
    return {op: rule for op, rule in table.items() if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())}


@contextlib.contextmanager
def for_aot_autograd() -> Iterator[Table]:
    table = dict(_after_autograd())
    with symbolic_recurrence(), _override_composite_implicit_decomp(_kept_composites()):
        yield table

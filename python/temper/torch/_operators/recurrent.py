"""LSTM, GRU and plain recurrent layers, on sequences that are not packed."""

import functools
from collections.abc import Sequence
from typing import Any

from temper.torch._emitter import Emitter, UnsupportedError, Value
from temper.torch._operators.registry import converts

# For each of ONNX's gates, its place among PyTorch's.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}


def _reordered(g: Emitter, op: str, parameter: Value) -> Value:
    size = parameter.shape[0] // len(_GATES[op])
    return g.concat([g.slice(parameter, 0, gate * size, (gate + 1) * size) for gate in _GATES[op]], 0)


def _recurrent(
    op: str, activation: str, g: Emitter, x: Value, first: Any, parameters: Sequence[Value], *settings: Any
) -> list[Value]:
    has_bias, layers, dropout, is_training, is_bidirectional, is_batch_first = settings
    if is_training and dropout != 0:
        raise UnsupportedError("it has dropout; call the module's eval()")
    states = first if op == "LSTM" else [first]
    directions, stride = 1 + is_bidirectional, 4 if has_bias else 2
    options: dict[str, Any] = {"direction": "bidirectional" if is_bidirectional else "forward"}
    options |= {"linear_before_reset": 1} if op == "GRU" else {}
    options |= {"activations": [activation] * directions} if activation else {}

    x = g.permute(x, [1, 0, 2]) if is_batch_first else x
    steps, batch = x.shape[:2]
    lasts = []
    for layer in range(layers):
        start, end = layer * directions, (layer + 1) * directions
        own = parameters[start * stride : end * stride]
        weights, recurrent_weights, *biases = (
            g.concat([g.unsqueeze(_reordered(g, op, each), 0) for each in own[index::stride]], 0)
            for index in range(stride)
        )
        operands = (x, weights, recurrent_weights, g.concat(biases, 1) if biases else None, None)
        x, *last = g.multiple(1 + len(states), op, *operands, *(g.slice(s, 0, start, end) for s in states), **options)
        x = g.reshape(g.permute(x, [0, 2, 1, 3]), [steps, batch, g.result.shape[2]])
        lasts.append(last)
    x = g.permute(x, [1, 0, 2]) if is_batch_first else x
    return [x, *(g.concat(state, 0) for state in zip(*lasts, strict=True))]


converts("lstm.input")(functools.partial(_recurrent, "LSTM", ""))
converts("gru.input")(functools.partial(_recurrent, "GRU", ""))
converts("rnn_tanh.input")(functools.partial(_recurrent, "RNN", "Tanh"))
converts("rnn_relu.input")(functools.partial(_recurrent, "RNN", "Relu"))

"""Defining a network layer by layer."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from temper import _native, _tensors
from temper._error import Error
from temper._tensor_info import TensorInfo, describe


class Network:
    """A model in memory, for `temper.build`.

    Layers are ONNX's operators, with the meaning that they have in `opset`, or plugins. Tensors are known by name: a
    method that makes one returns its name, made up if need be. Each layer is checked as it is added, and one that is
    refused leaves the network usable.
    """

    def __init__(self, opset: int = 21) -> None:
        self._native = _native.Network(opset)

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> str:
        """A size that is a string names a variable dimension."""
        return self._native.input(name, _tensors.native_dtype(np.dtype(dtype)), list(shape))

    def weight(self, value: Any, name: str = "") -> str:
        """Shares the memory of a contiguous array on the host, which must not change until the last build."""
        return self._native.weight(_tensors.input_tensor(value, None, None), name)

    def add(self, op: str, /, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is a tensor's name, an array, which becomes a weight, or None for an optional one left out.

        `op` is "Conv", or "com.microsoft::FastGelu" in another domain.
        """
        return self._native.add(op, self._operands(inputs), _attributes(attributes), name)

    def add_multiple(self, count: int, op: str, /, *inputs: Any, name: str = "", **attributes: Any) -> list[str]:
        """For a layer with several results, which are named `name:0`, `name:1` and so on."""
        return self._native.add_multiple(count, op, self._operands(inputs), _attributes(attributes), name)

    def mark_output(self, tensor: str) -> None:
        self._native.mark_output(tensor)

    def info(self, tensor: str) -> TensorInfo:
        """The type and the symbolic shape. Raises for a sequence, and for a rank that is not fixed."""
        return describe(self._native.info(tensor))

    def subgraph(self) -> "Network":
        """An empty branch or body, for an attribute of an If, Loop or Scan of this network.

        Its layers can read this network's tensors, and its weights become this network's. Its inputs and outputs go by
        position.
        """
        inner = copy.copy(self)
        inner._native = self._native.subgraph()
        return inner

    @staticmethod
    def supports(op: str) -> bool:
        """Whether there is an operator or a plugin of that name."""
        return _native.Network.supports(op)

    def check(self, op: str, /, *inputs: Any, result_count: int = 1, **attributes: Any) -> Error | None:
        """What adding this layer would raise, or None. No layer is added."""
        try:
            self._native.require_addable(op, self._operands(inputs), _attributes(attributes), result_count)
        except Error as error:
            if error.code == "out_of_memory":
                raise
            return error
        return None

    @staticmethod
    def plugins() -> list[tuple[str, str]]:
        """The name and the version of each that is built in or loaded. The attribute `plugin_version` chooses one."""
        return sorted(_native.Network.plugins())

    def serialize(self) -> bytes:
        """The network as an ONNX model, which can hold up to 2 GiB."""
        return self._native.serialize()

    def _operands(self, inputs: Sequence[Any]) -> list[str]:
        return ["" if value is None else value if isinstance(value, str) else self.weight(value) for value in inputs]


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, Network):
        return value._native
    if hasattr(value, "__dlpack__"):
        return _tensors.input_tensor(value, None, None)
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        return list(value)
    numbers = np.asarray(value)
    if numbers.ndim > 1 or numbers.dtype.kind not in "biuf":
        raise Error(
            f'attribute "{name}" is {value!r}, but must be a number, a string, a list of either, an array or a subgraph'
        )
    return (numbers if numbers.dtype.kind == "f" and numbers.size else numbers.astype(np.int64)).tolist()


def _attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: _attribute(name, value) for name, value in attributes.items()}

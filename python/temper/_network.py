"""Defining a network layer by layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from temper import _native, _tensors
from temper._error import Error


class Network:
    """A model that has weights but no file, for `temper.build`.

    Layers are ONNX's operators as of opset 21, or plugins, and tensors are known by name. Faults in a layer are
    reported, with its name, by the build. A method that makes a tensor returns its name, made up if need be.
    """

    def __init__(self) -> None:
        self._native = _native.Network()

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> str:
        """A size that is a string names a variable dimension."""
        return self._native.input(name, _tensors.native_dtype(np.dtype(dtype)), list(shape))

    def weight(self, value: Any, name: str = "") -> str:
        """Copies an array on the host."""
        return self._native.weight(_tensors.input_tensor(value, None, None), name)

    def add(self, op: str, /, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is a tensor's name, an array, which becomes a weight, or None for an optional one left out."""
        return self._native.add(op, self._operands(inputs), _attributes(attributes), name)

    def add_multiple(self, count: int, op: str, /, *inputs: Any, name: str = "", **attributes: Any) -> list[str]:
        """For a layer with several results, which are named `name:0`, `name:1` and so on."""
        return self._native.add_multiple(count, op, self._operands(inputs), _attributes(attributes), name)

    def mark_output(self, tensor: str) -> None:
        self._native.mark_output(tensor)

    @staticmethod
    def plugins() -> list[tuple[str, str]]:
        """The name and the version of each that is built in or loaded. The attribute `plugin_version` chooses one."""
        return sorted(_native.Network.plugins())

    def serialize(self) -> bytes:
        """The network as a model that `temper.build` reads. It can hold up to 2 GiB."""
        return self._native.serialize()

    def _operands(self, inputs: Sequence[Any]) -> list[str]:
        return ["" if value is None else value if isinstance(value, str) else self.weight(value) for value in inputs]


def _attribute(name: str, value: Any) -> Any:
    if hasattr(value, "__dlpack__"):
        return _tensors.input_tensor(value, None, None)
    if isinstance(value, str):
        return value
    numbers = np.asarray(value)
    if numbers.ndim > 1 or numbers.dtype.kind not in "biuf":
        raise Error(f'attribute "{name}" is {value!r}, but must be a number, a list of them, a string or an array')
    return (numbers if numbers.dtype.kind == "f" and numbers.size else numbers.astype(np.int64)).tolist()


def _attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: _attribute(name, value) for name, value in attributes.items()}

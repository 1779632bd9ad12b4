"""Temper as a back end for ONNX's own test runner: `onnx.backend.test.BackendTest(temper.onnx_backend)`.

It needs the `onnx` package. A model goes through build, save and load before it runs. Sequences are lists of arrays,
an optional that holds nothing is None, and strings are arrays of `str` objects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import temper

_STRUCTURE = "temper.structure."


def _encode(strings: Any) -> np.ndarray[Any, Any]:
    """Gives the UTF-8 bytes of each string a last axis, padded with zeros."""
    array = np.asarray(strings, object)
    encoded = [string.encode() if isinstance(string, str) else bytes(string) for string in array.flat]
    if any(0 in string for string in encoded):
        raise temper.Error("a string has a zero byte, which is not supported")
    padded = np.array(encoded, np.bytes_)
    return padded.view(np.uint8).reshape(*array.shape, padded.itemsize)


def _decode(padded: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    shape = padded.shape[:-1]
    return np.array([padded[index].tobytes().rstrip(b"\0").decode() for index in np.ndindex(shape)], object).reshape(
        shape
    )


@dataclass(frozen=True)
class _Port:
    """An input or output of the model, which the engine may have as several plain tensors."""

    name: str
    is_sequence: bool
    is_optional: bool
    has_strings: bool

    def pack(self, value: Any, infos: Mapping[str, temper.TensorInfo]) -> dict[str, Any]:
        info = infos[self.name]
        tensors: dict[str, Any] = {}
        if self.is_optional:
            tensors[f"{self.name}/present"] = np.array(value is not None)
        if self.is_sequence:
            elements = [np.asarray(element) for element in value or ()]
            shapes = np.full((len(elements), max((element.ndim for element in elements), default=0)), -1, np.int64)
            for row, element in zip(shapes, elements, strict=True):
                row[: element.ndim] = element.shape
            tensors[f"{self.name}/shapes"] = shapes
            value = np.concatenate([element.ravel() for element in elements] or [np.empty(0, info.dtype)])
        elif value is None and self.is_optional:
            value = np.zeros([size if isinstance(size, int) else 0 for size in info.shape], info.dtype)
        elif self.has_strings:
            value = _encode(value)
        return {self.name: value, **tensors}

    def unpack(self, tensors: Mapping[str, Any]) -> Any:
        if self.is_optional and not tensors[f"{self.name}/present"]:
            return None
        if not self.is_sequence:
            return _decode(tensors[self.name]) if self.has_strings else tensors[self.name]
        shapes = [row[row >= 0] for row in tensors[f"{self.name}/shapes"]]
        parts = np.split(tensors[self.name], np.cumsum([shape.prod() for shape in shapes], dtype=np.int64))
        return [part.reshape(shape) for part, shape in zip(parts[:-1], shapes, strict=True)]


def _ports(infos: Sequence[temper.TensorInfo], metadata: Mapping[str, str], role: str) -> list[_Port]:
    ports = []
    position = 0
    while position < len(infos):
        name = infos[position].name
        structure = metadata.get(f"{_STRUCTURE}{role}.{name}", "").split()
        ports.append(_Port(name, "sequence" in structure, "optional" in structure, "strings" in structure))
        position += 1 + ports[-1].is_sequence + ports[-1].is_optional
    return ports


class Prepared(base.BackendRep):
    """An engine that takes and gives values as ONNX's back-end interface does."""

    def __init__(self, engine: temper.Engine) -> None:
        self.engine = engine
        self._inputs = _ports(engine.inputs, engine.metadata, "input")
        self._outputs = _ports(engine.outputs, engine.metadata, "output")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or the only input."""
        names = [port.name for port in self._inputs]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise temper.Error(f"{len(values)} inputs are given, but the model has {names}")
            inputs = dict(zip(names, values, strict=True))
        infos = {info.name: info for info in self.engine.inputs}
        tensors = dict(inputs)
        for port in self._inputs:
            if port.name in inputs or port.is_optional:
                tensors.update(port.pack(inputs.get(port.name), infos))
        results = self.engine.run(tensors)
        outputs = base.namedtupledict("Outputs", [port.name for port in self._outputs])
        return outputs(*(port.unpack(results) for port in self._outputs))


def prepare(model: onnx.ModelProto | Any, device: str = "CPU", **options: Any) -> Prepared:
    """`model` is a `ModelProto`, or whatever `temper.build` takes. The options are that function's too."""
    # The test runner passes its tolerances along with the options.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    built = temper.build(source, device=device.lower(), **options)
    return Prepared(
        temper.load(built.serialize(), device=device.lower(), threads=options.get("threads", 0), strict=True)
    )


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Sequence[Any], device: str = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    """Runs one node on arrays, in the opset that the option `opset_version` gives, or else in the newest."""
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)


def supports_device(device: str) -> bool:
    """For "CPU", "CUDA" or "CUDA:N"."""
    try:
        run_node(onnx.helper.make_node("Identity", ["x"], ["y"]), [np.float32(0)], device, time_budget=0)
    except temper.Error:
        return False
    return True

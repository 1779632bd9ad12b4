"""A network, which here stands for a model file or for some plugins, and the parsers that fill one."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import temper
from temper.tensorrt._plugins import IPluginV2
from temper.tensorrt._values import (
    DataType,
    Dims,
    Handle,
    ILogger,
    Logger,
    UffInputOrder,
    dims_of,
    logging_errors,
    missing,
    nptype,
)


@dataclass
class Model:
    """What `temper.build` needs to know of the source."""

    source: str | bytes | temper.Network
    weights: str | None = None
    outputs: list[str] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    has_implicit_batch: bool = False

    def build(self, **options: Any) -> temper.Engine:
        return temper.build(self.source, weights=self.weights, outputs=self.outputs, **options)

    def describe(self) -> tuple[list[temper.TensorInfo], list[temper.TensorInfo]]:
        """The inputs and the outputs. It also shows any fault in the model."""
        engine = self.build(device="cpu", shapes=self.shapes, time_budget=0, timing_cache=False)
        return engine.inputs, engine.outputs


class ITensor(Handle):
    """An input's `shape` may be set, and so may the `name` of a tensor that is not from a model file."""

    def __init__(self, name: str, dtype: DataType = DataType.FLOAT, shape: Sequence[int | str] = ()) -> None:
        self._name = name
        self._may_be_renamed = False
        self._dtype = dtype
        self._shape = self._declared_shape = dims_of(shape)

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if name != self._name and not self._may_be_renamed:
            raise missing("ITensor", "name (setting it, for a tensor of a model file)")
        self._name = name

    @property
    def dtype(self) -> DataType:
        return self._dtype

    @property
    def shape(self) -> Dims:
        return self._shape

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        self._shape = dims_of(shape)


def _own_tensor(name: str, dtype: DataType, shape: Sequence[int | str]) -> ITensor:
    tensor = ITensor(name, dtype, shape)
    tensor._may_be_renamed = True
    return tensor


def _network_of(inputs: Sequence[ITensor]) -> temper.Network:
    network = temper.Network()
    for tensor in inputs:
        shape = [size if size >= 0 else f"{tensor.name}_{axis}" for axis, size in enumerate(tensor.shape)]
        network.input(tensor.name, nptype(tensor.dtype), shape)
    return network


class IPluginV2Layer(Handle):
    name = ""

    def __init__(self, name: str, inputs: Sequence[ITensor], plugin: IPluginV2) -> None:
        self.name = name
        self._inputs = list(inputs)
        self._plugin = plugin
        # Nothing says how many results a plugin has, but asking for too many is an error.
        results = self._describe(1)
        with contextlib.suppress(temper.Error):
            while True:
                results = self._describe(len(results) + 1)
        self._outputs = [
            _own_tensor(f"{name}_output_{index}", DataType(info.dtype.name), info.shape)
            for index, info in enumerate(results)
        ]

    def _add_to(self, network: temper.Network, count: int) -> list[str]:
        inputs = (tensor.name for tensor in self._inputs)
        return network.add_multiple(count, self._plugin.plugin_type, *inputs, name=self.name, **self._plugin._fields)

    def _describe(self, count: int) -> list[temper.TensorInfo]:
        network = _network_of(list(dict.fromkeys(self._inputs)))
        return [network.info(result) for result in self._add_to(network, count)]

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]


class INetworkDefinition(Handle):
    name = ""

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._model: Model | None = None
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[IPluginV2Layer] = []

    def _read(self, model: Model) -> None:
        first_axis = int(model.has_implicit_batch)
        self._inputs, self._outputs = (
            [ITensor(info.name, DataType(info.dtype.name), info.shape[first_axis:]) for info in infos]
            for infos in model.describe()
        )
        self._model = model

    def _marked_model(self) -> Model:
        if not self._outputs:
            raise temper.Error("the network has no outputs: parse a model into it, and mark them if it is from Caffe")
        outputs = [output.name for output in self._outputs]
        if self._model is not None:
            return replace(self._model, outputs=outputs)
        network = _network_of(self._inputs)
        for layer in self._layers:
            for tensor, result in zip(layer._outputs, layer._add_to(network, layer.num_outputs), strict=True):
                network.add("Identity", result, name=tensor.name)
        return Model(network, outputs=outputs)

    def _require_no_model(self, method: str) -> None:
        if self._model is not None:
            raise missing("INetworkDefinition", f"{method} (on a parsed model)")

    def add_input(self, name: str, dtype: DataType, shape: Sequence[int]) -> ITensor:
        self._require_no_model("add_input")
        self._inputs.append(_own_tensor(name, dtype, shape))
        return self._inputs[-1]

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: IPluginV2) -> IPluginV2Layer | None:
        self._require_no_model("add_plugin_v2")
        with logging_errors(self._logger):
            self._layers.append(IPluginV2Layer(f"{plugin._name}_{len(self._layers)}", inputs, plugin))
            return self._layers[-1]
        return None

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return self._model is not None and self._model.has_implicit_batch

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    def mark_output(self, tensor: ITensor) -> None:
        if all(output.name != tensor.name for output in self._outputs):
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs = [output for output in self._outputs if output.name != tensor.name]


class ParserError(str):
    def desc(self) -> str:
        return str(self)


class OnnxParser(Handle):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network = network
        self._logger = logger
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: str | None = None) -> bool:
        """`path` is where the model came from, for finding its external data."""
        content = bytes(model)
        is_that_file = path is not None and Path(path).is_file() and Path(path).read_bytes() == content
        return self._parse(Model(os.fspath(path) if path and is_that_file else content))

    def parse_from_file(self, model: str) -> bool:
        return self._parse(Model(os.fspath(model)))

    def _parse(self, model: Model) -> bool:
        try:
            self._network._read(model)
        except temper.Error as error:
            self._errors.append(ParserError(error))
            self._logger.log(Logger.ERROR, str(error))
            return False
        return True

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()


class IBlobNameToTensor(Handle):
    def find(self, name: str) -> ITensor:
        """A wrong name is reported by the build."""
        return ITensor(name)


class CaffeParser(Handle):
    def parse(
        self, deploy: str, model: str | None, network: INetworkDefinition, dtype: DataType = DataType.FLOAT
    ) -> IBlobNameToTensor | None:
        with logging_errors(network._logger):
            network._read(Model(os.fspath(deploy), weights=model, has_implicit_batch=True))
            network._outputs = []  # The caller marks them.
            return IBlobNameToTensor()
        return None


class UffParser(Handle):
    def __init__(self) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._outputs: list[str] = []

    def register_input(self, name: str, shape: Sequence[int], order: UffInputOrder = UffInputOrder.NCHW) -> bool:
        """The order is told from the shape and the channels that the network takes."""
        self._shapes[name] = (1, *shape)
        return True

    def register_output(self, name: str) -> bool:
        self._outputs.append(name)
        return True

    def parse(self, file: str, network: INetworkDefinition, weights_type: DataType = DataType.FLOAT) -> bool:
        return self._parse(os.fspath(file), network)

    def parse_buffer(self, buffer: Any, network: INetworkDefinition, weights_type: DataType = DataType.FLOAT) -> bool:
        return self._parse(bytes(buffer), network)

    def _parse(self, source: str | bytes, network: INetworkDefinition) -> bool:
        with logging_errors(network._logger):
            model = Model(source, shapes={**self._shapes}, has_implicit_batch=True)
            network._read(replace(model, outputs=self._output_names(model)))
            return True
        return False

    def _output_names(self, model: Model) -> list[str]:
        """`MarkOutput_0` stands for those that the file marks, and a plugin among those for all of its own."""
        try:
            marked = [info.name for info in model.describe()[1]]
        except temper.Error:  # The outputs that are registered may come before the fault.
            marked = []
        names = []
        for name in self._outputs:
            if name.startswith("MarkOutput"):
                names += marked
            else:
                names += [name, *(each for each in marked if re.fullmatch(rf"{re.escape(name)}_\d+", each))]
        return list(dict.fromkeys(names))

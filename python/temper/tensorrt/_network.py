"""A network, which here stands for a model file, and the parsers that fill one."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import temper
from temper.tensorrt._values import DataType, Dims, Handle, ILogger, Logger, UffInputOrder, dims_of, logging_errors


@dataclass
class Model:
    """What `temper.build` needs to know of the source."""

    source: str | bytes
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
    """An input or an output of a network. An input's `shape` may be set."""

    def __init__(self, name: str, dtype: DataType = DataType.FLOAT, shape: Sequence[int | str] = ()) -> None:
        self._name = name
        self._dtype = dtype
        self._shape = self._declared_shape = dims_of(shape)

    @property
    def name(self) -> str:
        return self._name

    @property
    def dtype(self) -> DataType:
        return self._dtype

    @property
    def shape(self) -> Dims:
        return self._shape

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        self._shape = dims_of(shape)


class INetworkDefinition(Handle):
    name = ""

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._model: Model | None = None
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []

    def _read(self, model: Model) -> None:
        first_axis = int(model.has_implicit_batch)
        self._inputs, self._outputs = (
            [ITensor(info.name, DataType(info.dtype.name), info.shape[first_axis:]) for info in infos]
            for infos in model.describe()
        )
        self._model = model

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

"""The `temper` command on a .pt2 file.

The program that the package holds has no PyTorch. So the file is imported here, and the program is given the network as
a temporary ONNX model. Its weights are in a second file, which lifts ONNX's limit of 2 GiB.
"""

import itertools
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from temper._error import Error
from temper.torch._emitter import ELEMENT_CODES, Emitter, Value, torch_dtype
from temper.torch._exported import ImportedProgram
from temper.torch._tracing import Example

_WEIGHTS = "weights.onnx_data"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, value: int | str | bytes) -> bytes:
    """In protobuf's wire format. The numbers are those of onnx.proto."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _entries(number: int, entries: dict[str, str]) -> bytes:
    return b"".join(_field(number, _field(1, key) + _field(2, value)) for key, value in entries.items())


class _ExternalWeights(Emitter):
    """Declares each large weight as an input, and keeps an initializer of the same name, which makes it a constant."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file
        self.initializers: list[bytes] = []

    def weight(self, array: np.ndarray[Any, Any], name: str) -> Value:
        if not name or array.nbytes <= 4096 or self.current is not self:
            return super().weight(array, name)
        dtype = torch_dtype(array.dtype)
        place = {"location": _WEIGHTS, "offset": str(self._file.tell()), "length": str(array.nbytes)}
        self._file.write(array.reshape(-1).view(np.uint8).data)
        shape = b"".join(_field(1, size) for size in array.shape)
        tensor = shape + _field(2, ELEMENT_CODES[dtype]) + _field(8, name) + _entries(13, place) + _field(14, 1)
        self.initializers.append(_field(5, tensor))
        return self.input(name, dtype, array.shape)


def _values_of(flags: Sequence[str], arguments: Sequence[str]) -> list[str]:
    following = [value for flag, value in itertools.pairwise(arguments) if flag in flags]
    return following + [
        value for flag, _, value in (each.partition("=") for each in arguments) if flag in flags and value
    ]


def run(program: Path, arguments: Sequence[str], position: int) -> int:
    """`arguments[position]` is the file. Returns the exit status."""
    source = Path(arguments[position])
    for output in map(Path, _values_of(("-o", "--output"), arguments)):
        if output.exists() and output.samefile(source):
            raise Error(f"{output} is the model, and is never written over")
    with tempfile.TemporaryDirectory(prefix="temper-") as folder:
        with (Path(folder) / _WEIGHTS).open("wb") as file:
            emitter = _ExternalWeights(file)
            imported = ImportedProgram(source, Example(), emitter)
        # Messages that follow one another are merged.
        additions = _field(7, b"".join(emitter.initializers)) + _entries(14, imported.metadata)
        model = Path(folder) / source.name
        model.write_bytes(imported.network.serialize() + additions)

        shapes, dims = (
            {each.rpartition("=")[0]: None for each in _values_of([f], arguments)} for f in ("--shape", "--dim")
        )
        line = [str(program), *arguments[:position], str(model)]
        line += [f"--state={output}={state}" for output, state in imported.states.items()]
        line += [
            "--dim={}={}:{}:{}".format(name, *sizes) for name, sizes in imported.dims(shapes, dims).items() if sizes
        ]
        status = subprocess.run([*line, *arguments[position + 1 :]], check=False).returncode
        return status if status >= 0 else 128 - status

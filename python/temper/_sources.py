"""The ways to give a model or an engine. PyTorch and ONNX's package are never imported to ask what something is."""

import importlib
import importlib.util
import io
import os
import pathlib
import sys
import tempfile
import weakref
import zipfile
from types import ModuleType, SimpleNamespace
from typing import Any

from temper import _native
from temper._error import Error
from temper._network import Network

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview

EXPORT_ARGUMENTS = ("example_inputs", "example_kwargs", "dynamic_shapes")


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_exported_program(source: Any) -> bool:
    """Whether it is the path or the content of a file that `torch.export.save` wrote, whatever its name."""
    if isinstance(source, bytes | bytearray | memoryview):
        if source[:2] != b"PK":
            return False
        source = io.BytesIO(source)
    elif not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return False
    try:
        with zipfile.ZipFile(source) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    return not names.isdisjoint({"archive_format", "serialized_exported_program.json"})


def import_torch_module(name: str) -> ModuleType:
    if importlib.util.find_spec("torch") is None:
        raise Error("the model is an exported PyTorch program, and reading it needs the package torch", "unsupported")
    return importlib.import_module(f"temper.torch.{name}")


def with_plain_source(given: SimpleNamespace) -> SimpleNamespace:
    """The arguments of `build`, with a framework's model replaced by a network or a file and its options."""
    arguments = dict(vars(given))
    source, example = arguments["source"], [arguments.pop(name, None) for name in EXPORT_ARGUMENTS]
    is_module = _is_instance(source, "torch.nn", "Module")
    if not is_module and any(each is not None for each in example):
        raise Error(f"{', '.join(EXPORT_ARGUMENTS)} are for tracing a PyTorch module, not a {type(source).__name__}")
    if is_module or _is_instance(source, "torch.export", "ExportedProgram") or is_exported_program(source):
        source = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
        imported = import_torch_module("_exported").ImportedProgram(
            source, import_torch_module("_tracing").Example(*example)
        )
        arguments |= imported.build_arguments(given)
    elif _is_instance(source, "torch.onnx", "ONNXProgram"):
        arguments["source"] = _SavedProgram(source)
    return SimpleNamespace(**arguments)


class _SavedProgram(os.PathLike[str]):
    """A temporary file of an `ONNXProgram`, which may be too large for one message in memory."""

    def __init__(self, program: Any) -> None:
        folder = tempfile.TemporaryDirectory(prefix="temper-")
        weakref.finalize(self, folder.cleanup)
        self._path = str(pathlib.Path(folder.name) / "model.onnx")
        program.save(self._path)

    def __fspath__(self) -> str:
        return self._path


def native_model(source: Source | Network) -> str | bytes | _native.Network:
    if _is_instance(source, "onnx", "ModelProto"):
        return _serialized(source)
    return source._native if isinstance(source, Network) else path_or_bytes(source)


def _serialized(model: Any) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except (ValueError, sys.modules["google.protobuf.message"].Error) as error:
        raise Error(f"{error}\nnote: save a model of over 2 GiB with external data, and give its path") from None


def path_or_bytes(source: Source) -> str | bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model or an engine is given as a path or as bytes, not as a {type(source).__name__}")
    return os.fsdecode(source)

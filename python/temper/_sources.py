"""The ways to give a model or an engine."""

import os

from temper import _native
from temper._error import Error
from temper._network import Network

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview


def native_model(source: Source | Network) -> str | bytes | _native.Network:
    return source._native if isinstance(source, Network) else path_or_bytes(source)


def path_or_bytes(source: Source) -> str | bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model or an engine is given as a path or as bytes, not as a {type(source).__name__}")
    return os.fsdecode(source)

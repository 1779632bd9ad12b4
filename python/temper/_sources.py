"""The ways to give a model or an engine."""

import os

from temper._error import Error
from temper._network import Network

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview


def path_or_bytes(source: Source | Network) -> str | bytes:
    if isinstance(source, Network):
        return source.serialize()
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model or an engine is given as a path or as bytes, not as a {type(source).__name__}")
    return os.fsdecode(source)

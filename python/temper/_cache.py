"""Engines of `torch.compile` and of language models on disk, under digests of everything that decides them."""

import contextlib
import functools
import hashlib
import json
import logging
import os
import platform
import tempfile
from pathlib import Path
from typing import Any

from temper import _native
from temper._build import load
from temper._engine import Engine
from temper._error import Error


def default_folder(name: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "temper" / name


@functools.cache
def software(*subpackages: str) -> list[Any]:
    """Temper's own files count too, since a build from source keeps its version number."""
    package = Path(__file__).parent
    files = [file for name in subpackages for file in sorted((package / name).rglob("*.py"))]
    files += package.glob("lib/libtemper.so")
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return [_native.version(), platform.machine(), stamps]


def key_of(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:40]


class Cache:
    """Keeps what was used last. It never fails: a file that cannot be read is a miss. Without a folder it is empty."""

    def __init__(self, folder: Path | None, most_bytes: int, log: logging.Logger) -> None:
        self._folder, self._most_bytes, self._log = folder, most_bytes, log

    def _find(self, name: str) -> Path | None:
        if self._folder is None or not os.access(self._folder / name, os.R_OK):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._folder / name)
        return self._folder / name

    def read_engine(self, key: str, **options: Any) -> Engine | None:
        if path := self._find(f"{key}.temper"):
            try:
                return load(path, strict=True, **options)
            except Error as error:
                self._log.info("building again, since the cached engine cannot be used: %s", error)
        return None

    def read_record(self, key: str) -> Any:
        if path := self._find(f"{key}.json"):
            with contextlib.suppress(OSError, ValueError):
                return json.loads(path.read_bytes())
        return None

    def write(self, key: str, entry: Engine | dict[str, Any]) -> None:
        if self._folder is None:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                path = Path(scratch) / (f"{key}.temper" if isinstance(entry, Engine) else f"{key}.json")
                if isinstance(entry, Engine):
                    entry.save(path)
                else:
                    path.write_text(json.dumps(entry))
                path.replace(self._folder / path.name)
            _trim(self._folder, self._most_bytes)
        except (OSError, Error) as error:
            self._log.warning("the engine is not cached in %s: %s", self._folder, error)


def _trim(folder: Path, most_bytes: int) -> None:
    """Deletes only files that are named as ours."""
    with contextlib.suppress(FileNotFoundError):  # Another process is at it too.
        entries = [
            (path.stat(), path) for kind in ("temper", "json") for path in folder.glob("[0-9a-f]" * 40 + f".{kind}")
        ]
        total = 0
        for rank, (status, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime_ns)):
            total += status.st_size
            if total > most_bytes and rank > 0:
                path.unlink()

"""Finding a model by its name or folder, and telling its versions apart, without importing `transformers`."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub

from temper._cache import Cache
from temper._error import Error
from temper.llm._description import CHECKPOINT_SUFFIXES

_SMALL_BYTES = 16 << 20
_SETTLED_NS = 3 * 10**9  # Within a tick of a file system's clock, a second change would leave the same times.


@dataclass(frozen=True)
class Source:
    name: str
    location: str
    """What `from_pretrained` takes."""
    commit: str | None
    """For a model on the hub."""

    def version(self, cache: Cache) -> object:
        """It differs if the model does."""
        if self.commit:
            return self.commit
        folder = Path(self.location)
        try:
            files = [*folder.iterdir(), *folder.glob("*chat_templates/*")]
            files = sorted(file for file in files if file.suffix in CHECKPOINT_SUFFIXES and file.is_file())
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(lambda file: (file.name, _digest_of(file, cache)), files))
        except OSError as error:
            raise Error(f"{self.location}: the model cannot be read: {error}", "file") from None


def _digest_of(path: Path, cache: Cache) -> str:
    """A large file's digest is kept while its inode is unchanged. Unlike the modification time, that cannot be set."""
    status = path.stat()
    stamp = (path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    key = hashlib.sha256(ascii(stamp).encode()).hexdigest()[:40]
    is_kept = status.st_size > _SMALL_BYTES and time.time_ns() - status.st_ctime_ns > _SETTLED_NS
    if is_kept and isinstance(record := cache.read_record(key), dict) and "sha256" in record:
        return str(record["sha256"])
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    if is_kept:
        cache.write(key, {"sha256": digest.hexdigest()})
    return digest.hexdigest()


def find(model: str | os.PathLike[str], revision: str | None) -> Source:
    """A folder takes precedence over a name on the hub. Without a network, the hub's own cache answers."""
    name = os.fsdecode(model)
    if Path(name).is_dir():
        if revision is not None:
            raise Error(f"{name} is a folder, so it has no revisions")
        if not (Path(name) / "config.json").is_file():
            raise Error(f"{name}: the folder has no config.json, so it is not a model of transformers", "invalid_model")
        return Source(Path(name).resolve().name, name, None)
    if isinstance(model, os.PathLike) or name.startswith((".", "/", "~")) or name.endswith(".temper"):
        raise Error(f"{name}: there is no such folder or file", "file")
    try:
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
    except Exception as error:
        raise Error(f"{name} is not a folder, and cannot be had from the Hugging Face hub: {error}", "file") from None
    return Source(name, name, Path(config).parent.name)

"""The cache of `torch.compile`'s engines."""

from pathlib import Path
from typing import Any

import torch

from temper import _cache
from temper.torch._log import log


def default_folder() -> Path:
    return _cache.default_folder("torch-1")


def key_of(*parts: Any) -> str:
    return _cache.key_of(_cache.software("torch"), str(torch.__version__), parts)


class Cache(_cache.Cache):
    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder, 16 << 30, log)

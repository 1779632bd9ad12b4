"""The `options` of `torch.compile`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from temper._error import Error
from temper.torch._cache import Cache, default_folder
from temper.torch._log import log

# The others concern inputs and outputs, which here are Dynamo's to choose.
_BUILD_OPTIONS = (
    "precision",
    "layer_precisions",
    "threads",
    "strict",
    "runtime_checks",
    "memory_limit",
    "time_budget",
    "timing_cache",
    "device",
    "disabled_rules",
    "max_rewrites",
)


@dataclasses.dataclass(frozen=True)
class Settings:
    build_options: dict[str, Any]
    cache: Cache
    may_fall_back: bool
    freezes_weights: bool | None
    """None leaves it to a check on the GPU."""

    @classmethod
    def of(cls, options: Mapping[str, Any] | None) -> "Settings":
        given = dict(options or {})
        cache, may_fall_back = given.pop("cache", True), given.pop("fallback", True)
        freezes_weights = given.pop("freeze_weights", None)
        if unknown := given.keys() - set(_BUILD_OPTIONS):
            known = ", ".join((*_BUILD_OPTIONS, "cache", "fallback", "freeze_weights"))
            raise Error(f'the back end "temper" has no option {min(unknown)!r}; it has {known}')
        if not isinstance(cache, bool | str | os.PathLike):
            raise Error(f"cache is {cache!r}, but must be a folder, True or False")
        folder = default_folder() if cache is True else Path(cache).expanduser() if cache else None
        return cls(
            given, Cache(folder), bool(may_fall_back), None if freezes_weights is None else bool(freezes_weights)
        )

    def report_fallback(self, what: str) -> None:
        if not self.may_fall_back:
            raise Error(f'the option "fallback" is False, but Temper would leave to PyTorch {what}', "unsupported")
        log.warning("Temper leaves to PyTorch %s", what)

    def for_device(self, device: torch.device) -> dict[str, Any]:
        """The arguments of `build`. What is not given follows PyTorch's own settings."""
        if (wanted := str(self.build_options.get("device", "auto"))) not in ("auto", device.type, str(device)):
            raise Error(f"device is {wanted!r}, but an engine runs where its tensors are, on {device}")
        if device.type == "cpu":
            defaults: dict[str, Any] = {"threads": torch.get_num_threads()}
        else:
            defaults = {"precision": "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "fp32"}
        return defaults | self.build_options | {"device": str(device)}

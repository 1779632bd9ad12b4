"""Mixtures of experts, such that a token reads only the weights of the experts that it is routed to.

The library's `batched_mm` gathers a matrix for each token and expert, and calls `bmm`. Written as a product and a sum
instead, the gather fuses into one loop with them, and no matrix is copied.
"""

from typing import Any

import torch

IMPLEMENTATION = "batched_mm"
_GROUP = 32
_FP8_MAX = 448


class FusedGathers(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.bmm and not options:
            left, right = arguments
            if isinstance(right.shape[2], int) and right.shape[2] == 1:
                return (left.float() * right.float().mT).sum(2, keepdim=True).to(left.dtype)
            if isinstance(left.shape[1], int) and left.shape[1] == 1:
                return (left.float().mT * right.float()).sum(1, keepdim=True).to(left.dtype)
        return function(*arguments, **options or {})


def _round(matrix: torch.Tensor, form: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes [rows, 2 or for 4 bits 1, 16, groups], and a scale and an offset for each group.

    A group's members are spread over the row, so that its scales vary along the contiguous axis: on a CPU that loop is
    twice as fast as with neighbours in a group.
    """
    groups = matrix.float().unflatten(1, (2, _GROUP // 2, -1))
    offsets, highest = groups.amin((1, 2), keepdim=True), groups.amax((1, 2), keepdim=True)
    if form == "fp8":
        scales = torch.maximum(highest, -offsets).clamp(min=1e-30) / _FP8_MAX
        return (groups / scales).clamp(-_FP8_MAX, _FP8_MAX).to(torch.float8_e4m3fn), scales, torch.zeros_like(scales)
    scales = (highest - offsets).clamp(min=1e-30) / (15 if form == "int4" else 255)
    codes = ((groups - offsets) / scales).round().to(torch.uint8)
    return codes[:, :1] | codes[:, 1:] << 4 if form == "int4" else codes, scales, offsets


class RoundedExperts(torch.nn.Module):  # type: ignore[misc]
    """Stands in for weights [experts, rows, columns]. The core's quantiser rounds only the operands of matmuls."""

    def __init__(self, weights: torch.Tensor, form: str) -> None:
        super().__init__()
        self.shape, self.dtype = weights.shape, weights.dtype
        parts = zip(*(_round(matrix, form) for matrix in weights), strict=True)
        for name, part in zip(("codes", "scales", "offsets"), parts, strict=True):
            self.register_buffer(name, torch.stack(part))
        self.register_buffer("nibbles", torch.tensor([0x0F, 0xF0], dtype=torch.uint8).view(2, 1, 1))
        self.register_buffer("nibble_units", torch.tensor([1, 1 / 16]).view(2, 1, 1))

    def __getitem__(self, experts: torch.Tensor) -> torch.Tensor:
        codes, scales = self.codes[experts], self.scales[experts]
        if self.codes.shape[2] == 1:
            codes, scales = codes & self.nibbles, scales * self.nibble_units
        return (codes.float() * scales + self.offsets[experts]).flatten(-3).to(self.dtype)


def round_experts(model: Any, form: str) -> None:
    """`form` is "int4", "int8" or "fp8"."""
    for module in [module for module in model.modules() if hasattr(module, "is_transposed")]:
        for name, weights in list(module.named_parameters(recurse=False)):
            if weights.ndim == 3 and weights.shape[2] % _GROUP == 0:
                delattr(module, name)
                setattr(module, name, RoundedExperts(weights.detach(), form))

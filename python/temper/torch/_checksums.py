"""Knowing, at each call, whether the weights on a GPU still have the bytes that an engine was built with.

This sees any write, also one through a raw pointer or by a replayed CUDA graph. One kernel reads all the weights while
the engine runs, and the call waits for that kernel alone.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from temper import _native

aten = torch.ops.aten
_address_of = torch.Tensor.data_ptr

_DIGEST_BYTES = 8
# A smaller weight is read in 2 us on an H200, which fusing and packing it usually gain back.
_LARGE_BYTES = 8 << 20
# With fewer rows, a GEMM on that card takes little longer than reading its weights.
_FEWEST_ROWS = 256
_LOOKUPS = (aten.embedding, aten.index, aten.index_select, aten.gather)
_GEMMS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.linear)


def _typical_shape(node: Any) -> list[int]:
    return [size if isinstance(size, int) else size.node.hint or 1 for size in node.meta["val"].shape]


def is_worth_checking(weight: torch.fx.Node) -> bool:
    """Not if the graph reads a large weight just once or in part. The check would then cost more than it allows."""
    value = weight.meta["val"]

    def is_reused(node: torch.fx.Node, operand: torch.fx.Node) -> bool:
        op = getattr(node.target, "overloadpacket", None)
        if op is aten._to_copy or getattr(node.target, "is_view", False):
            return any(is_reused(user, node) for user in node.users)
        if op in _GEMMS:
            k = _typical_shape(node.args[1 if op in (aten.addmm, aten.baddbmm) else 0])[-1]
            return math.prod(_typical_shape(node)) * k >= _FEWEST_ROWS * math.prod(_typical_shape(operand))
        return op not in _LOOKUPS

    return bool(value.numel() * value.itemsize < _LARGE_BYTES) or any(is_reused(user, weight) for user in weight.users)


def _bytes_of(weight: torch.Tensor) -> _native.Tensor:
    """From its first element to its last, with any gaps."""
    last = sum((size - 1) * stride for size, stride in zip(weight.shape, weight.stride(), strict=True))
    size_bytes = weight.numel() and (last + 1) * weight.itemsize
    return _native.Tensor.at_address(weight.data_ptr(), _native.DType["uint8"], [size_bytes], weight.get_device())


def digests_of(weights: Sequence[torch.Tensor]) -> list[str]:
    sums = Watch(weights).sums if weights else b""
    return [f"{sums[i * _DIGEST_BYTES : (i + 1) * _DIGEST_BYTES].hex()} {x.stride()}" for i, x in enumerate(weights)]


class Watch:
    """Some weights of one GPU as they are now, at least one. It keeps none of them alive."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._gpu = weights[0].get_device()
        self._addresses = list(map(_address_of, weights))
        self._snapshot = _native.TensorSnapshot(torch.Tensor, weights)
        self.checksums = _native.GpuChecksums(self._gpu, list(map(_bytes_of, weights)))
        self.begin()
        self.sums = self.checksums.compute()

    def begin(self) -> None:
        """The next check follows what is on the current stream now."""
        self.checksums.follow(torch._C._cuda_getCurrentRawStream(self._gpu))

    def is_intact(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._snapshot.matches(weights) and not self.checksums.have_changed()

    def suspects(self, weights: Sequence[torch.Tensor]) -> list[bool]:
        """For each, whether it has moved, and so can no longer be checked."""
        return [_address_of(weight) != address for weight, address in zip(weights, self._addresses, strict=True)]

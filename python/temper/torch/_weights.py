"""Knowing, at each call, whether the weights that an engine was built with are still the module's.

A tensor's version counter misses writes through `.data`, which is how optimisers, averages and adapters often change
weights. So each weight's storage is marked copy-on-write instead, with no second owner: nothing is ever copied, but
whatever asks PyTorch for a pointer to write through clears the mark. Some readers do that too, so a cleared mark only
leads to a comparison of digests.
"""

import functools
import hashlib
import itertools
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from temper.torch._emitter import host_array

_is_marked = torch._C._is_cow_tensor
_address_of = torch._C._data_address

# Whoever renews a mark tells the others who rely on it.
_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet["Watch"]] = weakref.WeakKeyDictionary()


def mark(weight: torch.Tensor) -> bool:
    """Fails for memory that can be written behind PyTorch's back: NumPy's, a file's, or another process's."""
    storage = weight.untyped_storage()
    if not storage.resizable() or (weight.is_cpu and storage.is_shared()):
        return False
    if not _is_marked(weight):
        for watch in _watches.pop(storage, ()):
            watch.remarked.add(_address_of(weight))
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:
            return False
    return True


def digest_of(weight: torch.Tensor) -> str:
    """Of a copy, since reading the weight in place would clear its mark."""
    copy = weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return hashlib.sha256(host_array(copy).reshape(-1).view("u1").data).hexdigest()


def digests_of(weights: Sequence[torch.Tensor]) -> list[str]:
    if any(weight.is_cuda for weight in weights):
        torch.cuda.synchronize(
            next(weight.device for weight in weights if weight.is_cuda)
        )  # Threads have other streams.
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        return list(pool.map(digest_of, weights))


class Strides:
    """Those of the matrices among some weights. Dynamo may not look again, and `w.data = w.data.t()` moves no byte."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._is_matrix = [weight.dim() > 1 for weight in weights]
        self._strides = self._of(weights)

    def _of(self, weights: Sequence[torch.Tensor]) -> list[tuple[int, ...]]:
        return list(map(torch.Tensor.stride, itertools.compress(weights, self._is_matrix)))

    def are_kept(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._of(weights) == self._strides


class Watch:
    """Some weights as they are now. It keeps none of them alive."""

    checksums = None

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self.remarked = {_address_of(weight) for weight in weights if not mark(weight)}
        """The addresses of the storages whose marks prove nothing."""
        self._addresses = list(map(_address_of, weights))
        self._strides = Strides(weights)
        storages = [weight.untyped_storage() for weight in weights]
        self._offsets = {
            index: weight.storage_offset()
            for index, (weight, storage) in enumerate(zip(weights, storages, strict=True))
            if weight.numel() * weight.itemsize != storage.nbytes()
        }
        self._references = []
        for storage, address in zip(storages, self._addresses, strict=True):
            _watches.setdefault(storage, weakref.WeakSet()).add(self)
            # The address of a storage that is freed may be given to another, which someone else may mark.
            self._references.append(weakref.ref(storage, functools.partial(_note_freed, self.remarked, address)))

    def begin(self) -> None:
        """Marks are the host's, so a check need not follow any stream."""

    def is_intact(self, weights: Sequence[torch.Tensor]) -> bool:
        """The same as having no `suspects`, but quicker."""
        return (
            all(map(_is_marked, weights))
            and list(map(_address_of, weights)) == self._addresses
            and not self.remarked
            and self._strides.are_kept(weights)
            and all(weights[index].storage_offset() == offset for index, offset in self._offsets.items())
        )

    def suspects(self, weights: Sequence[torch.Tensor]) -> list[bool]:
        """For each, whether it may have changed."""
        if not self._strides.are_kept(weights):
            return [True] * len(weights)
        return [
            not _is_marked(weight)
            or _address_of(weight) != address
            or address in self.remarked
            or weight.storage_offset() != self._offsets.get(index, 0)
            for index, (weight, address) in enumerate(zip(weights, self._addresses, strict=True))
        ]


def _note_freed(addresses: set[int], address: int, _reference: object) -> None:
    addresses.add(address)

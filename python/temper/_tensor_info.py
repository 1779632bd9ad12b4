"""What is known of a tensor before a run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from temper import _native, _tensors
from temper._options import choice_name


@dataclass(frozen=True)
class TensorInfo:
    """A tensor of an engine or a network. A size that is not fixed appears as its name or formula."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    layout: str
    """Either "row-major" or "channels-last". It is a matter of strides, and never changes the shape."""


def describe(info: _native.TensorInfo) -> TensorInfo:
    shape = tuple(size if size >= 0 else name for size, name in zip(info.shape, info.dim_names, strict=True))
    return TensorInfo(info.name, _tensors.numpy_dtype(info.dtype), shape, choice_name(info.layout))

"""The table of converters.

A converter takes the emitter and then its operator's arguments, all by position, in the order of the schema and with
its defaults. It returns a tensor or a sequence of them, in which an unused one may be None. The importer casts them to
PyTorch's types, and checks their shapes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Converter = Callable[..., Any]
_Function = TypeVar("_Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
"""By names such as "aten.add.Tensor"."""
COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""For where an operand or a result is complex."""
COMPOSITE_CONVERTERS: dict[str, Converter] = {}
"""For a program that has not been decomposed."""


def converts(names: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[_Function], _Function]:
    """`names` are such as "add.Tensor", "relu" for the default overload, or "torchvision::nms"."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            namespace, _, overload = name.rpartition("::")
            table[f"{namespace or 'aten'}.{overload}{'' if '.' in overload else '.default'}"] = function
        return function

    return register

"""From Python's values to the options of the C++ API."""

import enum
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temper import _native
from temper._error import Error

Size = int | tuple[int, int, int]
"""A fixed size, or (min, opt, max)."""

_Choice = TypeVar("_Choice", bound=enum.Enum)


@dataclass(frozen=True)
class Profile:
    """A family of input shapes that gets a plan of its own.

    `shapes` gives an input's sizes, and `dims` those of a named dimension in all inputs at once.
    """

    shapes: Mapping[str, Sequence[Size]] = field(default_factory=dict)
    dims: Mapping[str, Size] = field(default_factory=dict)


def native_range(size: Any, subject: str) -> _native.Range:
    try:
        least, best, most = size if isinstance(size, Sequence) else (size, size, size)
        return _native.Range(operator.index(least), operator.index(best), operator.index(most))
    except (TypeError, ValueError):
        raise Error(f"{subject} is given {size!r}, which is neither a size nor (min, opt, max)") from None


def native_profile(profile: Profile) -> _native.Profile:
    native = _native.Profile()
    native.shapes = {
        name: [native_range(size, f'input "{name}"') for size in shape] for name, shape in profile.shapes.items()
    }
    native.dims = {name: native_range(size, f'dimension "{name}"') for name, size in profile.dims.items()}
    return native


def choice_name(member: enum.Enum) -> str:
    return member.name.replace("_", "-")


def choose(choices: type[_Choice], name: str, option: str) -> _Choice:
    for member in choices:
        if name in (member.name, choice_name(member)):
            return member
    raise Error(f"{option} is {name!r}, but must be one of {', '.join(map(choice_name, choices))}")

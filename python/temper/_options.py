"""From Python's arguments to the library's options, which are set by name and from text.

The library lists its options with their kinds, so only an argument with a form of its own is named here.
"""

import enum
import numbers
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from temper import _native
from temper._error import Error

Size = int | tuple[int, int, int]
"""A fixed size, or (min, opt, max)."""

_Choice = TypeVar("_Choice", bound=enum.Enum)
_Options = TypeVar("_Options", _native.BuildOptions, _native.LoadOptions)
_Settings = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Profile:
    """A family of input shapes that gets a plan of its own.

    `shapes` gives an input's sizes, and `dims` those of a named dimension in all inputs at once.
    """

    shapes: Mapping[str, Sequence[Size]] = field(default_factory=dict)
    dims: Mapping[str, Size] = field(default_factory=dict)


def _text(value: Any) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(value)


def _range_text(size: Any, subject: str) -> str:
    try:
        least, best, most = size if isinstance(size, Sequence) else (size, size, size)
        return ":".join(str(operator.index(end)) for end in (least, best, most))
    except (TypeError, ValueError):
        raise Error(f"{subject} is given {size!r}, which is neither a size nor (min, opt, max)") from None


def _profile_settings(prefix: str, profile: Profile) -> _Settings:
    for name, shape in profile.shapes.items():
        yield f"{prefix}shapes[{name}]", "x".join(_range_text(size, f'input "{name}"') for size in shape)
    for name, size in profile.dims.items():
        yield f"{prefix}dims[{name}]", _range_text(size, f'dimension "{name}"')


def _settings(name: str, value: Any, kinds: Mapping[str, _native.OptionKind]) -> _Settings:
    kind = kinds.get(name)
    if kind is _native.OptionKind.switch:
        yield name, "true" if value else "false"
    elif name == "timing_cache" and (not value or value is True):
        yield from [] if value else [(name, "none")]
    elif value is None or (name == "quantize" and not value):
        return
    elif name == "timing_cache":
        yield name, "./none" if _text(value) == "none" else _text(value)
    elif name == "memory_limit":
        if not isinstance(value, numbers.Real) or not 1 <= float(value) < 2**63:
            raise Error(f"memory_limit is {value!r}, but must be a number of bytes above zero, such as 4 << 30")
        yield name, str(int(float(value)))
    elif name in ("shapes", "dims"):
        yield from _profile_settings("", Profile(**{name: value or {}}))
    elif name == "profiles":
        for index, profile in enumerate(value):
            yield f"profiles[{index}]", ""
            yield from _profile_settings(f"profiles[{index}].", profile)
    elif name == "preprocessing.frame_size":
        if not isinstance(value, Sequence) or len(value) != 2:
            raise Error(f"frame_size is {value!r}, but the right types are (height, width), each a size or a range")
        yield name, "x".join(_range_text(side, "frame_size") for side in value)
    elif name in ("preprocessing", "detection"):
        if not is_dataclass(value) or type(value).__name__.lower() != name:
            raise Error(f"{name} is {value!r}, but must be a temper.{name.capitalize()}")
        for part in fields(value):
            yield from _settings(f"{name}.{part.name}", getattr(value, part.name), kinds)
    elif kind is _native.OptionKind.map:
        yield from ((f"{name}[{key}]", _text(each)) for key, each in dict(value).items())
    elif kind is _native.OptionKind.list:
        items = np.ravel(value).tolist() if hasattr(value, "shape") else value
        is_several = isinstance(items, Iterable) and not isinstance(items, str)
        yield from ((name, _text(each)) for each in (items if is_several else [items]))
    else:
        yield name, _text(value)


def native_options(of: type[_Options], **arguments: Any) -> _Options:
    """An argument that is None leaves the default."""
    if arguments.get("profiles") and (arguments.get("shapes") or arguments.get("dims")):
        raise Error("give either profiles, or shapes and dims")
    options, kinds = of(), {option.name: option.kind for option in of.list()}
    for name, value in arguments.items():
        for setting in _settings(name, value, kinds):
            options.set(*setting)
    return options


def choice_name(member: enum.Enum) -> str:
    return member.name.replace("_", "-")


def choose(choices: type[_Choice], name: str, option: str) -> _Choice:
    for member in choices:
        if name in (member.name, choice_name(member)):
            return member
    raise Error(f"{option} is {name!r}, but must be one of {', '.join(map(choice_name, choices))}")

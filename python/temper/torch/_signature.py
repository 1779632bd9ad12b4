"""How a module was called and what it returned, as JSON in its engine's metadata.

A tree is one of {"tensor": NAME}, {"number": NAME} for a Python number that the engine takes or gives as a scalar,
{"constant": VALUE}, {"opaque": REPR} for a constant that JSON cannot hold, and a container of PyTorch's pytrees:
{"type": "MODULE:CLASS", "context": ..., "keys": [...], "children": [...]}.
"""

import collections
import functools
import importlib
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils import _pytree as pytree

from temper._error import Error

METADATA_KEY = "temper.torch.signature"

Tree = dict[str, Any]


def constant(value: Any) -> Tree:
    return {"constant": value} if isinstance(value, bool | int | float | str | None) else {"opaque": repr(value)}


def children_of(spec: pytree.TreeSpec) -> list[pytree.TreeSpec]:
    return [spec.child(index) for index in range(spec.num_children)]


def keys_of(spec: pytree.TreeSpec) -> list[Any]:
    """The names of a container's children, or else their positions."""
    context = spec.context
    if spec.type is collections.namedtuple:
        context = context._fields
    elif isinstance(context, list | tuple):  # Dataclasses and default dicts have more than their keys there.
        context = next((part for part in context if isinstance(part, list)), context)
    is_named = isinstance(context, list | tuple) and len(context) == spec.num_children
    is_named = is_named and all(isinstance(key, str | int) for key in context)
    return list(context if is_named else range(spec.num_children))


def describe(spec: pytree.TreeSpec, path: tuple[Any, ...], leaf: Callable[[tuple[Any, ...]], Tree]) -> Tree:
    """Calls `leaf` with the path of each leaf, in order."""
    if spec.is_leaf():
        return leaf(path)
    keys = keys_of(spec)
    kind, context = (spec.context, None) if spec.type is collections.namedtuple else (spec.type, spec.context)
    children = [describe(child, (*path, key), leaf) for key, child in zip(keys, children_of(spec), strict=True)]
    try:
        json.dumps(context)
    except TypeError:
        kind, context = dict, keys
    name = f"{kind.__module__}:{kind.__qualname__}"
    return {"type": name, "context": context, "keys": keys, "children": children, "is_tuple": issubclass(kind, tuple)}


def port_names(tree: Tree) -> set[str]:
    own = {tree[kind] for kind in ("tensor", "number") if kind in tree}
    return own.union(*map(port_names, tree.get("children", ())))


def collect(tree: Tree, value: Any, path: str, found: dict[str, Any]) -> None:
    """Finds the engine's inputs in an argument, which must otherwise be as it was in the export."""
    if name := tree.get("tensor") or tree.get("number"):
        found[name] = value
        return
    if "children" not in tree:
        if constant(value) != tree:
            (exported,) = tree.values()
            raise Error(f"argument {path} is {value!r}, but the engine was built for {exported!r}")
        return
    if isinstance(value, Mapping):
        children = dict(value)
    else:
        flat, spec = pytree.tree_flatten(value, is_leaf=lambda part: part is not value)
        children = {"": value} if spec.is_leaf() else dict(zip(keys_of(spec), flat, strict=True))
    if children.keys() != set(tree["keys"]):
        raise Error(f"argument {path} must hold {tree['keys']}, as it did when the engine was built")
    for key, child in zip(tree["keys"], tree["children"], strict=True):
        collect(child, children[key], f"{path}[{key!r}]", found)


def assemble(tree: Tree, outputs: Mapping[str, Any]) -> Any:
    if "tensor" in tree:
        return outputs[tree["tensor"]]
    if "number" in tree:
        return outputs[tree["number"]].item()
    if "children" not in tree:
        return tree.get("constant")
    children = [assemble(child, outputs) for child in tree["children"]]
    kind = _find_type(tree["type"])
    if kind in pytree.SUPPORTED_NODES:
        return pytree.SUPPORTED_NODES[kind].unflatten_fn(children, tree["context"])
    if not tree["is_tuple"]:
        return Fields(zip(tree["keys"], children, strict=True))
    is_named_tuple = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_make")
    return (kind if is_named_tuple else _named_tuple(tuple(map(str, tree["keys"]))))._make(children)


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Results", fields, rename=True)


def _find_type(name: str) -> Any:
    """None unless its library is imported: a file does not get to choose what a program loads."""
    module, _, path = name.partition(":")
    if module.partition(".")[0] not in sys.modules or (module not in sys.modules and "__main__" in module):
        return None
    try:
        kind = functools.reduce(getattr, path.split("."), sys.modules.get(module) or importlib.import_module(module))
    except (ImportError, AttributeError):
        return None
    return kind if isinstance(kind, type) else None


class Fields(dict[Any, Any]):
    """Stands in for a class that is not at hand. Its items are attributes too, and a result's have positions."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]

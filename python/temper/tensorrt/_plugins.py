"""The registry of plugins: those of TensorRT's that Temper has built in, and Temper's own that are loaded."""

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

import temper
from temper.tensorrt._values import Handle


class PluginFieldType(enum.IntEnum):
    FLOAT16 = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT8 = 3
    INT16 = 4
    INT32 = 5
    CHAR = 6
    DIMS = 7
    UNKNOWN = 8
    INT64 = 10


class PluginField(Handle):
    name = ""
    data: Any = None
    type = PluginFieldType.UNKNOWN

    def __init__(self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN) -> None:
        self.name = name
        self.data = data
        self.type = type

    def _value(self) -> Any:
        if isinstance(self.data, str):
            return self.data
        if self.type == PluginFieldType.CHAR:
            return bytes(self.data).rstrip(b"\0").decode()
        return np.ravel(self.data).tolist()


class PluginFieldCollection(list[PluginField]):
    pass


class IPluginV2(Handle):
    """A type of plugin with values for its fields. They are checked when it is added to a network."""

    plugin_type = plugin_version = plugin_namespace = ""

    def __init__(self, creator: "IPluginCreator", name: str, fields: Iterable[PluginField]) -> None:
        self.plugin_type = creator.name
        self.plugin_version = creator.plugin_version
        self._name = name
        self._fields = {field.name: field._value() for field in fields} | {"plugin_version": self.plugin_version}


class IPluginCreator(Handle):
    name = plugin_version = plugin_namespace = ""

    def __init__(self, name: str, version: str) -> None:
        self.name = name
        self.plugin_version = version

    def create_plugin(self, name: str, field_collection: Iterable[PluginField]) -> IPluginV2:
        return IPluginV2(self, name, field_collection)


class IPluginRegistry(Handle):
    @property
    def plugin_creator_list(self) -> list[IPluginCreator]:
        return [IPluginCreator(name, version) for name, version in temper.Network.plugins()]

    all_creators = plugin_creator_list

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> IPluginCreator | None:
        return IPluginCreator(type, version) if (type, version) in temper.Network.plugins() else None

    def get_creator(self, name: str, version: str = "1", namespace: str = "") -> IPluginCreator | None:
        return self.get_plugin_creator(name, version)

    def load_library(self, plugin_path: str) -> None:
        temper.plugin.load(plugin_path)


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()

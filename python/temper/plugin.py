"""Operators of your own, written in Python or loaded from a library."""

from temper._plugin_types import Size, Type
from temper._plugins import capture_all, load, register

__all__ = ["Size", "Type", "capture_all", "load", "register"]

"""Operators of your own, written in Python or loaded from a library."""

from temper._plugin_types import Size, Type
from temper._plugins import load, register

__all__ = ["Size", "Type", "load", "register"]

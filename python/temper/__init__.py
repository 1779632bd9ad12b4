"""Temper compiles a trained network into an engine, and runs it on a GPU or a CPU."""

import importlib
from types import ModuleType

from temper import _native, onnxruntime, plugin
from temper._build import build, describe_system, load, set_log_level
from temper._camera import Detection, Preprocessing
from temper._engine import Context, Engine, KvCacheUsage
from temper._error import Error
from temper._network import Network
from temper._options import Profile
from temper._reports import Step, Verification
from temper._self_test import SelfTest, self_test
from temper._tensor_info import TensorInfo
from temper._tensors import DeviceTensor
from temper._verify import verify

__version__ = _native.version()

__all__ = [
    "Context",
    "Detection",
    "DeviceTensor",
    "Engine",
    "Error",
    "KvCacheUsage",
    "Network",
    "Preprocessing",
    "Profile",
    "SelfTest",
    "Step",
    "TensorInfo",
    "Verification",
    "build",
    "describe_system",
    "load",
    "onnxruntime",
    "plugin",
    "self_test",
    "set_log_level",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    """These have dependencies of their own, so they are only loaded when they are asked for."""
    if name not in ("llm", "torch"):
        raise AttributeError(f"module 'temper' has no attribute {name!r}")
    return importlib.import_module(f"temper.{name}")

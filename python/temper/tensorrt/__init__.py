"""TensorRT's Python API over Temper, in the 8.x and the 10.x style at once: `import temper.tensorrt as trt`.

It binds the same library as `NvInfer.h` declares. As in TensorRT, buffers and streams are integers, and a failure is
logged and returned as None or False. On a machine without a GPU the buffers are host addresses.
"""

import sys
from typing import Any, NoReturn

import numpy as np

from temper import _tensorrt
from temper.tensorrt import _interfaces, _values
from temper.tensorrt._release4 import infer, parsers, utils
from temper.tensorrt._values import DataType, Scoped, missing

__version__ = "10.16.0"  # Scripts branch on it. Both of their branches work.

_VALUES = "Dims Dims2 Dims3 Dims4 DimsHW IHostMemory ParserError Permutation PluginField PluginFieldCollection Weights"
globals().update(
    {name: each for module in (_tensorrt, _interfaces) for name, each in vars(module).items() if isinstance(each, type)}
    | {name: getattr(_values, name) for name in [*_VALUES.split(), "nptype", "volume"]}
)
get_plugin_registry = _tensorrt.get_plugin_registry
ResizeMode = _tensorrt.InterpolationMode
SliceMode = _tensorrt.SampleMode

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
fp4 = DataType.FP4
e8m0 = DataType.E8M0
int4 = DataType.INT4
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
globals()["bool"] = DataType.BOOL


def _itemsize(dtype: Any) -> float:
    return 0.5 if dtype in (int4, fp4) else np.dtype(_values.nptype(dtype)).itemsize


def _lacks(handle: object, name: str) -> NoReturn:
    raise missing(type(handle).__name__, name)


DataType.itemsize = property(_itemsize)
_values.LayerKind.replace_property(_tensorrt.IActivationLayer)
_values.LayerKind.replace_property(_tensorrt.IPoolingLayer)
_tensorrt.OnnxParser.supports_model_v2 = _tensorrt.OnnxParser.parse
_tensorrt.Handle.__getattr__ = _lacks
for _name in ("__enter__", "__exit__", "destroy"):
    setattr(_tensorrt.Handle, _name, getattr(Scoped, _name))


def init_libnvinfer_plugins(logger: object = None, namespace: str = "") -> Any:
    """There is nothing to do: Temper has those plugins built in."""
    return True


def install() -> None:
    """Makes `import tensorrt` give this module, for libraries that import it themselves."""
    if sys.modules.setdefault("tensorrt", sys.modules[__name__]) is not sys.modules[__name__]:
        raise ImportError("another module named tensorrt has been imported already")
    sys.modules.update({module.__name__: module for module in (infer, utils, parsers, parsers.uffparser)})


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)

"""TensorRT's Python API over Temper, in the 8.x and the 10.x style at once: `import temper.tensorrt as trt`.

As there, buffers and streams are integers, and a failure is logged and returned as None or False.
On a machine without a GPU the buffers are host addresses.
"""

import sys
from typing import NoReturn

from temper.tensorrt._builder import Builder, IBuilderConfig, IOptimizationProfile
from temper.tensorrt._calibrators import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from temper.tensorrt._context import IExecutionContext, IProfiler, Profiler
from temper.tensorrt._engine import ICudaEngine, IHostMemory, Runtime
from temper.tensorrt._network import CaffeParser, INetworkDefinition, ITensor, OnnxParser, UffParser
from temper.tensorrt._plugins import (
    IPluginCreator,
    IPluginRegistry,
    IPluginV2,
    PluginField,
    PluginFieldCollection,
    PluginFieldType,
    get_plugin_registry,
)
from temper.tensorrt._refitter import OnnxParserRefitter, Refitter, Weights
from temper.tensorrt._values import (
    BuilderFlag,
    DataType,
    Dims,
    ILogger,
    Logger,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    ProfilingVerbosity,
    TensorIOMode,
    UffInputOrder,
    missing,
    nptype,
    volume,
)

__all__ = [
    "Builder",
    "BuilderFlag",
    "CaffeParser",
    "DataType",
    "Dims",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IPluginCreator",
    "IPluginRegistry",
    "IPluginV2",
    "IProfiler",
    "ITensor",
    "Logger",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "OnnxParserRefitter",
    "PluginField",
    "PluginFieldCollection",
    "PluginFieldType",
    "Profiler",
    "ProfilingVerbosity",
    "Refitter",
    "Runtime",
    "TensorIOMode",
    "UffInputOrder",
    "UffParser",
    "Weights",
    "get_plugin_registry",
    "init_libnvinfer_plugins",
    "install",
    "nptype",
    "volume",
]

__version__ = "10.0.0"  # Scripts branch on it. Both of their branches work.

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
int8 = DataType.INT8
uint8 = DataType.UINT8
int32 = DataType.INT32
int64 = DataType.INT64
globals()["bool"] = DataType.BOOL


def init_libnvinfer_plugins(logger: ILogger | None = None, namespace: str = "") -> bool:
    """There is nothing to do: the importers know the layers that Temper has of those."""
    return True


def install() -> None:
    """Makes `import tensorrt` give this module, for libraries that import it themselves."""
    if sys.modules.setdefault("tensorrt", sys.modules[__name__]) is not sys.modules[__name__]:
        raise ImportError("another module named tensorrt has been imported already")


def __getattr__(name: str) -> NoReturn:
    raise missing(__name__, name)

"""`tensorrt.infer`, `tensorrt.utils` and `tensorrt.parsers`, with which UFF models were built before release 5."""

from pathlib import Path
from types import ModuleType
from typing import Any

from temper import Error, _tensorrt
from temper.tensorrt._interfaces import Logger
from temper.tensorrt._values import DataType


class _Recorder(Logger):
    """These functions raise their errors."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self._errors: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        if severity <= Logger.ERROR:
            self._errors.append(msg)
        self._logger.log(severity, msg)

    def require(self, result: Any) -> Any:
        if result is None or result is False:
            raise Error("\n".join(self._errors))
        return result


def uff_to_trt_engine(
    logger: Any,
    stream: bytes,
    parser: Any,
    max_batch_size: int,
    max_workspace_size: int,
    datatype: Any = DataType.FLOAT,
    plugin_factory: None = None,
    calibrator: Any = None,
) -> Any:
    recorder = _Recorder(logger)
    builder = _tensorrt.Builder(recorder)
    builder.max_batch_size = max_batch_size
    builder.fp16_mode = datatype == DataType.HALF
    builder.int8_mode = datatype == DataType.INT8
    builder.int8_calibrator = calibrator
    network = builder.create_network()
    recorder.require(parser.parse_buffer(stream, network))
    return recorder.require(builder.build_cuda_engine(network))


def uff_file_to_trt_engine(logger: Any, uff_file: str, *arguments: Any, **named: Any) -> Any:
    return uff_to_trt_engine(logger, Path(uff_file).read_bytes(), *arguments, **named)


def write_engine_to_file(filepath: str, engine: bytes) -> bool:
    Path(filepath).write_bytes(engine)
    return True


def load_engine(logger: Any, filepath: str, plugins: None = None) -> Any:
    recorder = _Recorder(logger)
    return recorder.require(_tensorrt.Runtime(recorder).deserialize_cuda_engine(Path(filepath).read_bytes()))


def _module(name: str, *functions: Any, **names: Any) -> ModuleType:
    module = ModuleType(f"tensorrt.{name}")
    vars(module).update({function.__name__: function for function in functions} | names)
    return module


infer = _module(
    "infer",
    ConsoleLogger=Logger,
    LogSeverity=Logger.Severity,
    DataType=DataType,
    create_infer_builder=_tensorrt.Builder,
    create_infer_runtime=_tensorrt.Runtime,
)
utils = _module("utils", uff_to_trt_engine, uff_file_to_trt_engine, write_engine_to_file, load_engine)
parsers = _module("parsers", uffparser=_module("parsers.uffparser", create_uff_parser=_tensorrt.UffParser))

_tensorrt.IExecutionContext.enqueue = _tensorrt.IExecutionContext.execute_async
_tensorrt.IExecutionContext.get_engine = lambda context: context.engine
_tensorrt.ICudaEngine.get_nb_bindings = lambda engine: engine.num_bindings

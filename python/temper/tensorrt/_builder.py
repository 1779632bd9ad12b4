"""The builder, its configuration and its profiles."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import temper
from temper._options import Size
from temper.tensorrt._calibrators import IInt8Calibrator, IInt8MinMaxCalibrator, cache_file, samples
from temper.tensorrt._engine import MAX_BATCH_KEY, ICudaEngine, IHostMemory
from temper.tensorrt._network import INetworkDefinition
from temper.tensorrt._values import (
    BuilderFlag,
    Dims,
    Handle,
    ILogger,
    MemoryPoolType,
    ProfilingVerbosity,
    dims_of,
    logging_errors,
)

_BUDGET_SECONDS_BY_LEVEL = (0, 5, 15, 40, 120, 600)


class IOptimizationProfile(Handle):
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        if not len(min) == len(opt) == len(max):
            raise ValueError(f'the shapes for input "{input}" differ in rank')
        self._shapes[input] = [dims_of(min), dims_of(opt), dims_of(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes[input]


class IBuilderConfig(Handle):
    flags = 1 << BuilderFlag.TF32
    builder_optimization_level = 3
    int8_calibrator: IInt8Calibrator | None = None
    # These are kept, and have no effect.
    max_workspace_size = 0
    avg_timing_iterations = 1
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY

    def __init__(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags >> flag & 1)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self.max_workspace_size = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return self.max_workspace_size

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def _precision(self) -> str:
        asked = (
            flag.name.lower() for flag in (BuilderFlag.FP16, BuilderFlag.BF16, BuilderFlag.TF32) if self.get_flag(flag)
        )
        return next(asked, "fp32")


class Builder(Handle):
    max_batch_size = 1
    """For Caffe and UFF models."""
    max_workspace_size = 0
    # For `build_cuda_engine`.
    fp16_mode = int8_mode = strict_type_constraints = False
    int8_calibrator: IInt8Calibrator | None = None
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self._logger)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        with logging_errors(self._logger):
            return ICudaEngine(self._build(network, config), self._logger)
        return None

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory | None:
        engine = self.build_engine(network, config)
        return None if engine is None else engine.serialize()

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        config = IBuilderConfig()
        if self.fp16_mode:
            config.set_flag(BuilderFlag.FP16)
        if self.int8_mode:
            config.set_flag(BuilderFlag.INT8)
        config.int8_calibrator = self.int8_calibrator
        return self.build_engine(network, config)

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> temper.Engine:
        model = network._marked_model()
        with self._quantization(network, config) as quantization:
            return model.build(
                precision=config._precision(),
                profiles=[self._profile(network, profile) for profile in config._profiles or [IOptimizationProfile()]],
                metadata={MAX_BATCH_KEY: str(self.max_batch_size)} if model.has_implicit_batch else {},
                time_budget=_BUDGET_SECONDS_BY_LEVEL[min(max(config.builder_optimization_level, 0), 5)],
                timing_cache=not config.get_flag(BuilderFlag.DISABLE_TIMING_CACHE),
                refittable=config.get_flag(BuilderFlag.REFIT) or config.get_flag(BuilderFlag.REFIT_IDENTICAL),
                **quantization,
            )

    @contextlib.contextmanager
    def _quantization(self, network: INetworkDefinition, config: IBuilderConfig) -> Iterator[dict[str, Any]]:
        """Without a calibrator there is nothing to ask for: a model that is quantised already stays so."""
        calibrator = config.int8_calibrator
        if calibrator is None or not config.get_flag(BuilderFlag.INT8):
            yield {}
            return
        profile = config._calibration_profile or next(iter(config._profiles), IOptimizationProfile())
        batch = [calibrator.get_batch_size()] if network.has_implicit_batch_dimension else []
        inputs = {
            tensor.name: (tensor.dtype, [*batch, *profile._shapes.get(tensor.name, [tensor.shape] * 3)[1]])
            for tensor in network._inputs
        }
        with cache_file(calibrator) as cache:
            yield {
                "quantize": "int8",
                "calibration": samples(calibrator, inputs, cache, self._logger),
                "calibration_cache": cache,
                "calibration_method": "minmax" if isinstance(calibrator, IInt8MinMaxCalibrator) else "entropy",
            }

    def _profile(self, network: INetworkDefinition, profile: IOptimizationProfile) -> temper.Profile:
        shapes: dict[str, list[Size]] = {name: [*zip(*ends, strict=True)] for name, ends in profile._shapes.items()}
        for tensor in network._inputs:
            if network.has_implicit_batch_dimension:
                shapes[tensor.name] = [(1, self.max_batch_size, self.max_batch_size), *tensor.shape]
            elif tensor.shape != tensor._declared_shape:
                shapes.setdefault(tensor.name, [*tensor.shape])
        return temper.Profile(shapes)

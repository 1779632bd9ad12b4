// Building engines.
#pragma once
#pragma GCC system_header

#include "NvInferNetwork.h"

namespace temper {
namespace tensorrt {
struct ProfileState;
struct TimingCacheState;
struct ConfigState;
struct BuilderState;
}  // namespace tensorrt
}  // namespace temper

namespace nvinfer1 {

TEMPER_TRT_ENUM(BuilderFlag, kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS,
                kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO,
                kREJECT_EMPTY_ALGORITHMS, kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS,
                kBF16, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4,
                kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kFP4, kEDITABLE_TIMING_CACHE,
                kDISTRIBUTIVE_INDEPENDENCE, kWEIGHTLESS = 19, kSTRICT_TYPES = 30, kENABLE_TACTIC_HEURISTIC = 31)
TEMPER_TRT_ENUM(CalibrationAlgoType, kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2,
                kMINMAX_CALIBRATION)
TEMPER_TRT_ENUM(QuantizationFlag, kCALIBRATE_BEFORE_FUSION)
TEMPER_TRT_ENUM(RuntimePlatform, kSAME_AS_BUILD, kWINDOWS_AMD64)
TEMPER_TRT_ENUM(MemoryPoolType, kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM,
                kTACTIC_SHARED_MEMORY)
TEMPER_TRT_ENUM(PreviewFeature, kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10,
                kMULTIDEVICE_RUNTIME_10_16, kFASTER_DYNAMIC_SHAPES_0805 = 30,
                kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = 31)
TEMPER_TRT_ENUM(TilingOptimizationLevel, kNONE, kFAST, kMODERATE, kFULL)

using BuilderFlags = uint32_t;
using QuantizationFlags = uint32_t;

/// The cache that is read may be TensorRT's or Temper's; the one that is written is Temper's.
class IInt8Calibrator : public IVersionedInterface {
 public:
  virtual int32_t getBatchSize() const = 0;
  virtual bool getBatch(void* bindings[], const char* names[], int32_t nbBindings) = 0;
  virtual const void* readCalibrationCache(size_t& length) = 0;
  virtual void writeCalibrationCache(const void* cache, size_t length) = 0;
  virtual CalibrationAlgoType getAlgorithm() = 0;
  /// Temper's own. If so, batches are read even when there is a cache, which then counts only if it is of those.
  virtual bool checksCache() const { return false; }
};

class IInt8EntropyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION; }
};

class IInt8EntropyCalibrator2 : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kENTROPY_CALIBRATION_2; }
};

class IInt8MinMaxCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kMINMAX_CALIBRATION; }
};

/// It is calibrated by Temper's own percentile.
class IInt8LegacyCalibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() override { return CalibrationAlgoType::kLEGACY_CALIBRATION; }
  virtual double getQuantile() const = 0;
  virtual double getRegressionCutoff() const = 0;
  virtual const void* readHistogramCache(size_t& length) = 0;
  virtual void writeHistogramCache(const void* cache, size_t length) = 0;
};

class IProgressMonitor : public IVersionedInterface {
 public:
  virtual void phaseStart(const char* phase, const char* parent, int32_t nbSteps) = 0;
  /// Giving false stops the build.
  virtual bool stepComplete(const char* phase, int32_t step) = 0;
  virtual void phaseFinish(const char* phase) = 0;
};

/// Its builder owns it, and so does each configuration that it is added to.
class TENSORRTAPI IOptimizationProfile : public IReporting, public std::enable_shared_from_this<IOptimizationProfile> {
 public:
  explicit IOptimizationProfile(const IReporting& builder);

  bool setDimensions(const char* input, OptProfileSelector select, const Dims& dims) noexcept;
  Dims getDimensions(const char* input, OptProfileSelector select) const noexcept;
  bool setShapeValues(const char* input, OptProfileSelector select, const int32_t* values, int32_t count) noexcept;
  bool setShapeValuesV2(const char* input, OptProfileSelector select, const int64_t* values, int32_t count) noexcept;
  int32_t getNbShapeValues(const char* input) const noexcept;
  const int32_t* getShapeValues(const char* input, OptProfileSelector select) const noexcept;
  const int64_t* getShapeValuesV2(const char* input, OptProfileSelector select) const noexcept;
  bool isValid() const noexcept;
  TEMPER_TRT_SETTING(float, ExtraMemoryTarget, 1)

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::ProfileState> state;
};

class TENSORRTAPI ITimingCache : public IOwned {
 public:
  explicit ITimingCache(std::shared_ptr<temper::tensorrt::TimingCacheState> shared) : state(std::move(shared)) {}

  IHostMemory* serialize() const noexcept;
  bool combine(const ITimingCache& other, bool ignoreMismatch) noexcept;
  bool reset() noexcept;

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::TimingCacheState> state;
};

class TENSORRTAPI IBuilderConfig : public IReporting {
 public:
  explicit IBuilderConfig(const IReporting& builder);

  /// FP16, BF16, TF32, INT8, the refit flags and DISABLE_TIMING_CACHE count. The others ask for what Temper does
  /// anyway, or allow what it has no use for.
  TEMPER_TRT_FLAGS(BuilderFlag, Flag, 1U << int32_t(BuilderFlag::kTF32))
  /// 0 to 5 allow 0, 5, 15, 40, 120 or 600 seconds for timing tactics.
  TEMPER_TRT_SETTING(int32_t, BuilderOptimizationLevel, 3)
  TEMPER_TRT_SETTING(IInt8Calibrator*, Int8Calibrator, nullptr)
  TEMPER_TRT_SETTING(IProgressMonitor*, ProgressMonitor, nullptr)
  /// There is no DLA, so it needs `kGPU_FALLBACK`.
  TEMPER_TRT_SETTING(DeviceType, DefaultDeviceType, )

  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept;
  const IOptimizationProfile* getCalibrationProfile() noexcept;

  /// What is not one of Temper's gives an empty cache, with a warning.
  ITimingCache* createTimingCache(const void* blob, size_t size) const noexcept;
  bool setTimingCache(const ITimingCache& cache, bool ignoreMismatch) noexcept;
  const ITimingCache* getTimingCache() const noexcept;
  void reset() noexcept;

  // These are kept, and have no effect.
  TEMPER_TRT_FLAGS(QuantizationFlag, QuantizationFlag, 0)
  TEMPER_TRT_SETTING(int32_t, AvgTimingIterations, 1)
  TEMPER_TRT_SETTING(int32_t, MinTimingIterations, 1)
  TEMPER_TRT_SETTING(EngineCapability, EngineCapability, )
  TEMPER_TRT_SETTING(int32_t, DLACore, -1)
  TEMPER_TRT_SETTING(cudaStream_t, ProfileStream, nullptr)
  TEMPER_TRT_SETTING(ProfilingVerbosity, ProfilingVerbosity, )
  TEMPER_TRT_SETTING(TacticSources, TacticSources, 24)
  TEMPER_TRT_SETTING(HardwareCompatibilityLevel, HardwareCompatibilityLevel, )
  TEMPER_TRT_SETTING(RuntimePlatform, RuntimePlatform, )
  TEMPER_TRT_SETTING(int32_t, MaxAuxStreams, -1)
  TEMPER_TRT_SETTING(int32_t, MaxNbTactics, -1)
  TEMPER_TRT_SETTING(TilingOptimizationLevel, TilingOptimizationLevel, )
  TEMPER_TRT_SETTING(int64_t, L2LimitForTiling, -1)
  void setMemoryPoolLimit(MemoryPoolType pool, size_t size) noexcept;
  size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept;
  void setMaxWorkspaceSize(size_t size) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size); }
  size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  void setPreviewFeature(PreviewFeature feature, bool enable) noexcept;
  bool getPreviewFeature(PreviewFeature feature) const noexcept;

  bool canRunOnDLA(const ILayer*) const noexcept { return false; }
  void setDeviceType(const ILayer*, DeviceType) noexcept {}
  void resetDeviceType(const ILayer*) noexcept {}
  DeviceType getDeviceType(const ILayer*) const noexcept { return DeviceType::kGPU; }
  bool isDeviceTypeSet(const ILayer*) const noexcept { return false; }

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::ConfigState> state;
};

class TENSORRTAPI IBuilder : public IReporting {
 public:
  explicit IBuilder(ILogger& logger);

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept;
  IBuilderConfig* createBuilderConfig() noexcept { return new IBuilderConfig(*this); }
  IOptimizationProfile* createOptimizationProfile() noexcept;

  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept;
  bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                      IStreamWriter& writer) noexcept;
  bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept;

  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }
  IPluginRegistry& getPluginRegistry() noexcept { return *nvinfer1::getPluginRegistry(); }
  TEMPER_TRT_SETTING(IGpuAllocator*, GpuAllocator, nullptr)
  /// It is kept, and has no effect.
  TEMPER_TRT_SETTING(int32_t, MaxThreads, 1)
  void reset() noexcept;

  // Of releases before 10. The settings are those of `buildCudaEngine`.
  INetworkDefinition* createNetwork() noexcept;
  void setMaxBatchSize(int32_t size) noexcept;
  int32_t getMaxBatchSize() const noexcept;
  ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept;
  TEMPER_TRT_SETTING(bool, Fp16Mode, false)
  TEMPER_TRT_SETTING(bool, Int8Mode, false)
  TEMPER_TRT_SETTING(bool, Refittable, false)
  TEMPER_TRT_SETTING(IInt8Calibrator*, Int8Calibrator, nullptr)
  void setHalf2Mode(bool mode) noexcept { setFp16Mode(mode); }
  bool getHalf2Mode() const noexcept { return getFp16Mode(); }
  TEMPER_TRT_SETTING(size_t, MaxWorkspaceSize, 0)
  TEMPER_TRT_SETTING(int32_t, MinFindIterations, 1)
  TEMPER_TRT_SETTING(int32_t, AverageFindIterations, 1)
  TEMPER_TRT_SETTING(bool, DebugSync, false)
  TEMPER_TRT_SETTING(bool, StrictTypeConstraints, false)
  TEMPER_TRT_SETTING(DeviceType, DefaultDeviceType, )
  TEMPER_TRT_SETTING(int32_t, DLACore, -1)
  void allowGPUFallback(bool) noexcept {}

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::BuilderState> state;
};

inline IBuilder* createInferBuilder(ILogger& logger) noexcept { return new IBuilder(logger); }

}  // namespace nvinfer1

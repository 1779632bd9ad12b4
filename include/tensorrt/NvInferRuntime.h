// Loading and running engines, by the names of tensors as in release 10 and by the indices of bindings as in 8.
//
// An engine is on the current CUDA device. On a machine without a GPU it runs on the CPU, and addresses are the host's.
#pragma once
#pragma GCC system_header

#include "NvInferRuntimeCommon.h"

namespace temper {
namespace tensorrt {
struct EngineState;
struct ContextState;
struct RefitterState;
struct InspectorState;
}  // namespace tensorrt
}  // namespace temper

namespace nvinfer1 {

TEMPER_TRT_ENUM(EngineCapability, kSTANDARD, kSAFETY, kDLA_STANDALONE, kDEFAULT = 0)
TEMPER_TRT_ENUM(DeviceType, kGPU, kDLA)
TEMPER_TRT_ENUM(WeightsRole, kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY)
TEMPER_TRT_ENUM(TempfileControlFlag, kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES)
TEMPER_TRT_ENUM(OptProfileSelector, kMIN, kOPT, kMAX)
TEMPER_TRT_ENUM(TacticSource, kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS)
TEMPER_TRT_ENUM(ProfilingVerbosity, kLAYER_NAMES_ONLY, kNONE, kDETAILED, kDEFAULT = 0, kVERBOSE = 2)
TEMPER_TRT_ENUM(SerializationFlag, kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT)
TEMPER_TRT_ENUM(ExecutionContextAllocationStrategy, kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED)
TEMPER_TRT_ENUM(EngineStat, kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE)
TEMPER_TRT_ENUM(LayerInformationFormat, kONELINE, kJSON)
TEMPER_TRT_ENUM(HardwareCompatibilityLevel, kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY)

using TacticSources = uint32_t;
using TempfileControlFlags = uint32_t;
using SerializationFlags = uint32_t;

/// A set of `Flag`s, with the accessors that end in `Name`.
#define TEMPER_TRT_FLAGS(Flag, Name, initial)                                                        \
  TEMPER_TRT_SETTING(uint32_t, Name##s, initial)                                                     \
  bool set##Name(Flag flag) noexcept { return set##Name##s(m##Name##s | 1U << int32_t(flag)); }      \
  bool clear##Name(Flag flag) noexcept { return set##Name##s(m##Name##s & ~(1U << int32_t(flag))); } \
  bool get##Name(Flag flag) const noexcept { return (m##Name##s >> int32_t(flag) & 1U) != 0; }

class IExecutionContext;
class IEngineInspector;

/// An engine is always written whole.
class ISerializationConfig : public IOwned {
  TEMPER_TRT_FLAGS(SerializationFlag, Flag, 0)
};

class IRuntimeConfig : public IOwned {
  TEMPER_TRT_SETTING(ExecutionContextAllocationStrategy, ExecutionContextAllocationStrategy, )
};

class TENSORRTAPI ICudaEngine : public IReporting {
 public:
  ICudaEngine(const IReporting& maker, std::shared_ptr<temper::tensorrt::EngineState> state);

  IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept;
  IExecutionContext* createExecutionContext(IRuntimeConfig* config) noexcept {
    return config ? createExecutionContext(config->getExecutionContextAllocationStrategy()) : createExecutionContext();
  }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  IRuntimeConfig* createRuntimeConfig() noexcept { return new IRuntimeConfig; }
  IEngineInspector* createEngineInspector() const noexcept;
  IHostMemory* serialize() const noexcept;
  ISerializationConfig* createSerializationConfig() noexcept { return new ISerializationConfig; }
  IHostMemory* serializeWithConfig(ISerializationConfig&) const noexcept { return serialize(); }

  const char* getName() const noexcept;
  /// Those that are left after fusion.
  int32_t getNbLayers() const noexcept;
  bool isRefittable() const noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  int32_t getMaxBatchSize() const noexcept;
  int64_t getEngineStat(EngineStat stat) const noexcept;
  ProfilingVerbosity getProfilingVerbosity() const noexcept;
  TacticSources getTacticSources() const noexcept;
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept;
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  int32_t getNbAuxStreams() const noexcept { return 0; }

  /// Enough for every profile.
  int64_t getDeviceMemorySizeV2() const noexcept;
  size_t getDeviceMemorySize() const noexcept { return getDeviceMemorySizeV2(); }
  int64_t getDeviceMemorySizeForProfileV2(int32_t) const noexcept { return getDeviceMemorySizeV2(); }
  size_t getDeviceMemorySizeForProfile(int32_t) const noexcept { return getDeviceMemorySizeV2(); }
  size_t getWorkspaceSize() const noexcept { return 0; }
  // Weights stay on the device.
  int64_t getStreamableWeightsSize() const noexcept { return 0; }
  int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }
  bool setWeightStreamingBudgetV2(int64_t budget) noexcept { return budget >= 0; }

  int32_t getNbIOTensors() const noexcept;
  const char* getIOTensorName(int32_t index) const noexcept;
  TensorIOMode getTensorIOMode(const char* name) const noexcept;
  Dims getTensorShape(const char* name) const noexcept;
  DataType getTensorDataType(const char* name) const noexcept;
  bool isShapeInferenceIO(const char* name) const noexcept;
  bool isDebugTensor(const char*) const noexcept { return false; }
  TensorLocation getTensorLocation(const char* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  TensorFormat getTensorFormat(const char* name, int32_t profile = 0) const noexcept;
  const char* getTensorFormatDesc(const char* name, int32_t profile = 0) const noexcept;
  int32_t getTensorVectorizedDim(const char*, int32_t = 0) const noexcept { return -1; }
  int32_t getTensorComponentsPerElement(const char*, int32_t = 0) const noexcept { return 1; }
  int32_t getTensorBytesPerComponent(const char* name, int32_t profile = 0) const noexcept;
  /// It has -1 where the profile sets no range.
  Dims getProfileShape(const char* name, int32_t profile, OptProfileSelector select) const noexcept;
  const int32_t* getProfileTensorValues(const char* name, int32_t profile, OptProfileSelector select) const noexcept;
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile, OptProfileSelector select) const noexcept;

  // Each profile has its own run of bindings.
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  int32_t getBindingIndex(const char* name) const noexcept;
  const char* getBindingName(int32_t binding) const noexcept;
  /// The same without the profile.
  const char* tensorOf(int32_t binding) const noexcept;
  bool bindingIsInput(int32_t binding) const noexcept {
    return getTensorIOMode(tensorOf(binding)) == TensorIOMode::kINPUT;
  }
  Dims getBindingDimensions(int32_t binding) const noexcept { return getTensorShape(tensorOf(binding)); }
  DataType getBindingDataType(int32_t binding) const noexcept { return getTensorDataType(tensorOf(binding)); }
  TensorLocation getLocation(int32_t binding) const noexcept { return getTensorLocation(tensorOf(binding)); }
  TensorFormat getBindingFormat(int32_t binding) const noexcept { return getTensorFormat(tensorOf(binding)); }
  const char* getBindingFormatDesc(int32_t binding) const noexcept { return getTensorFormatDesc(tensorOf(binding)); }
  int32_t getBindingVectorizedDim(int32_t) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t) const noexcept { return 1; }
  int32_t getBindingBytesPerComponent(int32_t binding) const noexcept {
    return getTensorBytesPerComponent(tensorOf(binding));
  }
  bool isShapeBinding(int32_t binding) const noexcept { return isShapeInferenceIO(tensorOf(binding)); }
  bool isExecutionBinding(int32_t binding) const noexcept { return !isShapeBinding(binding); }
  Dims getProfileDimensions(int32_t binding, int32_t profile, OptProfileSelector select) const noexcept {
    return getProfileShape(tensorOf(binding), profile, select);
  }
  const int32_t* getProfileShapeValues(int32_t profile, int32_t binding, OptProfileSelector select) const noexcept {
    return getProfileTensorValues(tensorOf(binding), profile, select);
  }

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::EngineState> state;
};

/// It is for one thread at a time. A run uses whichever profile admits its shapes.
class TENSORRTAPI IExecutionContext : public IReporting {
 public:
  IExecutionContext(const ICudaEngine& engine, ExecutionContextAllocationStrategy strategy);

  const ICudaEngine& getEngine() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  int32_t getOptimizationProfile() const noexcept;
  bool setOptimizationProfile(int32_t profile) noexcept;
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) noexcept { return setOptimizationProfile(profile); }

  bool setInputShape(const char* name, const Dims& dims) noexcept;
  Dims getTensorShape(const char* name) const noexcept;
  Dims getTensorStrides(const char* name) const noexcept;
  bool allInputDimensionsSpecified() const noexcept;
  bool allInputShapesSpecified() const noexcept;
  /// Gives the number of inputs that lack a shape or their values, and names some; or -1 if the shapes do not fit.
  int32_t inferShapes(int32_t nbMaxNames, const char** names) noexcept;

  bool setTensorAddress(const char* name, void* data) noexcept;
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  const void* getTensorAddress(const char* name) const noexcept { return getOutputTensorAddress(name); }
  void* getOutputTensorAddress(const char* name) const noexcept;
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept;
  IOutputAllocator* getOutputAllocator(const char* name) const noexcept;
  int64_t getMaxOutputSize(const char* name) const noexcept;

  void setDeviceMemoryV2(void* memory, int64_t size) noexcept;
  void setDeviceMemory(void* memory) noexcept;
  size_t updateDeviceMemorySizeForShapes() noexcept;

  bool enqueueV3(cudaStream_t stream) noexcept;
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept;
  bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept;
  bool executeV2(void* const* bindings) noexcept;
  bool execute(int32_t batchSize, void* const* bindings) noexcept;

  bool setBindingDimensions(int32_t binding, const Dims& dims) noexcept {
    return setInputShape(getEngine().tensorOf(binding), dims);
  }
  Dims getBindingDimensions(int32_t binding) const noexcept { return getTensorShape(getEngine().tensorOf(binding)); }
  Dims getStrides(int32_t binding) const noexcept { return getTensorStrides(getEngine().tensorOf(binding)); }
  bool setInputShapeBinding(int32_t binding, const int32_t* data) noexcept;
  bool getShapeBinding(int32_t binding, int32_t* data) const noexcept;

  /// After each run it is told the time of each step, as measured once for these shapes on a copy of the inputs.
  TEMPER_TRT_SETTING(IProfiler*, Profiler, nullptr)
  TEMPER_TRT_SETTING(bool, EnqueueEmitsProfile, true)
  bool reportToProfiler() const noexcept;
  /// It is recorded after the whole run.
  TEMPER_TRT_SETTING(cudaEvent_t, InputConsumedEvent, nullptr)
  TEMPER_TRT_SETTING(bool, DebugSync, false)

  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(IGpuAllocator*, TemporaryStorageAllocator, nullptr)
  TEMPER_TRT_SETTING(size_t, PersistentCacheLimit, 0)
  TEMPER_TRT_SETTING(ProfilingVerbosity, NvtxVerbosity, )
  void setAuxStreams(cudaStream_t*, int32_t) noexcept {}

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::ContextState> state;
};

/// A text is valid until the next is asked for.
class TENSORRTAPI IEngineInspector : public IReporting {
 public:
  explicit IEngineInspector(const ICudaEngine& engine);

  const char* getLayerInformation(int32_t layer, LayerInformationFormat format) const noexcept;
  const char* getEngineInformation(LayerInformationFormat format) const noexcept;
  /// It chooses the profile.
  TEMPER_TRT_SETTING(const IExecutionContext*, ExecutionContext, nullptr)

 private:
  std::shared_ptr<temper::tensorrt::InspectorState> mState;
};

/// It changes the engine in place, and its contexts with it. Weights are copied when they are set.
class TENSORRTAPI IRefitter : public IReporting {
 public:
  IRefitter(ICudaEngine& engine, ILogger& logger);

  bool setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept;
  bool setNamedWeights(const char* name, Weights weights, TensorLocation location = TensorLocation::kHOST) noexcept;
  bool unsetNamedWeights(const char* name) noexcept;
  Weights getNamedWeights(const char* name) const noexcept;
  Weights getWeightsPrototype(const char* name) const noexcept;
  TensorLocation getWeightsLocation(const char*) const noexcept { return TensorLocation::kHOST; }
  int32_t getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept;
  int32_t getAllWeights(int32_t size, const char** names) noexcept;
  // None ever is: the engine keeps those that a new one is folded with.
  int32_t getMissing(int32_t, const char**, WeightsRole*) noexcept { return 0; }
  int32_t getMissingWeights(int32_t, const char**) noexcept { return 0; }
  bool refitCudaEngine() noexcept;
  bool refitCudaEngineAsync(cudaStream_t) noexcept { return refitCudaEngine(); }

  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(int32_t, MaxThreads, 1)
  TEMPER_TRT_SETTING(bool, WeightsValidation, true)

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::RefitterState> state;
};

class TENSORRTAPI IRuntime : public IReporting {
 public:
  explicit IRuntime(ILogger& logger);

  ICudaEngine* deserializeCudaEngine(const void* blob, size_t size, IPluginFactory* factory = nullptr) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *nvinfer1::getPluginRegistry(); }
  int32_t getNbDLACores() const noexcept { return 0; }
  TEMPER_TRT_SETTING(IGpuAllocator*, GpuAllocator, nullptr)

  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(int32_t, DLACore, -1)
  TEMPER_TRT_SETTING(int32_t, MaxThreads, 1)
  TEMPER_TRT_SETTING(bool, EngineHostCodeAllowed, false)
  TEMPER_TRT_SETTING(const char*, TemporaryDirectory, nullptr)
  TEMPER_TRT_SETTING(TempfileControlFlags, TempfileControlFlags, 3)
};

inline IRuntime* createInferRuntime(ILogger& logger) noexcept { return new IRuntime(logger); }
inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return new IRefitter(engine, logger);
}

}  // namespace nvinfer1

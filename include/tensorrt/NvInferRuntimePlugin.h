// Users' plugins. They get dense, linear tensors in the memory of the engine's device: without a GPU, the host's.
//
// A network takes a clone of a plugin, and each context has an instance of its own.
#pragma once
#pragma GCC system_header

#include "NvInferPluginBase.h"

namespace temper {
namespace tensorrt {
struct BuiltIn;
}
}  // namespace temper

namespace nvinfer1 {

class IPluginExt;

/// The first generation. It cannot be cloned, so it stays the caller's and must live for as long as it is built or run.
/// Temper never calls it on its way out, `terminate` included: its owner may have gone first.
class IPlugin {
 public:
  virtual ~IPlugin() = default;
  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t nbInputs) = 0;
  virtual void configure(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                         int32_t maxBatchSize) = 0;
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  virtual int32_t enqueue(int32_t batchSize, const void* const* inputs, void** outputs, void* workspace,
                          cudaStream_t stream) = 0;
  virtual size_t getSerializationSize() = 0;
  virtual void serialize(void* buffer) = 0;

  // Not part of the API. They stand in for `dynamic_cast`, since a plugin may be compiled without RTTI.
  virtual IPluginExt* temperExt() { return nullptr; }
  virtual const temper::tensorrt::BuiltIn* temperBuiltIn() const { return nullptr; }
};

class IPluginExt : public IPlugin {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  void configure(const Dims*, int32_t, const Dims*, int32_t, int32_t) override {}
  IPluginExt* temperExt() final { return this; }
};

/// Makes first-generation plugins again when an engine is loaded.
class IPluginFactory {
 public:
  virtual ~IPluginFactory() = default;
  virtual IPlugin* createPlugin(const char* layerName, const void* serialData, size_t serialLength) = 0;
};

/// Its shapes leave out the first axis, which is the batch.
class IPluginV2 {
 public:
  virtual ~IPluginV2() = default;
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual const char* getPluginType() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
  virtual const char* getPluginNamespace() const = 0;

  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, const Dims* inputs, int32_t nbInputs) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;

  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  /// Override this, or the next, which is how it was spelled before release 8.
  virtual int32_t enqueue(int32_t batchSize, const void* const* inputs, void* const* outputs, void* workspace,
                          cudaStream_t stream) {
    return enqueue(batchSize, inputs, const_cast<void**>(outputs), workspace, stream);
  }
  virtual int32_t enqueue(int32_t, const void* const*, void**, void*, cudaStream_t) { return 1; }

  virtual size_t getSerializationSize() const = 0;
  virtual void serialize(void* buffer) const = 0;
  virtual IPluginV2* clone() const = 0;
  virtual void destroy() = 0;

  // Not part of the API.
  virtual PluginVersion temperVersion() const { return PluginVersion::kV2; }
  virtual const temper::tensorrt::BuiltIn* temperBuiltIn() const { return nullptr; }
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, const DataType* inputTypes, int32_t nbInputs) const = 0;
  virtual bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const { return false; }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
  virtual void configurePlugin(const Dims* inputs, int32_t nbInputs, const Dims* outputs, int32_t nbOutputs,
                               const DataType* inputTypes, const DataType* outputTypes, const bool* inputIsBroadcast,
                               const bool* outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
  /// The handles are null, as they are by default since release 10.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
  virtual void detachFromContext() {}
  IPluginV2Ext* clone() const override = 0;
  PluginVersion temperVersion() const override { return PluginVersion::kV2_EXT; }
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat, int32_t) override {}
};

class IPluginV2IOExt : public IPluginV2Ext {
 public:
  virtual void configurePlugin(const PluginTensorDesc* inputs, int32_t nbInputs, const PluginTensorDesc* outputs,
                               int32_t nbOutputs) = 0;
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t nbInputs,
                                         int32_t nbOutputs) const = 0;
  PluginVersion temperVersion() const final { return PluginVersion::kV2_IOEXT; }

 private:
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int32_t) override {}
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
};

/// Its shapes are whole, and may change from run to run.
class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  IPluginV2DynamicExt* clone() const override = 0;
  virtual DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t nbInputs,
                                        IExprBuilder& builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual void configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t nbInputs,
                               const DynamicPluginTensorDesc* outputs, int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(const PluginTensorDesc* inputs, int32_t nbInputs, const PluginTensorDesc* outputs,
                                  int32_t nbOutputs) const = 0;
  virtual int32_t enqueue(const PluginTensorDesc* inputDesc, const PluginTensorDesc* outputDesc,
                          const void* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;
  PluginVersion temperVersion() const final { return PluginVersion::kV2_DYNAMICEXT; }

 protected:
  // Plugins name these in using-declarations.
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) override { return {-1, {}}; }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int32_t) override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  using IPluginV2::enqueue;
};

class IPluginCreator : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V1", 1, 0}; }
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fields) = 0;
  virtual IPluginV2* deserializePlugin(const char* name, const void* serialData, size_t serialLength) = 0;
  virtual void setPluginNamespace(const char* pluginNamespace) = 0;
};

// The third generation is an object with capabilities.

TEMPER_TRT_ENUM(TensorRTPhase, kBUILD, kRUNTIME)
TEMPER_TRT_ENUM(PluginCapabilityType, kCORE, kBUILD, kRUNTIME)

class IPluginCapability : public IVersionedInterface {};

class IPluginResource : public IVersionedInterface {
 public:
  virtual int32_t release() = 0;
  virtual IPluginResource* clone() = 0;
};

class IPluginResourceContext {
 public:
  virtual ~IPluginResourceContext() = default;
  virtual IGpuAllocator* getGpuAllocator() const noexcept { return nullptr; }
  virtual IErrorRecorder* getErrorRecorder() const noexcept { return nullptr; }
};

class IPluginV3 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN", 1, 0}; }
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) = 0;
  virtual IPluginV3* clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const char* getPluginNamespace() const = 0;
};

/// Its tactics are not timed: it runs with the first.
class IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }
  virtual int32_t getNbOutputs() const = 0;
  virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, const DataType* inputTypes,
                                     int32_t nbInputs) const = 0;
  virtual int32_t getOutputShapes(const DimsExprs* inputs, int32_t nbInputs, const DimsExprs* shapeInputs,
                                  int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs,
                                  IExprBuilder& builder) = 0;
  virtual bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t nbInputs,
                                  const DynamicPluginTensorDesc* outputs, int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                                  int32_t) const {
    return 0;
  }
  virtual int32_t getNbTactics() { return 0; }
  virtual int32_t getValidTactics(int32_t*, int32_t) { return 0; }
  virtual const char* getTimingCacheID() { return nullptr; }
  virtual int32_t getFormatCombinationLimit() { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual const char* getMetadataString() { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 2, 0}; }
  virtual int32_t getAliasedInput(int32_t) { return -1; }
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_RUNTIME", 1, 0}; }
  virtual int32_t setTactic(int32_t) { return 0; }
  virtual int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t nbInputs, const PluginTensorDesc* outputs,
                                int32_t nbOutputs) = 0;
  virtual int32_t enqueue(const PluginTensorDesc* inputDesc, const PluginTensorDesc* outputDesc,
                          const void* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) = 0;
  virtual const PluginFieldCollection* getFieldsToSerialize() = 0;
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }
  virtual IPluginV3* createPlugin(const char* name, const PluginFieldCollection* fields, TensorRTPhase phase) = 0;
};

}  // namespace nvinfer1

// Reading a Caffe model into a network, where it is one layer with an implicit batch.
#pragma once
#pragma GCC system_header

#include "NvInfer.h"

namespace temper {
namespace tensorrt {
struct CaffeParserState;
}
}  // namespace temper

namespace nvcaffeparser1 {

class IBlobNameToTensor {
 public:
  /// Null if there is no such blob.
  virtual nvinfer1::ITensor* find(const char* name) const = 0;

 protected:
  virtual ~IBlobNameToTensor() = default;
};

class IBinaryProtoBlob : public nvinfer1::IOwned {
 public:
  virtual const void* getData() = 0;
  virtual nvinfer1::DimsNCHW getDimensions() = 0;
  nvinfer1::DataType getDataType() { return nvinfer1::DataType::kFLOAT; }
};

// A factory owns the plugins that it makes. The weights that it is given live as long as the network.

class IPluginFactory {
 public:
  virtual ~IPluginFactory() = default;
  virtual bool isPlugin(const char* layerName) = 0;
  virtual nvinfer1::IPlugin* createPlugin(const char* layerName, const nvinfer1::Weights* weights,
                                          int32_t nbWeights) = 0;
};

class IPluginFactoryExt : public IPluginFactory {
 public:
  virtual int32_t getVersion() const { return NV_TENSORRT_VERSION; }
  virtual bool isPluginExt(const char* layerName) = 0;
};

class IPluginFactoryV2 {
 public:
  virtual ~IPluginFactoryV2() = default;
  virtual bool isPluginV2(const char* layerName) = 0;
  virtual nvinfer1::IPluginV2* createPlugin(const char* layerName, const nvinfer1::Weights* weights, int32_t nbWeights,
                                            const char* libNamespace = "") = 0;
};

/// Its errors go to the network's logger.
class TENSORRTAPI ICaffeParser : public nvinfer1::IOwned {
 public:
  ICaffeParser();

  /// The result lives as long as the parser. No output is marked. The builder's flags decide the precision.
  const IBlobNameToTensor* parse(const char* deploy, const char* model, nvinfer1::INetworkDefinition& network,
                                 nvinfer1::DataType weightType) noexcept;
  const IBlobNameToTensor* parseBuffers(const void* deploy, size_t deployLength, const void* model, size_t modelLength,
                                        nvinfer1::INetworkDefinition& network, nvinfer1::DataType weightType) noexcept;
  IBinaryProtoBlob* parseBinaryProto(const char* path) noexcept;

  TEMPER_TRT_SETTING(IPluginFactory*, PluginFactory, nullptr)
  TEMPER_TRT_SETTING(IPluginFactoryExt*, PluginFactoryExt, nullptr)
  TEMPER_TRT_SETTING(IPluginFactoryV2*, PluginFactoryV2, nullptr)
  TEMPER_TRT_SETTING(const char*, PluginNamespace, "")
  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(size_t, ProtobufBufferSize, 0)
  TEMPER_TRT_SETTING(nvinfer1::IErrorRecorder*, ErrorRecorder, nullptr)

 private:
  std::shared_ptr<temper::tensorrt::CaffeParserState> mState;
};

inline ICaffeParser* createCaffeParser() noexcept { return new ICaffeParser; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvcaffeparser1

// Reading a UFF model into a network, where it is one layer with an implicit batch.
#pragma once
#pragma GCC system_header

#include "NvInfer.h"

#define UFF_REQUIRED_VERSION_MAJOR 0
#define UFF_REQUIRED_VERSION_MINOR 6
#define UFF_REQUIRED_VERSION_PATCH 9

namespace temper {
namespace tensorrt {
struct UffParserState;
}
}  // namespace temper

namespace nvuffparser {

TEMPER_TRT_ENUM(UffInputOrder, kNCHW, kNHWC, kNC)

/// Its errors go to the network's logger. Plugins are found in the registry.
class TENSORRTAPI IUffParser : public nvinfer1::IOwned {
 public:
  IUffParser();

  /// The order is told from the shape and the channels that the network takes.
  bool registerInput(const char* name, nvinfer1::Dims dims, UffInputOrder order = UffInputOrder::kNCHW) noexcept;
  /// `MarkOutput_0` stands for those that the file marks, and a plugin among those for all of its own.
  bool registerOutput(const char* name) noexcept;
  bool parse(const char* path, nvinfer1::INetworkDefinition& network,
             nvinfer1::DataType weightsType = nvinfer1::DataType::kFLOAT) noexcept;
  bool parseBuffer(const char* buffer, size_t size, nvinfer1::INetworkDefinition& network,
                   nvinfer1::DataType weightsType = nvinfer1::DataType::kFLOAT) noexcept;

  int32_t getUffRequiredVersionMajor() noexcept { return UFF_REQUIRED_VERSION_MAJOR; }
  int32_t getUffRequiredVersionMinor() noexcept { return UFF_REQUIRED_VERSION_MINOR; }
  int32_t getUffRequiredVersionPatch() noexcept { return UFF_REQUIRED_VERSION_PATCH; }
  // These are kept, and have no effect.
  TEMPER_TRT_SETTING(const char*, PluginNamespace, "")
  TEMPER_TRT_SETTING(nvinfer1::IErrorRecorder*, ErrorRecorder, nullptr)

 private:
  std::shared_ptr<temper::tensorrt::UffParserState> mState;
};

inline IUffParser* createUffParser() noexcept { return new IUffParser; }
inline void shutdownProtobufLibrary() noexcept {}

}  // namespace nvuffparser

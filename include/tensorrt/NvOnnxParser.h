// Reading an ONNX model into a network: one layer for each node, under the model's own names.
#pragma once
#pragma GCC system_header

#include <string>
#include <utility>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
#define NV_ONNX_PARSER_VERSION 100

/// The indices of nodes, and whether they are supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace temper {
namespace tensorrt {
struct ParserErrors;
struct OnnxParserState;
}  // namespace tensorrt
}  // namespace temper

namespace nvonnxparser {

using nvinfer1::EnumMax;

TEMPER_TRT_ENUM(ErrorCode, kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE,
                kINVALID_GRAPH, kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR,
                kUNSUPPORTED_NODE_INPUT, kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE,
                kREFIT_FAILED)
TEMPER_TRT_ENUM(OnnxParserFlag, kNATIVE_INSTANCENORM, kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA,
                kREPORT_CAPABILITY_DLA, kENABLE_PLUGIN_OVERRIDE, kADJUST_FOR_DLA)
using OnnxParserFlags = uint32_t;

class IParserError {
 public:
  virtual ErrorCode code() const = 0;
  virtual const char* desc() const = 0;
  /// -1 if the error is not a node's.
  virtual int32_t node() const = 0;
  virtual const char* nodeName() const = 0;
  virtual const char* nodeOperator() const = 0;
  const char* file() const { return ""; }
  int32_t line() const { return 0; }
  const char* func() const { return ""; }
  const char* const* localFunctionStack() const { return nullptr; }
  int32_t localFunctionStackSize() const { return 0; }

 protected:
  virtual ~IParserError() = default;
};

/// Its errors go to the logger too.
class TENSORRTAPI IErrorList : public nvinfer1::IReporting {
 public:
  int32_t getNbErrors() const noexcept;
  const IParserError* getError(int32_t index) const noexcept;
  void clearErrors() noexcept;

 protected:
  explicit IErrorList(nvinfer1::ILogger& logger);
  std::shared_ptr<temper::tensorrt::ParserErrors> mErrors;
};

/// The network keeps the weights, so the parser and the model's bytes may go before the build.
class TENSORRTAPI IParser : public IErrorList {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger);

  /// `path` is where the model came from, for finding its external data.
  bool parse(const void* model, size_t size, const char* path = nullptr) noexcept;
  bool parseFromFile(const char* path, int32_t verbosity) noexcept;
  bool parseWithWeightDescriptors(const void* model, size_t size) noexcept { return parse(model, size); }
  bool supportsOperator(const char* op) const noexcept;
  const nvinfer1::ITensor* getLayerOutputTensor(const char* nodeName, int64_t index) noexcept;
  const char* const* getUsedVCPluginLibraries(int64_t& count) const noexcept {
    count = 0;
    return nullptr;
  }

  /// It parses too. There is one subgraph, of all the nodes that the outputs need, if those are supported.
  bool supportsModelV2(const void* model, size_t size, const char* path = nullptr) noexcept {
    return parse(model, size, path);
  }
  int64_t getNbSubgraphs() noexcept;
  bool isSubgraphSupported(int64_t index) noexcept { return index >= 0 && index < getNbSubgraphs(); }
  int64_t* getSubgraphNodes(int64_t index, int64_t& length) noexcept;
  bool supportsModel(const void* model, size_t size, SubGraphCollection_t& subgraphs, const char* path = nullptr) {
    if (!parse(model, size, path)) return false;
    int64_t length = 0;
    const int64_t* nodes = getSubgraphNodes(0, length);
    subgraphs.emplace_back(std::vector<size_t>(nodes, nodes + length), true);
    return true;
  }

  /// They are kept, and have no effect.
  TEMPER_TRT_FLAGS(OnnxParserFlag, Flag, 1)

 private:
  std::shared_ptr<temper::tensorrt::OnnxParserState> mState;
};

/// It gives the refitter all of a model's weights that the engine has. They take effect at `refitCudaEngine`.
class TENSORRTAPI IParserRefitter : public IErrorList {
 public:
  IParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger);

  bool refitFromBytes(const void* model, size_t size, const char* path = nullptr) noexcept;
  bool refitFromFile(const char* path) noexcept;

 private:
  std::shared_ptr<temper::tensorrt::RefitterState> mRefitter;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  return new IParser(network, logger);
}
inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept {
  return new IParserRefitter(refitter, logger);
}

}  // namespace nvonnxparser

inline int32_t getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }

// A network, defined layer by layer, by parsers, or both.
//
// Release 10 has no implicit batch, and earlier ones have it unless a flag says otherwise. So a network that was made
// without flags gets one when it shows that it is of the older kind: its builder is given a maximum batch size, a Caffe
// or UFF model is parsed into it, or it has a window over an image of three axes.
#pragma once
#pragma GCC system_header

#include "NvInferLayers.h"

namespace temper {
namespace tensorrt {
class Graph;
}
}  // namespace temper

namespace nvinfer1 {

TEMPER_TRT_ENUM(NetworkDefinitionCreationFlag, kEXPLICIT_BATCH, kSTRONGLY_TYPED, kPREFER_JIT_PYTHON_PLUGINS,
                kPREFER_AOT_PYTHON_PLUGINS)
using NetworkDefinitionCreationFlags = uint32_t;

class IBuilder;

class TENSORRTAPI INetworkDefinition : public IReporting {
 public:
  INetworkDefinition(IBuilder& builder, NetworkDefinitionCreationFlags flags);
  ~INetworkDefinition() override;

  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  IBuilder& getBuilder() const noexcept { return *mBuilder; }
  NetworkDefinitionCreationFlags getFlags() const noexcept;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept { return (getFlags() >> int32_t(flag) & 1U) != 0; }
  bool hasImplicitBatchDimension() const noexcept;
  bool hasExplicitPrecision() const noexcept { return false; }

  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  int32_t getNbLayers() const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;

  ITensor* addInput(const char* name, DataType type, const Dims& dims) noexcept;
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  bool markOutputForShapes(ITensor& tensor) noexcept;
  bool unmarkOutputForShapes(ITensor& tensor) noexcept;
  /// For an input that nothing reads.
  void removeTensor(ITensor& tensor) noexcept;
  /// Weights are told by their address. Without a name they are refitted by layer and role.
  bool setWeightsName(Weights weights, const char* name) noexcept;
  // All weights of a refittable engine are.
  bool markWeightsRefittable(const char*) noexcept { return true; }
  bool areWeightsMarkedRefittable(const char*) const noexcept { return true; }

  IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t nbOutputMaps, const Dims& kernelSize, Weights kernel,
                                      Weights bias) noexcept;
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t nbOutputMaps, const Dims& kernelSize, Weights kernel,
                                          Weights bias) noexcept;
  IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, const Dims& windowSize) noexcept;
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, MatrixOperation opA, ITensor& b, MatrixOperation opB) noexcept;
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t nbInputs, const char* equation) noexcept;
  IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp op,
                           bool causal) noexcept;
  IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor& input, ITensor& cosines, ITensor& sines, bool interleaved,
                                            int32_t rotaryEmbeddingDim) noexcept;
  IKVCacheUpdateLayer* addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& writeIndices,
                                        KVCacheMode mode) noexcept;

  IActivationLayer* addActivation(ITensor& input, ActivationType type) noexcept;
  IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slope) noexcept;
  IElementWiseLayer* addElementWise(ITensor& a, ITensor& b, ElementWiseOperation op) noexcept;
  IUnaryLayer* addUnary(ITensor& input, UnaryOperation op) noexcept;
  ISelectLayer* addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept;
  IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept;
  IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t channelAxis) noexcept;
  IIdentityLayer* addIdentity(ITensor& input) noexcept;
  ICastLayer* addCast(ITensor& input, DataType type) noexcept;
  IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType type = DataType::kINT8) noexcept;
  IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType type = DataType::kFLOAT) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize, DataType type,
                                            DataType scaleType) noexcept;

  IReduceLayer* addReduce(ITensor& input, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept;
  ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, CumulativeOperation op, bool exclusive,
                                  bool reverse) noexcept;
  ISoftMaxLayer* addSoftMax(ITensor& input) noexcept;
  IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& bounds) noexcept;
  ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept;
  INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) noexcept;
  INormalizationLayer* addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
    return addNormalization(input, scale, bias, axes);
  }
  ITopKLayer* addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t axes,
                      DataType indicesType = DataType::kINT32) noexcept;
  INonZeroLayer* addNonZero(ITensor& input, DataType indicesType = DataType::kINT32) noexcept;
  INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& maxOutputBoxesPerClass,
                    DataType indicesType = DataType::kINT32) noexcept;

  IConstantLayer* addConstant(const Dims& dims, Weights weights) noexcept;
  IFillLayer* addFill(const Dims& dims, FillOperation op, DataType type = DataType::kFLOAT) noexcept;
  IShapeLayer* addShape(ITensor& input) noexcept;
  IShuffleLayer* addShuffle(ITensor& input) noexcept;
  ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept;
  IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept;
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t nbInputs) noexcept;
  ISliceLayer* addSlice(ITensor& input, const Dims& start, const Dims& size, const Dims& stride) noexcept;
  IPaddingLayer* addPaddingNd(ITensor& input, const Dims& before, const Dims& after) noexcept;
  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept;
  IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept;
  IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept;
  IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept;
  IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& lengths) noexcept;
  IResizeLayer* addResize(ITensor& input) noexcept;
  IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept;

  ILoop* addLoop() noexcept;
  IIfConditional* addIfConditional() noexcept;
  IAssertionLayer* addAssertion(ITensor& condition, const char* message) noexcept;

  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t nbInputs, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t nbInputs, ITensor* const* shapeInputs,
                              int32_t nbShapeInputs, IPluginV3& plugin) noexcept;

  // Of releases before 10.
  IPluginLayer* addPlugin(ITensor* const* inputs, int32_t nbInputs, IPlugin& plugin) noexcept;
  IPluginLayer* addPluginExt(ITensor* const* inputs, int32_t nbInputs, IPluginExt& plugin) noexcept {
    return addPlugin(inputs, nbInputs, plugin);
  }
  IFullyConnectedLayer* addFullyConnected(ITensor& input, int64_t nbOutputs, Weights kernel, Weights bias) noexcept;
  IRNNv2Layer* addRNNv2(ITensor& input, int32_t layerCount, int32_t hiddenSize, int32_t maxSeqLength,
                        RNNOperation op) noexcept;
  IConvolutionLayer* addConvolution(ITensor& input, int64_t maps, DimsHW size, Weights kernel, Weights bias) noexcept {
    return addConvolutionNd(input, maps, size, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int64_t maps, DimsHW size, Weights kernel,
                                        Weights bias) noexcept {
    return addDeconvolutionNd(input, maps, size, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW size) noexcept {
    return addPoolingNd(input, type, size);
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW before, DimsHW after) noexcept {
    return addPaddingNd(input, before, after);
  }
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, bool transposeA, ITensor& b, bool transposeB) noexcept {
    return addMatrixMultiply(a, MatrixOperation(transposeA), b, MatrixOperation(transposeB));
  }

  /// Not part of the API.
  const std::shared_ptr<temper::tensorrt::Graph> graph;

 private:
  IBuilder* mBuilder;
};

}  // namespace nvinfer1

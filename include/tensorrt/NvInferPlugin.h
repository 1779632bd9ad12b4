// The plugins that come with TensorRT. Temper has them built in, as ordinary operators: an object here only holds
// fields, which are copied when it is added to a network. It cannot be enqueued by itself.
#pragma once
#pragma GCC system_header

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

namespace nvinfer1 {

enum class PluginType : int32_t { kFASTERRCNN, kNORMALIZE, kPERMUTE, kPRIORBOX, kSSDDETECTIONOUTPUT, kCONCAT, kPRELU };

namespace plugin {

class INvPlugin : public IPlugin {
 public:
  virtual PluginType getPluginType() const = 0;
  virtual const char* getName() const = 0;
  virtual void destroy() = 0;
};

TENSORRTAPI INvPlugin* createSSDNormalizePlugin(const Weights* scales, bool acrossSpatial, bool channelShared,
                                                float eps);
TENSORRTAPI INvPlugin* createSSDPermutePlugin(Quadruple order);
TENSORRTAPI INvPlugin* createSSDPriorBoxPlugin(PriorBoxParameters parameters);
TENSORRTAPI INvPlugin* createSSDDetectionOutputPlugin(DetectionOutputParameters parameters);
TENSORRTAPI INvPlugin* createConcatPlugin(int32_t axis, bool ignoreBatch);
TENSORRTAPI INvPlugin* createPReLUPlugin(float negSlope);
TENSORRTAPI INvPlugin* createFasterRCNNPlugin(int32_t featureStride, int32_t preNmsTop, int32_t nmsMaxOut,
                                              float iouThreshold, float minBoxSize, float spatialScale, DimsHW pooling,
                                              Weights anchorRatios, Weights anchorScales);

// For factories that load engines. No engine asks for these, since it has them built in.
TENSORRTAPI INvPlugin* createSSDNormalizePlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createSSDPermutePlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createSSDPriorBoxPlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createSSDDetectionOutputPlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createConcatPlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createPReLUPlugin(const void* data, size_t length);
TENSORRTAPI INvPlugin* createFasterRCNNPlugin(const void* data, size_t length);

}  // namespace plugin
}  // namespace nvinfer1

extern "C" {

/// There is nothing to do.
TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* libNamespace);

TENSORRTAPI nvinfer1::IPluginV2* createNormalizePlugin(const nvinfer1::Weights* scales, bool acrossSpatial,
                                                       bool channelShared, float eps);
TENSORRTAPI nvinfer1::IPluginV2* createPriorBoxPlugin(nvinfer1::plugin::PriorBoxParameters parameters);
TENSORRTAPI nvinfer1::IPluginV2* createNMSPlugin(nvinfer1::plugin::DetectionOutputParameters parameters);
TENSORRTAPI nvinfer1::IPluginV2* createBatchedNMSPlugin(nvinfer1::plugin::NMSParameters parameters);
TENSORRTAPI nvinfer1::IPluginV2* createLReLUPlugin(float negSlope);
TENSORRTAPI nvinfer1::IPluginV2* createRPNROIPlugin(int32_t featureStride, int32_t preNmsTop, int32_t nmsMaxOut,
                                                    float iouThreshold, float minBoxSize, float spatialScale,
                                                    nvinfer1::DimsHW pooling, nvinfer1::Weights anchorRatios,
                                                    nvinfer1::Weights anchorScales);
}

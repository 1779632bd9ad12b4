#include "tensorrt/plugins/built_in.h"

#include <mutex>

#include "NvInferPlugin.h"
#include "support/tensors.h"
#include "tensorrt/plugins/bridge.h"

namespace temper::tensorrt {
namespace {

using Reals = std::vector<double>;

/// What an object with a kernel would have to say is left empty: a network only reads `temperBuiltIn`.
class BuiltInV2 final : public IPluginV2 {
 public:
  explicit BuiltInV2(BuiltIn plugin) : plugin_(std::move(plugin)) {}

  const BuiltIn* temperBuiltIn() const override { return &plugin_; }
  const char* getPluginType() const override { return plugin_.type.c_str(); }
  const char* getPluginVersion() const override { return plugin_.version.c_str(); }
  void setPluginNamespace(const char* space) override { space_ = optional_text(space); }
  const char* getPluginNamespace() const override { return space_.c_str(); }
  IPluginV2* clone() const override { return new BuiltInV2(*this); }
  void destroy() override { delete this; }

  int32_t getNbOutputs() const override { return -1; }
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) override { return kNoDims; }
  bool supportsFormat(DataType, PluginFormat format) const override { return format == TensorFormat::kLINEAR; }
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat, int32_t) override {}
  int32_t initialize() override { return 0; }
  void terminate() override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  size_t getSerializationSize() const override { return 0; }
  void serialize(void*) const override {}

 private:
  BuiltIn plugin_;
  std::string space_;
};

class BuiltInV1 final : public plugin::INvPlugin {
 public:
  BuiltInV1(PluginType type, BuiltIn plugin) : type_(type), plugin_(std::move(plugin)) {}

  const BuiltIn* temperBuiltIn() const override { return &plugin_; }
  PluginType getPluginType() const override { return type_; }
  const char* getName() const override { return plugin_.type.c_str(); }
  void destroy() override { delete this; }

  int32_t getNbOutputs() const override { return -1; }
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) override { return kNoDims; }
  void configure(const Dims*, int32_t, const Dims*, int32_t, int32_t) override {}
  int32_t initialize() override { return 0; }
  void terminate() override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t, const void* const*, void**, void*, cudaStream_t) override { return 1; }
  size_t getSerializationSize() override { return 0; }
  void serialize(void*) override {}

 private:
  PluginType type_;
  BuiltIn plugin_;
};

class BuiltInCreator final : public IPluginCreator {
 public:
  explicit BuiltInCreator(const std::pair<std::string, std::string>& named) : plugin_{named.first, named.second} {}

  const char* getPluginName() const override { return plugin_.type.c_str(); }
  const char* getPluginVersion() const override { return plugin_.version.c_str(); }
  const char* getPluginNamespace() const override { return ""; }
  void setPluginNamespace(const char*) override {}
  const PluginFieldCollection* getFieldNames() override { return &no_fields_; }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) override { return nullptr; }

  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) override {
    return attempt<IPluginV2*>({nullptr, nullptr}, nullptr, [&] {
      return make_built_in({plugin_.type, plugin_.version, FieldList(fields).attributes()});
    });
  }

 private:
  BuiltIn plugin_;
  PluginFieldCollection no_fields_;
};

Reals reals_in(const float* values, int count) {
  return values != nullptr && count > 0 ? Reals(values, values + count) : Reals();
}
Reals reals_in(const Weights& weights) { return to_doubles(tensor_of(weights, {weights.count}, "a list")); }

BuiltIn normalize(const Weights* scales, bool across_positions, bool is_shared, float epsilon) {
  if (scales == nullptr) fail(Code::kInvalidArgument, "the scales are null");
  return {"Normalize_TRT",
          "1",
          {{"weights", reals_in(*scales)},
           {"acrossSpatial", across_positions},
           {"channelShared", is_shared},
           {"eps", epsilon}}};
}

BuiltIn prior_box(const plugin::PriorBoxParameters& p) {
  return {"PriorBox_TRT",
          "1",
          {{"minSize", reals_in(p.minSize, p.numMinSize)},
           {"maxSize", reals_in(p.maxSize, p.numMaxSize)},
           {"aspectRatios", reals_in(p.aspectRatios, p.numAspectRatios)},
           {"flip", p.flip},
           {"clip", p.clip},
           {"variance", reals_in(p.variance, 4)},
           {"imgH", p.imgH},
           {"imgW", p.imgW},
           {"stepH", p.stepH},
           {"stepW", p.stepW},
           {"offset", p.offset}}};
}

BuiltIn detection_output(const plugin::DetectionOutputParameters& p) {
  const Sizes order(p.inputOrder, p.inputOrder + 3);
  const bool is_early = order == Sizes(3, 0);  // Its boxes were always normalised.
  return {"NMS_TRT",
          "1",
          {{"shareLocation", p.shareLocation},
           {"varianceEncodedInTarget", p.varianceEncodedInTarget},
           {"backgroundLabelId", p.backgroundLabelId},
           {"numClasses", p.numClasses},
           {"topK", p.topK},
           {"keepTopK", p.keepTopK},
           {"confidenceThreshold", p.confidenceThreshold},
           {"nmsThreshold", p.nmsThreshold},
           {"codeType", static_cast<int>(p.codeType)},
           {"inputOrder", is_early ? Sizes{0, 1, 2} : order},
           {"confSigmoid", p.confSigmoid},
           {"isNormalized", is_early || p.isNormalized},
           {"isBatchAgnostic", p.isBatchAgnostic}}};
}

BuiltIn proposals(int stride, int top_k, int keep_top_k, float iou, float min_size, float scale, DimsHW pooling,
                  Weights ratios, Weights scales) {
  return {"RPROI_TRT",
          "1",
          {{"featureStride", stride},
           {"preNmsTop", top_k},
           {"nmsMaxOut", keep_top_k},
           {"iouThreshold", iou},
           {"minBoxSize", min_size},
           {"spatialScale", scale},
           {"poolingH", pooling.h()},
           {"poolingW", pooling.w()},
           {"anchorsRatios", reals_in(ratios)},
           {"anchorsScales", reals_in(scales)}}};
}

BuiltIn leaky_relu(float slope) { return {"LReLU_TRT", "1", {{"negSlope", slope}}}; }

plugin::INvPlugin* first_generation(PluginType type, const std::function<BuiltIn()>& make) {
  return attempt<plugin::INvPlugin*>({nullptr, nullptr}, nullptr, [&] { return new BuiltInV1(type, make()); });
}

plugin::INvPlugin* placeholder(PluginType type) { return new BuiltInV1(type, {}); }

IPluginV2* second_generation(const std::function<BuiltIn()>& make) {
  return attempt<IPluginV2*>({nullptr, nullptr}, nullptr, [&] { return make_built_in(make()); });
}

}  // namespace

IPluginV2* make_built_in(BuiltIn plugin) { return new BuiltInV2(std::move(plugin)); }

std::vector<IPluginCreator*> built_in_creators() {
  static std::mutex mutex;
  static auto* const known = new std::map<std::pair<std::string, std::string>, BuiltInCreator>;
  const std::lock_guard lock(mutex);
  std::vector<IPluginCreator*> creators;
  for (const auto& named : Network::plugins())
    if (named.first != kBridgeName && !is_published(named.first, named.second))
      creators.push_back(&known->try_emplace(named, named).first->second);
  return creators;
}

}  // namespace temper::tensorrt

namespace nvinfer1::plugin {

INvPlugin* createSSDNormalizePlugin(const Weights* scales, bool acrossSpatial, bool channelShared, float eps) {
  return first_generation(PluginType::kNORMALIZE, [&] { return normalize(scales, acrossSpatial, channelShared, eps); });
}

INvPlugin* createSSDPermutePlugin(Quadruple order) {
  return first_generation(PluginType::kPERMUTE,
                          [&] { return BuiltIn{"Transpose", "", {{"perm", Sizes(order.data, order.data + 4)}}}; });
}

INvPlugin* createSSDPriorBoxPlugin(PriorBoxParameters parameters) {
  return first_generation(PluginType::kPRIORBOX, [&] { return prior_box(parameters); });
}

INvPlugin* createSSDDetectionOutputPlugin(DetectionOutputParameters parameters) {
  return first_generation(PluginType::kSSDDETECTIONOUTPUT, [&] { return detection_output(parameters); });
}

INvPlugin* createConcatPlugin(int32_t axis, bool) {
  return first_generation(PluginType::kCONCAT, [&] { return BuiltIn{"Concat", "", {{"axis", axis}}}; });
}

INvPlugin* createPReLUPlugin(float negSlope) {
  return first_generation(PluginType::kPRELU, [&] { return leaky_relu(negSlope); });
}

INvPlugin* createFasterRCNNPlugin(int32_t stride, int32_t preNmsTop, int32_t nmsMaxOut, float iou, float minBoxSize,
                                  float scale, DimsHW pooling, Weights ratios, Weights scales) {
  return first_generation(PluginType::kFASTERRCNN, [&] {
    return proposals(stride, preNmsTop, nmsMaxOut, iou, minBoxSize, scale, pooling, ratios, scales);
  });
}

INvPlugin* createSSDNormalizePlugin(const void*, size_t) { return placeholder(PluginType::kNORMALIZE); }
INvPlugin* createSSDPermutePlugin(const void*, size_t) { return placeholder(PluginType::kPERMUTE); }
INvPlugin* createSSDPriorBoxPlugin(const void*, size_t) { return placeholder(PluginType::kPRIORBOX); }
INvPlugin* createSSDDetectionOutputPlugin(const void*, size_t) { return placeholder(PluginType::kSSDDETECTIONOUTPUT); }
INvPlugin* createConcatPlugin(const void*, size_t) { return placeholder(PluginType::kCONCAT); }
INvPlugin* createPReLUPlugin(const void*, size_t) { return placeholder(PluginType::kPRELU); }
INvPlugin* createFasterRCNNPlugin(const void*, size_t) { return placeholder(PluginType::kFASTERRCNN); }

}  // namespace nvinfer1::plugin

// These have C linkage, so they are the ones that the header declares outside any namespace.
namespace temper::tensorrt {
extern "C" {

TENSORRTAPI bool initLibNvInferPlugins(void*, const char*) { return true; }

TENSORRTAPI IPluginV2* createNormalizePlugin(const Weights* scales, bool acrossSpatial, bool channelShared, float eps) {
  return second_generation([&] { return normalize(scales, acrossSpatial, channelShared, eps); });
}

TENSORRTAPI IPluginV2* createPriorBoxPlugin(plugin::PriorBoxParameters parameters) {
  return second_generation([&] { return prior_box(parameters); });
}

TENSORRTAPI IPluginV2* createNMSPlugin(plugin::DetectionOutputParameters parameters) {
  return second_generation([&] { return detection_output(parameters); });
}

TENSORRTAPI IPluginV2* createBatchedNMSPlugin(plugin::NMSParameters p) {
  return second_generation([&] {
    return BuiltIn{"BatchedNMS_TRT",
                   "1",
                   {{"shareLocation", p.shareLocation},
                    {"backgroundLabelId", p.backgroundLabelId},
                    {"numClasses", p.numClasses},
                    {"topK", p.topK},
                    {"keepTopK", p.keepTopK},
                    {"scoreThreshold", p.scoreThreshold},
                    {"iouThreshold", p.iouThreshold},
                    {"isNormalized", p.isNormalized}}};
  });
}

TENSORRTAPI IPluginV2* createLReLUPlugin(float negSlope) {
  return second_generation([&] { return leaky_relu(negSlope); });
}

TENSORRTAPI IPluginV2* createRPNROIPlugin(int32_t stride, int32_t preNmsTop, int32_t nmsMaxOut, float iou,
                                          float minBoxSize, float scale, DimsHW pooling, Weights ratios,
                                          Weights scales) {
  return second_generation(
      [&] { return proposals(stride, preNmsTop, nmsMaxOut, iou, minBoxSize, scale, pooling, ratios, scales); });
}
}
}  // namespace temper::tensorrt

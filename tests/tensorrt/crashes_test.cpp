// Four of the five crashes that TensorRT's users reported, in the API of their day. The fifth is Python's.
#include <cmath>
#include <cstring>

#include "NvCaffeParser.h"
#include "NvInferPlugin.h"
#include "NvOnnxParser.h"
#include "temper/network.h"
#include "tensorrt/session.h"

namespace tensorrt_test {
namespace {

using Crashes = Session;
using testing::FloatNear;
using testing::Pointwise;

/// A custom layer of the first generation, which takes the softmax of each pair of elements.
class PairSoftmax final : public IPlugin {
 public:
  PairSoftmax() = default;
  PairSoftmax(const void* data, size_t length) { std::memcpy(&size_, data, length); }

  int getNbOutputs() const override { return 1; }
  Dims getOutputDimensions(int, const Dims* inputs, int) override { return inputs[0]; }
  void configure(const Dims* inputs, int, const Dims*, int, int) override {
    size_ = 1;
    for (const int64_t size : sizes(inputs[0])) size_ *= size;
  }
  int initialize() override { return 0; }
  void terminate() override {}
  size_t getWorkspaceSize(int) const override { return 0; }
  size_t getSerializationSize() override { return sizeof size_; }
  void serialize(void* buffer) override { std::memcpy(buffer, &size_, sizeof size_); }
  int enqueue(int batch, const void* const* inputs, void** outputs, void*, cudaStream_t) override {
    const auto* const x = static_cast<const float*>(inputs[0]);
    for (int64_t i = 0; i < batch * size_; ++i)
      static_cast<float*>(outputs[0])[i] = 1 / (1 + std::exp(x[i ^ 1] - x[i]));
    return 0;
  }

 private:
  int64_t size_ = 0;
};

/// It owns its plugins, and is used for parsing and then for loading.
class SsdFactory final : public IPluginFactory, public nvcaffeparser1::IPluginFactory {
 public:
  explicit SsdFactory(int classes = 2) : classes_(classes) {}
  ~SsdFactory() override { destroyPlugin(); }

  bool isPlugin(const char* name) override { return name != std::string("relu"); }

  IPlugin* createPlugin(const char* given, const Weights* weights, int) override {
    const std::string name = given;
    float size = 4;
    if (name == "softmax") return custom_.emplace_back(std::make_unique<PairSoftmax>()).get();
    if (name == "norm") return keep(plugin::createSSDNormalizePlugin(weights, false, false, 1e-10F));
    if (name == "permute") return keep(plugin::createSSDPermutePlugin({{0, 2, 3, 1}}));
    if (name == "priors")
      return keep(plugin::createSSDPriorBoxPlugin(
          {&size, nullptr, nullptr, 1, 0, 0, true, false, {.1F, .1F, .2F, .2F}, 8, 16, 8, 8, .5F}));
    return keep(plugin::createSSDDetectionOutputPlugin(
        {true, false, 0, classes_, 2, 2, .3F, .45F, plugin::CodeTypeSSD::CENTER_SIZE}));
  }

  IPlugin* createPlugin(const char*, const void* data, size_t length) override {
    return custom_.emplace_back(std::make_unique<PairSoftmax>(data, length)).get();
  }

  void destroyPlugin() {
    for (plugin::INvPlugin* each : std::exchange(built_in_, {})) each->destroy();
    custom_.clear();
  }

 private:
  IPlugin* keep(plugin::INvPlugin* made) { return built_in_.emplace_back(made); }

  int classes_;
  std::vector<plugin::INvPlugin*> built_in_;
  std::vector<Owned<PairSoftmax>> custom_;
};

// Two cells with one prior each. The offsets are ReLU(-x) = 0, so the boxes are the priors.
constexpr std::string_view kSsd = R"(
  input: "data" input_shape { dim: 1 dim: 2 dim: 1 dim: 2 }
  input: "offsets" input_shape { dim: 1 dim: 8 dim: 1 dim: 1 }
  layer { name: "relu" type: "ReLU" bottom: "offsets" top: "loc" }
  layer { name: "norm" type: "Normalize" bottom: "data" top: "norm" norm_param { across_spatial: false channel_shared: false }
          blobs { shape { dim: 2 } data: 5 data: 5 } }
  layer { name: "permute" type: "IPlugin" bottom: "norm" top: "logits" }
  layer { name: "softmax" type: "IPlugin" bottom: "logits" top: "conf" }
  layer { name: "priors" type: "IPlugin" bottom: "norm" bottom: "data" top: "priors" }
  layer { name: "detect" type: "IPlugin" bottom: "loc" bottom: "conf" bottom: "priors" top: "found" top: "count" })";

const nvcaffeparser1::IBlobNameToTensor* parse_ssd(nvcaffeparser1::ICaffeParser& parser, INetworkDefinition& network) {
  return parser.parseBuffers(kSsd.data(), kSsd.size(), nullptr, 0, network, DataType::kFLOAT);
}

TEST_F(Crashes, ACaffeSsdWhoseFactoryDestroysItsPlugins) {
  SsdFactory factory;
  INetworkDefinition* const definition = builder->createNetwork();
  nvcaffeparser1::ICaffeParser* const parser = nvcaffeparser1::createCaffeParser();
  parser->setPluginFactory(&factory);
  const nvcaffeparser1::IBlobNameToTensor* const blobs = parse_ssd(*parser, *definition);
  ASSERT_NE(blobs, nullptr) << logger.errors;
  definition->markOutput(*blobs->find("found"));
  builder->setMaxBatchSize(2);
  ICudaEngine* const built = builder->buildCudaEngine(*definition);
  ASSERT_NE(built, nullptr) << logger.errors;
  factory.destroyPlugin();
  IHostMemory* const plan = built->serialize();
  definition->destroy();
  parser->destroy();
  built->destroy();

  EXPECT_EQ(runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr), nullptr);
  EXPECT_THAT(logger.errors,
              HasSubstr("layer \"softmax\" is an IPlugin, so the engine must be deserialised with a plugin factory"));
  ICudaEngine* const engine = runtime->deserializeCudaEngine(plan->data(), plan->size(), &factory);
  plan->destroy();
  IExecutionContext* const context = engine->createExecutionContext();
  Floats image = {6, 4, 8, 3};  // The cells are (6, 8) and (4, 3), whose logits become (3, 4) and (4, 3).
  Floats offsets(8, -1);
  Floats found(14);
  void* buffers[3];
  buffers[engine->getBindingIndex("data")] = image.data();
  buffers[engine->getBindingIndex("offsets")] = offsets.data();
  buffers[engine->getBindingIndex("found")] = found.data();
  ASSERT_TRUE(context->enqueue(1, buffers, nullptr, nullptr)) << logger.errors;
  factory.destroyPlugin();
  engine->destroy();
  context->destroy();
  const Floats best = {0, 1, 1 / (1 + std::exp(-1.F)), 2.F / 16, 2.F / 8, 6.F / 16, 6.F / 8};
  EXPECT_THAT(Floats(found.begin(), found.begin() + 7), Pointwise(FloatNear(1e-5), best));
  EXPECT_EQ(found[8], -1);  // The other cell's score is 0.27.
}

TEST_F(Crashes, NmsWithAWrongClassCount) {
  SsdFactory factory(91);
  const Owned<nvcaffeparser1::ICaffeParser> parser(nvcaffeparser1::createCaffeParser());
  parser->setPluginFactory(&factory);
  EXPECT_EQ(parse_ssd(*parser, *network), nullptr);
  EXPECT_THAT(logger.errors, HasSubstr("numClasses is 91, but the tensors imply 2 classes"));

  logger.errors.clear();
  builder->setMaxBatchSize(1);
  ITensor* const inputs[] = {network->addInput("loc", DataType::kFLOAT, DimsCHW(8, 1, 1)),
                             network->addInput("conf", DataType::kFLOAT, DimsCHW(10, 1, 1)),
                             network->addInput("priors", DataType::kFLOAT, DimsCHW(2, 8, 1))};
  IPluginV2* const nms =
      createNMSPlugin({true, false, 0, 91, 2, 2, .3F, .45F, plugin::CodeTypeSSD::TF_CENTER, {0, 1, 2}, true, true});
  EXPECT_EQ(network->addPluginV2(inputs, 3, *nms), nullptr);
  nms->destroy();
  EXPECT_THAT(logger.errors, HasSubstr("numClasses is 91, but the tensors imply 5 classes"));
}

TEST_F(Crashes, AnOnnxUpsampleThroughDeserializeCudaEngine) {
  temper::Network source(7);
  source.mark_output(source.add("Upsample", {source.input("x", temper::DType::kF32, {1, 1, 1, 2})},
                                {{"scales", std::vector<double>{1, 1, 2, 2}}}));
  const std::vector<std::byte> model = source.serialize();
  INetworkDefinition* const definition = builder->createNetwork();
  nvonnxparser::IParser* const parser = nvonnxparser::createParser(*definition, logger);
  ASSERT_TRUE(parser->parse(model.data(), model.size())) << logger.errors;
  builder->setMaxBatchSize(1);
  ICudaEngine* const built = builder->buildCudaEngine(*definition);
  parser->destroy();
  IHostMemory* const plan = built->serialize();
  built->destroy();
  definition->destroy();
  const Owned<ICudaEngine> engine(runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr));
  plan->destroy();
  ASSERT_NE(engine, nullptr) << logger.errors;
  EXPECT_THAT(run(*Owned<IExecutionContext>(engine->createExecutionContext()), {1, 2}, 8),
              ElementsAre(1, 1, 2, 2, 1, 1, 2, 2));
}

TEST_F(Crashes, AnEnginePastTwoGibibytesWithACustomLayer) {
  constexpr int64_t kRows = (1 << 28) + 8;
  SsdFactory factory;
  Owned<IHostMemory> plan;
  {
    const std::unique_ptr<float, decltype(&std::free)> table(static_cast<float*>(std::calloc(2 * kRows, sizeof(float))),
                                                             std::free);
    table.get()[2 * kRows - 1] = std::log(3.F);
    PairSoftmax custom;
    network.reset(builder->createNetwork());
    ITensor* const row = network->addInput("row", DataType::kINT32, Dims{1, {1}});
    ITensor* const rows =
        network->addConstant(Dims2(kRows, 2), {DataType::kFLOAT, table.get(), 2 * kRows})->getOutput(0);
    ITensor* const pair = network->addGather(*rows, *row, 0)->getOutput(0);
    finish(network->addPlugin(&pair, 1, custom)->getOutput(0));
    plan.reset(builder->buildSerializedNetwork(*network, *config));
  }
  ASSERT_NE(plan, nullptr) << logger.errors;
  EXPECT_GT(plan->size(), size_t{1} << 31U);
  const Owned<ICudaEngine> engine(runtime->deserializeCudaEngine(plan->data(), plan->size(), &factory));
  ASSERT_NE(engine, nullptr) << logger.errors;
  int32_t last = kRows - 1;
  Floats y(2);
  void* const bindings[] = {&last, y.data()};
  ASSERT_TRUE(Owned<IExecutionContext>(engine->createExecutionContext())->execute(1, bindings)) << logger.errors;
  EXPECT_THAT(y, Pointwise(FloatNear(1e-6), Floats{.25F, .75F}));
}

}  // namespace
}  // namespace tensorrt_test

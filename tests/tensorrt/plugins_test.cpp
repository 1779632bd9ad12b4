#include "tensorrt/plugins/plugins.h"

#include "NvOnnxParser.h"
#include "temper/network.h"
#include "tensorrt/session.h"

namespace tensorrt_test {
namespace {

class Plugins : public Session {
 protected:
  void TearDown() override {
    network.reset();
    EXPECT_EQ(live_plugins(), 0);
    EXPECT_EQ(initialized_plugins(), 0);
  }

  ITensor* add_scale(const char* type, ITensor* x, float factor) {
    const PluginField field("factor", &factor, PluginFieldType::kFLOAT32, 1);
    const PluginFieldCollection fields{1, &field};
    IPluginV2* const plugin = getPluginRegistry()->getPluginCreator(type, "1")->createPlugin("scale", &fields);
    ILayer* const layer = network->addPluginV2(&x, 1, *plugin);
    plugin->destroy();
    return layer->getOutput(0);
  }

  /// Of x: f32[n, 2]. A parser tells Temper of the creators.
  std::vector<std::byte> model_with(const char* type) {
    Owned<nvonnxparser::IParser>(nvonnxparser::createParser(*network, logger))->supportsOperator(type);
    temper::Network model;
    model.mark_output(model.add(type, {model.input("x", temper::DType::kF32, {"n", 2})}, {{"factor", 3.0}}, "y"));
    return model.serialize();
  }
};

TEST_F(Plugins, OfEachKindWithAnImplicitBatchRunBeforeAndAfterSerialising) {
  builder->setMaxBatchSize(3);
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims3(2, 1, 1));
  for (const auto& [type, factor] : {std::pair("PlainScale", 2.F), {"ExtScale", 3.F}, {"IoScale", 5.F}})
    x = add_scale(type, x, factor);
  EXPECT_THAT(sizes(x->getDimensions()), ElementsAre(2, 1, 1));
  finish(x);
  for (const Owned<ICudaEngine>& engine :
       {Owned<ICudaEngine>(builder->buildEngineWithConfig(*network, *config)), build_and_load()}) {
    ASSERT_NE(engine, nullptr) << logger.errors;
    const Owned<IExecutionContext> context(engine->createExecutionContext());
    EXPECT_THAT(run(*context, {1, 2}, 2), ElementsAre(30, 60));
    EXPECT_THAT(run(*context, {1, 2, 3, 4, 5, 6}, 6, 3), ElementsAre(30, 60, 90, 120, 150, 180));
  }
}

TEST_F(Plugins, FollowShapesThatChangeAndGetTheTypesThatTheyAccept) {
  ITensor* const x = network->addInput("x", DataType::kFLOAT, Dims2(-1, 2));
  finish(add_scale("HalfScale", add_scale("IoScale", x, 2), 3));
  add_profile("x", Dims2(1, 2), Dims2(4, 2));
  config->setFlag(BuilderFlag::kFP16);
  const Owned<IExecutionContext> context(build_and_load()->createExecutionContext());
  ASSERT_TRUE(context->setInputShape("x", Dims2(1, 2)));
  EXPECT_THAT(run(*context, {1, 2}, 2), ElementsAre(6, 12));
  ASSERT_TRUE(context->setInputShape("x", Dims2(3, 2)));
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(2, 2));
  EXPECT_THAT(run(*context, {1, 2, 3, 4, 5, 6}, 4), ElementsAre(6, 12, 18, 24));
}

TEST_F(Plugins, OfTheThirdGenerationHaveShapeInputsAndSizeTensors) {
  const float least = 2;
  const int32_t most = 3;
  const PluginField field("factor", &least, PluginFieldType::kFLOAT32, 1);
  const PluginFieldCollection fields{1, &field};
  auto* const creator = static_cast<IPluginCreatorV3One*>(getPluginRegistry()->getCreator("Above", "1"));
  const Owned<IPluginV3> plugin(creator->createPlugin("above", &fields, TensorRTPhase::kBUILD));
  ITensor* const x = network->addInput("x", DataType::kFLOAT, Dims{1, {5}});
  ITensor* const limit = network->addConstant(Dims{1, {1}}, {DataType::kINT32, &most, 1})->getOutput(0);
  finish(network->addPluginV3(&x, 1, &limit, 1, *plugin)->getOutput(0));
  const Owned<IExecutionContext> context(build_and_load()->createExecutionContext());
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(-1));
  EXPECT_THAT(run(*context, {5, 1, 2, 3, 0}, 3), ElementsAre(5, 3, 0));
  EXPECT_THAT(sizes(context->getTensorShape("y")), ElementsAre(2));
  EXPECT_THAT(run(*context, {9, 8, 7, 6, 5}, 3), ElementsAre(9, 8, 7));
}

TEST_F(Plugins, AreFoundByTheParser) {
  const std::vector<std::byte> model = model_with("HalfScale");
  ASSERT_TRUE(
      Owned<nvonnxparser::IParser>(nvonnxparser::createParser(*network, logger))->parse(model.data(), model.size()));
  ASSERT_EQ(network->getLayer(0)->getType(), LayerType::kPLUGIN_V2);
  EXPECT_STREQ(static_cast<IPluginV2Layer*>(network->getLayer(0))->getPlugin().getPluginType(), "HalfScale");
  network->getInput(0)->setDimensions(Dims2(2, 2));
  EXPECT_THAT(run(*Owned<IExecutionContext>(build_and_load()->createExecutionContext()), {1, 2, 3, 4}, 2),
              ElementsAre(3, 6));
}

TEST_F(Plugins, AreFoundByTempersOwnImporter) {
  Floats x = {1, 2, 3, 4};
  const temper::Engine engine =
      temper::build(model_with("ExtScale"), {.time_budget_seconds = 0, .use_timing_cache = false});
  const temper::Tensor y = engine.run({{"x", temper::Tensor::view(temper::DType::kF32, {2, 2}, x.data())}}).at("y");
  EXPECT_THAT(Floats(y.elements<float>().begin(), y.elements<float>().end()), ElementsAre(3, 6, 9, 12));
}

TEST_F(Plugins, ThatFailOrAreMissingAreNamed) {
  finish(add_scale("IoScale", network->addInput("x", DataType::kFLOAT, Dims2(1, 1)), 13));
  float value = 0;
  float result = 0;
  void* const bindings[] = {&value, &result};
  EXPECT_FALSE(Owned<IExecutionContext>(build_and_load()->createExecutionContext())->executeV2(bindings));
  EXPECT_THAT(logger.errors, HasSubstr("\"IoScale\": its enqueue returned 7"));

  IPluginCreator& creator = *getPluginRegistry()->getPluginCreator("IoScale", "1");
  ASSERT_TRUE(getPluginRegistry()->deregisterCreator(creator));
  EXPECT_EQ(build_and_load(), nullptr);
  EXPECT_THAT(logger.errors, HasSubstr("needs the plugin \"IoScale\" in version \"1\", which is not registered"));
  getPluginRegistry()->registerCreator(creator, "");
}

}  // namespace
}  // namespace tensorrt_test

// What only C++ can get wrong, or has no binding in Python.
#include <algorithm>
#include <array>
#include <functional>

#include "NvOnnxParser.h"
#include "tensorrt/session.h"

namespace tensorrt_test {
namespace {

using Objects = Session;

TEST_F(Objects, MayGoInAnyOrderAndThoseThatAreLeftStillWork) {
  const Floats two = {2};
  std::array order = {0, 1, 2, 3};
  do {
    IBuilder* const maker = createInferBuilder(logger);
    INetworkDefinition* const definition = maker->createNetworkV2(0);
    nvonnxparser::IParser* const parser = nvonnxparser::createParser(*definition, logger);
    ITensor* const x = definition->addInput("x", DataType::kFLOAT, Dims2(1, 2));
    definition->markOutput(*definition->addScale(*x, ScaleMode::kUNIFORM, {}, weights_of(two), {})->getOutput(0));
    ICudaEngine* const engine = maker->buildEngineWithConfig(*definition, *config);
    const Owned<IExecutionContext> context(engine->createExecutionContext());
    const std::array<std::function<void()>, 4> ends = {[&] { maker->destroy(); }, [&] { delete definition; },
                                                       [&] { parser->destroy(); }, [&] { delete engine; }};
    for (const int index : order) ends[index]();
    EXPECT_EQ(context->getEngine().getNbBindings(), 2);
    EXPECT_THAT(run(*context, {1, 2}, 2), ElementsAre(2, 4));
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Objects, AProfileOutlivesItsBuilder) {
  finish(
      network->addUnary(*network->addInput("x", DataType::kFLOAT, Dims{1, {-1}}), UnaryOperation::kNEG)->getOutput(0));
  add_profile("x", Dims{1, {1}}, Dims{1, {7}});
  builder.reset(createInferBuilder(logger));
  EXPECT_THAT(sizes(build_and_load()->getProfileShape("x", 0, OptProfileSelector::kMAX)), ElementsAre(7));
}

TEST_F(Objects, RefuseNullsAndStrangersWithTheCause) {
  ITensor* const x = network->addInput("x", DataType::kFLOAT, Dims2(1, 2));
  ITensor* const parts[] = {x, nullptr};
  EXPECT_EQ(network->addInput(nullptr, DataType::kFLOAT, Dims2(1, 2)), nullptr);
  EXPECT_EQ(network->addInput("deep", DataType::kFLOAT, Dims{9, {}}), nullptr);
  EXPECT_EQ(network->addConcatenation(parts, 2), nullptr);
  EXPECT_EQ(network->addConstant(Dims2(1, 2), {DataType::kFLOAT, nullptr, 2}), nullptr);
  EXPECT_EQ(Owned<INetworkDefinition>(builder->createNetworkV2(0))->addIdentity(*x), nullptr);
  EXPECT_EQ(runtime->deserializeCudaEngine(nullptr, 9), nullptr);
  finish(network->addIdentity(*x)->getOutput(0));
  const Owned<IExecutionContext> context(build_and_load()->createExecutionContext());
  EXPECT_FALSE(context->setTensorAddress("z", nullptr));
  EXPECT_FALSE(context->setBindingDimensions(2, Dims2(1, 2)));
  EXPECT_FALSE(context->executeV2(nullptr));
  for (const char* cause :
       {"the name of an input is null", "nbDims = 9", "a tensor is null", "its values are null", "another network",
        "bytes are null", R"(no tensor named "z"; it has "x", "y")", "out of range", "the list of bindings is null"})
    EXPECT_THAT(logger.errors, HasSubstr(cause));
}

TEST_F(Objects, EnumsKnowTheirLengths) {
  static_assert(EnumMax<OptProfileSelector>() == 3 && EnumMax<BuilderFlag>() == 29 &&
                EnumMax<ILogger::Severity>() == 5);
  EXPECT_EQ(getInferLibVersion(), 101600);
}

}  // namespace
}  // namespace tensorrt_test

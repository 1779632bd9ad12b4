// A builder with all that goes with it. These tests give host addresses to plugins, so they hide any GPU.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "NvInfer.h"

namespace tensorrt_test {

using namespace nvinfer1;
using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;
template <class T>
using Owned = std::unique_ptr<T>;

struct Recorder : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kERROR) errors.append(message).append("\n");
  }
  std::string errors;
};

inline Weights weights_of(const Floats& values) { return {DataType::kFLOAT, values.data(), std::ssize(values)}; }
inline std::vector<int64_t> sizes(const Dims& dims) { return {dims.d, dims.d + std::max(dims.nbDims, 0)}; }

class Session : public testing::Test {
 protected:
  Session() {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    config->setBuilderOptimizationLevel(0);
    config->setFlag(BuilderFlag::kDISABLE_TIMING_CACHE);
  }

  void finish(ITensor* output, const char* name = "y") {
    output->setName(name);
    network->markOutput(*output);
  }

  /// Through its bytes.
  Owned<ICudaEngine> build_and_load() {
    const Owned<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    EXPECT_NE(plan, nullptr) << logger.errors;
    return Owned<ICudaEngine>(plan ? runtime->deserializeCudaEngine(plan->data(), plan->size()) : nullptr);
  }

  void add_profile(const char* input, const Dims& least, const Dims& most) {
    IOptimizationProfile* const profile = builder->createOptimizationProfile();
    profile->setDimensions(input, OptProfileSelector::kMIN, least);
    profile->setDimensions(input, OptProfileSelector::kOPT, most);
    profile->setDimensions(input, OptProfileSelector::kMAX, most);
    config->addOptimizationProfile(profile);
  }

  /// For an engine with one input and one output.
  Floats run(IExecutionContext& context, Floats x, size_t result_size, int batch = 1) {
    Floats y(result_size);
    void* const bindings[] = {x.data(), y.data()};
    EXPECT_TRUE(context.execute(batch, bindings)) << logger.errors;
    return y;
  }

  Recorder logger;
  Owned<IBuilder> builder{createInferBuilder(logger)};
  Owned<INetworkDefinition> network{builder->createNetworkV2(0)};
  Owned<IBuilderConfig> config{builder->createBuilderConfig()};
  Owned<IRuntime> runtime{createInferRuntime(logger)};
};

}  // namespace tensorrt_test

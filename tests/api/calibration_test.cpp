#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/build.h"
#include "ir/builder.h"
#include "support/tensors.h"
#include "temper/c_api.h"
#include "temper/profiler.h"
#include "testing/errors.h"

namespace temper {
namespace {

BuildOptions int8_options() {
  return {.device = "cpu", .quantize = Quantization::kInt8, .time_budget_seconds = 0, .use_timing_cache = false};
}

Engine build_linear_layer(const BuildOptions& options) {
  const auto import = [](const ImportOptions&) {
    Builder b;
    b.output("y", b.matmul(b.input("x", {DType::kF32, {4, 16}}), b.constant(random_tensor(DType::kF32, {16, 16}, 0))));
    return Model{b.finish()};
  };
  return build_imported(import, options);
}

std::vector<TensorMap> widening_samples(const std::vector<TensorInfo>& /*inputs*/) {
  std::vector<TensorMap> samples;
  for (int seed = 1; seed <= 3; ++seed) samples.push_back({{"x", random_tensor(DType::kF32, {3, 16}, seed, 0, seed)}});
  return samples;
}

TEST(CalibrationData, GivesTheSameEngineAllAtOnceAndThroughOneBuffer) {
  BuildOptions at_once = int8_options();
  at_once.calibration = widening_samples;
  BuildOptions in_turn = int8_options();
  in_turn.calibration_stream = [](const std::vector<TensorInfo>& inputs, const AddSample& add) {
    const Tensor buffer = Tensor::empty(DType::kF32, {3, 16});
    for (const TensorMap& sample : widening_samples(inputs)) {
      std::ranges::copy(sample.at("x").elements<float>(), buffer.elements<float>().begin());
      add({{"x", buffer}});
    }
  };
  EXPECT_EQ(build_linear_layer(in_turn).serialize(), build_linear_layer(at_once).serialize());

  in_turn.calibration = widening_samples;
  EXPECT_THAT([&] { build_linear_layer(in_turn); }, testing::fails_with(Code::kInvalidArgument, "either"));
}

TEST(CalibrationData, AnEngineWithoutAnyGetsNoContextInCppOrC) {
  BuildOptions options = int8_options();
  options.calibration = widening_samples;
  options.metadata[kUncalibratedKey] = "";
  const std::vector<std::byte> file = build_linear_layer(options).serialize();
  EXPECT_THAT([&] { Engine::load(file, {.device = "cpu"}).create_context(); },
              testing::fails_with(Code::kInvalidArgument, "without calibration"));

  temper_engine* engine = nullptr;
  temper_context* context = nullptr;
  ASSERT_EQ(temper_engine_load_bytes(file.data(), file.size(), "cpu", 1, 0, &engine), TEMPER_OK);
  EXPECT_NE(temper_context_create(engine, &context), TEMPER_OK);
  EXPECT_THAT(temper_last_error(), ::testing::HasSubstr("without calibration"));
  temper_engine_release(engine);
}

}  // namespace
}  // namespace temper

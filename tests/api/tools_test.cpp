// What the command does, through the public headers.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/build.h"
#include "ir/text.h"
#include "runtime/stored_code.h"
#include "support/tensors.h"
#include "temper/c_api.h"
#include "temper/temper.h"
#include "testing/errors.h"

namespace temper {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;

Engine tripler() {
  const Importer import = [](const ImportOptions&) { return Model{parse_graph("x: f32[n]; y = mul(x, 3); return y")}; };
  return build_imported(import, {.device = "cpu", .time_budget_seconds = 0, .use_timing_cache = false});
}

Tensor pair_of(double first, double second) { return tensor_of_doubles(DType::kF32, {2}, {first, second}); }

TEST(Verify, GivesADifferenceAsAResult) {
  const Engine engine = tripler();
  const TensorMap inputs = {{"x", pair_of(1, 0)}};
  EXPECT_TRUE(verify(engine, inputs).passed);
  const Verification wrong = verify(engine, inputs, {.expected = {{"y", pair_of(4, 0)}}});
  EXPECT_FALSE(wrong.passed);
  EXPECT_DOUBLE_EQ(wrong.outputs.at(0).error, 0.25);
  EXPECT_TRUE(wrong.has_compared_layers);
  EXPECT_FALSE(wrong.first_divergence);
  EXPECT_THAT([&] { verify(engine, inputs, {.expected = {{"z", pair_of(4, 0)}}}); },
              fails_with(Code::kInvalidArgument, "no output named \"z\""));
}

TEST(Profiler, OutlivesItsEngineAndItsInputs) {
  Profiler profiler(tripler(), {{"x", pair_of(1, 2)}});
  const PlanInfo plan = profiler.time_steps();
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.steps[0].traffic_bytes, 16);
  EXPECT_GT(plan.steps[0].time_us, 0);
  EXPECT_EQ(profiler.time_runs_ms(3).size(), 3);
  EXPECT_EQ(profiler.time_downloads_ms(2).size(), 2);
  EXPECT_THAT([&] { profiler.time_runs_ms(0); }, fails_with(Code::kInvalidArgument, "above zero"));
}

TEST(Inspect, RefusesAProfileThatIsNotThere) {
  EXPECT_THAT(describe_plan(tripler()).steps.at(0).outputs, ElementsAre("f32[n]"));
  EXPECT_THAT([] { describe_plan(tripler(), 1); }, fails_with(Code::kInvalidArgument, "no profile 1"));
}

TEST(Images, MustBeRgb) {
  const TensorInfo input{"image", DType::kF32, {1, 3, 2, 2}, {"", "", "", ""}};
  EXPECT_THAT([&] { image_as_input(Tensor::zeros(DType::kU8, {2, 2}), input, {}); },
              fails_with(Code::kInvalidArgument, "[height,width,3]"));
}

TEST(StoredCode, AMissIsAnErrorOrAWarning) {
  const CodeByKey stored = {{1, std::make_shared<const std::string>("stored")}};
  const auto compile = [] { return std::string("compiled"); };
  StoredCode strict(stored, MissingTactic::kFail);
  EXPECT_EQ(*strict.get(1, compile), "stored");
  EXPECT_THAT([&] { strict.get(2, compile); }, fails_with(Code::kUnsupported, "does not hold the kernel"));

  std::string logged;
  set_log_handler([&](LogLevel, std::string_view message) { logged += message; });
  StoredCode lenient(stored, MissingTactic::kUseAnother);
  lenient.get(1, compile);
  lenient.warn_of_misses();
  EXPECT_EQ(logged, "");
  EXPECT_EQ(*lenient.get(2, compile), "compiled");
  lenient.get(2, compile);
  lenient.warn_of_misses();
  set_log_handler({});
  EXPECT_THAT(logged, HasSubstr("lacks 1 of the kernels"));
}

TEST(CBuild, BuildsAnEngineWhoseStatesCanBeReset) {
  Network network;
  const std::string x = network.input("x", DType::kF32, {int64_t{1}});
  const std::string before = network.input("before", DType::kF32, {int64_t{1}});
  const std::string after = network.add("Add", {x, before}, {}, "after");
  network.mark_output(network.add("Neg", {after}, {}, "y"));
  network.mark_output(after);
  const std::vector<std::byte> model = network.serialize();
  temper_options* options = nullptr;
  ASSERT_EQ(temper_options_create(&options), TEMPER_OK);
  for (const auto& [name, value] : {std::pair("device", "cpu"), std::pair("time_budget", "0"),
                                    std::pair("strict", "true"), std::pair("states", "after=before")})
    ASSERT_EQ(temper_options_set(options, name, value), TEMPER_OK);
  temper_engine* engine = nullptr;
  ASSERT_EQ(temper_engine_build_bytes(model.data(), model.size(), options, &engine), TEMPER_OK) << temper_last_error();
  temper_options_release(options);
  EXPECT_STREQ(temper_engine_states(engine, nullptr)->name, "before");

  temper_context* context = nullptr;
  ASSERT_EQ(temper_context_create(engine, &context), TEMPER_OK);
  const auto step = [&] {
    const int64_t size = 1;
    float value = 2;
    const temper_tensor input = {.name = "x", .dtype = "f32", .rank = 1, .shape = &size, .data = &value};
    const temper_tensor* outputs = nullptr;
    return temper_context_run(context, &input, 1, &outputs) == TEMPER_OK ? *static_cast<float*>(outputs->data) : 0;
  };
  EXPECT_EQ(step(), -2);
  EXPECT_EQ(step(), -4);
  EXPECT_EQ(temper_context_reset_states(context), TEMPER_OK);
  EXPECT_EQ(step(), -2);
  temper_context_release(context);
  temper_engine_release(engine);
}

}  // namespace
}  // namespace temper

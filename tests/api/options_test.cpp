#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "temper/temper.h"

namespace temper {
namespace {

std::string refusal_of(std::string_view name, std::string_view value) {
  BuildOptions options;
  try {
    set_option(options, name, value);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument);
    EXPECT_TRUE(options.profiles.empty() && !options.preprocessing) << "the refusal changed something";
    return error.what();
  }
  return "";
}

TEST(OptionsByName, EachKindIsRead) {
  BuildOptions options;
  for (const auto& [name, value] :
       std::vector<std::pair<const char*, const char*>>{{"precision", "bf16"},
                                                        {"runtime_checks", "0"},
                                                        {"memory_limit", "2KiB"},
                                                        {"timing_cache", "none"},
                                                        {"--output-tensor", "a,b"},
                                                        {"metadata", "key=a=b"},
                                                        {"states", "a=b=c"},
                                                        {"layer_precisions[/head[0]=*]", "fp16"},
                                                        {"profiles[1].shapes[x]", "1:2:4x3"},
                                                        {"dims", "n=8"},
                                                        {"preprocessing.scale", "1/4,2"}})
    set_option(options, name, value);
  EXPECT_EQ(options.precision, Precision::kBF16);
  EXPECT_FALSE(options.runtime_checks || options.use_timing_cache);
  EXPECT_EQ(options.memory_limit_bytes, 2048);
  EXPECT_EQ(options.outputs, std::vector<std::string>{"a,b"});
  EXPECT_EQ(options.metadata.at("key"), "a=b");
  EXPECT_EQ(options.states.at("a=b"), "c");
  EXPECT_TRUE((options.layer_precisions.at(0) == LayerPrecision{"/head[0]=*", Precision::kFP16}));
  EXPECT_EQ(options.profiles.at(0).dims.at("n"), Range(8));
  EXPECT_EQ(options.profiles.at(1).shapes.at("x"), (std::vector<Range>{{1, 2, 4}, 3}));
  EXPECT_EQ(options.preprocessing.value().scale, (std::vector{0.25, 2.0}));
}

TEST(OptionsByName, ARefusalNamesTheOptionAndChangesNothing) {
  using ::testing::HasSubstr;
  EXPECT_EQ(refusal_of("precision", "fp12"), "precision: it is \"fp12\", but must be one of fp32, tf32, fp16, bf16");
  EXPECT_THAT(refusal_of("precison", "fp16"), HasSubstr("precison: a build has no such option\nnote: it has device"));
  EXPECT_THAT(refusal_of("device", "cuda:one"), HasSubstr("one of auto, cpu, cuda, cuda:N"));
  EXPECT_THAT(refusal_of("strict", "maybe"), HasSubstr("one of false, true"));
  EXPECT_THAT(refusal_of("profiles[3].dims[n]", "4:2:8"), HasSubstr("min <= opt <= max"));
  EXPECT_THAT(refusal_of("profiles[0].threads", "1"), HasSubstr("only shapes and dims"));
  EXPECT_THAT(refusal_of("threads[0]", "1"), HasSubstr("takes no key"));
  EXPECT_THAT(refusal_of("preprocessing.mean", "1,two"), HasSubstr("\"two\" is not a number"));
}

TEST(OptionsByName, EachListedDefaultCanBeSet) {
  BuildOptions options;
  for (const OptionInfo& option : build_option_list())
    if (!option.default_value.empty()) set_option(options, option.name, option.default_value);
  EXPECT_TRUE(options.preprocessing == Preprocessing() && options.detection == Detection());
  EXPECT_EQ(options.calibration_method, BuildOptions().calibration_method);
}

TEST(TimingCacheInMemory, IsExtendedOnceAndMayBeConcatenated) {
  const auto cache_after = [](int64_t batch, const std::string& before) {
    const auto content = std::make_shared<std::string>(before);
    Network network;
    const std::string x = network.input("x", DType::kF32, {batch, 32});
    network.mark_output(network.add("MatMul", {x, network.weight(Tensor::zeros(DType::kF32, {32, 32}))}));
    build(network, {.device = "cpu", .threads = 1, .timing_cache_content = content});
    return *content;
  };
  const std::string both = cache_after(2, "") + cache_after(4, "");
  EXPECT_THAT(both, ::testing::StartsWith("temper timing cache"));
  EXPECT_EQ(cache_after(2, both), both);
  EXPECT_EQ(cache_after(4, both), both);
  EXPECT_GT(cache_after(8, both).size(), both.size());
}

}  // namespace
}  // namespace temper

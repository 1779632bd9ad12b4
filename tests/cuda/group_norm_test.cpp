// The tactic for group and instance norms of channels-last images.
#include <gtest/gtest.h>

#include <limits>

#include "cuda/test_gpu.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

void expect_norm_correct(std::string_view graph, const GraphCase& options = {}) {
  expect_tactic_matches_reference(test_device(), "group_norm", graph, options, has_real_gpu() ? 1000 : 1);
}

TEST(GroupNorm, KeepsWhatIsFusedAroundItAtAnySize) {
  expect_norm_correct(
      R"(x: f16[n,p,40]; t: f16[n,1,40]; g: f16[1,1,40]
    sum = add(x, t); y = mul(reshape(layer_norm(reshape(sum, shape=[n,p,4,10]), axes=[1,3]), shape=[n,p,40]), g)
    return sum, mul(y, sigmoid(y)))",
      {.sizes = {{{"n", 1}, {"p", has_real_gpu() ? 2501 : 300}}, {{"n", 3}, {"p", 1}}, {{"n", 2}, {"p", 67}}},
       .weights = {"g"}});
}

TEST(GroupNorm, TakesGroupsAcrossAConcatenationAndAnOddNumberOfChannels) {
  expect_norm_correct(R"(x: f32[2,9,7,4]; y: f32[2,9,7,11]
    return layer_norm(reshape(concat(x, y, axis=3), shape=[2,9,7,5,3]), axes=[1,2,4]))");
}

TEST(GroupNorm, LosesNoVarianceToALargeMeanOrAnOutlier) {
  Tensor x = random_tensor(DType::kF32, {1, 3001, 8}, 1);
  const std::span<float> values = x.elements<float>();
  for (size_t pixel = 0; pixel < values.size(); pixel += 8) values[pixel] += 100;
  values[1] = values[values.size() - 6] = 1e4;
  values[803] = std::numeric_limits<float>::infinity();
  expect_norm_correct("x: f32[1,3001,8]; return layer_norm(x, axes=[1])", {.inputs = Tensors{x}, .tolerance = 1e-4});
}

TEST(GroupNorm, OfImagesThatFillAGpu) {
  if (!has_real_gpu()) GTEST_SKIP() << "the fake would take too long";
  expect_norm_correct("x: f16[1,131,127,32,4]; return layer_norm(x, axes=[1,2,4])");
  expect_norm_correct("x: bf16[2,31,33,8,30]; return layer_norm(x, axes=[1,2,4])");
}

}  // namespace
}  // namespace temper::testing

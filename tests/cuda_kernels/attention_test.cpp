#include <gmock/gmock.h>

#include <limits>

#include "cuda_kernels/check_kernel.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kFlashAttention = "flash_attention";

const std::vector<std::string> kForms = {"query_warps=4,slabs=2,key_warps=1,team_warps=1,warp_keys=32,stages=2",
                                         "query_warps=2,slabs=1,key_warps=4,team_warps=1,warp_keys=16,stages=1",
                                         "query_warps=4,slabs=1,key_warps=2,team_warps=4,warp_keys=48,stages=2"};

// Queries, keys and values as the slices of one projection, with `gap` unused elements before them.
std::string merged_graph(int gap) {
  return text(
      "x: f16[2,s,{0}];"
      "q = reindex(x, shape=[2,s,3,32], index=[@0,@1,{1}+32*@2+@3]);"
      "k = reindex(x, shape=[2,s,3,32], index=[@0,@1,{1}+96+32*@2+@3]);"
      "v = reindex(x, shape=[2,s,3,32], index=[@0,@1,{1}+192+32*@2+@3]);"
      "return attention(q, k, v, scale=0.7)",
      288 + gap, gap);
}

TEST(FlashAttention, ReadsAMergedProjectionOfAnyLength) {
  check_kernel(kFlashAttention, {merged_graph(0), kForms, {{{"s", 77}}, {{"s", 1}}, {{"s", 130}}}});
}

TEST(FlashAttention, ReadsOperandsThatAreNotAligned) {
  check_kernel(kFlashAttention, {merged_graph(3), {}, {{{"s", 40}}}});
}

// With more queries than keys, the first queries see nothing.
TEST(FlashAttention, IsCausalWithSharedHeadsAndUnequalLengths) {
  check_kernel(kFlashAttention, {"q: f16[1,m,4,40]; k: f16[1,n,2,40]; v: f16[1,n,2,24];"
                                 "return attention(q, k, v, scale=0.5, causal=true)",
                                 kForms,
                                 {{{"m", 70}, {"n", 70}}, {{"m", 1}, {"n", 150}}, {{"m", 150}, {"n", 9}}}});
}

TEST(FlashAttention, AddsAFullMaskInBf16WithWideHeadsAndANegativeScale) {
  check_kernel(kFlashAttention, {"q: bf16[2,33,2,128]; k: bf16[2,49,2,128]; v: bf16[2,49,2,128]; mask: bf16[1,2,33,49];"
                                 "return attention(q, k, v, mask, scale=-0.2)"});
}

// One sequence is padded, one is masked by the lowest float throughout, and one by minus infinity.
TEST(FlashAttention, SurvivesMasksThatHideEverything) {
  constexpr int64_t kKeys = 70;
  std::vector<double> mask(3 * kKeys, -std::numeric_limits<double>::infinity());
  std::fill_n(mask.begin(), 5, 0.0);
  std::fill_n(mask.begin() + kKeys, kKeys, std::numeric_limits<float>::lowest());
  const auto operand = [](int seed) { return random_tensor(DType::kF16, {3, kKeys, 2, 64}, seed); };
  check_kernel(kFlashAttention,
               {"q: f16[3,70,2,64]; k: f16[3,70,2,64]; v: f16[3,70,2,64]; mask: f32[3,1,1,70];"
                "return attention(q, k, v, mask, scale=0.125)",
                kForms,
                {{}},
                Tensors{operand(1), operand(2), operand(3), tensor_of_doubles(DType::kF32, {3, 1, 1, kKeys}, mask)}});
}

TEST(FlashAttention, CompilesForEachArchitecture) {
  expect_compiles(kFlashAttention, "q: f16[1,20,2,64]; return attention(q, q, q)", {80, 87, 89, 120});
  EXPECT_THAT(objection(kFlashAttention, "q: f16[1,20,2,20]; return attention(q, q, q)"),
              ::testing::HasSubstr("heads of 8"));
}

}  // namespace
}  // namespace temper::testing

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "cuda_kernels/check_kernel.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();
constexpr std::string_view kFlashAttention = "flash_attention";
constexpr std::string_view kHopperAttention = "hopper_attention";

struct Forms {
  std::string_view tactic;
  std::vector<std::string> configs;

  friend void PrintTo(const Forms& forms, std::ostream* out) { *out << forms.tactic; }
};

/// What both kernels must do.
class AttentionKernels : public ::testing::TestWithParam<Forms> {
 protected:
  static void check(std::string graph, std::vector<Bindings> sizes = {{}}, std::optional<Tensors> inputs = {}) {
    check_kernel(GetParam().tactic, {std::move(graph), GetParam().configs, std::move(sizes), std::move(inputs)});
  }
};

INSTANTIATE_TEST_SUITE_P(
    Each, AttentionKernels,
    ::testing::Values(Forms{kFlashAttention,
                            {"query_warps=4,m_tiles=2,key_warps=1,mma_warps=1,warp_keys=32,stages=2",
                             "query_warps=2,m_tiles=1,key_warps=4,mma_warps=1,warp_keys=16,stages=1",
                             "query_warps=4,m_tiles=1,key_warps=2,mma_warps=4,warp_keys=48,stages=2"}},
                      Forms{kHopperAttention,
                            {"warpgroups=2,step_keys=48,stages=2,query_stages=1",
                             "warpgroups=3,step_keys=32,stages=3,query_stages=2"}}));

Tensor random_halves(const Ints& shape, int seed, double range = 1) {
  return random_tensor(DType::kF16, shape, seed, -range, range);
}

/// `[batch, 1, queries, keys]`, from a function of those three positions.
template <class Entry>
Tensor mask_of(DType dtype, int64_t batch, int64_t queries, int64_t keys, Entry entry) {
  std::vector<double> entries;
  entries.reserve(batch * queries * keys);
  for (int64_t i = 0; i < batch * queries * keys; ++i)
    entries.push_back(entry(i / keys / queries, i / keys % queries, i % keys));
  return tensor_of_doubles(dtype, {batch, 1, queries, keys}, entries);
}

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

TEST_P(AttentionKernels, ReadAMergedProjectionOfAnyLength) {
  check(merged_graph(0), {{{"s", 77}}, {{"s", 1}}, {{"s", 200}}});
}

TEST_P(AttentionKernels, ReadKeysThatAllSequencesShare) {
  check("q: f16[3,20,2,16]; x: f16[1,50,2,16]; k = broadcast(x, shape=[3,50,2,16]); return attention(q, k, k)");
}

// With more queries than keys, the first queries see nothing.
TEST_P(AttentionKernels, AreCausalWithSharedHeadsAndUnequalLengths) {
  check("q: f16[1,m,4,40]; k: f16[1,n,2,40]; v: f16[1,n,2,24]; return attention(q, k, v, scale=0.5, causal=true)",
        {{{"m", 70}, {"n", 70}}, {{"m", 1}, {"n", 150}}, {{"m", 250}, {"n", 9}}, {{"m", 3}, {"n", 0}}});
}

TEST_P(AttentionKernels, AreCausalWithAnyNumberOfHeads) {
  check("q: f16[b,150,3,8]; return attention(q, q, q, scale=0.5, causal=true)", {{{"b", 3}}, {{"b", 7}}, {{"b", 8}}});
}

// The maxima of scores that far apart keep growing, and the largest are too large to share a rounding with the scale.
TEST_P(AttentionKernels, FollowScoresOfAnySize) {
  for (const double range : {4.0, 30000.0}) {
    check("q: f16[1,40,1,16]; k: f16[1,300,1,16]; v: f16[1,300,1,16]; return attention(q, k, v, scale=0.7)", {{}},
          Tensors{random_halves({1, 40, 1, 16}, 1, range), random_halves({1, 300, 1, 16}, 2, range),
                  random_halves({1, 300, 1, 16}, 3)});
  }
}

// One sequence is padded, one is masked by the lowest float throughout, and one by minus infinity.
TEST_P(AttentionKernels, SurviveMasksThatHideEverything) {
  const Tensor mask = mask_of(DType::kF32, 3, 1, 70, [](int64_t batch, int64_t /*query*/, int64_t key) {
    return batch == 0 && key < 5 ? 0 : batch == 1 ? kLowest : kMinusInfinity;
  });
  const auto operand = [](int seed) { return random_halves({3, 70, 2, 64}, seed); };
  check(
      "q: f16[3,70,2,64]; k: f16[3,70,2,64]; v: f16[3,70,2,64]; mask: f32[3,1,1,70];"
      "return attention(q, k, v, mask, scale=0.125)",
      {{}}, Tensors{operand(1), operand(2), operand(3), mask});
}

// A window, then padding on the left, which leaves the first queries nothing but the lowest float to average over.
TEST_P(AttentionKernels, SkipOnlyTheKeysThatHaveNoWeight) {
  const Tensor mask = mask_of(DType::kF32, 2, 401, 401, [](int64_t batch, int64_t query, int64_t key) {
    return (batch == 0 ? std::abs(query - key) < 70 : key >= 150 && key <= query) ? 0 : kLowest;
  });
  const auto operand = [](int seed) { return random_halves({2, 401, 2, 8}, seed); };
  for (const bool is_causal : {false, true}) {
    check(text("q: f16[2,401,2,8]; k: f16[2,401,2,8]; v: f16[2,401,2,8]; mask: f32[2,1,401,401];"
               "return attention(q, k, v, mask, causal={})",
               is_causal),
          {{}}, Tensors{operand(1), operand(2), operand(3), mask});
  }
}

// The keys that are not kept are NaN, and what replaces their scores is small enough to give them weight.
TEST_P(AttentionKernels, ReplaceTheScoresThatAreNotKept) {
  const auto is_kept = [](int64_t batch, int64_t key) { return key < 30 + 65 * batch; };
  std::vector<double> keys = to_doubles(random_halves({2, 110, 2, 16}, 2));
  for (int i = 0; i < count_of(keys); ++i) keys[i] = is_kept(i / 32 / 110, i / 32 % 110) ? keys[i] : std::nan("");
  const Tensor keep = mask_of(DType::kBool, 2, 1, 110,
                              [&](int64_t batch, int64_t /*query*/, int64_t key) { return is_kept(batch, key); });
  const Tensor mask = mask_of(DType::kF16, 1, 21, 110,
                              [](int64_t /*batch*/, int64_t query, int64_t key) { return key < query ? -1 : 0; });
  check(
      "q: f16[2,21,2,16]; k: f16[2,110,2,16]; v: f16[2,110,2,16]; mask: f16[1,1,21,110]; keep: bool[2,1,1,110];"
      "return attention(q, k, v, mask, keep)",
      {{}},
      Tensors{random_halves({2, 21, 2, 16}, 1), tensor_of_doubles(DType::kF16, {2, 110, 2, 16}, keys),
              random_halves({2, 110, 2, 16}, 3), mask, keep});
}

TEST_P(AttentionKernels, TakeMasksOfAnyLengthThatDifferBetweenHeads) {
  check(
      "q: bf16[2,m,3,24]; k: bf16[2,n,3,24]; mask: bf16[1,3,m,n]; x: bf16[2,1,m,1];"
      "return attention(q, k, k, mask, less(x, 0.5))",
      {{{"m", 33}, {"n", 101}}, {{"m", 2}, {"n", 1}}});
}

TEST_P(AttentionKernels, TreatRowsOfNanAsTheyAreTold) {
  for (const char* nan_rows : {"zero_if_masked", "nan", "zero"}) {
    check(
        text("q: f16[1,4,2,8]; k: f16[1,n,2,8]; return attention(q, k, k, f32[1,1,4,1]{{-inf,nan,inf,0}}, nan_rows={})",
             nan_rows),
        {{{"n", 70}}, {{"n", 0}}});
  }
}

TEST_P(AttentionKernels, TakeWideHeads) {
  for (const auto& [head, value] : {std::pair{512, 512}, {136, 328}, {256, 200}}) {
    check_kernel(
        GetParam().tactic,
        {text("q: f16[1,70,2,{0}]; k: f16[1,100,1,{0}]; v: f16[1,100,1,{1}]; return attention(q, k, v, scale=0.2)",
              head, value)});
  }
}

TEST(FlashAttention, ReadsOperandsThatAreNotAligned) {
  check_kernel(kFlashAttention, {merged_graph(3), {}, {{{"s", 40}}}});
  EXPECT_THAT(objection(kHopperAttention, merged_graph(3)), ::testing::HasSubstr("multiples of 16 bytes"));
}

TEST(FlashAttention, AddsAFullMaskInBf16WithWideHeadsAndANegativeScale) {
  check_kernel(kFlashAttention, {"q: bf16[2,33,2,128]; k: bf16[2,49,2,128]; v: bf16[2,49,2,128]; mask: bf16[1,2,33,49];"
                                 "return attention(q, k, v, mask, scale=-0.2)"});
}

// At this tolerance, losing any of the three products of the split would show.
TEST(FlashAttention, KeepsTheAccuracyOfF32) {
  const std::vector<std::string> forms = {"query_warps=4,m_tiles=2,key_warps=1,mma_warps=1,warp_keys=32,stages=2",
                                          "query_warps=4,m_tiles=2,key_warps=2,mma_warps=1,warp_keys=32,stages=2",
                                          "query_warps=1,m_tiles=1,key_warps=4,mma_warps=1,warp_keys=16,stages=1"};
  check_kernel(kFlashAttention, {.graph = "q: f32[1,m,4,40]; k: f32[1,n,2,40]; v: f32[1,n,2,24]; mask: f32[1,1,m,n];"
                                          "return attention(q, k, v, mask, scale=0.3, causal=true)",
                                 .configs = forms,
                                 .sizes = {{{"m", 70}, {"n", 70}}, {{"m", 3}, {"n", 3001}}, {{"m", 150}, {"n", 9}}},
                                 .tolerance = 1e-6});
  check_kernel(kFlashAttention, {"x: f32[1,45,323]; q = reindex(x, shape=[1,45,2,160], index=[@0,@1,1+160*@2+@3]);"
                                 "k: f32[1,77,1,160]; return attention(q, k, k, scale=0.1)"});
}

// A last split may have a single key, and a mask may hide whole splits.
TEST(FlashAttention, SplitsTheKeysOfOneQueryAndSharesThemAmongHeads) {
  for (const char* dtype : {"f16", "f32"}) {
    check_kernel(
        kFlashAttention,
        {.graph = text("q: {0}[b,1,6,40]; k: {0}[b,n,2,40]; v: {0}[b,n,2,24]; mask: {0}[b,6,1,n];"
                       "return attention(q, k, v, mask, scale=0.5, causal=true)",
                       dtype),
         .configs = {"query_warps=1,m_tiles=1,key_warps=4,mma_warps=1,warp_keys=16,stages=2"},
         .sizes = {{{"b", 2}, {"n", 769}}, {{"b", 1}, {"n", 4001}}, {{"b", 3}, {"n", 20}}, {{"b", 1}, {"n", 0}}}});
  }
  const Tensor mask = mask_of(DType::kF32, 3, 1, 900, [](int64_t batch, int64_t /*query*/, int64_t key) {
    return batch == 0 && key > 300 && key < 400 ? 0 : batch == 1 ? kLowest : kMinusInfinity;
  });
  check_kernel(kFlashAttention,
               {"q: f16[3,1,20,8]; k: f16[3,900,1,8]; mask: f32[3,1,1,900]; return attention(q, k, k, mask)",
                {},
                {{}},
                Tensors{random_halves({3, 1, 20, 8}, 1), random_halves({3, 900, 1, 8}, 2), mask}});
}

// The first queries end before the later splits begin, and blocks divide the columns too.
TEST(FlashAttention, SplitsTheKeysOfAFewCausalQueries) {
  check_kernel(kFlashAttention,
               {"q: f16[1,m,1,24]; k: f16[1,n,1,24]; v: f16[1,n,1,328]; return attention(q, k, v, causal=true)",
                {"query_warps=2,m_tiles=1,key_warps=1,mma_warps=1,warp_keys=32,stages=2",
                 "query_warps=4,m_tiles=1,key_warps=1,mma_warps=4,warp_keys=48,stages=2"},
                {{{"m", 400}, {"n", 800}}, {{"m", 5}, {"n", 2100}}}});
}

// There are more jobs than multiprocessors.
TEST(HopperAttention, TakesSeveralJobsInEachBlock) {
  const std::string operands = "q: f16[n,130,50,8]; k: f16[n,70,10,8]; mask: f16[n,1,1,70];";
  const std::string one = "warpgroups=1,step_keys=32,stages=2,query_stages=1";
  const std::string four = "warpgroups=4,step_keys=32,stages=4,query_stages=2";
  const std::vector<Bindings> sizes = {{{"n", 3}}, {{"n", 1}}};
  check_kernel(kHopperAttention, {operands + "return attention(q, k, k)",
                                  {four, "warpgroups=1,step_keys=32,stages=2,query_stages=2",
                                   "warpgroups=2,step_keys=80,stages=2,query_stages=1"},
                                  sizes});
  check_kernel(kHopperAttention, {operands + "return attention(q, k, k, causal=true)", {one, four}, sizes});
  check_kernel(kHopperAttention, {operands + "return attention(q, k, k, mask)", {one, four}, sizes});
}

// The block mask has more words in a row than a warp has lanes.
TEST(HopperAttention, FindsTheFewKeysThatALongMaskShows) {
  const Tensor mask = mask_of(DType::kF16, 1, 1, 2500, [](int64_t /*batch*/, int64_t /*query*/, int64_t key) {
    return key == 1000 || key > 2400 ? 0 : kMinusInfinity;
  });
  check_kernel(kHopperAttention,
               {"q: f16[1,9,2,8]; k: f16[1,2500,2,8]; mask: f16[1,1,1,2500]; return attention(q, k, k, mask)",
                {"warpgroups=2,step_keys=32,stages=2,query_stages=1"},
                {{}},
                Tensors{random_halves({1, 9, 2, 8}, 1), random_halves({1, 2500, 2, 8}, 2), mask}});
}

TEST(FlashAttention, CompilesForEachArchitecture) {
  expect_compiles(kFlashAttention, "q: f16[1,20,2,64]; return attention(q, q, q)", {75, 80, 87, 89, 120});
  expect_compiles(kFlashAttention, "q: f16[1,200,1,512]; return attention(q, q, q)", {75, 89});
  expect_compiles(kFlashAttention, "q: f32[1,200,1,160]; return attention(q, q, q)", {80, 120});
  EXPECT_THAT(objection(kFlashAttention, "q: f16[1,20,2,20]; return attention(q, q, q)"),
              ::testing::HasSubstr("heads of 8"));
}

}  // namespace
}  // namespace temper::testing

#include "passes/padded_rows.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "loop/fusion.h"
#include "loop/problem.h"
#include "loop/row_mask.h"
#include "support/tensors.h"

namespace temper {
namespace {

const Bindings kManySequences = {{"n", 1 << 20}, {"t", 64}};

/// An encoder layer of three matmuls, whose result is `y`.
Graph encoder(std::string_view ending, std::string_view hidden = "-3.4e38", std::string_view attention = "") {
  const auto weights = [](int64_t seed, DType dtype, const Ints& shape) { return random_tensor(dtype, shape, seed); };
  return parse_graph(text("x: f32[n,t,8]; m: bool[n,t];"
                          "mask = select(reshape(m, shape=[n,1,1,t]), f32[]{{0}}, f32[]{{{}}});"
                          "heads = reshape(add(matmul(x, f32[8,8]#1), f32[1,1,8]#2), shape=[n,t,2,4]);"
                          "mixed = reshape(attention(heads, heads, heads, mask{}), shape=[n,t,8]);"
                          "normed = layer_norm(add(matmul(mixed, f32[8,8]#3), x), axes=[2]);"
                          "flat = matmul(reshape(normed, shape=[n*t,8]), f32[8,8]#4);"
                          "y = layer_norm(reshape(mul(flat, sigmoid(flat)), shape=[n,t,8]), axes=[2]);"
                          "each = reshape(m, shape=[n,t,1]); {}",
                          hidden, attention, ending),
                     weights);
}

/// How many matmuls may skip rows after the pass. The outputs must not change.
int count_skipping_matmuls(const Graph& graph, const Bindings& typical = kManySequences) {
  RewriteGate gate;
  const Graph rewritten = skip_padded_rows(graph, typical, gate);
  verify(rewritten);
  // The sequences are full, padded on the right, padded on the left, and all padding.
  const Tensors inputs = {random_tensor(DType::kF32, {4, 3, 8}, 7),
                          tensor_of_doubles(DType::kBool, {4, 3}, {1, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0})};
  EXPECT_EQ(relative_error(evaluate_graph(rewritten, inputs)[0], evaluate_graph(graph, inputs)[0]), 0);

  const Graph steps = fuse(rewritten, {[](const Attention&, const Types&) { return true; }});
  return static_cast<int>(std::ranges::count_if(steps.nodes, [&](const Node& node) {
    if (!node.op.is<Step>()) return false;
    const Problem problem = describe_step(steps, node);
    return problem.epilogue() != nullptr && loop::find_row_mask(problem.epilogue()->program);
  }));
}

constexpr std::string_view kMaskedSum = "return reduce(mul(y, cast(each, to=f32)), axes=[1])";

TEST(SkipPaddedRows, TakesAMaskedSumOrMaximum) {
  EXPECT_EQ(count_skipping_matmuls(encoder(kMaskedSum)), 3);
  EXPECT_EQ(count_skipping_matmuls(encoder("return reduce(select(not(each), f32[]{-9}, y), combine=max, axes=[1])")),
            3);
}

TEST(SkipPaddedRows, ComputesTheFirstTokenEvenIfItIsPadding) {
  EXPECT_EQ(count_skipping_matmuls(encoder("return slice(y, shape=[n,1,8], starts=[0,0,0], steps=[1,1,1])")), 3);
}

TEST(SkipPaddedRows, KeepsWhatItMakesOfZerosFromAnOutput) {
  EXPECT_EQ(count_skipping_matmuls(encoder("return reduce(mul(div(y, abs(y)), cast(each, to=f32)), axes=[1])")), 3);
  EXPECT_EQ(count_skipping_matmuls(
                encoder("return reduce(mul(layer_norm(y, axes=[2], epsilon=0), cast(each, to=f32)), axes=[1])")),
            3);
}

TEST(SkipPaddedRows, LeavesPaddingThatReachesAnOutput) {
  EXPECT_EQ(count_skipping_matmuls(encoder("return y")), 0);
  EXPECT_EQ(count_skipping_matmuls(encoder("return reduce(y, axes=[1])")), 0);
  EXPECT_EQ(count_skipping_matmuls(encoder("return mul(softmax(y, axis=1), cast(each, to=f32))")), 0);
}

TEST(SkipPaddedRows, LeavesAMaskThatMayNotHideAKey) {
  EXPECT_EQ(count_skipping_matmuls(encoder(kMaskedSum, "-10000")), 0);
  EXPECT_EQ(count_skipping_matmuls(encoder(kMaskedSum, "-3.4e38", ", causal=true")), 0);
}

TEST(SkipPaddedRows, LeavesSmallMatmuls) {
  EXPECT_EQ(count_skipping_matmuls(encoder(kMaskedSum), {{"n", 4}, {"t", 64}}), 0);
}

}  // namespace
}  // namespace temper

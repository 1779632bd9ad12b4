#include <gtest/gtest.h>

#include <cmath>

#include "ir/text.h"
#include "loop/fusion.h"
#include "support/tensors.h"

namespace temper {
namespace {

enum class Checks : std::uint8_t { kOfStoredValues, kOfGemmsBeforeEpilogues };

std::string checks_in(const Graph& graph, Checks which = Checks::kOfStoredValues) {
  std::vector<std::string_view> names;
  for (const Node& node : fuse(graph, {.overflow = OverflowPolicy{}}).nodes) {
    if (!node.op.is<Step>()) continue;
    const Graph& body = *node.op.as<Step>()->body;
    for (const Node& inner : body.nodes) {
      const auto reads = [&](const Node& other) { return std::ranges::count(other.inputs, inner.outputs[0]) > 0; };
      const bool is_read = std::ranges::any_of(body.nodes, reads) ||
                           std::ranges::count(body.outputs, inner.outputs[0], &Port::value) > 0;
      if (is_check(inner.op) && is_read == (which == Checks::kOfStoredValues))
        names.push_back(info(inner.op.as<Map>()->op).name);
    }
  }
  return join(names, " ");
}

/// The checks in the steps of a graph that starts with the GEMM `p`, in order.
std::string checks_after_gemm(std::string_view rest, Checks which = Checks::kOfStoredValues) {
  return checks_in(parse_graph(text("x: f16[64,64]; w: f16[64,64]; p = matmul(x, w); {}", rest)), which);
}

/// The checks of `matmul(start(x), w)`, for rows of 64 and weights that are all `weight`.
std::string checks_with_weights(const std::function<Value(Builder&, Value)>& start, double weight) {
  Builder b;
  const Value x = start(b, b.input("x", {DType::kF16, {4, 64}}));
  const Value w = b.constant(tensor_of_doubles(DType::kF16, {2, 64}, std::vector<double>(128, weight)));
  b.output("y", b.add(MatMul{}, {x, w}));
  return checks_in(b.finish());
}

TEST(OverflowChecks, GoOnlyOnTheSidesThatAStoredValueCanReach) {
  EXPECT_EQ(checks_after_gemm("return p"), "check_overflow");
  EXPECT_EQ(checks_after_gemm("return max(p, 0)"), "check_positive_overflow");
  EXPECT_EQ(checks_after_gemm("return neg(max(p, 0))"), "check_negative_overflow");
  EXPECT_EQ(checks_after_gemm("return min(max(p, 0), 6)"), "");
  EXPECT_EQ(checks_after_gemm("return cast(p, to=f32)"), "");
}

TEST(OverflowChecks, GoOnlyOnTheSidesWhereAnInfinityDoesHarm) {
  // The softmax's own result is always checked.
  EXPECT_EQ(checks_after_gemm("return softmax(p, axis=1)"), "check_positive_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return softmax(p, axis=1, zero_masked_rows=true)"),
            "check_positive_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return softmax(neg(reduce(p, combine=max, axes=[0])), axis=1)"),
            "check_negative_overflow check_overflow");
  EXPECT_EQ(checks_after_gemm("return tanh(reduce(p, combine=max, axes=[0]))"), "");
  EXPECT_EQ(checks_after_gemm("return tanh(mul(reduce(p, combine=max, axes=[0]), 0.0001))"), "check_overflow");
}

TEST(OverflowChecks, TellATacticThatStoresTheGemmWhatItsEpilogueWouldHide) {
  constexpr Checks kOfGemms = Checks::kOfGemmsBeforeEpilogues;
  EXPECT_EQ(checks_after_gemm("return tanh(mul(p, 0.0001))"), "");
  EXPECT_EQ(checks_after_gemm("return tanh(mul(p, 0.0001))", kOfGemms), "check_overflow");
  EXPECT_EQ(checks_after_gemm("return cast(p, to=f32)", kOfGemms), "check_overflow");
  EXPECT_EQ(checks_after_gemm("return max(p, 0)", kOfGemms), "check_positive_overflow");
  EXPECT_EQ(checks_after_gemm("return min(max(p, 0), 6)", kOfGemms), "");
  EXPECT_EQ(checks_after_gemm("return p", kOfGemms), "");
}

TEST(OverflowChecks, AreLeftOutWhereAClampAndTheWeightsBoundAGemm) {
  const auto relu6 = [](Builder& b, Value x) { return b.min(b.max(x, 0), 6); };
  EXPECT_EQ(checks_with_weights(relu6, -165), "");  // 6 * 64 * 165 = 63,360
  EXPECT_EQ(checks_with_weights(relu6, -171), "check_overflow");
  EXPECT_EQ(checks_with_weights([](Builder& b, Value x) { return b.max(x, 0); }, 0.001), "check_overflow");
  EXPECT_EQ(checks_with_weights([](Builder& b, Value x) { return b.min(b.max(x, 0), 0.001); }, INFINITY),
            "check_overflow");
}

TEST(OverflowChecks, CountEveryWeightOfARow) {
  constexpr int64_t kLength = 19;  // Pairs in whole vectors, and a rest.
  for (const double weight : {6e4, double{INFINITY}}) {
    for (int64_t place = 0; place < 2 * kLength; ++place) {
      std::vector<double> weights(2 * kLength, 0);
      weights[place] = weight;
      Builder b;
      const Value x = b.min(b.max(b.input("x", {DType::kF16, {4, kLength}}), 0), weight == 6e4 ? 2 : 0.001);
      b.output("y", b.add(MatMul{}, {x, b.constant(tensor_of_doubles(DType::kF16, {2, kLength}, weights))}));
      EXPECT_EQ(checks_in(b.finish()), "check_overflow") << place;
    }
  }
}

TEST(OverflowChecks, AreLeftOutAfterANormUnlessItsScaleIsLarge) {
  const auto norm = [](double scale) {
    return [=](Builder& b, Value x) { return b.add(LayerNorm{{1}, 1e-5}, {x}) * scale; };
  };
  EXPECT_EQ(checks_with_weights(norm(2), 1), "");
  // One element of 64 can be almost 8.
  EXPECT_EQ(checks_with_weights(norm(8500), 1), "check_overflow check_overflow");
}

TEST(OverflowChecks, OfAResidualStreamMoveToTheNextNorm) {
  const auto first_checked_type = [](std::string_view block) {
    const Graph graph =
        parse_graph(text("x: f16[64,64]; w: f16[64,64]; s = add(x, matmul({}, tanh(w))); return add(s, "
                         "matmul(rms_norm(s, axes=[1]), w))",
                         block));
    std::vector<DType> types;
    for (const Node& node : fuse(graph, {.overflow = OverflowPolicy{}}).nodes) {
      if (!node.op.is<Step>()) continue;
      const Graph& body = *node.op.as<Step>()->body;
      for (const Node& inner : body.nodes)
        if (is_check(inner.op)) types.push_back(body.type(inner.outputs[0]).dtype);
    }
    return types.at(0);
  };
  EXPECT_EQ(first_checked_type("rms_norm(x, axes=[1])"), DType::kF32);
  // Here an infinity in `x` would reach the sum.
  EXPECT_EQ(first_checked_type("tanh(x)"), DType::kF16);
}

}  // namespace
}  // namespace temper

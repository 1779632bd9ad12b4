#include <gmock/gmock.h>

#include "ir/text.h"
#include "passes/expect.h"
#include "passes/rules/rules.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre;

TEST(Driver, MergesCommonSubexpressionsAndDropsDeadCode) {
  expect_optimised("x: f32[3]; unused = sin(x); return add(exp(mul(x, 2)), exp(mul(x, 2)))", "mul exp add");
}

TEST(Driver, HandsLayersToTheReplacement) {
  const Graph graph = expect_optimised(R"(x: f32[2,4]; w: f32[3,4]; wb: f32[1,3]; ws: f32[1,3]
      p = matmul(x, w) from ["linear"]; q = add(p, wb) from ["bias"]; r = mul(q, ws) from ["scale"]; return r)",
                                       "matmul add");
  const Node& bias = graph.nodes.back();
  EXPECT_THAT(bias.layers, ElementsAre("bias", "scale"));
  EXPECT_THAT(graph.producer(bias.inputs[0])->layers, ElementsAre("linear", "scale"));
}

TEST(Driver, ObeysDisabledRulesAndTheLimit) {
  constexpr std::string_view kGraph = "x: f32[3]; return exp(neg(neg(add(x, 0))))";
  expect_optimised(kGraph, "exp");
  expect_optimised(kGraph, "add exp", {.disabled_rules = {"drop_neutral_operand"}});
  expect_optimised(kGraph, "neg neg exp", {.max_rewrites = 1});
}

std::optional<Value> swap_operands(Builder& b, const Match<Map>& map) {
  return b.add(map.op, {map.input(1), map.input(0)});
}

TEST(Driver, EndsEvenIfARuleUndoesItself) {
  const Graph graph = parse_graph("x: f32[3]; y: f32[3]; return add(x, y)");
  RewriteGate gate;
  expect_same_results(graph, rewrite(graph, {TEMPER_RULE(swap_operands)}, gate));
}

TEST(Driver, FreesEachWeightBeforeItFoldsTheNext) {
  std::vector<std::weak_ptr<const void>> originals;
  Builder b(Folding::kOff);
  Value x = b.input("x", {DType::kF32, {1, 64}});
  for (int layer = 0; layer < 3; ++layer) {
    const Tensor weights = random_tensor(DType::kF32, {64, 64}, layer);
    originals.push_back(weights.owner());
    x = b.matmul(x, b.constant(weights));
  }
  b.output("y", x);

  std::vector<int> alive_at_each_matmul;
  Rules rules = constant_rules();
  rules.push_back({"count", MatMul::kName, [&](Builder&, const Site&) {
                     alive_at_each_matmul.push_back(0);
                     for (const auto& original : originals) alive_at_each_matmul.back() += original.expired() ? 0 : 1;
                     return std::nullopt;
                   }});
  RewriteGate gate;
  rewrite(b.finish(), rules, gate);
  alive_at_each_matmul.resize(3);
  EXPECT_THAT(alive_at_each_matmul, ElementsAre(2, 1, 0));
}

TEST(Driver, HandlesAHundredThousandNodes) {
  Builder b(Folding::kOff);
  Value x = b.input("x", {DType::kF32, {2, 3}});
  for (int i = 0; i < 25000; ++i) {
    b.set_layers({text("layer{}", i)});
    x = b.transpose(-b.transpose(-x, {1, 0}), {1, 0});
  }
  b.output("y", b.exp(x));
  EXPECT_EQ(outline(optimise(b.finish(), {})), "exp");
}

}  // namespace
}  // namespace temper::testing

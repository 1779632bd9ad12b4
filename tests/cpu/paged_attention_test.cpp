// The tactic for paged attention against the operator's decomposition.
#include "ir/ops/paged_attention.h"

#include "cpu/on_each_width.h"
#include "ir/rebuild.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "plan/test_bench.h"
#include "runtime/routine.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(PagedAttentions);

/// 20 tokens of three sequences, in pools of 12 blocks. The queries are a slice, as merged projections give.
std::string paged_layer(DType dtype, const std::string& layout, const std::string& more) {
  const bool is_rows = layout == "rows";
  return text(
      "all: {0}[20,9,6]; k: {0}[20,2,6]; v: {0}[20,2,19]; keys: {0}[{1}]; values: {0}[{2}]; table: i32[3,11];"
      "cos: f32[20,4]; sin: f32[20,4]; sinks: f32[6]; q = slice(all, shape=[20,6,6], starts=[0,2,0], steps=[1,1,1]);"
      "y, next_keys, next_values = paged_attention(q, k, v, keys, values, table{3}, layout={4});"
      "return y, next_keys, next_values",
      dtype, is_rows ? "12,32,2,6" : "12,2,6,32", is_rows ? "12,32,2,19" : "12,2,32,19", more, layout);
}

Tensors paged_inputs(const std::string& graph, const Ints& table) {
  Tensors inputs;
  for (const TensorType& type : parse_graph(graph).input_types()) {
    const Ints shape = static_sizes(type.shape).value();
    inputs.push_back(is_float(type.dtype) ? random_tensor(type.dtype, shape, inputs.size())
                                          : tensor_of_ints(type.dtype, shape, table));
  }
  return inputs;
}

// clang-format off
const Ints kValidTable = { 1, 258, 3, 9, 1, 11, 0, 4, 6, 5, 8,
                          19,  40, 7, 2, 0,  0, 0, 0, 0, 0, 0,
                          20,   1, 10, 0, 0, 0, 0, 0, 0, 0, 0};
// clang-format on

TEST_P(PagedAttentions, MatchTheDecomposition) {
  for (const std::string& graph :
       {paged_layer(DType::kF32, "panels", ", scale=0.7"),
        paged_layer(DType::kF32, "panels", ", cos, sin, sinks, rotary=halves, window=25, soft_cap=0.5"),
        paged_layer(DType::kF16, "panels", ", cos, sin, rotary=interleaved"),
        paged_layer(DType::kBF16, "panels", ", sinks")})
    check_tactic("paged_attention", graph, {.inputs = paged_inputs(graph, kValidTable)});
}

TEST_P(PagedAttentions, StayInsideTheirOperandsWhateverTheTableHolds) {
  const Plan plan =
      make_plan(parse_graph(paged_layer(DType::kF32, "panels", "")), *device_, {.tuning_budget_seconds = 0});
  Problem problem = describe_step(plan.graph, plan.graph.nodes.back());
  const Bindings sizes;
  const auto tactic = std::ranges::find(device_->tactics(), "paged_attention", &Tactic::name);
  struct NoCode : CodeCache {
    std::shared_ptr<const std::string> get(std::uint64_t, const std::function<std::string()>&) override { return {}; }
  } code;
  const std::unique_ptr<Kernel> kernel = (*tactic)->compile(problem, "", {sizes}, code);
  const std::unique_ptr<Stream> stream = device_->create_stream();
  for (const double bound : {3., 30., 400., 2e9}) {
    for (int seed = 0; seed < 8; ++seed) {
      problem.constants[PagedAttention::kTable] = random_tensor(DType::kI32, {3, 11}, seed, -bound, bound);
      // The bench puts guards around the outputs and the workspace, and fills the outputs with NaN.
      const Outcome outcome = TestBench(*device_, *stream, problem, sizes).run(*kernel);
      for (const double value : to_doubles(outcome.samples[0])) ASSERT_LE(std::abs(value), 1.0001);
    }
  }
}

// Calibration runs the form that has no cache.
TEST(SequenceAttentions, MatchPagedAttentionOfANewSequence) {
  for (const char* settings : {"scale=0.7", "sinks, window=7, soft_cap=0.5"}) {
    const std::string graph = text(
        "q: f32[40,4,6]; k: f32[40,2,6]; v: f32[40,2,3]; keys: f32[2,32,2,6]; values: f32[2,32,2,3]; table: i32[1,4];"
        "sinks: f32[4]; y, next_keys, next_values = paged_attention(q, k, v, keys, values, table, {0});"
        "return y, sequence_attention(q, k, v, {0})",
        settings);
    const Tensors results = evaluate_graph(parse_graph(graph), paged_inputs(graph, {40, 40, 1, 0}));
    EXPECT_LT(relative_error(results[1], results[0]), 1e-6);
  }
}

TEST(DecomposedPagedAttention, WritesPoolsInPlaceAndStoresNoGatheredKeys) {
  const std::string source = paged_layer(DType::kF32, "rows", ", cos, sin, sinks, rotary=halves, window=25");
  const Graph lowered = rebuild(parse_graph(source), [](Builder& b, const Node& node, const Values& inputs) {
    const auto* op = node.op.as<PagedAttention>();
    return op != nullptr ? std::optional(op->decompose(b, inputs)) : std::nullopt;
  });
  const std::shared_ptr<Device> device = open_cpu_device(1);
  testing::expect_matches_reference(device, print_graph(lowered), {.inputs = paged_inputs(source, kValidTable)});

  const Plan plan = make_plan(lowered, *device, {.tuning_budget_seconds = 0});
  EXPECT_EQ(lay_out_routine(plan.graph)->updated_inputs, (std::vector{-1, 3, 4}));
  constexpr int64_t kScoreCount = 20 * 6 * 9 * 32;
  for (const ValueInfo& value : plan.graph.values) EXPECT_LE(element_count(value.type.shape).value(), kScoreCount);
}

}  // namespace
}  // namespace temper::cpu

#include "passes/expect.h"

#include <gtest/gtest.h>

#include "ir/text.h"
#include "passes/rules/rules.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

Rules all_rules() {
  Rules all;
  for (const auto group :
       {constant_rules, control_rules, algebra_rules, index_rules, movement_rules, transpose_rules,
        late_transpose_rules, activation_rules, attention_rules, gemm_rules, resampled_gemm_rules, gate_rules,
        quantization_rules, integer_gemm_rules, fp8_rules, scaled_sum_rules, integer_epilogue_rules}) {
    for (const Rule& rule : group()) all.push_back(rule);
  }
  return all;
}

Rules rules_named(const std::set<std::string_view>& names) {
  Rules rules = all_rules();
  std::erase_if(rules, [&](const Rule& rule) { return !names.contains(rule.name); });
  EXPECT_EQ(rules.size(), names.size()) << "a rule does not exist";
  return rules;
}

/// The text of the graph with its nodes in depth-first order.
std::string canonical_text(const Graph& graph) {
  Builder b(Folding::kOff);
  Values copies(graph.values.size());
  for (const Port& input : graph.inputs) copies[input.value] = b.input(input.name, graph.type(input.value));
  const std::function<Value(ValueId)> copy = [&](ValueId value) {
    if (copies[value]) return copies[value];
    const Node& node = *graph.producer(value);
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(copy(input));
    const Values results = b.add_node(node.op, inputs);
    for (int i = 0; i < count_of(results); ++i) copies[node.outputs[i]] = results[i];
    return copies[value];
  };
  for (const Port& output : graph.outputs) b.output(output.name, copy(output.value));
  return print_graph(b.finish(), {.with_names = false});
}

}  // namespace

Graph graph_with_weights(std::string_view text) {
  const Graph graph = parse_graph(text);
  Builder b(Folding::kOff);
  Values inputs;
  for (const Port& port : graph.inputs) {
    const TensorType& type = graph.type(port.value);
    inputs.push_back(port.name.starts_with('w')
                         ? b.constant(random_tensor(type.dtype, *static_sizes(type.shape), 1000 + inputs.size()))
                         : b.input(port.name, type));
  }
  const Values outputs = b.inline_graph(graph, inputs);
  for (int i = 0; i < count_of(outputs); ++i) b.output(graph.outputs[i].name, outputs[i]);
  return b.finish();
}

Tensors random_inputs(const Graph& graph, double range, std::uint64_t seed) {
  Tensors inputs;
  for (const TensorType& type : graph.input_types()) {
    Ints sizes;
    for (const Dim& dim : type.shape) sizes.push_back(dim.constant().value_or(3));
    const bool is_real = is_float(type.dtype);
    inputs.push_back(
        random_tensor(type.dtype, sizes, 100 * seed + inputs.size(), is_real ? -range : 0, is_real ? range : 1));
  }
  return inputs;
}

void expect_same_results(const Graph& before, const Graph& after, double tolerance, double range) {
  verify(after);
  ASSERT_EQ(after.output_types(), before.output_types());
  const Tensors inputs = random_inputs(before, range);
  const Tensors expected = evaluate_graph(before, inputs);
  const Tensors actual = evaluate_graph(after, inputs);
  for (int i = 0; i < count_of(expected); ++i) {
    EXPECT_LE(relative_error(actual[i], expected[i]), tolerance) << "output " << i << " of\n" << print_graph(after);
  }
}

std::string outline(const Graph& graph) {
  std::vector<std::string> words;
  for (const Node& node : graph.nodes) {
    if (node.op.is<Constant>() || node.op.is<Reshape>()) continue;
    const auto* map = node.op.as<Map>();
    words.emplace_back(map != nullptr ? info(map->op).name : node.op.name());
    const DType dtype = graph.type(node.outputs[0]).dtype;
    if (dtype != DType::kF32) words.back() += text(":{}", dtype);
  }
  return join(words, " ");
}

void expect_rewrite(std::string_view rule, std::string_view before, std::string_view after) {
  const Graph original = graph_with_weights(before);
  const Rules tidying = rules_named({"fold_constants", "merge_transposes", "merge_reshapes"});
  Rules rules = rules_named({rule});
  rules.insert(rules.end(), tidying.begin(), tidying.end());
  RewriteGate gate;
  const Graph result = rewrite(original, rules, gate);
  EXPECT_EQ(canonical_text(result), canonical_text(parse_graph(after)));
  expect_same_results(original, result);
}

void expect_no_rewrite(std::string_view rule, std::string_view graph) {
  RewriteGate gate;
  const Graph result = rewrite(graph_with_weights(graph), rules_named({rule}), gate);
  EXPECT_EQ(gate.count(), 0) << print_graph(result);
}

Graph expect_optimised(std::string_view before, std::string_view expected_outline, const PassOptions& options,
                       double range) {
  const Graph original = graph_with_weights(before);
  Graph result = optimise(original, options);
  EXPECT_EQ(outline(result), expected_outline)
      << print_graph(result, {.store_weight = [](const Tensor&) { return 0; }});
  const bool is_wide = options.float_type == DType::kF32;
  const bool is_coarse = options.float_type == DType::kBF16 || options.quantize != Quantization::kNone;
  expect_same_results(original, result, is_coarse ? 3e-2 : (is_wide ? 1e-5 : 4e-3), range);
  return result;
}

}  // namespace temper::testing

#include "passes/pipeline.h"

#include <algorithm>

#include "ir/checks.h"
#include "ir/rebuild.h"
#include "passes/layout.h"
#include "passes/padded_rows.h"
#include "passes/ports.h"
#include "passes/precision/calibration.h"
#include "passes/precision/choose_precision.h"
#include "passes/precision/lower_quantization.h"
#include "passes/quantize_early.h"
#include "passes/rules/rules.h"
#include "passes/siblings.h"
#include "passes/unused_rows.h"
#include "support/log.h"

namespace temper {
namespace {

/// A reshape stops an axis order from propagating. Each round of the layout pass carries it past one more reshape.
constexpr int kMostLayoutRounds = 4;

Graph without_checks(const Graph& graph) {
  const auto skip = [](Builder& /*b*/, const Node& node, const Values& inputs) -> std::optional<Values> {
    if (!is_check(node.op)) return std::nullopt;
    return Values{inputs[0]};  // An importer's bounds are scalars, so this has the type of the result.
  };
  return transform_subgraphs(rebuild(graph, skip), without_checks);
}

/// These change which GEMMs a layer has, so ranges that are reused must have been measured after the same ones.
Rules restructuring_rules(const PassOptions& options) {
  if (options.quantize == Quantization::kNone) return resampled_gemm_rules() + gate_rules();
  const Calibration* known = options.calibration;
  const bool can_measure =
      !options.samples.inputs.empty() && (known == nullptr || known->origin != Calibration::Origin::kEngine);
  const bool has_ranges = known != nullptr && known->ranges && known->ranges->are_of_restructured_layers;
  return can_measure || has_ranges ? interpolated_gemm_rules() : Rules();
}

class Pipeline {
 public:
  explicit Pipeline(const PassOptions& options)
      : gate_(options.disabled_rules, options.max_rewrites), options_(options) {}

  Graph simplify(Graph graph) {
    graph = rewrite(std::move(graph), basic_ + control_rules() + activation_rules(), gate_);
    graph = transform_subgraphs(std::move(graph), [&](const Graph& subgraph) { return simplify(subgraph); });
    // Attention is recognised first: before its scales can be folded into weights, and before the layout pass, which
    // cancels the transposes that it adds.
    graph = rewrite(std::move(graph), basic_ + attention_rules(), gate_);
    for (int round = 0; round < kMostLayoutRounds; ++round) {
      if (!run(choose_layouts, graph, basic_)) break;
    }
    graph = rewrite(std::move(graph), late_ + gemm_rules() + restructuring_rules(options_), gate_);
    graph = simplify_quantization(std::move(graph));
    graph = quantize_weights(std::move(graph), options_.weights, options_.layer_types, gate_);
    run(merge_sibling_gemms, graph, late_);
    run(skip_unused_rows, graph, late_);
    return graph;
  }

  /// Folds and cancels the conversions that a change of precision leaves, in subgraphs too.
  Graph tidy(Graph graph) {
    graph = transform_subgraphs(std::move(graph), [&](const Graph& subgraph) { return tidy(subgraph); });
    return simplify_quantization(rewrite(std::move(graph), late_, gate_));
  }

  /// The rules that lower quantisation look at the graph later, when a plan is made.
  void warn_of_unmet_names(const Graph& portable) {
    if (has_quantization_to_lower(portable))
      for (const Rule& rule : lowering_rules()) gate_.allows(rule.name);
    gate_.allows(kPaddedRowsPass);
    gate_.warn_of_unmet_names();
  }

 private:
  Graph simplify_quantization(Graph graph) {
    const auto is_quantization = [](const Node& node) { return node.op.is<Quantize>() || node.op.is<Dequantize>(); };
    if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_quantization)) return graph;
    const Rules rules = late_ + gemm_rules() + quantization_rules();
    graph = rewrite(std::move(graph), rules, gate_);
    run(quantize_early, graph, rules);
    return graph;
  }

  /// Runs a pass and, if it changed anything, the rules that tidy up after it. Returns whether it did.
  bool run(Graph (*pass)(Graph, RewriteGate&), Graph& graph, const Rules& rules) {
    const int64_t before = gate_.count();
    graph = pass(std::move(graph), gate_);
    if (gate_.count() == before) return false;
    graph = rewrite(std::move(graph), rules, gate_);
    return true;
  }

  RewriteGate gate_;
  const PassOptions& options_;
  const Rules basic_ = constant_rules() + algebra_rules() + index_rules() + movement_rules() + transpose_rules();
  const Rules late_ = basic_ + late_transpose_rules();
};

}  // namespace

Graph optimise(Graph graph, const PassOptions& options) {
  Pipeline pipeline(options);
  require_matching_layers(graph, options.layer_types);
  if (!options.keeps_checks) graph = without_checks(graph);
  if (!options.channels_last_ports.empty()) graph = with_channels_last_ports(graph, options.channels_last_ports);
  graph = pipeline.simplify(std::move(graph));
  if (options.weights.code_type && !has_quantized_weights(graph))
    log(LogLevel::kWarning, "no weights are quantised: the model has no matmul or embedding with rows of 32 or more");
  graph = choose_precision(std::move(graph), options, [&](Graph cast) { return pipeline.tidy(std::move(cast)); });
  pipeline.warn_of_unmet_names(graph);
  verify(graph);
  return graph;
}

}  // namespace temper

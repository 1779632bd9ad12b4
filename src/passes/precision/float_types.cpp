#include "passes/precision/float_types.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/ops/dft.h"
#include "ir/ops/paged_attention.h"
#include "ir/rebuild.h"
#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/weights.h"

namespace temper {
namespace {

using enum ScalarOp;

bool is_any_map(const Op& op, std::initializer_list<ScalarOp> ops) {
  return std::any_of(ops.begin(), ops.end(), [&](ScalarOp each) { return is_map(op, each); });
}

bool is_normalisation(const Op& op) { return op.is<Softmax>() || op.is<LayerNorm>() || op.is<RmsNorm>(); }

/// The operators that gain from a 16-bit type. A region that the rules keep in f32 ends at these.
bool is_heavy(const Graph& graph, const Node& node) {
  // An outer product is how exporters multiply positions by frequencies.
  if (node.op.is<MatMul>()) return graph.type(node.inputs[0]).shape.back() != 1;
  return is_gemm(node.op) || node.op.is<Attention>() || node.op.is<SequenceAttention>() || node.op.is<Dft>();
}

bool takes_any_float(const Op& op) {
  return (op.is<Map>() && !is_any_map(op, {kCast, kBitcast})) || only_moves(op) || is_gemm(op) ||
         is_normalisation(op) || op.is<Attention>() || op.is<SequenceAttention>() || op.is<Pool>() || op.is<Reduce>() ||
         op.is<Scan>() || op.is<Scatter>() || op.is<Sort>() || op.is<Dft>();
}

/// A mask is not counted, since attention takes it in either type.
std::vector<ValueId> f32_inputs(const Graph& graph, const Node& node) {
  std::vector<ValueId> inputs = node.inputs;
  if (node.op.is<Attention>()) inputs.resize(3);
  std::erase_if(inputs, [&](ValueId input) { return graph.type(input).dtype != DType::kF32; });
  return inputs;
}

bool has_matching_layer(const Node& node, std::string_view pattern) {
  return std::any_of(node.layers.begin(), node.layers.end(),
                     [&](const std::string& layer) { return matches_pattern(pattern, layer); });
}

bool has_matching_layer(const Graph& graph, std::string_view pattern) {
  bool found = false;
  for (auto node = graph.nodes.begin(); node != graph.nodes.end() && !found; ++node) {
    found = has_matching_layer(*node, pattern);
    node->op.read_fields([&](std::string_view /*name*/, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field))
        found = found || has_matching_layer(***subgraph, pattern);
    });
  }
  return found;
}

/// What later nodes do with a value, before the next heavy operator.
struct Demand {
  bool needs_precision = false;
  bool is_brought_back = false;  ///< It is summed, divided or has its root taken, so it may be larger than the results.
  bool is_mask = false;  ///< It goes into the mask of an attention, where a huge number is not the same as an infinity.
};

std::vector<Demand> find_demands(const Graph& graph) {
  std::vector<Demand> demands(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Op& op = node->op;
    if (op.is<Attention>() && node->inputs.size() > 3) demands[node->inputs[3]].is_mask = true;
    if (is_heavy(graph, *node) || is_normalisation(op)) continue;
    const DType result = graph.type(node->outputs.at(0)).dtype;
    Demand demand = is_float(result) ? demands[node->outputs[0]] : Demand{};
    demand.needs_precision |= is_any_map(op, {kFloor, kCeil, kRound, kRem, kSin, kCos, kTan, kBitcast}) ||
                              (is_map(op, kCast) && is_integer(result)) || op.is<Suppress>();
    demand.is_brought_back |=
        op.is<Reduce>() || op.is<Scan>() || op.is<Pool>() || is_any_map(op, {kSqrt, kRsqrt, kLog, kLog1p, kDiv});
    for (const ValueId input : node->inputs) {
      demands[input].needs_precision |= demand.needs_precision;
      demands[input].is_brought_back |= demand.is_brought_back;
      demands[input].is_mask |= demand.is_mask;
    }
  }
  return demands;
}

/// By value: whether only light arithmetic lies between it and the graph's outputs.
std::vector<bool> find_tails(const Graph& graph) {
  std::vector<bool> is_tail(graph.values.size(), true);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_light = node->op.is<Map>() || (takes_any_float(node->op) && !is_heavy(graph, *node));
    if (is_light && is_tail[node->outputs[0]]) continue;
    for (const ValueId input : node->inputs) is_tail[input] = false;
  }
  return is_tail;
}

/// By value: whether it is in the residual stream of layer norms, where rounding errors add up from block to block.
/// Models with RMS norms are left alone, since they are trained with that stream in bf16.
std::vector<bool> find_residual_streams(const Graph& graph) {
  std::vector<bool> is_stream(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op.is<LayerNorm>()) is_stream[node->inputs[0]] = true;
    if (!is_map(node->op, kAdd) || !is_stream[node->outputs[0]]) continue;
    for (const ValueId input : node->inputs) is_stream[input] = true;
  }
  return is_stream;
}

enum class Content : std::uint8_t {
  kPlain,  ///< Fine in the narrow type.
  kExact,  ///< Worth keeping in f32 until it meets a plain value.
  kLarge,  ///< May be out of range, and so may whatever is computed from it, until something normalises that.
};

class TypeChoice {
 public:
  TypeChoice(const Graph& graph, const FloatPolicy& policy)
      : graph_(graph),
        policy_(policy),
        demands_(find_demands(graph)),
        is_tail_(find_tails(graph)),
        is_stream_(find_residual_streams(graph)),
        contents_(graph.values.size(), Content::kPlain) {
    for (const Port& input : graph.inputs) contents_[input.value] = Content::kExact;
  }

  /// Nodes are to be asked about in order.
  DType choose(const Node& node) {
    const ValueId result = node.outputs.at(0);
    if (is_8bit_gemm(node) || scales_8bit_gemm(node)) {
      // Until they are scaled, the sums are far out of a narrow type's range.
      epilogue_of_[result] = is_8bit_gemm(node) ? id_of(graph_, node) : epilogue_of_.at(node.inputs[0]);
      contents_[result] = Content::kExact;
      if (!is_map(node.op, kMul)) unscaled_.insert(result);
      return DType::kF32;
    }
    if (is_quantized_gemm(graph_, node)) {
      // Its type only matters where it is multiplied as floats. Elsewhere its epilogue starts from sums in f32.
      epilogue_of_[result] = id_of(graph_, node);
      contents_[result] = Content::kExact;
      return asked_type(node).value_or(policy_.float_type);
    }
    if (!takes_any_float(node.op)) {
      contents_[result] = content_of_source(node);
      return DType::kF32;
    }
    const DType by_rule = policy_.float_type == DType::kF32 ? DType::kF32 : choose_by_rule(node);
    const bool ends_epilogue = ends_quantized_epilogue(node);
    // The sigmoid of a SiLU stays in the epilogue's registers, where narrowing it would only add conversions.
    if (epilogue_of_.contains(result) && is_bounded(node) && by_rule == DType::kF32)
      contents_[result] = Content::kExact;
    if (ends_epilogue && contents_[result] == Content::kExact && !asked_type(node) &&
        !demands_[result].needs_precision) {
      // After a sum, what leads up to the next quantisation is wide again.
      if (!node.op.is<Map>()) contents_[result] = Content::kPlain;
      return policy_.float_type;
    }
    const DType dtype = asked_type(node).value_or(by_rule);
    // What follows a widened GEMM by itself, such as its bias and activation, stays wide with it.
    if (dtype != by_rule)
      contents_[result] = dtype == DType::kF32 && is_gemm(node.op) ? Content::kExact : Content::kPlain;
    return dtype;
  }

  /// What the policy says about this node in particular.
  std::optional<DType> asked_type(const Node& node) const {
    if (const std::optional<DType> named = type_by_name(node, policy_.layer_types)) return named;
    if (!policy_.is_spared.empty() && policy_.is_spared[id_of(graph_, node)]) return DType::kF32;
    return std::nullopt;
  }

  bool may_be_large(ValueId value, DType dtype) const {
    const Tensor* constant = graph_.constant(value);
    if (constant != nullptr && constant->dtype() == DType::kF32) {
      return largest_magnitude(*constant) > highest_value(dtype);
    }
    return constant == nullptr && contents_[value] != Content::kPlain;
  }

 private:
  /// What is among a node's f32 inputs.
  struct Operands {
    bool has_plain = false;
    bool has_exact = false;
    bool has_large = false;
    bool has_large_constant = false;
    bool has_huge_literal = false;  ///< A large constant, or a mask made of one. No factor brings that into range.
    bool has_tiny_number = false;
    int computed_count = 0;
  };

  Operands survey(const Node& node) const {
    const double least_normal = std::ldexp(1, 1 - float_format(policy_.float_type).bias);
    Operands in;
    for (const ValueId input : f32_inputs(graph_, node)) {
      if (const Tensor* constant = graph_.constant(input)) {
        const double magnitude = largest_magnitude(*constant);
        in.has_large_constant |= magnitude > highest_value(policy_.float_type);
        in.has_tiny_number |= constant->element_count() == 1 && magnitude > 0 && magnitude < least_normal;
        continue;
      }
      ++in.computed_count;
      in.has_huge_literal |= holds_huge_literal_.contains(input);
      in.has_plain |= contents_[input] == Content::kPlain;
      in.has_exact |= contents_[input] == Content::kExact;
      in.has_large |= contents_[input] == Content::kLarge;
    }
    in.has_huge_literal |= in.has_large_constant;
    return in;
  }

  bool is_8bit_gemm(const Node& node) const {
    return is_gemm(node.op) && bit_width(graph_.type(node.inputs[0]).dtype) == 8;
  }

  bool scales_8bit_gemm(const Node& node) const {
    return is_any_map(node.op, {kSub, kCast, kMul}) && unscaled_.contains(node.inputs[0]) &&
           !(is_map(node.op, kSub) && is_float(graph_.type(node.outputs[0]).dtype));
  }

  /// Whether the node makes a quantised GEMM store its result as floats, which had then better be narrow: it cuts
  /// the result into parts, or combines it with that of another.
  bool ends_quantized_epilogue(const Node& node) {
    std::set<NodeId> gemms;
    for (const ValueId input : node.inputs)
      if (epilogue_of_.contains(input)) gemms.insert(epilogue_of_.at(input));
    if (!policy_.is_quantized.empty() && policy_.is_quantized[id_of(graph_, node)]) {
      epilogue_of_.erase(node.inputs[0]);  // That is stored as bytes anyway.
      epilogue_of_[node.outputs[0]] = id_of(graph_, node);
    } else if ((node.op.is<Map>() || node.op.is<Reshape>() || node.op.is<Transpose>()) && gemms.size() == 1) {
      epilogue_of_[node.outputs[0]] = *gemms.begin();
    }
    const bool is_output = std::ranges::count(graph_.outputs, node.outputs[0], &Port::value) > 0;
    if (node.op.is<Slice>() || (node.op.is<Concat>() && !is_output)) return !gemms.empty();
    return node.op.is<Map>() && gemms.size() > 1;
  }

  bool is_quantized_activation(ValueId bytes) const {
    const Node* node = graph_.producer(bytes);
    while (node != nullptr && commutes_with_quantize(node->op)) node = graph_.producer(node->inputs[0]);
    return node == nullptr || node->op.is<Quantize>();
  }

  Content content_of_source(const Node& node) const {
    // Arithmetic on bytes mostly ends in bytes again, in one kernel, so narrowing it would only add conversions.
    if (node.op.is<Dequantize>() && is_byte_integer(graph_.type(node.inputs[0]).dtype) &&
        is_quantized_activation(node.inputs[0]))
      return Content::kExact;
    if (!is_map(node.op, kCast)) return Content::kPlain;
    const ValueId source = node.inputs[0];
    const DType dtype = graph_.type(source).dtype;
    const bool is_narrow_port = is_narrow_float(dtype) && graph_.producer(source) == nullptr;
    return dtype == DType::kBool || is_narrow_port ? Content::kPlain : Content::kExact;
  }

  DType choose_by_rule(const Node& node) {
    const ValueId result = node.outputs[0];
    const Operands in = survey(node);
    if (is_heavy(graph_, node)) {
      if (in.has_large_constant) contents_[result] = Content::kLarge;
      return in.has_large_constant ? DType::kF32 : policy_.float_type;
    }
    if (in.has_large || in.has_large_constant || (in.has_tiny_number && is_any_map(node.op, {kAdd, kSub, kMax})) ||
        (grows_fast(node) && demands_[result].is_brought_back)) {
      const bool is_normalised = is_bounded(node) || (is_quotient_of_values(node, in) && !in.has_huge_literal);
      if (in.has_huge_literal && (only_moves(node.op) || is_any_map(node.op, {kSelect, kMul, kMin, kMax, kNeg})))
        holds_huge_literal_.insert(result);
      contents_[result] = is_normalised ? Content::kPlain : Content::kLarge;
      return DType::kF32;
    }
    // In bf16, a box's coordinates would be off by pixels, and rounding after the last heavy operators gains nothing.
    // A layer norm's scale and shift stay wide with it, since its result may be the residual stream.
    if (policy_.float_type == DType::kBF16 &&
        (node.op.is<LayerNorm>() || (is_tail_[result] && (in.has_exact || !only_moves(node.op))))) {
      contents_[result] = Content::kExact;
      return DType::kF32;
    }
    if ((in.has_exact && (!in.has_plain || demands_[result].is_mask)) || in.has_tiny_number || is_long_sum(node) ||
        accumulates_in_memory(node) || demands_[result].needs_precision) {
      contents_[result] = is_bounded(node) ? Content::kPlain : Content::kExact;
      return DType::kF32;
    }
    const bool adds_to_stream = is_stream_[result] && is_map(node.op, kAdd);
    return policy_.float_type == DType::kBF16 && adds_to_stream ? DType::kF32 : policy_.float_type;
  }

  static bool is_bounded(const Node& node) {
    return is_normalisation(node.op) || is_any_map(node.op, {kTanh, kSigmoid, kErf, kSin, kCos, kAtan, kSign});
  }

  /// The last step of a normalisation that is written by hand.
  static bool is_quotient_of_values(const Node& node, const Operands& in) {
    if (in.computed_count != 2 || node.inputs[0] == node.inputs[1]) return false;
    return is_map(node.op, kDiv) || (is_map(node.op, kMul) && (in.has_plain || in.has_exact));
  }

  static bool grows_fast(const Node& node) {
    return is_any_map(node.op, {kExp, kExpm1, kPow, kSinh, kCosh}) ||
           (is_map(node.op, kMul) && node.inputs[0] == node.inputs[1]);
  }

  /// These operators' kernels have no epilogue to check for overflow, so they compute in f32 and the following cast is
  /// checked.
  bool accumulates_in_memory(const Node& node) const {
    const auto grows = [](const auto* op) {
      return op != nullptr && (op->combine == Combine::kSum || op->combine == Combine::kProduct);
    };
    return policy_.float_type == DType::kF16 && (grows(node.op.as<Scan>()) || grows(node.op.as<Scatter>()));
  }

  /// One that may overflow before it is divided into a mean, although its terms are of ordinary size.
  bool is_long_sum(const Node& node) const {
    constexpr int64_t kMostNarrowTerms = 64;
    const auto* reduce = node.op.as<Reduce>();
    if (reduce == nullptr || (reduce->combine != Combine::kSum && reduce->combine != Combine::kProduct)) return false;
    const Dim terms = element_count(permute(graph_.type(node.inputs[0]).shape, reduce->axes));
    return !provably(less_equal(terms, kMostNarrowTerms));
  }

  const Graph& graph_;
  const FloatPolicy& policy_;
  std::vector<Demand> demands_;
  std::vector<bool> is_tail_;
  std::vector<bool> is_stream_;
  std::vector<Content> contents_;
  std::map<ValueId, NodeId> epilogue_of_;  // Values that the epilogue of a quantised GEMM can make.
  std::set<ValueId> holds_huge_literal_;
  std::set<ValueId> unscaled_;  // The raw accumulators of quantised GEMMs.
};

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view name) {
  std::size_t at_pattern = 0;
  std::size_t at_name = 0;
  std::optional<std::pair<std::size_t, std::size_t>> retry;  // After the last star, and where it stops in the name.
  while (at_name < name.size()) {
    if (at_pattern < pattern.size() && pattern[at_pattern] == '*') {
      retry = {++at_pattern, at_name};
    } else if (at_pattern < pattern.size() && (pattern[at_pattern] == '?' || pattern[at_pattern] == name[at_name])) {
      ++at_pattern;
      ++at_name;
    } else if (retry) {
      at_pattern = retry->first;
      at_name = ++retry->second;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at_pattern) == std::string_view::npos;
}

std::optional<DType> type_by_name(const Node& node, const std::vector<LayerType>& layer_types) {
  for (auto rule = layer_types.rbegin(); rule != layer_types.rend(); ++rule) {
    if (has_matching_layer(node, rule->pattern)) return rule->dtype;
  }
  return std::nullopt;
}

void require_matching_layers(const Graph& graph, const std::vector<LayerType>& layer_types) {
  for (const LayerType& rule : layer_types) {
    if (has_matching_layer(graph, rule.pattern)) continue;
    fail(Code::kInvalidArgument,
         "a precision is set for the layers {}, but the model has none of that name\n"
         "note: a pattern must match a whole name, and * stands for any text; `temper inspect` lists the layers",
         quote(rule.pattern));
  }
}

std::vector<bool> nodes_near_overflow(const Graph& graph, const std::vector<double>& peaks, DType dtype) {
  const auto is_near = [&](ValueId value) { return peaks[value] > highest_value(dtype) / 2; };
  std::vector<bool> result;
  for (const Node& node : graph.nodes) {
    const std::vector<ValueId> inputs = f32_inputs(graph, node);
    result.push_back(std::any_of(inputs.begin(), inputs.end(), is_near) ||
                     std::any_of(node.outputs.begin(), node.outputs.end(), is_near));
  }
  return result;
}

Graph narrow_floats(const Graph& graph, const FloatPolicy& policy) {
  TypeChoice choice(graph, policy);
  const auto narrow = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    const DType dtype = choice.choose(node);
    if (dtype == DType::kF32) {
      const auto enter = [&](const Graph& subgraph) {
        return narrow_floats(subgraph, {choice.asked_type(node).value_or(policy.float_type), policy.layer_types});
      };
      return b.add_node(with_subgraphs(node.op, enter), inputs);
    }
    for (int i = 0; i < count_of(inputs); ++i) {
      const bool is_wide_mask = node.op.is<Attention>() && i == 3 &&
                                (inputs[0].dtype() != dtype || choice.may_be_large(node.inputs[i], dtype));
      if (inputs[i].dtype() == DType::kF32 && !is_wide_mask) inputs[i] = b.cast(inputs[i], dtype);
    }
    return Values{b.cast(b.add(node.op, inputs), graph.type(node.outputs[0]).dtype)};
  };
  return rebuild(graph, narrow, Folding::kOff);
}

}  // namespace temper

#include "passes/padded_rows.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/checks.h"
#include "ir/rebuild.h"
#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// As in the attention kernels: a mask at or under this outweighs any score, in a row with a mask over half of it.
constexpr double kSwampingMask = -0x1p126;
constexpr int kAttentionMask = 3;

/// A use that takes only some rows of a value.
struct RowGate {
  /// Keys come last, so that the step of their reduction also joins all the gates, and stores the result.
  enum class Kind : std::uint8_t { kNonZero, kZero, kSlice, kKeys };
  Kind kind;
  ValueId control;  ///< The mask, or the slice's result.

  auto operator<=>(const RowGate&) const = default;
};

/// Which values are computed in a few cheap steps from the inputs, and so can be had before any layer runs.
std::vector<bool> find_early_values(const Graph& graph) {
  constexpr int kMostNodes = 64;
  std::vector<int> nodes(graph.values.size(), 0);
  for (const Node& node : graph.nodes) {
    const Op& op = node.op;
    const bool is_cheap = node.inputs.empty() || op.is<Map>() || op.is<Gather>() || only_moves(op);
    int count = is_cheap && node.outputs.size() == 1 ? 1 : kMostNodes;
    for (const ValueId input : node.inputs) count = std::min(count + nodes[input], kMostNodes);
    for (const ValueId output : node.outputs) nodes[output] = count;
  }
  // A size that depends on data may be defined too late.
  SymbolNames known;
  for (const TensorType& type : graph.input_types())
    for (const Dim& dim : type.shape) add_symbols(dim, known);
  std::vector<bool> is_early(graph.values.size(), true);
  for (const Node& node : graph.nodes) {
    const bool is = nodes[node.outputs.at(0)] < kMostNodes &&
                    std::ranges::includes(known, mentioned_symbols(graph, node)) &&
                    std::ranges::all_of(node.inputs, [&](ValueId input) { return is_early[input]; });
    for (const ValueId output : node.outputs) is_early[output] = is;
  }
  return is_early;
}

/// Whether a mask can hide a key altogether. One made with -10,000 cannot.
bool may_swamp(const Graph& graph, ValueId mask) {
  if (!is_float(graph.type(mask).dtype)) return false;
  if (const Tensor* constant = graph.constant(mask))
    return std::ranges::any_of(to_doubles(*constant), [](double x) { return std::abs(x) >= -kSwampingMask; });
  const Node* node = graph.producer(mask);
  return node == nullptr || std::ranges::any_of(node->inputs, [&](ValueId input) { return may_swamp(graph, input); });
}

class PaddedRows {
 public:
  PaddedRows(const Graph& graph, Dim batch, Dim length, std::vector<bool> is_early)
      : graph_(graph),
        batch_(std::move(batch)),
        length_(std::move(length)),
        is_early_(std::move(is_early)),
        is_gated_(graph.values.size(), true) {
    for (const Port& output : graph.outputs) is_gated_[output.value] = false;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      for (int i = 0; i < count_of(node->inputs); ++i) {
        const ValueId input = node->inputs[i];
        if (row_axes(input) == 0 || !(passes_rows_on(*node, i) || gate_of(*node, i))) is_gated_[input] = false;
      }
    }
  }

  /// Whether the node is an attention under a mask that all its heads and queries share.
  static bool has_padding_mask(const Graph& graph, const Node& node, const std::vector<bool>& is_early) {
    const auto* attention = node.op.as<Attention>();
    if (attention == nullptr || attention->causal || count_of(node.inputs) != kAttentionMask + 1) return false;
    const ValueId mask = node.inputs[kAttentionMask];
    const TensorType& type = graph.type(mask);
    return type.rank() == 4 && type.dim(1) == 1 && type.dim(2) == 1 &&
           type.dim(3) == graph.type(node.inputs[1]).dim(1) && is_early[mask] && may_swamp(graph, mask);
  }

  /// Nothing if no matmul is worth it.
  std::optional<Graph> rewritten(const Bindings& typical) {
    find_masked_values(typical);
    if (std::ranges::count(is_masked_, true) == 0) return std::nullopt;
    find_gates();
    if (gates_.empty()) return std::nullopt;
    const auto mask = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
      // It comes first, so that it is ready before the steps that apply it.
      if (!needed_) find_needed_rows(b);
      if (copies_.contains(node.outputs[0])) return Values{copies_.at(node.outputs[0])};
      for (int i = 0; i < count_of(inputs); ++i)
        if (is_spoilt_[node.inputs[i]] && !passes_rows_on(node, i)) inputs[i] = masked(b, inputs[i]);
      Values results = b.add_node(node.op, inputs);
      if (is_masked_[node.outputs[0]]) results[0] = masked(b, results[0]);
      return results;
    };
    return rebuild(graph_, mask, Folding::kOff);
  }

 private:
  /// How many leading axes count the tokens: two, one if they are flattened, or none if it has no such rows.
  int row_axes(const Shape& shape) const {
    if (shape.size() > 2 && shape[0] == batch_ && shape[1] == length_) return 2;
    return shape.size() > 1 && shape[0] == batch_ * length_ ? 1 : 0;
  }
  int row_axes(ValueId value) const { return row_axes(graph_.type(value).shape); }

  /// Whether each row of that input only goes into the same row of a result that is gated itself.
  bool passes_rows_on(const Node& node, int input) const {
    if (node.outputs.size() != 1 || !is_gated_[node.outputs[0]] || row_axes(node.outputs[0]) == 0) return false;
    const Op& op = node.op;
    if (op.is<Reshape>()) return true;
    const int axes = row_axes(node.inputs[input]);
    if (axes != row_axes(node.outputs[0])) return false;
    const auto spares_rows = [&](const Axes& others) {
      return std::ranges::all_of(others, [&](auto x) { return x >= axes; });
    };
    if (const auto* norm = op.as<LayerNorm>()) return spares_rows(norm->axes);
    if (const auto* norm = op.as<RmsNorm>()) return spares_rows(norm->axes);
    if (const auto* reduce = op.as<Reduce>()) return spares_rows(reduce->axes);
    if (const auto* softmax = op.as<Softmax>()) return softmax->axis >= axes;
    if (const auto* concat = op.as<Concat>()) return concat->axis >= axes;
    if (const auto* slice = op.as<Slice>())
      return slice->starts[0] == 0 && slice->steps[0] == 1 && slice->starts[axes - 1] == 0 &&
             slice->steps[axes - 1] == 1;
    if (op.is<Attention>()) return input == 0 && axes == 2;
    if (op.is<MatMul>()) return input == 0 && graph_.type(node.inputs[1]).rank() == 2;
    // Zeros could fail a check that the padding passes.
    return is_elementwise(op) && !is_check(op);
  }

  std::optional<RowGate> gate_of(const Node& node, int input) const {
    const ValueId value = node.inputs[input];
    if (row_axes(value) != 2) return std::nullopt;
    if ((input == 1 || input == 2) && has_padding_mask(graph_, node, is_early_))
      return RowGate{RowGate::Kind::kKeys, node.inputs[kAttentionMask]};
    if (const auto* slice = node.op.as<Slice>(); slice != nullptr && slice->steps[1] == 1 &&
                                                 slice->shape[1] != length_ && slice->starts[1].is_constant() &&
                                                 slice->shape[1].is_constant())
      return RowGate{RowGate::Kind::kSlice, node.outputs[0]};
    const bool is_product = is_map(node.op, ScalarOp::kMul);
    if (!is_product && (!is_map(node.op, ScalarOp::kSelect) || input == 0)) return std::nullopt;
    ValueId control = node.inputs[is_product ? 1 - input : 0];
    if (const Node* producer = graph_.producer(control); producer != nullptr && producer->op.is<Broadcast>())
      control = producer->inputs[0];
    const Shape& shape = graph_.type(control).shape;
    if (!is_early_[control] || row_axes(shape) != 2 || element_count(shape) != batch_ * length_) return std::nullopt;
    return RowGate{input == 2 ? RowGate::Kind::kZero : RowGate::Kind::kNonZero, control};
  }

  bool is_large_matmul(const Node& node, const Bindings& typical) const {
    // On an H200, finding the needed rows costs a kernel about 1.5 microseconds, and this much work takes 7.
    constexpr double kLeastFlops = 4e9;
    // Fewer rows are only a wave or two of tiles. On 4,096 tokens, skipping makes BERT 10% faster with 43% of padding,
    // and 28% slower with none.
    constexpr int64_t kFewestRows = 8192;
    if (!node.op.is<MatMul>() || graph_.constant(node.inputs[1]) == nullptr || !passes_rows_on(node, 0)) return false;
    const int64_t rows = (batch_ * length_).evaluate(typical);
    const auto weights = static_cast<double>(graph_.constant(node.inputs[1])->element_count());
    return graph_.type(node.inputs[0]).rank() == row_axes(node.inputs[0]) + 1 && rows >= kFewestRows &&
           2 * static_cast<double>(rows) * weights >= kLeastFlops;
  }

  /// The mask goes on what a matmul's step will store: the ends of the maps that fusion makes its epilogue.
  void find_masked_values(const Bindings& typical) {
    std::vector<NodeId> matmul_of(graph_.values.size(), kNoNode);
    is_masked_.assign(graph_.values.size(), false);
    for (NodeId id = 0; id < count_of(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      NodeId matmul = kNoNode;
      for (const ValueId input : node.inputs) matmul = std::max(matmul, matmul_of[input]);
      const auto is_ready = [&](ValueId input) {
        return matmul_of[input] == matmul || graph_.values[input].producer < matmul ||
               graph_.constant(input) != nullptr;
      };
      const ValueId result = node.outputs[0];
      const bool joins = matmul != kNoNode && is_gated_[result] && (is_elementwise(node.op) || node.op.is<Reshape>()) &&
                         row_axes(result) > 0 && std::ranges::all_of(node.inputs, is_ready);
      matmul_of[result] = is_large_matmul(node, typical) ? id : joins ? matmul : kNoNode;
      for (const ValueId input : node.inputs)
        if (matmul_of[input] != kNoNode && matmul_of[input] != matmul_of[result]) is_masked_[input] = true;
    }
  }

  /// Finds the gates that masked values reach. What is computed from their zeros may be anything, such as 0 / 0, so it
  /// must be masked again before a gate that only multiplies it by zero.
  void find_gates() {
    std::vector<bool> is_changed = is_masked_;
    is_spoilt_.assign(graph_.values.size(), false);
    for (const Node& node : graph_.nodes) {
      for (int i = 0; i < count_of(node.inputs); ++i) {
        const ValueId input = node.inputs[i];
        if (!is_changed[input]) continue;
        if (!passes_rows_on(node, i)) {
          gates_.insert(gate_of(node, i).value());
          continue;
        }
        const ValueId result = node.outputs[0];
        is_changed[result] = true;
        if (!is_masked_[result] && (is_spoilt_[input] || !only_moves(node.op))) is_spoilt_[result] = true;
      }
    }
  }

  Value early_copy(Builder& b, ValueId value) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const Node* node = graph_.producer(value);
    if (node == nullptr) {
      const auto port = std::ranges::find(graph_.inputs, value, &Port::value);
      return {b, b.graph().inputs[port - graph_.inputs.begin()].value};
    }
    Values inputs;
    for (const ValueId input : node->inputs) inputs.push_back(early_copy(b, input));
    b.set_layers(node->layers);
    return copies_[value] = b.add(node->op, inputs);
  }

  /// Broadcasts to [batch, length].
  Value open_rows(Builder& b, const RowGate& gate) {
    if (gate.kind == RowGate::Kind::kSlice) {
      const Slice& slice = *graph_.producer(gate.control)->op.as<Slice>();
      const Value position = b.arange(length_, 1, 2) - b.dim(slice.starts[1]);
      return b.less_equal(0, position) & b.less(position, b.dim(slice.shape[1]));
    }
    Value control = early_copy(b, gate.control);
    control = b.reshape(control, {control.dim(0), length_});
    if (gate.kind != RowGate::Kind::kKeys) {
      const Value is_set = control.dtype() == DType::kBool ? control : ~b.equal(control, 0);
      return gate.kind == RowGate::Kind::kZero ? ~is_set : is_set;
    }
    const Value mask = b.at_least_f32(control);
    const Value has_open_key = b.less(kSwampingMask / 2, b.reduce(Combine::kMax, mask, {1}));
    return ~(b.less_equal(mask, kSwampingMask) & has_open_key);
  }

  void find_needed_rows(Builder& b) {
    const std::vector<std::string> layers = b.layers();
    for (const RowGate& gate : gates_) needed_ = needed_ ? needed_ | open_rows(b, gate) : open_rows(b, gate);
    needed_ = b.broadcast(needed_, {batch_, length_});
    b.set_layers(layers);
  }

  Value masked(Builder& b, Value x) const {
    Shape shape = x.shape();
    std::fill(shape.begin() + row_axes(shape), shape.end(), 1);
    return b.select(b.reshape(needed_, shape), x, 0);
  }

  const Graph& graph_;
  Dim batch_;
  Dim length_;
  std::vector<bool> is_early_;
  std::vector<bool> is_gated_;   // Only its needed rows reach an output.
  std::vector<bool> is_masked_;  // Its other rows become zeros.
  std::vector<bool> is_spoilt_;  // Its other rows are computed from such zeros.
  std::set<RowGate> gates_;
  std::map<ValueId, Value> copies_;
  Value needed_;
};

}  // namespace

Graph skip_padded_rows(Graph graph, const Bindings& typical, RewriteGate& gate) {
  const auto is_masked = [](const Node& node) {
    return node.op.is<Attention>() && count_of(node.inputs) > kAttentionMask;
  };
  if (std::ranges::none_of(graph.nodes, is_masked) || !gate.allows(kPaddedRowsPass)) return graph;
  std::vector<bool> is_early = find_early_values(graph);
  const auto attention = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return PaddedRows::has_padding_mask(graph, node, is_early); });
  if (attention == graph.nodes.end()) return graph;
  const Shape& keys = graph.type(attention->inputs[1]).shape;
  SymbolNames names;
  add_symbols(keys[0] * keys[1], names);
  if (!std::ranges::all_of(names, [&](const std::string& name) { return typical.contains(name); })) return graph;
  std::optional<Graph> result = PaddedRows(graph, keys[0], keys[1], std::move(is_early)).rewritten(typical);
  if (!result) return graph;
  gate.record(kPaddedRowsPass);
  return std::move(*result);
}

}  // namespace temper

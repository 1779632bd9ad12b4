#include "passes/siblings.h"

#include <algorithm>
#include <map>

#include "ir/ops/paged_attention.h"
#include "ir/ops/quantized_weights.h"
#include "ir/rebuild.h"
#include "passes/grids.h"
#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

constexpr std::string_view kSiblingsPass = "merge_sibling_gemms";

/// Tensor cores want rows of a multiple of 16 bytes. The slices drop the extra columns.
constexpr int64_t kColumnMultiple = 8;

struct Sibling {
  const Node* gemm = nullptr;
  const Node* last = nullptr;   ///< The node that adds the bias, or else the GEMM.
  std::vector<Tensor> weights;  ///< One, or the operands of `dequantize`.
  std::optional<Op> dequantize;
  std::optional<Tensor> bias;

  int64_t columns() const { return weights.front().shape().front(); }
};
using Family = std::vector<Sibling>;

bool takes_slices_for_free(const Op& op) {
  return op.is<Reshape>() || op.is<Transpose>() || op.is<Slice>() || op.is<Attention>() || op.is<SequenceAttention>() ||
         op.is<MatMul>();
}

/// A scale or zero point with an element for each row of the weights, unless it varies along another axis.
std::optional<Tensor> for_each_row(const Tensor& parameter, const Tensor& weights) {
  Ints shape(weights.rank(), 1);
  shape.front() = weights.shape().front();
  if (parameter.shape() == shape) return parameter;
  if (parameter.element_count() != 1) return std::nullopt;
  return tensor_of_doubles(parameter.dtype(), shape, std::vector(shape.front(), to_doubles(parameter).front()));
}

/// The GEMM alone, if its weights are constant.
std::optional<Sibling> with_constant_weights(const Graph& graph, const Node& gemm) {
  const TensorType& type = graph.type(gemm.inputs[1]);
  if (!is_float(type.dtype) || is_fp8(type.dtype) || (gemm.op.is<MatMul>() && type.rank() != 2)) return std::nullopt;
  Sibling sibling{&gemm, &gemm};
  const Node* source = graph.producer(gemm.inputs[1]);
  const bool is_quantized = is_quantized_gemm(graph, gemm) && source->op.is<Dequantize>();
  if (is_quantized || (source != nullptr && source->op.is<DequantizeWeights>())) sibling.dequantize = source->op;
  for (const ValueId operand : sibling.dequantize ? source->inputs : std::vector{gemm.inputs[1]}) {
    if (graph.constant(operand) == nullptr) return std::nullopt;
    std::optional<Tensor> tensor = *graph.constant(operand);
    if (is_quantized && !sibling.weights.empty()) tensor = for_each_row(*tensor, sibling.weights.front());
    if (!tensor) return std::nullopt;
    sibling.weights.push_back(*tensor);
  }
  return sibling;
}

std::optional<Sibling> as_sibling(const Graph& graph, const Node& node, const std::vector<std::vector<NodeId>>& users,
                                  const std::vector<int>& uses) {
  const auto* conv = node.op.as<Conv>();
  if (conv != nullptr ? conv->groups != 1 : !node.op.is<MatMul>()) return std::nullopt;
  std::optional<Sibling> found = with_constant_weights(graph, node);
  if (!found) return std::nullopt;
  Sibling& sibling = *found;

  const ValueId gemm = node.outputs[0];
  if (uses[gemm] == 1 && users[gemm].size() == 1) {
    const Node& user = graph.nodes[users[gemm].front()];
    const Tensor* bias = is_map(user.op, ScalarOp::kAdd) ? graph.constant(user.inputs[1]) : nullptr;
    if (bias != nullptr && bias->element_count() == sibling.columns() && bias->rank() > 0 &&
        bias->shape().back() == sibling.columns()) {
      sibling.last = &user;
      sibling.bias = *bias;
    }
  }
  const std::vector<NodeId>& readers = users[sibling.last->outputs[0]];
  const auto is_free = [&](NodeId reader) { return takes_slices_for_free(graph.nodes[reader].op); };
  const bool is_weight_only = sibling.dequantize && sibling.dequantize->is<DequantizeWeights>();
  if (readers.empty() || (!is_weight_only && !std::ranges::all_of(readers, is_free))) return std::nullopt;
  return found;
}

bool are_alike(const Sibling& a, const Sibling& b) {
  const auto can_stack = [](const Tensor& x, const Tensor& y) {
    return x.dtype() == y.dtype() &&
           std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1, y.shape().end());
  };
  return a.gemm->op == b.gemm->op && a.dequantize == b.dequantize &&
         std::ranges::equal(a.weights, b.weights, can_stack);
}

std::vector<Family> find_families(const Graph& graph) {
  const std::vector<std::vector<NodeId>> all_users = users(graph);
  const std::vector<int> uses = use_counts(graph);
  std::vector<Family> families;
  std::map<ValueId, std::vector<int>> families_of_input;
  for (const Node& node : graph.nodes) {
    const std::optional<Sibling> sibling = as_sibling(graph, node, all_users, uses);
    if (!sibling) continue;
    std::vector<int>& known = families_of_input[node.inputs[0]];
    const auto alike =
        std::find_if(known.begin(), known.end(), [&](int family) { return are_alike(families[family][0], *sibling); });
    if (alike != known.end()) {
      families[*alike].push_back(*sibling);
    } else {
      known.push_back(count_of(families));
      families.push_back({*sibling});
    }
  }
  std::erase_if(families, [](const Family& family) { return family.size() < 2; });
  return families;
}

/// The parts one after the other, and then zeros up to a round number of them.
Value stack(Builder& b, Values parts, int64_t count) {
  Ints rest = parts.front().constant()->shape();
  rest.front() = round_up(count, kColumnMultiple) - count;
  parts.push_back(b.constant(Tensor::zeros(parts.front().dtype(), rest)));
  return b.concat(parts, 0);
}

/// What each sibling's last node gave.
Values merge(Builder& b, const Family& family, Value x) {
  std::vector<Values> weights(family.front().weights.size());
  Values biases;
  int64_t columns = 0;
  for (const Sibling& sibling : family) {
    for (int i = 0; i < count_of(weights); ++i) weights[i].push_back(b.constant(sibling.weights[i]));
    const Ints size = {sibling.columns()};
    biases.push_back(b.constant(sibling.bias ? sibling.bias->reshaped(size) : Tensor::zeros(x.dtype(), size)));
    columns += sibling.columns();
  }
  Values stacked;
  for (const Values& parts : weights) stacked.push_back(stack(b, parts, columns));
  const std::optional<Op>& dequantize = family.front().dequantize;
  const Value gemm = b.add(family.front().gemm->op, {x, dequantize ? b.add(*dequantize, stacked) : stacked.front()});
  const Value biased = gemm + stack(b, biases, columns);
  Values results;
  int64_t start = 0;
  for (const Sibling& sibling : family) {
    b.credit_layers(gemm, sibling.gemm->layers);
    b.credit_layers(biased, sibling.last->layers);
    b.set_layers(sibling.last->layers);
    results.push_back(b.slice(biased, biased.rank() - 1, start, sibling.columns()));
    start += sibling.columns();
  }
  return results;
}

}  // namespace

Graph merge_sibling_gemms(Graph graph, RewriteGate& gate) {
  std::map<NodeId, Family> by_first_node;
  for (Family& family : find_families(graph)) {
    if (!gate.allows(kSiblingsPass)) break;
    gate.record(kSiblingsPass, family.front().gemm->layers);
    const NodeId first = id_of(graph, *family.front().gemm);
    by_first_node[first] = std::move(family);
  }
  if (by_first_node.empty()) return graph;

  std::map<NodeId, Value> replacements;
  const auto replace = [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    const NodeId id = id_of(graph, node);
    if (const auto first = by_first_node.find(id); first != by_first_node.end()) {
      const Values results = merge(b, first->second, inputs[0]);
      for (int i = 0; i < count_of(results); ++i) replacements[id_of(graph, *first->second[i].last)] = results[i];
    }
    const auto found = replacements.find(id);
    return found == replacements.end() ? std::nullopt : std::optional(Values{found->second});
  };
  return rebuild(graph, replace, Folding::kOff);
}

}  // namespace temper

#include "passes/siblings.h"

#include <algorithm>
#include <map>

#include "ir/rebuild.h"
#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

constexpr std::string_view kSiblingsPass = "merge_sibling_gemms";

/// Tensor cores want rows of a multiple of 16 bytes. The slices drop the extra columns.
constexpr int64_t kColumnMultiple = 8;

struct Sibling {
  const Node* gemm = nullptr;
  const Node* last = nullptr;  ///< The node that adds the bias, or else the GEMM.
  Tensor weights;
  std::optional<Tensor> bias;

  int64_t columns() const { return weights.shape().front(); }
};
using Family = std::vector<Sibling>;

bool takes_slices_for_free(const Op& op) {
  return op.is<Reshape>() || op.is<Transpose>() || op.is<Slice>() || op.is<Attention>() || op.is<MatMul>();
}

std::optional<Sibling> as_sibling(const Graph& graph, const Node& node, const std::vector<std::vector<NodeId>>& users,
                                  const std::vector<int>& uses) {
  const auto* conv = node.op.as<Conv>();
  if (conv != nullptr ? conv->groups != 1 : !node.op.is<MatMul>()) return std::nullopt;
  const Tensor* weights = graph.constant(node.inputs[1]);
  if (weights == nullptr || !is_float(weights->dtype()) || is_fp8(weights->dtype()) ||
      (conv == nullptr && weights->rank() != 2))
    return std::nullopt;
  Sibling sibling{&node, &node, *weights};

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
  if (readers.empty() || !std::all_of(readers.begin(), readers.end(), is_free)) return std::nullopt;
  return sibling;
}

bool are_alike(const Sibling& a, const Sibling& b) {
  const Ints& first = a.weights.shape();
  const Ints& second = b.weights.shape();
  return a.gemm->op == b.gemm->op && std::equal(first.begin() + 1, first.end(), second.begin() + 1, second.end());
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
  Values weights;
  Values biases;
  int64_t columns = 0;
  for (const Sibling& sibling : family) {
    weights.push_back(b.constant(sibling.weights));
    const Ints size = {sibling.columns()};
    biases.push_back(b.constant(sibling.bias ? sibling.bias->reshaped(size) : Tensor::zeros(x.dtype(), size)));
    columns += sibling.columns();
  }
  const Value gemm = b.add(family.front().gemm->op, {x, stack(b, weights, columns)});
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

#include <algorithm>
#include <set>

#include "ir/checks.h"
#include "ir/reference/evaluate.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"

namespace temper {
namespace {

/// A result may be this large even if its inputs are smaller: enough for a table of positions or an attention mask.
constexpr int64_t kLargestGrownBytes = 1 << 20;
/// Broadcasts and iotas cost nothing at run time, so only the small ones that others may fold with become constants.
constexpr int64_t kLargestFoldedIota = 4096;
constexpr int64_t kLargestFoldedBroadcast = 64;
/// About a second of the reference evaluator.
constexpr double kMostFoldedMultiplications = 1 << 24;

bool is_foldable(const Op& op) {
  if (is_check(op)) return false;  // One that fails must do so when it runs, and its branch may never be taken.
  return only_moves(op) || is_gemm(op) || op.is<Map>() || op.is<Iota>() || op.is<Dims>() || op.is<Reduce>() ||
         op.is<Scan>() || op.is<Sort>() || op.is<Scatter>() || op.is<Softmax>() || op.is<LayerNorm>() ||
         op.is<RmsNorm>() || op.is<Pool>();
}

bool mentions_symbols(const Op& op) {
  SymbolNames names;
  op.read_fields([&](std::string_view /*name*/, FieldRef field) {
    if (auto* const* dim = std::get_if<Dim*>(&field)) add_symbols(**dim, names);
    if (auto* const* dims = std::get_if<Shape*>(&field)) {
      for (const Dim& each : **dims) add_symbols(each, names);
    }
  });
  return !names.empty();
}

bool is_within_budget(const Op& op, const Tensors& inputs, DType dtype, const Ints& shape) {
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(size);
  if (op.is<Iota>()) return elements <= kLargestFoldedIota;
  if (op.is<Broadcast>()) return elements <= kLargestFoldedBroadcast;
  if (is_gemm(op) && elements > 0) {
    const Tensor& weights = inputs[1];
    const int64_t depth = op.is<MatMul>() ? weights.shape().back() : weights.element_count() / weights.shape().front();
    if (elements * static_cast<double>(depth) > kMostFoldedMultiplications) return false;
  }
  double input_elements = 0;
  std::set<const void*> counted;
  for (const Tensor& input : inputs) {
    if (counted.insert(input.data()).second) input_elements += static_cast<double>(input.element_count());
  }
  return elements <= input_elements || elements * static_cast<double>(dtype_size_bytes(dtype)) <= kLargestGrownBytes;
}

// op(constants...) -> constant
std::optional<Value> fold_constants(Builder& b, const Site& site) {
  Tensors inputs;
  for (const Value& input : site.inputs) {
    if (input.constant() == nullptr) return std::nullopt;
    inputs.push_back(*input.constant());
  }
  if (!is_foldable(site.op)) return std::nullopt;
  const std::optional<Ints> shape = static_sizes(site.type().shape);
  if (!shape || mentions_symbols(site.op) || !is_within_budget(site.op, inputs, site.type().dtype, *shape)) {
    return std::nullopt;
  }
  if (const auto result = fold_weights(site.op, inputs, site.type().dtype, *shape)) return b.constant(*result);
  Bindings none;
  return b.constant(evaluate_op(site.op, inputs, site.results, none).front());
}

/// The smallest tensor that broadcasts to the same elements as `operand`.
Value smallest_form(Builder& b, Value operand) {
  const Tensor* tensor = operand.constant();
  if (tensor == nullptr) return without_broadcast(operand);
  Tensor small = without_repeats(*tensor);
  if (small.element_count() == 1) small = small.reshaped({});
  return small.shape() == tensor->shape() ? operand : b.constant(small);
}

// map(broadcast(x), y) -> broadcast(map(x, y)), and the same for a constant that repeats itself
std::optional<Value> shrink_map_operands(Builder& b, const Match<Map>& map) {
  Values operands = map.inputs;
  for (Value& operand : operands) operand = smallest_form(b, operand);
  if (operands == map.inputs) return std::nullopt;
  return b.broadcast(b.add(map.op, operands), map.type().shape);
}

// gather(x, broadcast(indices)) -> broadcast(gather(x, indices))
std::optional<Value> shrink_gather(Builder& b, const Match<Gather>& gather) {
  Values inputs = gather.inputs;
  for (int i = 1; i < count_of(inputs); ++i) inputs[i] = smallest_form(b, inputs[i]);
  Gather small = gather.op;
  for (int axis = 0; axis < count_of(small.shape); ++axis) {
    const auto varies = [&](const Value& indices) { return indices.rank() > 0 && indices.dim(axis) != 1; };
    if (std::count(small.from.begin(), small.from.end(), axis) == 0 &&
        std::none_of(inputs.begin() + 1, inputs.end(), varies)) {
      small.shape[axis] = 1;
    }
  }
  if (inputs == gather.inputs && small.shape == gather.op.shape) return std::nullopt;
  return b.broadcast(b.add(small, inputs), gather.op.shape);
}

// scatter(x, updates, broadcast(indices)) -> scatter(x, updates, indices), so that whole rows move at once
std::optional<Value> shrink_scatter(Builder& b, const Match<Scatter>& scatter) {
  Values inputs = scatter.inputs;
  for (Value& indices : std::span(inputs).subspan(2)) indices = smallest_form(b, indices);
  if (inputs == scatter.inputs) return std::nullopt;
  return b.add(scatter.op, inputs);
}

/// Whether any of them depends on the values of the graph's inputs, and not only on their sizes.
bool depends_on_data(Values pending) {
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value.id()).second) continue;
    if (value.producer() == nullptr) return true;
    for (int i = 0; i < count_of(value.producer()->inputs); ++i) pending.push_back(value.operand(i));
  }
  return false;
}

// move(x) -> broadcast(x), if every element of x is the same
std::optional<Value> move_uniform(Builder& b, const Site& site) {
  if (!only_moves(site.op) || site.op.is<Concat>() || site.op.is<Broadcast>()) return std::nullopt;
  if (site.op.is<Reindex>() && site.inputs.size() > 1) return std::nullopt;
  const Value source = site.input(0);
  const Value element = without_broadcast(source);
  if (element == source || element_count(element.shape()) != 1) return std::nullopt;
  // A gather from empty data gives zeros. That is an error in the model only if the sizes say so already.
  if (site.op.is<Gather>() && !provably(less(0, element_count(source.shape())))) return std::nullopt;
  // Indices from the user must still be checked.
  if (site.op.is<Gather>() && depends_on_data({site.inputs.begin() + 1, site.inputs.end()})) return std::nullopt;
  return b.broadcast(b.reshape(element, {}), site.type().shape);
}

// attention(q, k, v, broadcast(mask)) -> attention(q, k, v, mask)
std::optional<Value> shrink_attention_mask(Builder& b, const Match<Attention>& attention) {
  if (attention.inputs.size() < 4) return std::nullopt;
  Values inputs = attention.inputs;
  for (Value& mask : std::span(inputs).subspan(3)) mask = smallest_form(b, mask);
  if (inputs.size() == 5 && inputs[4].scalar() == 1.0) inputs.pop_back();
  if (inputs.size() == 4 && inputs[3].scalar() == 0.0) inputs.pop_back();
  if (inputs == attention.inputs) return std::nullopt;
  return b.add(attention.op, inputs);
}

}  // namespace

Rules constant_rules() {
  return {TEMPER_RULE(fold_constants), TEMPER_RULE(shrink_map_operands), TEMPER_RULE(shrink_gather),
          TEMPER_RULE(shrink_scatter), TEMPER_RULE(move_uniform),        TEMPER_RULE(shrink_attention_mask)};
}

}  // namespace temper

#include "loop/overflow_checks.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/partial_concat.h"
#include "loop/deferred_checks.h"
#include "loop/value_ranges.h"
#include "loop/views.h"
#include "support/tensors.h"

namespace temper::loop {
namespace {

/// After scaling by at least this factor, an overflowed value still saturates every exponential and sigmoid, so the
/// overflow stays harmless.
constexpr double kLeastSaturatingFactor = 1.0 / 256;

bool fits_f16(double value) { return std::abs(value) <= highest_value(DType::kF16); }

bool moves_first_operand(const Node& node) { return is_movement(node) || node.op.is<Gather>(); }

bool levels_off(ScalarOp op) {
  using enum ScalarOp;
  return op == kSigmoid || op == kTanh || op == kErf || op == kAtan || op == kSign;
}

/// Works backwards from the outputs: an operand's overflow is harmless if the node gives what it would have given
/// anyway, or passes the infinity on to where it is harmless.
class HarmFinder {
 public:
  explicit HarmFinder(const Graph& graph) : graph_(graph), harm_(graph.values.size()) {}

  std::vector<Sides> run() && {
    for (const Port& output : graph_.outputs) harm_[output.value] = Sides::both();
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node)
      for (int i = 0; i < count_of(node->inputs); ++i)
        harm_[node->inputs[i]] = harm_[node->inputs[i]] | harm_through(*node, i);
    return std::move(harm_);
  }

 private:
  /// NaN unless it is a constant of one element.
  double number(ValueId value) const {
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr || constant->element_count() != 1) return NAN;
    return load_as_double(constant->dtype(), constant->data(), 0);
  }

  Sides harm_through(const Node& node, int operand) const {
    constexpr int kMask = 3;
    if (node.op.is<Attention>() && operand == kMask) return {.above = true};
    if (node.outputs.size() != 1) return Sides::both();
    const Sides result = harm_[node.outputs[0]];
    if (const auto* map = node.op.as<Map>()) return harm_through_map(*map, node, operand, result);
    const auto* reduce = node.op.as<Reduce>();
    const bool selects = reduce != nullptr && (reduce->combine == Combine::kMax || reduce->combine == Combine::kMin);
    const bool joins = node.op.is<Concat>() || node.op.is<PartialConcat>();
    if (selects || moves_first_operand(node) || joins || node.op.is<Reindex>()) return result;
    return Sides::both();
  }

  Sides harm_through_map(const Map& map, const Node& node, int operand, Sides result) const {
    using enum ScalarOp;
    if (levels_off(map.op) || map.op == kExp || map.op == kExpm1) return {};
    const double other = node.inputs.size() == 2 ? number(node.inputs[1 - operand]) : NAN;
    const bool has_bound = fits_f16(other);
    if (is_comparison(map.op)) return has_bound ? Sides{} : Sides::both();
    switch (map.op) {
      case kCast:
        return is_float(map.to) ? result : map.to == DType::kBool ? Sides{} : Sides::both();
      case kSelect:
      case kFloor:
      case kCeil:
      case kRound:
        return result;
      case kNeg:
        return result.flipped();
      case kMax:
        return {result.above, result.below && !has_bound};
      case kMin:
        return {result.above && !has_bound, result.below};
      case kAdd:
      case kSub:
        return harm_through_sum(map.op, node, operand, result);
      case kMul:
      case kDiv: {
        if (map.op == kDiv && operand == 1) return Sides::both();
        const double factor = map.op == kMul ? other : 1 / other;
        if (!(std::abs(factor) >= kLeastSaturatingFactor)) return Sides::both();
        return factor > 0 ? result : result.flipped();
      }
      default:
        return Sides::both();
    }
  }

  Sides harm_through_sum(ScalarOp op, const Node& node, int operand, Sides result) const {
    // Opposite infinities would give NaN, so one side has to be ruled out.
    if (!result.any() && graph_.constant(node.inputs[1 - operand]) == nullptr) result.above = true;
    if (op == ScalarOp::kAdd || operand == 0) return result;
    // A softmax's maximum is -inf only if its whole row is hidden.
    return is_maximum_of(node.inputs[1], node.inputs[0]) ? Sides{.above = true} : result.flipped();
  }

  bool is_maximum_of(ValueId value, ValueId all) const {
    const Node* node = graph_.producer(value);
    if (node == nullptr) return false;
    if (const auto* map = node->op.as<Map>())
      return map->op == ScalarOp::kMax && !std::isnan(number(node->inputs[1])) && is_maximum_of(node->inputs[0], all);
    const auto* reduce = node->op.as<Reduce>();
    return reduce != nullptr && reduce->combine == Combine::kMax && node->inputs[0] == all;
  }

  const Graph& graph_;
  std::vector<Sides> harm_;
};

Sides excess_of_map(const Map& map, std::span<const Sides> x) {
  using enum ScalarOp;
  if (levels_off(map.op) || map.op == kSin || map.op == kCos) return {};
  switch (map.op) {
    case kCast:
      return x[0];
    case kNeg:
      return x[0].flipped();
    case kAbs:
      return {.above = x[0].any()};
    case kExp:
    case kGelu:
    case kGeluTanh:
      return {.above = map.op == kExp || x[0].above};
    case kMax:
      return {x[0].above || x[1].above, x[0].below && x[1].below};
    case kMin:
      return {x[0].above && x[1].above, x[0].below || x[1].below};
    case kSelect:
      return x[1] | x[2];
    default:
      return Sides::both();
  }
}

}  // namespace

std::vector<Sides> find_harmful_overflows(const Graph& graph, const OverflowPolicy& policy) {
  if (std::ranges::none_of(graph.values, [](const ValueInfo& value) { return value.type.dtype == DType::kF16; }))
    return std::vector<Sides>(graph.values.size());
  std::vector<Sides> harm = HarmFinder(graph).run();
  const std::vector<ValueRange> ranges = find_value_ranges(graph);
  const auto is_native = [&](const std::string& layer) { return policy.native_layers.contains(layer); };
  for (ValueId value = 0; value < count_of(harm); ++value) {
    const Node* node = graph.producer(value);
    if (graph.type(value).dtype != DType::kF16 || node == nullptr || std::ranges::any_of(node->layers, is_native))
      harm[value] = {};
    harm[value] = harm[value] & Sides{std::isinf(ranges[value].high), std::isinf(ranges[value].low)};
  }
  defer_checks_to_norms(graph, ranges, harm);
  return harm;
}

Sides excess_of_loaded(DType dtype) {
  return dtype == DType::kBool || fits_f16(highest_value(dtype)) ? Sides{} : Sides::both();
}

Sides excess_of_computed(const Op& op, DType dtype, std::span<const Sides> operands) {
  if (!is_float(dtype)) return excess_of_loaded(dtype);
  if (const auto* map = op.as<Map>()) return excess_of_map(*map, operands);
  if (const auto* constant = op.as<Constant>()) {
    const double value = load_as_double(dtype, constant->value.data(), 0);
    return std::isfinite(value) && !fits_f16(value) ? Sides{value > 0, value < 0} : Sides{};
  }
  const auto* reduce = op.as<Reduce>();
  const bool adds_up = reduce != nullptr && reduce->combine != Combine::kMax && reduce->combine != Combine::kMin;
  if (adds_up || op.is_composite()) return Sides::both();
  Sides excess;
  for (const Sides operand : op.is<Gather>() ? operands.first(1) : operands) excess = excess | operand;
  return excess;
}

std::optional<Map> overflow_check(Sides sides) {
  if (sides.above && sides.below) return Map{ScalarOp::kCheckOverflow};
  if (!sides.any()) return std::nullopt;
  return Map{sides.above ? ScalarOp::kCheckPositiveOverflow : ScalarOp::kCheckNegativeOverflow};
}

}  // namespace temper::loop

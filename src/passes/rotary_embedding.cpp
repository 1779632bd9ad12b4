// Models slice, negate, stack and transpose in many ways. So nothing is matched by its form: each channel is followed
// back, for a symbolic token and head, to the elements that it is computed from.
#include "passes/rotary_embedding.h"

#include <algorithm>

#include "ir/dim_limits.h"
#include "passes/patterns.h"

namespace temper {
namespace {

constexpr int64_t kMostTracedChannels = 1024;

/// An element of a tensor, or its negative.
struct TracedElement {
  Value tensor;
  std::vector<Dim> index;
  bool is_negated = false;

  Dim offset() const {
    Dim sum;
    for (int axis = 0; axis < tensor.rank(); ++axis) sum = sum * tensor.dim(axis) + index[axis];
    return sum;
  }
  bool is(const TracedElement& first, const Dim& distance) const {
    return tensor == first.tensor && offset() == first.offset() + distance;
  }
};

std::vector<Dim> index_of_offset(const Dim& offset, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  std::vector<Dim> index;
  for (int axis = 0; axis < count_of(shape); ++axis)
    index.push_back(floor_mod(floor_div(offset, strides[axis]), shape[axis]));
  return index;
}

/// The element of an operand of the map that makes `element`.
TracedElement map_operand(const TracedElement& element, int operand) {
  TracedElement source{element.tensor.operand(operand), element.index, element.is_negated};
  source.index.resize(source.tensor.rank());
  for (int axis = 0; axis < source.tensor.rank(); ++axis)
    if (source.tensor.dim(axis) == 1) source.index[axis] = 0;
  return source;
}

std::optional<TracedElement> concatenated_part(TracedElement element, int axis) {
  const Value whole = element.tensor;
  Dim& position = element.index[axis];
  for (const Value part : operands_of(whole)) {
    element.tensor = part;
    if (provably(less(position, part.dim(axis)))) return element;
    if (!provably(less_equal(part.dim(axis), position))) break;
    position = position - part.dim(axis);
  }
  return std::nullopt;
}

/// Goes back through all that only moves or negates, and through casts between f32 and `dtype`.
TracedElement traced_back(TracedElement element, DType dtype = DType::kF32) {
  const auto is_working_type = [&](Value x) { return x.dtype() == dtype || x.dtype() == DType::kF32; };
  while (const Node* node = element.tensor.producer()) {
    const Value value = element.tensor;
    if (node->inputs.empty()) break;
    const Value source = value.operand(0);
    if (node->op.is<Reshape>()) {
      element = {source, index_of_offset(element.offset(), source.shape()), element.is_negated};
    } else if (const auto* concat = node->op.as<Concat>()) {
      const std::optional<TracedElement> part = concatenated_part(element, concat->axis);
      if (!part) break;
      element = *part;
    } else if (is_map(value, ScalarOp::kNeg)) {
      element = {source, element.index, !element.is_negated};
    } else if (is_map(value, ScalarOp::kCast) && is_working_type(value) && is_working_type(source)) {
      element.tensor = source;
    } else if (const auto view = as_reindex(node->op, source.shape()); view && node->inputs.size() == 1) {
      element = {source, view->index_at(element.index), element.is_negated};
    } else {
      break;
    }
  }
  return element;
}

/// `x * factor`, with the sign on `x`.
struct RotaryTerm {
  TracedElement x;
  TracedElement factor;
};

class RotationTracer {
 public:
  explicit RotationTracer(Value y) : y_(y), token_(variable("@token", y.dim(0))), head_(variable("@head", y.dim(1))) {}

  /// Whether `y` is a rotation. If so, the other methods describe it.
  bool trace() {
    for (int64_t channel = 0; channel < y_.dim(2).value(); ++channel) {
      const auto terms = terms_of(channel);
      if (!terms) break;
      straight_.push_back(terms->first);
      crossed_.push_back(terms->second);
    }
    if (channels() == 0 || channels() % 2 != 0) return false;
    for (int64_t channel = channels(); channel < y_.dim(2).value(); ++channel)
      if (!is_input(traced_back(element(channel), y_.dtype()), channel, false)) return false;
    rotary_ = crossed_[0].x.is(straight_[0].x, channels() / 2) ? Rotary::kHalves : Rotary::kInterleaved;
    for (int64_t channel = 0; channel < channels(); ++channel) {
      const int64_t distance = rotary_ == Rotary::kHalves ? channels() / 2 : 1;
      const bool is_first = channel / distance % 2 == 0;
      if (!is_input(straight_[channel].x, channel, false) ||
          !is_input(crossed_[channel].x, is_first ? channel + distance : channel - distance, is_first))
        return false;
    }
    return find_table_columns();
  }

  bool turns_as(const RotationTracer& other) const {
    return rotary_ == other.rotary_ && channels() == other.channels() && column_ == other.column_ &&
           straight_[0].factor.is(other.straight_[0].factor, 0) && crossed_[0].factor.is(other.crossed_[0].factor, 0);
  }

  Rotary rotary() const { return rotary_; }
  Value input(Builder& b) const {
    return b.cast(view(b, straight_[0].x, y_.shape(), Reindex::position(2)), y_.dtype());
  }
  Value cos(Builder& b) const { return view(b, straight_[0].factor, {y_.dim(0), channels()}, column_); }
  Value sin(Builder& b) const { return view(b, crossed_[0].factor, {y_.dim(0), channels()}, column_); }

 private:
  static Dim variable(const std::string& name, const Dim& size) { return size == 1 ? Dim(0) : Dim::index(name, size); }

  int64_t channels() const { return std::ssize(straight_); }
  TracedElement element(int64_t channel) const { return {y_, {token_, head_, channel}}; }

  bool is_input(const TracedElement& x, int64_t channel, bool is_negated) const {
    return x.is(straight_[0].x, channel) && x.is_negated == is_negated;
  }

  /// The factor is the operand that all heads share, or with one head the second.
  std::optional<RotaryTerm> term_of(const TracedElement& summand) const {
    const TracedElement product = traced_back(summand, y_.dtype());
    if (!is_map(product.tensor, ScalarOp::kMul)) return std::nullopt;
    TracedElement x = map_operand(product, 0);
    TracedElement factor = map_operand(product, 1);
    if (traced_back(factor).offset().depends_on("@head")) std::swap(x, factor);
    factor.is_negated = false;  // Both have the product's sign.
    RotaryTerm term{traced_back(x, y_.dtype()), traced_back(factor)};
    term.x.is_negated = term.x.is_negated != std::exchange(term.factor.is_negated, false);
    return term.factor.offset().depends_on("@head") ? std::nullopt : std::optional(term);
  }

  /// The term with the channel's own element, and then the other.
  std::optional<std::pair<RotaryTerm, RotaryTerm>> terms_of(int64_t channel) const {
    const TracedElement sum = traced_back(element(channel), y_.dtype());
    const bool is_difference = is_map(sum.tensor, ScalarOp::kSub);
    if (!is_difference && !is_map(sum.tensor, ScalarOp::kAdd)) return std::nullopt;
    const std::optional<RotaryTerm> first = term_of(map_operand(sum, 0));
    std::optional<RotaryTerm> second = term_of(map_operand(sum, 1));
    if (!first || !second) return std::nullopt;
    second->x.is_negated = second->x.is_negated != is_difference;
    const bool is_in_order = channel == 0 ? !first->x.is_negated : first->x.is(straight_[0].x, channel);
    return is_in_order ? std::pair(*first, *second) : std::pair(*second, *first);
  }

  /// The tables have an entry for each channel, or for each pair.
  bool find_table_columns() {
    const Dim channel = Reindex::position(1);
    const DType dtype = straight_[0].factor.tensor.dtype();
    if (dtype != crossed_[0].factor.tensor.dtype() || (dtype != DType::kF32 && dtype != y_.dtype())) return false;
    for (const Dim& column : {channel, floor_mod(channel, channels() / 2), floor_div(channel, 2)}) {
      // A table may be transposed.
      const int64_t second = column == floor_div(channel, 2) ? 2 : 1;
      const Dim stride = second < channels() ? straight_[second].factor.offset() - straight_[0].factor.offset() : 1;
      bool fits = !stride.depends_on("@token");
      for (int64_t at = 0; fits && at < channels(); ++at) {
        const Dim distance = stride * column.evaluate({{channel.as_symbol()->name, at}});
        fits = straight_[at].factor.is(straight_[0].factor, distance) &&
               crossed_[at].factor.is(crossed_[0].factor, distance);
      }
      column_ = stride * column;
      if (fits) return true;
    }
    return false;
  }

  static Value view(Builder& b, const TracedElement& first, const Shape& shape, const Dim& distance) {
    const Dim offset = first.offset().substitute([](const Atom& symbol) -> std::optional<Dim> {
      if (symbol.name != "@token" && symbol.name != "@head") return std::nullopt;
      return Reindex::position(symbol.name == "@token" ? 0 : 1);
    });
    return b.add(Reindex{shape, {offset + distance}}, {b.reshape(first.tensor, {element_count(first.tensor.shape())})});
  }

  Value y_;
  Dim token_;
  Dim head_;
  std::vector<RotaryTerm> straight_;  // By channel: `x[i] * cos`.
  std::vector<RotaryTerm> crossed_;   // The partner of `x[i]`, times `sin`.
  Rotary rotary_ = Rotary::kNone;
  Dim column_;  // Of the tables, in terms of the position along axis 1.
};

}  // namespace

std::optional<RotaryEmbedding> find_rotary_embedding(Builder& b, Value q, Value k) {
  if (q.dim(0) == 0 || q.dim(2).value() > kMostTracedChannels) return std::nullopt;
  return unless_too_large([&]() -> std::optional<RotaryEmbedding> {
    RotationTracer queries(q);
    RotationTracer keys(k);
    if (!queries.trace() || !keys.trace() || !queries.turns_as(keys)) return std::nullopt;
    return RotaryEmbedding{queries.rotary(), queries.input(b), keys.input(b), queries.cos(b), queries.sin(b)};
  });
}

}  // namespace temper

#include "import/onnx/operators/reductions.h"

#include <algorithm>
#include <numbers>

#include "import/onnx/loops.h"
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

/// The axes of a Reduce node. If they are only known at run time, each is reduced or not by an `If`.
class Reducer {
 public:
  Reducer(Builder& b, const Call& node) : b_(&b), input_(node.input(0)), axes_(node.optional_operand(1, "axes")) {
    if (axes_ && axes_.rank() > 0 && !axes_.dim(0).is_constant()) throw SizeNeeded(axes_.dim(0));
    if (!axes_ || element_count(axes_.shape()) == 0)
      axes_ = b.arange(node.flag("noop_with_empty_axes") ? 0 : input_.rank());
    if (const auto known = known_ints(axes_)) {
      std::set<int> unique;
      for (const int64_t axis : *known) unique.insert(resolve_axis(axis, input_.rank()));
      known_.emplace(unique.begin(), unique.end());
    }
  }

  /// The axes stay, with size 1.
  Value operator()(Combine combine, Value x) const {
    if (known_) return known_->empty() ? x : b_->reduce(combine, x, *known_);
    const Value marks = mark_axes(*b_, axes_, x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const auto reduced = b_->subgraph();
      const auto kept = b_->subgraph();
      reduced->output("", reduced->reduce(combine, x, {axis}));
      kept->output("", x);
      x = b_->add_if(pick(marks, 0, axis), *reduced, *kept).front();
    }
    return x;
  }

  Value sum(Value x) const { return (*this)(Combine::kSum, x); }

  Value mean(Value x) const {
    if (known_ && is_float(x.dtype())) return known_->empty() ? x : b_->mean(x, *known_);
    const Value sizes = b_->select(mark_axes(*b_, axes_, x.rank()), b_->dims(x.shape()), 1);
    const Value total = sum(is_float(x.dtype()) ? b_->at_least_f32(x) : as_i64(x));
    return total / b_->cast(b_->reduce(Combine::kProduct, sizes, {0}, KeepDims::kNo), total.dtype());
  }

  Value without_axes(Value x) const { return known_ ? b_->squeeze(x, *known_) : squeeze_axes(*b_, x, axes_); }

 private:
  Builder* b_;
  Value input_;
  Value axes_;
  std::optional<Axes> known_;
};

/// Wide enough for squares, roots and logarithms.
Value as_real(Builder& b, Value x) { return is_float(x.dtype()) ? b.at_least_f32(x) : b.cast(x, DType::kF64); }

template <Combine kCombine>
Value plain(Builder& /*b*/, const Reducer& reduce, Value x) {
  return reduce(kCombine, x);
}

Value mean(Builder& /*b*/, const Reducer& reduce, Value x) { return reduce.mean(x); }

Value l1_norm(Builder& b, const Reducer& reduce, Value x) { return reduce.sum(b.abs(x)); }

Value sum_of_squares(Builder& b, const Reducer& reduce, Value x) {
  const Value wide = b.at_least_f32(x);
  return reduce.sum(wide * wide);
}

Value l2_norm(Builder& b, const Reducer& reduce, Value x) { return b.sqrt(sum_of_squares(b, reduce, as_real(b, x))); }

Value log_sum(Builder& b, const Reducer& reduce, Value x) { return b.log(reduce.sum(as_real(b, x))); }

// Shifting by the largest value keeps the exponentials finite, unless that value is not.
Value log_sum_exp(Builder& b, const Reducer& reduce, Value x) {
  const Value wide = as_real(b, x);
  const Value largest = reduce(Combine::kMax, wide);
  const Value shift = b.select(b.less_equal(b.abs(largest), highest_value(wide.dtype())), largest, 0);
  return b.log(reduce.sum(b.exp(wide - shift))) + shift;
}

template <Value (*kFormula)(Builder&, const Reducer&, Value)>
Value reduction(Builder& b, const Call& node) {
  const Reducer reducer(b, node);
  const Value result = b.cast(kFormula(b, reducer, node.input(0)), node.input(0).dtype());
  return node.flag("keepdims", true) ? result : reducer.without_axes(result);
}

Value is_extreme(Builder& b, Value x, int axis, Combine extreme) {
  const Value matches = b.equal(x, b.reduce(extreme, x, {axis}));
  return is_float(x.dtype()) ? matches | b.is_nan(x) : matches;
}

template <Combine kExtreme>
Value position_of(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const Value position =
      node.flag("select_last_index")
          ? b.reduce(Combine::kMax,
                     b.select(is_extreme(b, x, axis, kExtreme), b.arange(x.dim(axis), axis, x.rank()), 0), {axis})
          : first_extreme(b, x, axis, kExtreme);
  return node.flag("keepdims", true) ? position : b.squeeze(position, {axis});
}

template <Combine kCombine>
Value cumulative(Builder& outer, const Call& node) {
  const int rank = node.input(0).rank();
  return for_axis(outer, node.input(1), rank, rank, [&](Builder& b, int axis) {
    Value x = node.flag("reverse") ? reversed(b.local(node.input(0)), axis) : node.input(0);
    if (node.flag("exclusive")) {
      std::vector<Dim> before(rank, 0);
      std::vector<Dim> after(rank, 0);
      before[axis] = 1;
      after[axis] = -1;
      x = b.pad(x, before, after, kCombine == Combine::kSum ? 0 : 1);
    }
    x = b.add(Scan{kCombine, axis}, {x});
    return node.flag("reverse") ? reversed(x, axis) : x;
  });
}

/// `log(exp(x) + exp(y))`. Equal infinities have no difference, so equal operands are a case of their own.
Value log_add_exp(Builder& b, Value x, Value y) {
  return b.select(b.equal(x, y), x + std::numbers::ln2, b.max(x, y) + b.log1p(b.exp(-b.abs(x - y))));
}

// No one shift suits every prefix, so this is Hillis and Steele's scan: each round doubles the span that is combined.
Value cumulative_log_sum_exp(Builder& outer, const Call& node) {
  const Value x = outer.at_least_f32(node.input(0));
  const int axis = node.axis(x.rank(), 0);
  const Value spans = outer.map(ScalarOp::kShiftLeft, 1, outer.arange(63));
  const Value rounds = outer.sum(as_i64(outer.less(spans, outer.dim(x.dim(axis)))), {0}, KeepDims::kNo);
  const auto round = [&](Builder& b, Value number, const Items& states) {
    const Value sums = states[0].tensor;
    const Value earlier = b.arange(x.dim(axis)) - b.map(ScalarOp::kShiftLeft, 1, number);
    const Value has_earlier = b.along_axis(b.less_equal(0, earlier), axis, x.rank());
    return Trip{{b.select(has_earlier, log_add_exp(b, sums, b.take(sums, earlier, axis)), sums)}};
  };
  return outer.cast(build_loop(outer, {rounds}, {x}, round).states[0].tensor, node.input(0).dtype());
}

}  // namespace

Value first_extreme(Builder& b, Value x, int axis, Combine extreme) {
  const Value positions = b.arange(x.dim(axis), axis, x.rank());
  return b.reduce(Combine::kMin, b.select(is_extreme(b, x, axis, extreme), positions, b.dim(x.dim(axis))), {axis});
}

Operators reduction_operators() {
  return {
      {"ArgMax", position_of<Combine::kMax>},
      {"ArgMin", position_of<Combine::kMin>},
      {"CumProd", cumulative<Combine::kProduct>},
      {"CumSum", cumulative<Combine::kSum>},
      {"LogCumSumExp", cumulative_log_sum_exp},
      {"ReduceL1", reduction<l1_norm>},
      {"ReduceL2", reduction<l2_norm>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ReduceMax", reduction<plain<Combine::kMax>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<plain<Combine::kMin>>},
      {"ReduceProd", reduction<plain<Combine::kProduct>>},
      {"ReduceSum", reduction<plain<Combine::kSum>>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
  };
}

}  // namespace temper::onnx

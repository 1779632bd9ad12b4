#include <array>

#include "ir/reference/odometer.h"
#include "ir/reference/operators.h"
#include "ir/reference/scalar.h"
#include "support/tensors.h"

namespace temper::reference {
namespace {

template <class Number>
using RunBuffer = std::array<Number, Run::kLongest>;

template <class Number>
void map_as(ScalarOp op, const Call& call) {
  std::vector<Ints> strides;
  for (const Tensor& input : call.inputs) strides.push_back(broadcast_strides(input.shape(), call.out.shape()));
  if (is_check(op)) strides.resize(1);
  std::array<RunBuffer<Number>, 2> operands{};
  for_each_run(call.out.shape(), strides, [&](const Run& run) {
    for (size_t k = 0; k < strides.size(); ++k) {
      load(call.inputs[k], run.offsets[k], run.steps[k], run.length, operands.at(k).data());
    }
    apply_to_all(op, call.inputs[0].dtype(), operands[0].data(), operands[1].data(), run.length);
    store(call.out, run.first, run.length, operands[0].data());
  });
}

/// Combines the elements of `x`, in row-major order, into the total that `totals_shape` broadcasts to each. `seen`
/// gets every run of `x`, with the running totals in place of its elements.
template <class Number, class Seen>
std::vector<Number> accumulate(Combine combine, const Tensor& x, const Ints& totals_shape, Seen seen) {
  const ScalarOp op = scalar_op(combine);
  const DType wide = is_float(x.dtype()) ? DType::kF64 : x.dtype();
  std::vector<Number> totals(checked_product(totals_shape), element<Number>(identity_of(combine, wide), 0));
  RunBuffer<Number> values;
  for_each_run(x.shape(), {broadcast_strides(totals_shape, x.shape())}, [&](const Run& run) {
    load(x, run.first, 1, run.length, values.data());
    for (int64_t i = 0; i < run.length; ++i) {
      Number& total = totals[run.offsets[0] + i * run.steps[0]];
      values[i] = total = apply(op, wide, total, values[i]);
    }
    seen(run, values.data());
  });
  return totals;
}

template <class Number>
void reduce_as(const Reduce& op, const Call& call) {
  const auto totals =
      accumulate<Number>(op.combine, call.inputs[0], call.out.shape(), [](const Run&, const Number*) {});
  store(call.out, 0, call.out.element_count(), totals.data());
}

template <class Number>
void scan_as(const Scan& op, const Call& call) {
  Ints totals_shape = call.out.shape();
  totals_shape.at(op.axis) = 1;
  accumulate<Number>(op.combine, call.inputs[0], totals_shape,
                     [&](const Run& run, const Number* totals) { store(call.out, run.first, run.length, totals); });
}

}  // namespace

void compute(const Map& op, const Call& call) {
  if (op.op == ScalarOp::kSelect) return compute_select(call);
  is_float(call.inputs[0].dtype()) ? map_as<double>(op.op, call) : map_as<int64_t>(op.op, call);
}

void compute(const Reduce& op, const Call& call) {
  is_float(call.out.dtype()) ? reduce_as<double>(op, call) : reduce_as<int64_t>(op, call);
}

void compute(const Scan& op, const Call& call) {
  is_float(call.out.dtype()) ? scan_as<double>(op, call) : scan_as<int64_t>(op, call);
}

}  // namespace temper::reference

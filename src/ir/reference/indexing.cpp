#include <algorithm>
#include <cstring>

#include "ir/reference/odometer.h"
#include "ir/reference/operators.h"
#include "ir/reference/scalar.h"
#include "support/tensors.h"

namespace temper::reference {
namespace {

/// Calls `visit(place, offset, is_inside)` for each position of `shape`, with the offset of the element of `data` that
/// `from` and `indices` name as in a `Gather`, after clamping.
template <class Visit>
void for_each_indexed(const Tensor& data, const Ints& shape, const Axes& from, std::span<const Tensor> indices,
                      Visit visit) {
  std::vector<Ints> values;
  std::vector<Ints> strides;
  for (const Tensor& index : indices) {
    strides.push_back(broadcast_strides(index.shape(), shape));
    values.push_back(to_ints(index));
    if (index.dtype() != DType::kU64) continue;
    std::replace_if(values.back().begin(), values.back().end(), [](int64_t i) { return i < 0; }, Interval::kHighest);
  }
  const Ints data_strides = dense_strides(data.shape());
  int64_t place = 0;
  for (Odometer at(shape, strides); !at.done(); at.next()) {
    int64_t offset = 0;
    bool is_inside = true;
    for (int axis = 0, k = 0; axis < data.rank(); ++axis) {
      const int64_t wanted = from[axis] == kIndexed ? values[k][at.offsets()[k]] : at.position()[from[axis]];
      if (from[axis] == kIndexed) ++k;
      const int64_t size = data.shape()[axis];
      is_inside = is_inside && wanted >= 0 && wanted < size;
      offset += std::max<int64_t>(0, std::min(wanted, size - 1)) * data_strides[axis];
    }
    visit(place++, offset, is_inside);
  }
}

/// The value of `index` at every position of `shape`, in a tensor of size 1 along the axes that it ignores.
Tensor tabulate(const Dim& index, Ints shape, const Bindings& bindings) {
  Bindings positions;
  std::vector<std::pair<int, int64_t*>> slots;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    const std::string name = Reindex::position(axis).as_symbol()->name;
    if (index.depends_on(name)) {
      slots.emplace_back(axis, &positions[name]);
    } else {
      shape[axis] = 1;
    }
  }
  const Dim bound = index.substitute(bindings);
  Tensor table = Tensor::empty(DType::kI64, shape);
  Odometer at(shape);
  for (int64_t& value : table.elements<int64_t>()) {
    for (const auto& [axis, slot] : slots) *slot = at.position()[axis];
    value = bound.evaluate(positions);
    at.next();
  }
  return table;
}

template <class Number>
void combine_element(ScalarOp op, const Tensor& out, int64_t offset, const Tensor& updates, int64_t place) {
  const Number result = apply(op, out.dtype(), element<Number>(out, offset), element<Number>(updates, place));
  store(out, offset, 1, &result);
}

}  // namespace

void compute(const Reindex& op, const Call& call) {
  const Tensor& x = call.inputs[0];
  Tensors tables;
  for (const Dim& index : op.index) tables.push_back(tabulate(index, call.out.shape(), call.bindings));
  const auto copy = [&](int64_t place, int64_t offset, bool is_inside) {
    if (is_inside) return copy_elements(x, offset, 1, call.out, place, 1);
    if (call.inputs.size() > 1) return copy_elements(call.inputs[1], 0, 1, call.out, place, 1);
    fail(Code::kInvalidArgument, "index {} leaves a tensor of shape {}", bracketed(op.index), bracketed(x.shape()));
  };
  for_each_indexed(x, call.out.shape(), Axes(x.rank(), kIndexed), tables, copy);
}

void compute(const Gather& op, const Call& call) {
  const Tensor& data = call.inputs[0];
  if (data.element_count() == 0) {
    std::memset(call.out.data(), 0, call.out.size_bytes());
    return;
  }
  for_each_indexed(data, call.out.shape(), op.from, std::span(call.inputs).subspan(1),
                   [&](int64_t place, int64_t offset, bool) { copy_elements(data, offset, 1, call.out, place, 1); });
}

void compute(const Scatter& op, const Call& call) {
  const Tensor& out = call.out;
  const Tensor& updates = call.inputs[1];
  copy_elements(call.inputs[0], 0, 1, out, 0, out.element_count());
  const auto combine = is_float(out.dtype()) ? combine_element<double> : combine_element<int64_t>;
  const auto update = [&](int64_t place, int64_t offset, bool is_inside) {
    if (!is_inside) return;
    if (op.combine == Combine::kReplace) return copy_elements(updates, place, 1, out, offset, 1);
    combine(scalar_op(op.combine), out, offset, updates, place);
  };
  for_each_indexed(out, updates.shape(), op.from, std::span(call.inputs).subspan(2), update);
}

}  // namespace temper::reference

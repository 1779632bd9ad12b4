#include "ir/reference/odometer.h"

#include <algorithm>

#include "support/tensors.h"

namespace temper::reference {

Odometer::Odometer(Ints shape, std::vector<Ints> strides)
    : shape_(std::move(shape)),
      strides_(std::move(strides)),
      position_(shape_.size()),
      offsets_(strides_.size()),
      done_(std::count(shape_.begin(), shape_.end(), 0) > 0) {}

void Odometer::next() {
  for (int axis = count_of(shape_) - 1; axis >= 0; --axis) {
    const bool wraps = position_[axis] + 1 == shape_[axis];
    const int64_t move = wraps ? -position_[axis] : 1;
    position_[axis] += move;
    for (size_t k = 0; k < strides_.size(); ++k) offsets_[k] += move * strides_[k][axis];
    if (!wraps) return;
  }
  done_ = true;
}

void for_each_run(const Ints& shape, const std::vector<Ints>& strides, const std::function<void(const Run&)>& visit) {
  if (checked_product(shape) == 0) return;
  Run run{.steps = Ints(strides.size())};
  Ints outer = shape;
  int64_t row_length = 1;
  // A row takes in trailing axes for as long as every operand goes on at the same step.
  for (; !outer.empty(); outer.pop_back()) {
    if (outer.back() == 1) continue;
    bool continues = true;
    for (size_t k = 0; k < strides.size(); ++k) {
      const int64_t stride = strides[k][outer.size() - 1];
      if (row_length == 1) run.steps[k] = stride;
      continues = continues && stride == run.steps[k] * row_length;
    }
    if (!continues) break;
    row_length *= outer.back();
  }
  for (Odometer row(outer, strides); !row.done(); row.next()) {
    run.offsets = row.offsets();
    for (int64_t left = row_length; left > 0; left -= run.length) {
      run.length = std::min(left, Run::kLongest);
      visit(run);
      run.first += run.length;
      for (size_t k = 0; k < strides.size(); ++k) run.offsets[k] += run.length * run.steps[k];
    }
  }
}

Ints broadcast_strides(const Ints& operand, const Ints& shape) {
  if (operand.empty()) return Ints(shape.size());
  TEMPER_CHECK(operand.size() == shape.size());
  Ints strides = dense_strides(operand);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (operand[axis] == 1) {
      strides[axis] = 0;
    } else if (operand[axis] != shape[axis]) {
      fail(Code::kInvalidArgument, "shape {} does not broadcast to {}", bracketed(operand), bracketed(shape));
    }
  }
  return strides;
}

}  // namespace temper::reference

#include "ir/type.h"

#include <numeric>

namespace temper {

std::string TensorType::str() const { return text("{}{}", dtype, bracketed(shape)); }

Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Ints> static_sizes(const Shape& shape) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) return std::nullopt;
    sizes.push_back(dim.value());
  }
  return sizes;
}

Ints evaluate(const Shape& shape, const Bindings& bindings) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) sizes.push_back(dim.evaluate(bindings));
  return sizes;
}

Dim element_count(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count *= dim;
  return count;
}

Dim size_bytes(const TensorType& type) { return element_count(type.shape) * dtype_size_bytes(type.dtype); }

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = count_of(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), to_shape(tensor.shape())}; }

void bind_symbols(const Shape& shape, const Ints& sizes, Bindings& bindings) {
  TEMPER_CHECK(shape.size() == sizes.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (const Atom* symbol = shape[axis].as_symbol()) bindings[symbol->name] = sizes[axis];
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse_order(const Axes& order) {
  Axes inverse(order.size());
  for (int i = 0; i < count_of(order); ++i) inverse.at(order[i]) = i;
  return inverse;
}

bool is_identity_order(const Axes& order) { return order == axis_range(0, count_of(order)); }

}  // namespace temper

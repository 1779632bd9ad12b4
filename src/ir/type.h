// Shapes and tensor types.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "support/dtype.h"

namespace temper {

using Shape = std::vector<Dim>;
/// Never negative: importers resolve that.
using Axes = std::vector<int>;

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return count_of(shape); }
  const Dim& dim(int axis) const { return shape.at(axis); }
  /// `f32[n,3,5]`
  std::string str() const;
  bool operator==(const TensorType&) const = default;
};

Shape to_shape(const Ints& sizes);
std::optional<Ints> static_sizes(const Shape& shape);
Ints evaluate(const Shape& shape, const Bindings& bindings);
Dim element_count(const Shape& shape);
Dim size_bytes(const TensorType& type);
/// Row-major, in elements.
Shape dense_strides(const Shape& shape);
TensorType type_of(const Tensor& tensor);

/// Gives each dimension of `shape` that is a bare symbol the size found in `sizes`, replacing any earlier value.
void bind_symbols(const Shape& shape, const Ints& sizes, Bindings& bindings);

/// `first, first + 1, ..., end - 1`
Axes axis_range(int first, int end);
Axes inverse_order(const Axes& order);
bool is_identity_order(const Axes& order);

/// `result[i] = items[order[i]]`
template <class T>
std::vector<T> permute(const std::vector<T>& items, const Axes& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items.at(axis));
  return result;
}

}  // namespace temper

#include "import/linear_resize.h"

#include <span>

namespace temper {
namespace {

Reindex identity_view(const Shape& shape) {
  Reindex view{shape};
  for (int axis = 0; axis < count_of(shape); ++axis) view.index.push_back(Reindex::position(axis));
  return view;
}

/// `view` has the neighbours that were chosen on earlier axes.
Value blend_neighbours(Value x, const Reindex& view, std::span<const LinearAxis> axes) {
  Builder& b = x.builder();
  if (axes.empty())
    return view.shape == x.shape() && view.index == identity_view(x.shape()).index ? x : b.add(view, {x});
  const LinearAxis& along = axes.front();
  const auto read = [&](const std::variant<Dim, Value>& neighbour) {
    Reindex next = view;
    next.shape[along.axis] = along.size;
    if (const auto* indices = std::get_if<Value>(&neighbour))
      return blend_neighbours(b.take(x, *indices, along.axis), next, axes.subspan(1));
    next.index[along.axis] = std::get<Dim>(neighbour);
    return blend_neighbours(x, next, axes.subspan(1));
  };
  // Weights survive huge and infinite neighbours, whose difference would not.
  const Value first = read(along.neighbours[0]) * b.cast(1 - along.share, x.dtype());
  return first + read(along.neighbours[1]) * b.cast(along.share, x.dtype());
}

}  // namespace

LinearAxis linear_axis_at(int axis, Value places) {
  Builder& b = places.builder();
  const Value below = b.floor(places);
  const Value first = b.reshape(b.cast(below, DType::kI64), {places.dim(axis)});
  return {axis, places.dim(axis), {first, first + 1}, places - below};
}

Value resize_linear(Value x, const std::vector<LinearAxis>& axes) {
  return blend_neighbours(x, identity_view(x.shape()), axes);
}

}  // namespace temper

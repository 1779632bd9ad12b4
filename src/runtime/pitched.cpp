#include "runtime/pitched.h"

namespace temper {
namespace {

struct Plane {
  int64_t rows = 1;
  int64_t row_bytes = 0;
  int64_t pitch_bytes = 0;
};

/// Each position along the axes before `end` has a plane. Returns the end of what was written.
char* pack_planes(Stream& stream, char* to, const char* from, const Tensor& tensor, const Ints& strides_bytes, int axis,
                  int end, const Plane& plane) {
  if (axis == end) {
    stream.copy_rows(to, from, plane.rows, plane.row_bytes, plane.pitch_bytes);
    return to + plane.rows * plane.row_bytes;
  }
  for (int64_t index = 0; index < tensor.shape()[axis]; ++index)
    to = pack_planes(stream, to, from + index * strides_bytes[axis], tensor, strides_bytes, axis + 1, end, plane);
  return to;
}

}  // namespace

bool is_pitched(const Tensor& tensor) {
  const Ints strides = tensor.strides_elements();
  int64_t span = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    if (tensor.shape()[axis] <= 1) continue;
    if (strides[axis] < span) return false;
    span = checked_add(span, checked_mul(strides[axis], tensor.shape()[axis] - 1));
  }
  return true;
}

void pack_pitched(Stream& stream, void* to, const Tensor& from) {
  const Ints& shape = from.shape();
  Ints strides_bytes = from.strides_elements();
  for (int64_t& stride : strides_bytes) stride *= dtype_size_bytes(from.dtype());

  // From the inside out, axes join the row while they leave no gap, and then the plane while they keep its pitch.
  int end = from.rank();
  const auto continues = [&](int64_t step_bytes) {
    return end > 0 && (shape[end - 1] == 1 || strides_bytes[end - 1] == step_bytes);
  };
  Plane plane{.row_bytes = dtype_size_bytes(from.dtype())};
  while (continues(plane.row_bytes)) plane.row_bytes *= shape[--end];
  plane.pitch_bytes = end > 0 ? strides_bytes[end - 1] : plane.row_bytes;
  while (continues(plane.rows * plane.pitch_bytes)) plane.rows *= shape[--end];
  pack_planes(stream, static_cast<char*>(to), static_cast<const char*>(from.data()), from, strides_bytes, 0, end,
              plane);
}

}  // namespace temper

// Axes, shapes and indices that arrive as tensors. What can be worked out now becomes a constant or a `Dim`; the rest
// is computed in the graph, so that an engine never needs the importer again.
#pragma once

#include <functional>

#include "import/layers/layer.h"

namespace temper::onnx {

/// Larger than any size, yet far from overflowing: offsets and steps are clamped to this.
inline constexpr Interval kAnyOffset = {-(int64_t{1} << 40), int64_t{1} << 40};
inline constexpr Interval kAnySize = {0, Interval::kHighest};

/// Keeps their order, and refuses repeats.
Axes resolve_distinct_axes(const Ints& axes, int rank);
void require_rank(Value x, int least, int most, std::string_view role);
inline void require_rank(Value x, int rank, std::string_view role) { require_rank(x, rank, rank, role); }

Shape sizes_between(const Shape& shape, int first, int end);
Shape joined(Shape front, const Shape& back);
Value flatten(Value x);
/// A tensor of one element, with rank 0.
Value as_scalar(Value x);
/// `x[..., index, ...]`, for an index that the caller guarantees is in range.
Value pick(Value x, int axis, const Dim& index);
Value reversed(Value x, int axis);
Value as_i64(Value x);
/// A size as a scalar of that type.
Value size_as(Builder& b, const Dim& size, DType dtype);

/// Two entries for each axis of the highest rank, as pads have.
constexpr int64_t kLongestAxisList = 128;

/// The elements of a short tensor, as scalars. Each is traced back through concatenations and other movements, so that
/// those that are known stay known. Throws `SizeNeeded` if their number is not fixed. Each costs several nodes, so
/// more than `most` are refused.
Values scalars_of(Value x, int64_t most = kLongestAxisList);
std::optional<Ints> known_ints(Value x);
/// The same, for an operand that decides a rank or the form of the graph.
Ints require_known_ints(Value x, std::string_view role);
/// An integer tensor of one element. With `kAnyOffset` it is clamped; otherwise being out of bounds is an error.
Dim read_dim(Builder& b, Value x, Interval bounds = kAnySize);
std::vector<Dim> read_dims(Builder& b, Value x, Interval bounds = kAnySize, int64_t most = kLongestAxisList);
/// Casts to an integer type. Float arithmetic on sizes, such as `floor(h * 0.5)`, becomes a `Dim` where that is exact.
Value to_integer(Builder& b, Value x, DType dtype);

/// `max(size, 0)`, but `size` itself if a tensor has that size already, so that equal sizes keep one form.
Dim at_least_zero(const Builder& b, const Dim& size);
/// Gives a symbol of its own to each size whose expression has grown too long to reason with. `symbols` has the earlier
/// ones of this builder.
Value with_simple_sizes(Builder& b, Value x, std::map<std::string, Dim>& symbols);

/// Counts a negative position from the end.
Dim from_start(const Dim& position, const Dim& size);
Value from_start(Value indices, const Dim& size);

/// For each axis of a tensor, the scalar of `values` that `axes` assigns to it, or else null. If `axes` is not known
/// yet, each axis gets a scalar that may turn out to be `fallback`. No `axes` means the first ones.
Values spread_over_axes(Builder& b, const Values& values, Value axes, int rank, int64_t fallback);
/// A bool vector that says which axes of a tensor are among `axes`.
Value mark_axes(Builder& b, Value axes, int rank);
/// Without the axes of size 1 that `axes` names.
Value squeeze_axes(Builder& b, Value x, Value axes);
/// `build(axis)`, for one of the first `count` axes of a tensor of that rank. If it is not known yet, each is built.
Value for_axis(Builder& b, Value axis, int rank, int count, const std::function<Value(Builder&, int)>& build);

Values split_by_sizes(Builder& b, Value x, int axis, const std::vector<Dim>& sizes);
/// For each of `values`, how many elements of the ascending vector `sorted` are at most that.
Value count_at_most(Builder& b, Value sorted, Value values);
/// The positions at which a bool vector is true.
Value true_positions(Builder& b, Value mask);

}  // namespace temper::onnx

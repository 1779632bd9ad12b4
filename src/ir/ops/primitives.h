// The primitives: the operators that every back end runs and every other one expands into.
//
// Tensors are dense and row-major. Where operands "broadcast", each has the rank of the result or rank 0, and each of
// its dimensions is the constant 1 or equals the result's.
#pragma once

#include "ir/op.h"
#include "ir/scalar_op.h"

namespace temper {

struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor value;  ///< Dense, on the host, and never written to.

  static void fields(auto& self, auto&& visit) { visit("value", self.value); }
  Types infer(Inference& in) const;
};

/// A small integer or bool tensor whose elements are expressions over symbols. Exporters' shape arithmetic ends up
/// here.
struct Dims {
  static constexpr std::string_view kName = "dims";
  DType dtype = DType::kI64;
  Ints shape;
  std::vector<Dim> values;

  static void fields(auto& self, auto&& visit) {
    visit("dtype", self.dtype);
    visit("shape", self.shape);
    visit("values", self.values);
  }
  Types infer(Inference& in) const;
};

/// Each element is its own index along `axis`, as an i64.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Shape shape;
  int axis = 0;

  static void fields(auto& self, auto&& visit) {
    visit("shape", self.shape);
    visit("axis", self.axis);
  }
  Types infer(Inference& in) const;
};

/// Applies a scalar operation to operands that broadcast.
struct Map {
  static constexpr std::string_view kName = "map";
  ScalarOp op = ScalarOp::kAdd;
  DType to = DType::kF32;  ///< Only casts use it; the others leave the default.

  static void fields(auto& self, auto&& visit) {
    visit("op", self.op);
    visit("to", self.to);
  }
  Types infer(Inference& in) const;
};

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;

  static void fields(auto& self, auto&& visit) { visit("shape", self.shape); }
  Types infer(Inference& in) const;
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int axis = 0;

  static void fields(auto& self, auto&& visit) { visit("axis", self.axis); }
  Types infer(Inference& in) const;
};

/// `out[i...] = x[index(i...)]`. With a second input, a scalar, positions outside `x` read that instead. Without one,
/// whoever made the node guarantees that there are none.
struct Reindex {
  static constexpr std::string_view kName = "reindex";
  Shape shape;
  std::vector<Dim> index;  ///< One for each axis of `x`, in terms of `position`.

  /// The symbol for the position along an axis of the result. It is named `@0`, `@1`, and so on.
  static Dim position(int axis);
  /// `index` with the given positions put in.
  std::vector<Dim> index_at(const std::vector<Dim>& positions) const;

  static void fields(auto& self, auto&& visit) {
    visit("shape", self.shape);
    visit("index", self.index);
  }
  Types infer(Inference& in) const;
};

/// In `Gather::from` and `Scatter::from`: this axis of the data takes its position from the next index operand.
inline constexpr int kIndexed = -1;

/// Inputs: data, then integer indices that broadcast to `shape`. `out[i...] = data[j...]`, where `j[a]` is
/// `i[from[a]]`, or for `kIndexed` an index operand at `i`. Indices are user data: they are clamped into range, and
/// empty data reads as zero.
struct Gather {
  static constexpr std::string_view kName = "gather";
  Shape shape;
  Axes from;

  static void fields(auto& self, auto&& visit) {
    visit("shape", self.shape);
    visit("from", self.from);
  }
  Types infer(Inference& in) const;
};

/// How two elements become one. For bools, max is "or" and min is "and".
enum class Combine : std::uint8_t { kSum, kProduct, kMax, kMin, kReplace };
std::span<const std::string_view> enum_names(Combine);
/// Not for `kReplace`.
ScalarOp scalar_op(Combine combine);
/// The scalar that leaves any other unchanged. For floats, max and min have infinities.
Tensor identity_of(Combine combine, DType dtype);

/// Inputs: data, updates, then integer indices that broadcast to the updates. The result is the data with each update,
/// in row-major order, combined into the element that `Gather` would read. Updates that are out of range are dropped.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  Axes from;
  Combine combine = Combine::kReplace;

  static void fields(auto& self, auto&& visit) {
    visit("from", self.from);
    visit("combine", self.combine);
  }
  Types infer(Inference& in) const;
};

/// Reduced axes stay, with size 1. Narrow floats accumulate in f32. An empty reduction gives the identity.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Combine combine = Combine::kSum;
  Axes axes;  ///< Ascending.

  static void fields(auto& self, auto&& visit) {
    visit("combine", self.combine);
    visit("axes", self.axes);
  }
  Types infer(Inference& in) const;
};

/// The inclusive running combination along an axis. Narrow floats accumulate in f32.
struct Scan {
  static constexpr std::string_view kName = "scan";
  Combine combine = Combine::kSum;
  int axis = 0;

  static void fields(auto& self, auto&& visit) {
    visit("combine", self.combine);
    visit("axis", self.axis);
  }
  Types infer(Inference& in) const;
};

/// The i64 positions of the first `count` elements of the last axis, in sorted order. The sort is stable in both
/// directions, -0 equals 0, and NaN is the largest value.
struct Sort {
  static constexpr std::string_view kName = "sort";
  Dim count;
  bool descending = false;

  static void fields(auto& self, auto&& visit) {
    visit("count", self.count);
    visit("descending", self.descending);
  }
  Types infer(Inference& in) const;
};

/// Greedy non-maximum suppression. Inputs: f32 boxes [groups, n, 4] as (low, low, high, high) corners, best first;
/// i32 labels [groups, n], negative for a box that is no candidate; and a scalar f32 threshold. The result is a bool
/// [groups, n]: a candidate is kept unless its intersection over union with a kept box of the same label is above the
/// threshold. That ratio is 0 for boxes that do not overlap. Nothing is kept after a group's first `limit`.
struct Suppress {
  static constexpr std::string_view kName = "suppress";
  Dim limit;
  double side_offset = 0;      ///< Added to widths and heights: 1 where corners are inclusive pixels.
  bool drop_equal = false;     ///< Also drop a box whose ratio equals the threshold.
  double threshold_decay = 1;  ///< Multiplies the threshold after each kept box, while it is above 0.5.

  static void fields(auto& self, auto&& visit) {
    visit("limit", self.limit);
    visit("side_offset", self.side_offset);
    visit("drop_equal", self.drop_equal);
    visit("threshold_decay", self.threshold_decay);
  }
  Types infer(Inference& in) const;
};

}  // namespace temper

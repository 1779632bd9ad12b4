// The values of a tile, and the functions that compute on them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/machine.h"
#include "ir/dim.h"
#include "ir/scalar_op.h"
#include "temper/tensor.h"

namespace temper::cpu {

/// Rows of adjacent elements.
struct Slab {
  std::byte* data = nullptr;
  int64_t row_stride_bytes = 0;
  bool is_splat = false;  ///< Each row is one element, which stands for all its columns.

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_stride_bytes);
  }
  int64_t column_step() const { return is_splat ? 0 : 1; }

  template <class T>
  static Slab of(const T* data, int64_t row_stride_elements) {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), row_stride_elements * int64_t{sizeof(T)}};
  }
};

struct MapCall {
  Slab out;  ///< May be the same as an operand. Rows are done in order.
  std::array<Slab, 3> in;
  int64_t rows = 0;
  int64_t columns = 0;
  // Of a cast.
  DType from = DType::kF32;
  DType to = DType::kF32;
};

using MapFunction = void (*)(const MapCall& call);

/// `dtype` is that of the operands, and of a select's values. It is one that a register can have.
MapFunction find_map(InstructionSet set, ScalarOp op, DType dtype);
/// Any two types, the narrow ones in their stored form.
MapFunction find_cast(InstructionSet set, DType from, DType to);
/// The function combines the columns of each row into one element, with a sum, a product, a maximum or a minimum.
MapFunction find_fold(InstructionSet set, ScalarOp op, DType dtype);
/// Of two i64, as `Dim` computes it.
MapFunction find_index_map(Atom::Kind kind);

/// A cast between two types, for runs of elements.
class Converter {
 public:
  Converter(InstructionSet set, DType from, DType to) : function_(find_cast(set, from, to)), from_(from), to_(to) {}

  void operator()(const Slab& from, const Slab& to, int64_t rows, int64_t columns) const {
    function_({to, {from}, rows, columns, from_, to_});
  }
  void operator()(const void* from, void* to, int64_t count) const {
    (*this)(Slab::of(static_cast<const std::byte*>(from), 0), Slab::of(static_cast<std::byte*>(to), 0), 1, count);
  }

 private:
  MapFunction function_;
  DType from_;
  DType to_;
};

}  // namespace temper::cpu

// Moving elements of four bytes where a plain copy will not do. Strides are in elements.
#pragma once

#include <cstdint>

#include "backends/cpu/machine.h"

namespace temper::cpu {

/// `to[row * to_stride + column] = from[first + row * from_stride + offsets[row * offsets_stride + column]]`
struct GatherCall {
  const void* from = nullptr;
  int64_t from_count = 0;  ///< Elements up to here may be read without being asked for.
  int64_t first = 0;
  int64_t from_stride = 0;
  const int64_t* offsets = nullptr;
  int64_t offsets_stride = 0;
  void* to = nullptr;
  int64_t to_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct MovementKernels {
  /// `to[column * to_stride + row] = from[row * from_stride + column]`
  void (*transpose)(const void* from, int64_t from_stride, int64_t rows, int64_t columns, void* to, int64_t to_stride);
  void (*gather)(GatherCall call);
};
const MovementKernels& movement_kernels(InstructionSet set);

}  // namespace temper::cpu

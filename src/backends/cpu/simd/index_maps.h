// The vector forms of the operations that compute indices and masks.
#pragma once

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

/// The first two give null for what they have no form of.
struct IndexKernels {
  MapFunction (*map)(ScalarOp op, DType dtype);
  MapFunction (*cast)(DType from, DType to);
  MapFunction floor_div;  ///< Of i64, as is the next.
  MapFunction floor_mod;
};
const IndexKernels& index_kernels(InstructionSet set);

}  // namespace temper::cpu

// The innermost loops, compiled once for each instruction set. They work on one thread and allocate nothing.
#pragma once

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/machine.h"

namespace temper::cpu {

/// Each gives null for what it has no vector form of.
struct MapKernels {
  MapFunction (*map)(ScalarOp op);   ///< Of f32.
  MapFunction (*fold)(ScalarOp op);  ///< Of f32.
  MapFunction (*cast)(DType from, DType to);
};
const MapKernels& map_kernels(InstructionSet set);

}  // namespace temper::cpu

// Placing the values of a tile program in its scratch memory.
#pragma once

#include "backends/cpu/loop/tile_program.h"

namespace temper::cpu {

/// Sets each value's offset, and `values_bytes`. Values that are never live together share memory.
void assign_scratch_memory(TileProgram& program);

}  // namespace temper::cpu
